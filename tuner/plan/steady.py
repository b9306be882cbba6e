"""Launches whose arguments stay the same from size to size, so that a recording of them can be replayed at each.

They read the numbers that depend on the sizes from a small buffer of state, which one launch sets up. Each plan that
reads it has that launch in its preparation, and so is whole by itself. Grids and images may still change.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import cast

from tuner.plan.expressions import Expression
from tuner.plan.plan import Argument, Launch, Memory, PackedProgram, Plan, Program, Scalar, Scratch, Step

SIZES = "sizes-"
"""Starts the name of that buffer."""

Slots = tuple[int | None, ...]
"""For each of a kernel's arguments: its place in the buffer, or None where it stays an argument."""


@cache
def _reading_source(source: str, kernel: str, slots: Slots) -> str | None:
    """Those parameters become variables. Macros make the list of them, so only the preprocessor can take it apart."""
    head = re.compile(rf"\b(void\s+{kernel}\s*)\(([^{{}};#]*)\)\s*{{")
    if not head.search(source):
        return None
    every = ", ".join(f"p{index}" for index in range(len(slots)))
    kept = "".join(f"p{index}, " for index, slot in enumerate(slots) if slot is None)
    read = " ".join(f"p{index} = steady_sizes[{slot}];" for index, slot in enumerate(slots) if slot is not None)
    macros = (
        "#define STEADY_APPLY(macro, parameters) macro parameters\n"
        f"#define STEADY_KEPT({every}) {kept}global const long *restrict steady_sizes\n"
        f"#define STEADY_READ({every}) {read}\n"
    )
    return macros + head.sub(r"\1(STEADY_APPLY(STEADY_KEPT, (\2))) { STEADY_APPLY(STEADY_READ, (\2))", source)


def _writer(buffer: str, values: Sequence[Expression]) -> Launch:
    parameters = "".join(f", long size{slot}" for slot in range(len(values)))
    body = "".join(f"    sizes[{slot}] = size{slot};\n" for slot in range(len(values)))
    program = Program(f"kernel void set_sizes(global long *sizes{parameters}) {{\n{body}}}\n")
    return Launch(
        program, "set_sizes", (1,), (1,), (Memory(buffer), *(Scalar("int64", cast("int", v)) for v in values))
    )


def _varying(arg: Argument) -> Expression | None:
    return value if isinstance(arg, Scalar) and isinstance(value := cast("object", arg.value), Expression) else None


def steadied(parts: Sequence[Plan], name: str) -> list[Plan]:
    """The plans run one after another, and share the buffer. `name` tells it from those of a model's other plans."""
    launches = (step for part in parts for step in part.steps if isinstance(step, Launch))
    values = [*dict.fromkeys(v for launch in launches for arg in launch.args if (v := _varying(arg)) is not None)]
    slot_of: dict[Expression | None, int] = {value: slot for slot, value in enumerate(values)}
    buffer = Scratch(SIZES + name, 8 * len(values), "state")
    writer = _writer(buffer.name, values)

    def reading(step: Step) -> Step:
        if not isinstance(step, Launch) or isinstance(step.program, PackedProgram):
            return step
        slots = tuple(slot_of.get(_varying(arg)) for arg in step.args)
        if set(slots) <= {None} or not (source := _reading_source(step.program.source, step.kernel, slots)):
            return step
        args = (*(arg for arg, slot in zip(step.args, slots, strict=True) if slot is None), Memory(buffer.name))
        return replace(step, program=replace(step.program, source=source), args=args)

    def steady(part: Plan) -> Plan:
        if (steps := tuple(map(reading, part.steps))) == part.steps:
            return part
        return replace(part, steps=steps, preparation=(*part.preparation, writer), scratch=(*part.scratch, buffer))

    return [*map(steady, parts)]
