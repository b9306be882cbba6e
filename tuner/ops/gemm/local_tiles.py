"""The host's side of `tiles/tile.h`: work-groups that take a tile through several stages in local memory."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, Setting
from tuner.ops.core.dtypes import type_defines
from tuner.ops.core.estimates.cost import kernel_time
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.problem import P, Problem
from tuner.ops.core.tensor import TensorInfo, ceil_div, round_up
from tuner.ops.gemm.cpu_vector import native_width, vector_registers
from tuner.ops.gemm.integers import integers_of
from tuner.ops.gemm.operands import Gemm
from tuner.ops.gemm.register_tile import why_group_illegal, why_local_memory_illegal
from tuner.plan.plan import Argument, Launch, Local, Memory, Value, offsets, sizes, strides
from tuner.plan.sources import Defines, bundled_program

PACK_SOURCE = "tiles/pack_panels.cl"
EXACT_TERMS = 2**24 // 255**2
"""So many products of 8-bit values, less their zero points, add up exactly in float32."""
SIDE = Parameter(range(1, 1025), 8)
BLOCK_K = Parameter(range(16, 4097, 16), 64)
GROUP = {name: Parameter((1, 2, 4, 8, 16, 32, 64, 128), 1) for name in ("group_x", "group_y")}
_SHORTLISTED = 3
_ROOMY_CACHE = 0.6
"""The part of a core's cache that a tile may take before its operands displace it."""


class RegisterTile(NamedTuple):
    rows: int
    vectors: int
    columns: int

    def defines(self, prefix: str = "") -> Defines:
        return {f"{prefix}M0": self.rows, f"{prefix}VECTORS": self.vectors}

    def floats(self, rows: int, n: int) -> int:
        """Of the whole tiles that cover a result."""
        return round_up(rows, self.rows) * round_up(n, self.columns)

    def work(self, rows: int, n: int, k: int, blocks: int = 1) -> float:
        """In multiply-adds at the peak rate. Fewer than eight sums wait for each other."""
        return self.floats(rows, n) * (k * max(1, 8 / (self.rows * self.vectors)) + 5 * blocks)


