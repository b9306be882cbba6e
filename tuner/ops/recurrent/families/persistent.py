"""`persistent`: a work-group takes a few sequences through all their steps, in one launch.

With `parts`, so many work-groups share their hidden units, and each of a fixed number of steps is a launch.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from tuner.device.capabilities import Capabilities
from tuner.ops.core.config import Config, Parameter, powers_of_two
from tuner.ops.core.estimates.cost import kernel_time, launch_time
from tuner.ops.core.estimates.registers import ROOMY, kept_floats
from tuner.ops.core.family import Family
from tuner.ops.core.plan_builder import PlanBuilder, is_dense
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import MAX_ALIGN, TensorInfo, ceil_div
from tuner.ops.core.traversal import Axis, Traversal, farthest, fitted_width, in_vectors, offset_type
from tuner.ops.gemm.cpu_vector import native_width, vector_registers
from tuner.ops.gemm.register_tile import why_group_illegal
from tuner.ops.map.source import map_code
from tuner.ops.recurrent.cells import CELLS, activations_of
from tuner.ops.recurrent.problem import Recurrent
from tuner.ops.views.axes import named_axis, permuted
from tuner.ops.views.vector_family import GROUP_SIZE, VECTOR_WIDTH, largest_group, power_of_two
from tuner.plan.plan import Argument, Memory, offsets, sizes, strides
from tuner.plan.sizes import is_symbolic, most

_MAX_STEPWISE = 1024
"""Steps. Past it, `parts` counts as 1."""
_LAUNCH_PRODUCTS, _MAX_LAUNCHES = 2**30, 256
"""What a work-group does in one launch where a watchdog ends long ones: well under a second."""
_GPU_SUMS = 16
"""Floats that a default sums in a work-item."""


def _parts(config: Config, problem: Recurrent) -> int:
    return 1 if is_symbolic(problem.steps) or problem.steps > _MAX_STEPWISE else int(config.parts)


def _turns(problem: Recurrent) -> int:
    """Each ends in a barrier. The first loads the state, and a GRU that resets before its product has two a step."""
    return 1 + problem.steps * (1 + (problem.cell == "gru"))


def _packed(weights: TensorInfo, width: int, builder: PlanBuilder) -> TensorInfo:
    """As [direction, block of units, gate, source, unit], with zeros for the units past the last.

    A CPU reads a block's weights in a row, and on a GPU neighbouring work-items read neighbouring blocks.
    """
    rows = builder.aligned(weights.transposed(), width)
    blocks = (ceil_div(rows.shape[3], width), width)
    split = rows.view((*rows.shape[:3], *blocks), (*rows.strides[:3], width * rows.itemsize, rows.itemsize))
    view = permuted(split, (0, 3, 1, 2, 4))
    return builder.input(view, view.shape, is_dense) if builder.device.kind == "cpu" else view


class Persistent(Family[Recurrent]):
    sources = ("recurrent/recurrent.cl",)
    parameters = {
        "vector_width": VECTOR_WIDTH,
        "rows": Parameter(range(1, 9), 1),
        "group_size": GROUP_SIZE,
        "parts": Parameter(powers_of_two(1, 256), 1),
    }

    def why_illegal_on_device(self, config: Config, device: Capabilities) -> str | None:
        return why_group_illegal(config.group_size, device)

    def prune(self, config: Config, problem: Recurrent | None, device: Capabilities) -> bool:
        if problem is None:
            return bool(device.kind == "cpu" and config.group_size > 1)
        reach = config.vector_width * config.group_size * config.parts
        is_idle = reach >= 2 * problem.hidden or config.rows > problem.batch or config.parts != _parts(config, problem)
        return is_idle and config not in self.shortlist(problem, device)

    def shortlist(self, problem: Recurrent, device: Capabilities) -> Iterator[Config]:
        gates, hidden = CELLS[problem.cell].gates, problem.hidden
        if device.kind == "cpu":
            width = native_width(device)
            shapes = [(min(16, 2 * width), 1), (width, min(problem.batch, 8, (vector_registers(device) - 4) // gates))]
        elif kept_floats(device) < ROOMY:  # the tensors' offsets leave no registers for more
            shapes = [(1, 1)]
        else:
            shapes = [(width, min(problem.batch, 4, _GPU_SUMS // (gates * width))) for width in (2, 4)]
        for (width, rows), units in product(shapes, (1, min(64, power_of_two(device.compute_units)))):
            items = 1 if device.kind == "cpu" else max(16, power_of_two(ceil_div(hidden, width * units)))
            group_size = largest_group(device, min(items, 128))
            parts = min(units, power_of_two(ceil_div(hidden, width * group_size)))
            yield self.config(vector_width=fitted_width(width, hidden), rows=rows, group_size=group_size, parts=parts)

    def estimate(self, config: Config, problem: Recurrent, device: Capabilities) -> float:
        parts, width, gates = _parts(config, problem), config.vector_width, CELLS[problem.cell].gates
        tiles, rounds = (
            ceil_div(problem.batch, config.rows),
            ceil_div(problem.hidden, width * config.group_size * parts),
        )
        products = rounds * gates * (problem.hidden + 30) * max(width, device.vector_width)
        step = kernel_time(
            device,
            groups=problem.directions * tiles * parts,
            threads=config.group_size,
            group_work=config.group_size * products * (config.rows + 1 + 1 / width),
            nbytes=tiles * problem.tensors()["weights"].nbytes / 4,  # most come from a cache
            loads=rounds * problem.hidden / 8,
        )
        launches = _turns(problem) if parts > 1 else 1
        return problem.steps * (step - launch_time(device)) + launches * launch_time(device)

    def add_launches(self, config: Config, call: Call[Recurrent], builder: PlanBuilder) -> None:
        problem, device, dense, cell = call.problem, builder.device, call.problem.tensors(), CELLS[call.problem.cell]
        views = {role: builder.input(call[role], like.shape, bool) for role, like in dense.items() if role != "out"}
        views["out"] = builder.output(call["out"], dense["out"].shape, bool)
        width, tiles = fitted_width(config.vector_width, problem.hidden), ceil_div(problem.batch, config.rows)
        weights, parts = _packed(views.pop("weights"), width, builder), _parts(config, problem)

        def axis(name: str, **numbers: int) -> Axis:
            return named_axis(views, name, **{role: number for role, number in numbers.items() if role in views})

        loop = [axis("unit", x=4, out=3, h=2, c=2, bias=1, peepholes=2), axis("gate", x=3, peepholes=1)]
        loop += axis("batch", x=1, out=1, h=1, c=1, lengths=0), axis("time", out=0, x=0)
        grid = [axis("way", x=2, out=2, h=0, c=0, bias=0, peepholes=0)]
        traversal = Traversal(views, grid, in_vectors(loop, width), vectors_in_loop=True)
        planes = {"lstm": 3, "lstm_coupled": 3, "gru": 4}.get(problem.cell, 2)
        state = builder.scratch(
            (problem.directions * tiles * planes * config.rows, weights.shape[1] * width), "float32"
        )
        defines: dict[str, Any] = {"CELL": problem.cell.upper(), "GATES": cell.gates, "STATES": cell.states}
        defines |= {"ROWS": config.rows, "PLANES": planes, "REVERSE": problem.direction == "reverse"}
        defines |= {
            "WEIGHTS_ALIGN": min(MAX_ALIGN, width * weights.itemsize),
            "WEIGHTS_OFFSET": offset_type(farthest(weights), device),
        }
        functions = (
            map_code(part, call, builder.device).statements
            for part in activations_of(problem.activations, problem.cell)
        )
        text = "".join(f"#define ACTIVATION{number}(result) {code}\n" for number, code in enumerate(functions))
        steps = dict(
            zip(("weights_way", "weights_block", "weights_gate", "weights_source"), weights.strides, strict=False)
        )
        args: tuple[Argument, ...] = (
            Memory(weights.buffer),
            *offsets(weights=weights.offset),
            *strides(**steps),
            Memory(state.buffer),
        )
        items = (problem.directions * tiles * parts * config.group_size,)
        whole = traversal.launch(self.sources[0], device, items, config.group_size, defines, args, text=text)

        turns = most(_turns(problem))
        span = 1 if parts > 1 else turns
        if parts == 1 and device.watchdog:
            span = max(
                _LAUNCH_PRODUCTS // (config.rows * cell.gates * problem.hidden**2), ceil_div(turns, _MAX_LAUNCHES)
            )
        for first in range(0, turns, span):
            builder.add(
                replace(whole, args=(*whole.args, *sizes(parts=parts, first=first, last=min(first + span, turns))))
            )


FAMILIES = (Persistent("persistent"),)
