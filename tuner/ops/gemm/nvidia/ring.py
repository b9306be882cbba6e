"""The host's side of `ring.h`: the stages, the registers and the tensor maps of a work-group on Hopper."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.device.capabilities import Capabilities
from tuner.device.probes import WGMMA_TARGET
from tuner.ops.core.plan_builder import PlanBuilder
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div, round_up
from tuner.plan.plan import Argument, Launch, Memory, sizes, strides
from tuner.plan.sizes import least, most, same
from tuner.plan.sources import Defines, bundled_program

STATE_SOURCE = "nvidia/pipeline_state.cl"
ENGINE_REGISTERS = 24
"""For a warp that only drives the copy engine."""
_REGISTER_FILE = 65536
_MAX_REGISTERS = 240
_MAX_STAGES = 12
_RESERVED = 1024 + 256
"""Bytes of local memory for aligning the ring, and for its barriers."""
_MAPS, _MAP_BYTES, _MAX_UNITS = 3, 128, 256

Mapped = tuple[TensorInfo, int] | None
"""Matrices, which are the last two axes, and the rows of a box."""


class Registers(NamedTuple):
    """Of a work-group with that many warpgroups in each role."""

    loaders: int
    multipliers: int

    @property
    def initial(self) -> int:
        return min(_MAX_REGISTERS, _REGISTER_FILE // 128 // (self.loaders + self.multipliers) // 8 * 8)

    def left(self, for_loaders: int) -> int:
        """For each multiplying work-item."""
        initial = self.initial
        return min(_MAX_REGISTERS, initial + (initial - for_loaders) * self.loaders // self.multipliers // 8 * 8)

    def defines(self, for_loaders: int) -> Defines:
        if (left := self.left(for_loaders)) <= self.initial:
            return {"REGISTERS": 0}
        return {"REGISTERS": self.initial, "LOADER_REGISTERS": for_loaders, "TEAM_REGISTERS": left}


def stages_in(device: Capabilities, stage_bytes: int, other_bytes: int = 0) -> int:
    """As many as fit in local memory, since a work-group has a compute unit to itself."""
    return min(_MAX_STAGES, (device.local_memory - _RESERVED - other_bytes) // stage_bytes)


def engine_takes(matrices: TensorInfo) -> bool:
    forwards = same(matrices.shape[-2], 1) or least(matrices.strides[-2]) > 0
    return matrices.has_rows and matrices.align == MAX_ALIGN and forwards


def _map_args(index: int, mapped: Mapped) -> tuple[Argument, ...]:
    matrices, box_rows = mapped or (TensorInfo((0, 0)), 0)
    rows, cols = matrices.shape[-2:]
    counts = {f"map{index}_units": cols * matrices.itemsize // 2, f"map{index}_rows": rows, f"map{index}_box": box_rows}
    return *sizes(**counts), *strides(**{f"map{index}_row": matrices.strides[-2] if most(rows) > 1 else MAX_ALIGN})


def make_state(builder: PlanBuilder, maps: Sequence[Mapped], counters: int = 0) -> str:
    """A buffer with up to three tensor maps, a flag for each compute unit, and counters at zero."""
    items = round_up(_MAPS + ceil_div(_MAX_UNITS + 4 * counters, _MAP_BYTES), 32)
    state = builder.state((items, _MAP_BYTES), "uint8").buffer
    args = (arg for index in range(_MAPS) for arg in _map_args(index, maps[index] if index < len(maps) else None))
    program = bundled_program(STATE_SOURCE, {}, WGMMA_TARGET)
    builder.add(Launch(program, "pipeline_state", (items,), (32,), (Memory(state), *args)), constant=True)
    return state
