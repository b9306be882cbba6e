"""The host's side of `pipeline.h`: Hopper's work-groups that stay, with warps that load and warps that multiply."""

from abc import abstractmethod
from dataclasses import replace

from tuner.device.capabilities import Capabilities
from tuner.device.probes import WGMMA_TARGET
from tuner.ops.core.config import SWITCH, Config, Parameter
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, round_up
from tuner.ops.gemm.group_tile import BAND, GroupTileFamily
from tuner.ops.gemm.integers import open_words
from tuner.ops.gemm.nvidia.ring import ENGINE_REGISTERS, STATE_SOURCE, Registers, engine_takes, make_state, stages_in
from tuner.ops.gemm.operands import REDUCE_SOURCE, SPLIT_K, Gemm, GemmProblem, GemmShape
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.plan.plan import Memory, sizes, strides
from tuner.plan.sizes import common_divisor, maximum, minimum, most

SHARED_SOURCES = (STATE_SOURCE, REDUCE_SOURCE)
LINE = 128
"""Bytes of each operand's row in a stage."""
_SLOT_ROWS = 16
_MAX_ROW_BYTES = 2**31
"""The copy engine's coordinates are signed, and count pairs of bytes. A tile may reach past the row's end."""
_MAX_FILTER = 15
_GATHER_REGISTERS = 40

PARAMETERS = {
    "tile_m": Parameter(range(64, 257, 64), 128),
    "tile_n": Parameter(range(16, 257, 16), 128),
    "warpgroups": Parameter((1, 2, 3, 4), 2),
    "teams": Parameter((1, 2, 3), 1),
    "loaders": Parameter((1, 2), 1),
    "out_slots": Parameter(range(5), 1),
    "copy_rows": Parameter(SWITCH.legal, False, any_device=True),
    "split_k": SPLIT_K,
    "join": Parameter(SWITCH.legal, False, any_device=True),
    "band": BAND,
}


def window_chunk(shape: GemmShape) -> int:
    """The bytes of a pixel that a lane gathers at once. Channels are padded to a multiple of it."""
    nbytes = shape.lhs_type.nbytes(shape.channels or 1)
    return 8 if nbytes < 8 or nbytes % 16 == 8 else 16


def has_windows(shape: GemmShape) -> bool:
    return (shape.channels or shape.k) < shape.k


def _registers(config: Config) -> Registers:
    return Registers(config.loaders, config.teams * config.warpgroups)


def _chunk(matrix: TensorInfo) -> int:
    """As the kernel's defines give it."""
    return 0 if engine_takes(matrix) else matrix.align


