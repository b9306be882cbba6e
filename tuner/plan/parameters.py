"""Launches that read some of their numbers from one further argument, for which the kernel's source is edited."""

import re
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from tuner.plan.expressions import Expression
from tuner.plan.plan import Argument, Bytes, Launch, PackedProgram, Plan, Scalar, Step

Reads = tuple[str | None, ...]
"""For each of a kernel's arguments: the C expression that gives its value, or None where it stays an argument."""

_FEW = 4
"""Numbers, which cost the driver too little to be worth a second program."""


@cache
def _reading_source(source: str, kernel: str, reads: Reads, parameter: str) -> str | None:
    """Those parameters become variables. Macros make the list of them, so only the preprocessor can take it apart."""
    head = re.compile(rf"\b(void\s+{kernel}\s*)\(([^{{}};#]*)\)\s*{{")
    if not head.search(source):
        return None
    own, every = parameter.split()[-1].upper(), ", ".join(f"p{index}" for index in range(len(reads)))
    kept = "".join(f"p{index}, " for index, read in enumerate(reads) if read is None)
    variables = " ".join(f"p{index} = {read};" for index, read in enumerate(reads) if read is not None)
    macros = (
        f"#define {own}_APPLY(macro, parameters) macro parameters\n"
        f"#define {own}_KEPT({every}) {kept}{parameter}\n"
        f"#define {own}_READ({every}) {variables}\n"
    )
    return macros + head.sub(rf"\1({own}_APPLY({own}_KEPT, (\2))) {{ {own}_APPLY({own}_READ, (\2))", source)


def with_numbers_read(launch: Launch, reads: Reads, parameter: str, argument: Argument, types: str = "") -> Launch:
    """With `argument` last, which the kernel declares as `parameter`. Unchanged if its source cannot be edited."""
    if isinstance(launch.program, PackedProgram) or set(reads) <= {None}:
        return launch
    if not (source := _reading_source(launch.program.source, launch.kernel, reads, parameter)):
        return launch
    args = (*(arg for arg, read in zip(launch.args, reads, strict=True) if read is None), argument)
    return replace(launch, program=replace(launch.program, source=types + source), args=args)


def _is_fixed(arg: Argument) -> bool:
    is_plain = isinstance(arg, Scalar) and not isinstance(cast("object", arg.value), Expression)
    return is_plain and cast("Scalar", arg).dtype in ("int32", "uint32", "int64", "float32")


def _gathered(step: Step) -> Step:
    if not isinstance(step, Launch) or sum(map(_is_fixed, step.args)) <= _FEW:
        return step
    words: list[int] = []
    reads: list[str | None] = []
    for arg in step.args:
        if isinstance(arg, Scalar) and _is_fixed(arg):
            word, is_float = f"gathered.words[{len(words)}]", arg.dtype == "float32"
            reads.append(f"as_float((int){word})" if is_float else word)
            words.append(int(np.float32(arg.value).view(np.int32) if is_float else arg.value))
        else:
            reads.append(None)
    struct = Bytes(np.array(words, "<i8").tobytes(), "gathered")
    types = f"typedef struct {{ long words[{len(words)}]; }} Gathered;\n"
    return with_numbers_read(step, tuple(reads), "Gathered gathered", struct, types)


def with_numbers_gathered(plan: Plan) -> Plan:
    """Each launch takes its fixed numbers as one struct. At every enqueue PoCL allocates memory for each argument."""
    steps = tuple(map(_gathered, plan.steps))
    return plan if steps == plan.steps else replace(plan, steps=steps)
