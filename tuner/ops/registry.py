"""Problems by their operator's name."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from tuner.errors import InputError
from tuner.ops.conv2d.problem import Conv2d
from tuner.ops.custom.problem import Kernel
from tuner.ops.elementwise.problem import Activate, Floor, Select
from tuner.ops.matmul.problem import MatMul
from tuner.ops.problem import Problem

PROBLEMS: Mapping[str, type[Problem]] = {kind.op: kind for kind in (MatMul, Conv2d, Activate, Floor, Select, Kernel)}


def problem_from_json(document: Mapping[str, Any]) -> Problem:
    """The inverse of `Problem.to_json`."""
    op = document.get("op")
    if not isinstance(op, str) or op not in PROBLEMS:
        raise InputError(f"there is no operator {op!r}; the operators are {', '.join(PROBLEMS)}")
    if op == Kernel.op:
        return Kernel.from_json(document)
    kind, values = PROBLEMS[op], {key: value for key, value in document.items() if key != "op"}
    known = {each.name: each for each in fields(kind)}
    if unknown := values.keys() - known.keys():
        raise InputError(f"{op} has no key {min(map(str, unknown))!r}; it has {', '.join(known)}")
    if missing := [name for name, each in known.items() if each.default is MISSING and name not in values]:
        raise InputError(f"{op} needs {', '.join(missing)}")
    return kind(**values)