class Pipeline(GroupTileFamily):
    """The rules and the plan."""

    parameters = PARAMETERS
    ptx_target = WGMMA_TARGET
    element_bytes: int

    @abstractmethod
    def rhs_bytes(self, config: Config, along_k: bool) -> int:
        """In a stage."""

    @abstractmethod
    def team_registers(self, config: Config) -> int:
        """The fewest with which a multiplying work-item can do."""

    def pack_rhs(self, config: Config, gemm: Gemm, builder: PlanBuilder) -> TensorInfo | None:
        """As [batch, step, byte], laid out for the family's stages. None where the pipeline loads rhs as it is."""
        return None

    def tile_k(self, config: Config) -> int:
        return LINE // self.element_bytes

    def threads(self, config: Config) -> int:
        return int(128 * (config.loaders + config.teams * config.warpgroups))

    def stages(self, config: Config, along_k: bool, device: Capabilities) -> int:
        slots = 4 * config.teams * config.warpgroups * max(config.out_slots, 1) * _SLOT_ROWS * LINE
        return stages_in(device, config.tile_m * LINE + self.rhs_bytes(config, along_k), slots)

    def _window_registers(self, config: Config, chunk: int) -> int:
        """A loading lane keeps an address and a mask for each pixel that it copies."""
        return round_up(_GATHER_REGISTERS + 3 * config.tile_m // config.loaders // chunk, 8)

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        if not device.wgmma:
            return "the device has no wgmma instruction"
        if config.tile_m % (64 * config.warpgroups):
            return "each warpgroup needs a multiple of 64 rows of the tile"
        if reason := why_group_illegal(self.threads(config), device):
            return reason
        # The assembler wants one instruction's sums to fit even before the loaders have given up their registers.
        registers = _registers(config)
        if (
            self.team_registers(config) > registers.left(ENGINE_REGISTERS)
            or config.tile_n // 2 + 32 > registers.initial
        ):
            return "the tile is too large for the registers of its warps"
        return None

    def why_illegal_for_problem(self, config: Config, problem: GemmProblem, device: Capabilities) -> str | None:
        shape = self.shape(problem)
        if maximum(shape.m if shape.adj_lhs else 0, shape.n, shape.k) * 4 > _MAX_ROW_BYTES:
            return "the rows are too long for the copy engine"
        if max(shape.filter_size) > _MAX_FILTER:
            return f"the filter must be at most {_MAX_FILTER} pixels high and wide"
        if has_windows(shape):
            needed, registers = self._window_registers(config, window_chunk(shape)), _registers(config)
            if needed > registers.initial or self.team_registers(config) > registers.left(needed):
                return "the registers do not hold both the tile and its windows"
        if self.stages(config, shape.adj_rhs, device) < 2:
            return "two stages of the tile do not fit in local memory"
        padding = (config.tile_m, config.tile_n) if config.join else (1, 1)
        return shape.why_split_illegal(config.split_k, self.tile_k(config), device, padding)

    def _open(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> tuple[Gemm, TensorInfo | None]:
        """Rows that are aligned to 4 or 8 bytes are gathered, or with `copy_rows` copied. Odder ones are copied."""
        shape = self.shape(call.problem)
        gemm = open_words(
            call, builder, self.word_bytes, window_chunk(shape) // self.element_bytes if shape.channels else 1
        )

        def loadable(matrix: TensorInfo) -> TensorInfo:
            enough = MAX_ALIGN if config.copy_rows else 4
            return matrix if matrix.align >= enough else builder.aligned(matrix, MAX_ALIGN // self.element_bytes)

        packed = self.pack_rhs(config, gemm, builder)
        lhs = gemm.lhs if gemm.window else loadable(gemm.lhs)
        return replace(gemm, lhs=lhs, rhs=packed or loadable(gemm.rhs)), packed

    def add_launches(self, config: Config, call: Call[GemmProblem], builder: PlanBuilder) -> None:
        gemm, packed = self._open(config, call, builder)
        shape, step = gemm.shape, self.tile_k(config)
        slices, tiles = shape.slices(config.split_k, step), shape.tiles(config.tile_m, config.tile_n)
        splits = most(slices) > 1
        joins = config.join and splits
        if joins:
            parts = replace(gemm, k_slice=shape.k_slice(config.split_k, step))
            slice_sums = Memory(builder.scratch((slices, tiles, config.tile_m, config.tile_n), "float32").buffer)
        else:
            parts, slice_sums = gemm.split(builder, config.split_k, step), None

        out, out_run = parts.out, common_divisor(parts.out.align, shape.n * parts.out.itemsize)
        whole_boxes = out_run == MAX_ALIGN and config.tile_n * out.itemsize % LINE == 0
        chunks = {
            "lhs": window_chunk(self.shape(call.problem)) if gemm.window else _chunk(gemm.lhs),
            "rhs": 0 if packed else _chunk(gemm.rhs),
            "out": 0 if config.out_slots and whole_boxes and engine_takes(out) else out_run,
        }
        maps = {
            "lhs": (gemm.lhs, step if shape.adj_lhs else config.tile_m),
            "rhs": None if packed else (gemm.rhs, config.tile_n if shape.adj_rhs else step),
            "out": (out, _SLOT_ROWS),
        }
        counters = joins * most(tiles) * 4 * config.warpgroups
        state = make_state(
            builder, [None if chunks[name] else tensor_map for name, tensor_map in maps.items()], counters
        )

        loader = _GATHER_REGISTERS if chunks["lhs"] or chunks["rhs"] else ENGINE_REGISTERS
        loader = self._window_registers(config, chunks["lhs"]) if gemm.window else loader
        while _registers(config).left(loader) < self.team_registers(config):  # a view needs more than the problem
            loader -= 8
        defines = {
            **{name.upper(): config[name] for name in ("tile_m", "tile_n", "warpgroups", "teams", "loaders")},
            **{f"{name.upper()}_CHUNK": chunk for name, chunk in chunks.items()},
            **_registers(config).defines(loader),
            "OUT_SLOTS": 1 if chunks["out"] else config.out_slots,
            "STAGES": self.stages(config, shape.adj_rhs, builder.device),
            "JOIN": joins,
            "PARTIAL": splits and not joins,
            "HALF_SUMS": False,
        }
        args = (
            *self.band_args(config, shape),
            *sizes(slices=slices),
            Memory(state),
            slice_sums,
            Memory(packed.buffer) if packed else None,
            *strides(
                packed_batch=packed.strides[0] if packed and most(packed.shape[0]) > 1 else 0,
                packed_step=packed.strides[1] if packed else 0,
            ),
        )
        groups, threads = minimum(tiles * slices, builder.device.compute_units), self.threads(config)
        parts.launch(
            builder, self.sources[0], defines, (groups * threads,), (threads,), args, ptx_target=self.ptx_target
        )
        if not joins:
            gemm.join(builder, parts)
