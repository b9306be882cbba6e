"""Launches that read some of their numbers from one further argument, for which the kernel's source is edited."""

import re
from dataclasses import replace
from functools import cache

from tuner.plan.plan import Argument, Launch, PackedProgram

Reads = tuple[str | None, ...]
"""For each of a kernel's arguments: the C expression that gives its value, or None where it stays an argument."""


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


def with_numbers_read(launch: Launch, reads: Reads, parameter: str, argument: Argument) -> Launch:
    """With `argument` last, which the kernel declares as `parameter`. Unchanged if its source cannot be edited."""
    if isinstance(launch.program, PackedProgram) or set(reads) <= {None}:
        return launch
    if not (source := _reading_source(launch.program.source, launch.kernel, reads, parameter)):
        return launch
    args = (*(arg for arg, read in zip(launch.args, reads, strict=True) if read is None), argument)
    return replace(launch, program=replace(launch.program, source=source), args=args)
