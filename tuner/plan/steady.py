"""Launches whose arguments stay the same from size to size, so that a recording of them can be replayed at each.

They read the numbers that depend on the sizes from a small buffer of state, which one launch sets up. Each plan that
reads it has that launch in its preparation, and so is whole by itself. Grids and images may still change.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from tuner.plan.expressions import Expression
from tuner.plan.parameters import Reads, with_numbers_read
from tuner.plan.plan import Argument, Launch, Memory, Plan, Program, Scalar, Scratch, Step

SIZES = "sizes-"
"""Starts the name of that buffer."""


def _writer(buffer: str, values: Sequence[Expression]) -> Launch:
    parameters = "".join(f", long size{slot}" for slot in range(len(values)))
    body = "".join(f"    sizes[{slot}] = size{slot};\n" for slot in range(len(values)))
    program = Program(f"kernel void set_sizes(global long *sizes{parameters}) {{\n{body}}}\n")
    return Launch(
        program, "set_sizes", (1,), (1,), (Memory(buffer), *(Scalar("int64", cast("int", v)) for v in values))
    )


def _varying(arg: Argument) -> Expression | None:
    return value if isinstance(arg, Scalar) and isinstance(value := cast("object", arg.value), Expression) else None


def _literals(launch: Launch) -> Reads:
    """Of its fixed whole numbers."""
    numbers = (arg.value if isinstance(arg, Scalar) and "int" in arg.dtype else None for arg in launch.args)
    return tuple(f"{number}L" if isinstance(number, int) and abs(number) < 2**63 else None for number in numbers)


def steadied(parts: Sequence[Plan], name: str) -> list[Plan]:
    """The plans run one after another, and share the buffer. `name` tells it from those of a model's other plans.

    A launch that recurs with the same fixed numbers, as in each layer, has those compiled in.
    """
    launches = [step for part in parts for step in part.steps if isinstance(step, Launch)]
    counts = Counter((launch.program, _literals(launch)) for launch in launches)
    values = [*dict.fromkeys(v for launch in launches for arg in launch.args if (v := _varying(arg)) is not None)]
    slot_of: dict[Expression | None, int] = {value: slot for slot, value in enumerate(values)}
    buffer = Scratch(SIZES + name, 8 * len(values), "state")
    writer = _writer(buffer.name, values)

    def reading(step: Step) -> Step:
        if not isinstance(step, Launch):
            return step
        slots = (slot_of.get(_varying(arg)) for arg in step.args)
        fixed = own if counts[step.program, own := _literals(step)] > 1 else (None,) * len(own)
        reads = tuple(read if slot is None else f"steady[{slot}]" for slot, read in zip(slots, fixed, strict=True))
        return with_numbers_read(step, reads, "global const long *restrict steady", Memory(buffer.name))

    def steady(part: Plan) -> Plan:
        if (steps := tuple(map(reading, part.steps))) == part.steps:
            return part
        return replace(part, steps=steps, preparation=(*part.preparation, writer), scratch=(*part.scratch, buffer))

    return [*map(steady, parts)]