@dataclass(frozen=True)
class Group:
    """A config's work-group. One of a single work-item is for a CPU."""

    across: int
    down: int
    width: int
    registers: int

    @classmethod
    def of(cls, config: Config, device: Capabilities) -> "Group":
        return cls(config.get("group_x", 1), config.get("group_y", 1), config.vector_width, vector_registers(device))

    @property
    def is_serial(self) -> bool:
        return self.across * self.down == 1

    @property
    def strip(self) -> int:
        """Channels that a stage takes at a time."""
        return max(16, 2 * self.width)

    @property
    def strip_tile(self) -> RegisterTile:
        """Its columns divide a strip."""
        if not self.is_serial:
            return RegisterTile(4, 1, self.width)
        vectors = self.strip // self.width
        return RegisterTile(max(2, min(8, (self.registers - vectors - 1) // vectors)), vectors, self.strip)

    def tile(self, n: int) -> RegisterTile:
        """For a product of n columns: the one that wastes the fewest."""
        if not self.is_serial:
            return self.strip_tile
        usual, three = self.strip_tile, RegisterTile(min(8, (self.registers - 4) // 3), 3, 3 * self.width)
        return min(
            usual,
            three,
            RegisterTile(8, 1, self.width),
            key=lambda tile: tile.work(24, n, 64) * (1 + 0.15 * (tile.vectors == 1)),
        )

    @property
    def row_tile(self) -> RegisterTile:
        """For a product of one row."""
        return RegisterTile(1, 4, 4 * self.width) if self.is_serial else RegisterTile(1, 1, self.width)

    @property
    def defines(self) -> Defines:
        own: Defines = {"GROUP_X": self.across, "GROUP_Y": self.down, "WIDTH": self.width}
        any_alignment = dict.fromkeys(("LHS_ALIGN", "OUT_ALIGN") if self.is_serial else (), 0)
        return {**own, **any_alignment, "HALF_SUMS": False, "RHS_ALIGN": 0, "ADJ_RHS": False}

    def packed(self, gemm: Gemm, columns: int, builder: PlanBuilder, bias: TensorInfo | None = None) -> TensorInfo:
        """The product's weights, which are [1, n, k] in any layout, as panels of `pack_panels.cl`."""
        weights, (_, n, k) = gemm.rhs, gemm.rhs.shape
        integers = integers_of(gemm) if weights.element.is_integer else None
        has_values = integers and (integers.rhs_zero or integers.flip_rhs)  # on which no preparation may depend
        constant = weights.constant and (not bias or bias.constant) and not has_values
        shape = (1, ceil_div(n, columns), (k + 1) * columns)
        panels = builder.scratch(shape, "float32" if self.is_serial else weights.dtype, constant=constant)
        defines = {**type_defines(weights.element, builder.device), "WIDE": self.is_serial}
        args = (
            Memory(weights.buffer),
            *offsets(rhs=weights.offset),
            *strides(column=weights.strides[1], step=weights.strides[2]),
            Memory(bias.buffer) if bias else None,
            *offsets(bias=bias.offset if bias else 0),
            Memory(panels.buffer),
            *sizes(n=n, k=k, n0=columns, has_bias=int(bool(bias))),
            *((Value("int32", "rhs_zero"), Value("uint32", "rhs_flip")) if integers else ()),
        )
        program = bundled_program(PACK_SOURCE, {**defines, **(integers.defines if integers else {})})
        group = min(16, builder.device.max_group_size)
        launch = Launch(program, "pack_panels", (round_up(shape[1] * columns, group), k + 1), (group, 1), args)
        builder.add(launch, constant=constant)
        return panels


def local_arguments(floats: Iterable[int]) -> tuple[Local, ...]:
    return tuple(Local(4 * round_up(count, 16)) for count in floats)


def _usual_width(problem: Problem, device: Capabilities) -> int:
    """A vector that is wider than the output is stored lane by lane."""
    return max(4, min(native_width(device), 1 << problem.tensors()["out"].shape[-1].bit_length() - 1))


class TileFamily(Family[P]):
    """Its parameters are `vector_width`, those of `GROUP` unless it is for CPUs alone, and its own."""

    @abstractmethod
    def local_floats(self, config: Config, problem: P, group: Group) -> Sequence[int]:
        """For each of the kernel's arguments in local memory."""

    @abstractmethod
    def work(self, config: Config, problem: P, group: Group) -> tuple[int, float]:
        """The work-groups, and the work of each in multiply-adds at the peak rate."""

    @abstractmethod
    def tiles(self, problem: P, device: Capabilities) -> Iterable[Mapping[str, Setting]]:
        """Values of its other parameters, of which the best few make the shortlist."""

    def _local_bytes(self, config: Config, problem: P, device: Capabilities) -> int:
        return sum(own.nbytes for own in local_arguments(self.local_floats(config, problem, Group.of(config, device))))

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        group = Group.of(config, device)
        if not group.is_serial and group.width != 4:
            return "a work-group of several work-items needs a vector_width of 4"
        if config.get("block_k", group.strip) % group.strip:
            return f"block_k must be a multiple of {group.strip}"
        return why_group_illegal(group.across * group.down, device)

    def why_illegal_for_problem(self, config: Config, problem: P, device: Capabilities) -> str | None:
        # Some drivers keep a little for the kernel's arguments.
        return why_local_memory_illegal(self._local_bytes(config, problem, device) + 256, device)

    def prune(self, config: Config, problem: P | None, device: Capabilities) -> bool:
        group = Group.of(config, device)
        if problem is None:
            return group.width > native_width(device) if group.is_serial else not 32 <= group.across * group.down <= 256
        if group.is_serial and group.width != _usual_width(problem, device):
            return True
        best = next(iter(self.shortlist(problem, device)), config)
        return self.estimate(config, problem, device) > 2 * self.estimate(best, problem, device)

    def shortlist(self, problem: P, device: Capabilities) -> Iterator[Config]:
        width = _usual_width(problem, device) if device.kind == "cpu" else 4
        configs = dict.fromkeys(self.config(tile, vector_width=width) for tile in self.tiles(problem, device))
        legal = (config for config in configs if not self.why_illegal(config, problem, device))
        yield from sorted(legal, key=lambda config: self.estimate(config, problem, device))[:_SHORTLISTED]

    def estimate(self, config: Config, problem: P, device: Capabilities) -> float:
        group = Group.of(config, device)
        groups, work = self.work(config, problem, group)
        if group.is_serial:
            crowding = max(0, self._local_bytes(config, problem, device) / device.local_memory - _ROOMY_CACHE)
            work *= (1.1 + crowding) * native_width(device) / group.width
        else:
            work *= 2.5
        return kernel_time(
            device, groups=groups, threads=group.across * group.down, group_work=work, nbytes=problem.nbytes
        )

    def launch(
        self,
        config: Config,
        problem: P,
        gemm: Gemm,
        builder: PlanBuilder,
        defines: Defines,
        groups: tuple[int, int],
        args: Sequence[Argument],
        *,
        post_ops: bool = False,
    ) -> None:
        """The kernel takes its local memory and then `args`. One that ends in `finish_rows` can take `post_ops`."""
        group = Group.of(config, builder.device)
        memory = local_arguments(self.local_floats(config, problem, group))
        items, local = (groups[0] * group.across, groups[1] * group.down), (group.across, group.down)
        defines, run = {**group.defines, **defines}, group.width * post_ops
        gemm.launch(builder, self.sources[0], defines, items, local, (*memory, *args), run=run)


def with_panels(gemm: Gemm, group: Group, columns: int, builder: PlanBuilder) -> Gemm:
    """With its weights packed. 8-bit ones have then lost their zero point, as lhs does when it is read."""
    integers = integers_of(gemm) if gemm.shape.lhs_type.is_integer else None
    return replace(gemm, rhs=group.packed(gemm, columns, builder), integers=integers)
