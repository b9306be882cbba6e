"""What a CSV row and a TOML table have in common: named values that describe one problem."""

import re
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from functools import cache
from typing import Any

from tuner.errors import InputError
from tuner.ops.problem import whole_number
from tuner.ops.registry import PROBLEMS, problem_from_json
from tuner.workloads.workload import Workload

SIZES = frozenset(("m", "n", "k", "batch", "h", "w", "c", "filters", "kh", "kw", "groups", "elements", "count"))
SWITCHES = frozenset(("adj_lhs", "adj_rhs", "const_rhs", "const_weights", "first_axis"))
PAIRS = frozenset(("stride", "dilation", "padding"))
"""One number, or one for each axis or side."""
KEYS = SIZES | SWITCHES | PAIRS | {"op", "name", "dtype", "accumulate", "broadcast", "function", "shape"}

_SPELLINGS = {
    "op": ("operator", "operation"),
    "name": ("layer", "label"),
    "count": ("calls", "occurrences"),
    "dtype": ("data_type", "datatype", "precision"),
    "batch": ("b", "batches", "batch_size"),
    "adj_lhs": ("trans_a", "transa", "transpose_a", "adjlhs"),
    "adj_rhs": ("trans_b", "transb", "transpose_b", "adjrhs"),
    "h": ("height",),
    "w": ("width",),
    "c": ("channels", "in_channels"),
    "filters": ("out_channels",),
    "stride": ("strides",),
    "dilation": ("dilations",),
    "padding": ("pad",),
    "groups": ("group",),
}
_KEYS_BY_SPELLING = {spelling: key for key, spellings in _SPELLINGS.items() for spelling in spellings}
_OPS_BY_SPELLING = {"gemm": "matmul", "conv": "conv2d", "convolution": "conv2d", "where": "select"}
_SEPARATOR = re.compile(r"\s*[xX\u00d7,;*]\s*|\s+")


class FieldError(InputError):
    """The reader adds where the value stands."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def key_of(name: str) -> str:
    return _KEYS_BY_SPELLING.get(name, name)


def op_of(name: object) -> str:
    text = str(name).strip().lower()
    return _OPS_BY_SPELLING.get(text, text)


def implied_op(keys: Collection[str]) -> str | None:
    if "filters" in keys or "kh" in keys:
        return "conv2d"
    if "function" in keys:
        return "activation"
    return "matmul" if "m" in keys or "k" in keys or "shape" in keys else None


def numbers_in(key: str, text: str) -> list[int]:
    """`2x1`, `2,1` and `[2, 1]` alike."""
    parts = _SEPARATOR.split(text[:200].strip("[]() "))
    if not all(re.fullmatch(r"[0-9]{1,15}(\.0)?", part) for part in parts):
        raise FieldError(key, f"expected whole numbers such as 2 or 2x1, found {text!r:.50}")
    return [int(part.removesuffix(".0")) for part in parts]


@cache
def _defaults(op: str) -> Mapping[str, Any]:
    return {each.name: each.default for each in fields(PROBLEMS[op])}


def _spread_shape(op: str, values: dict[str, Any]) -> None:
    """`shape` is the command line's `--shape`."""
    sizes = numbers_in("shape", str(values.pop("shape")))
    if op == "matmul" and len(sizes) in (3, 4):
        spread = dict(zip(("m", "n", "k", "batch"), sizes, strict=False))
    elif "elements" in _defaults(op):
        spread = {"elements": 1}
        for size in sizes:
            spread["elements"] *= size
    else:
        raise FieldError("shape", "a shape is MxNxK[xB] for matmul, or the sizes of an elementwise operator's tensor")
    if differing := [key for key, size in spread.items() if values.setdefault(key, size) != size]:
        raise FieldError("shape", f"the shape and {differing[0]} disagree; give one of them")


def _document(values: dict[str, Any], dtype: str | None) -> dict[str, Any]:
    op = op_of(values.pop("op", None) or implied_op(values) or "")
    if op not in PROBLEMS or "dtype" not in _defaults(op):
        known = ", ".join(each for each in PROBLEMS if "dtype" in _defaults(each))
        raise FieldError("op", f"expected one of {known}, found {repr(op[:40]) if op else 'none'}")
    if "shape" in values:
        _spread_shape(op, values)
    if op == "conv2d" and "batch" in values and "n" not in values:
        values["n"] = values.pop("batch")
    defaults = _defaults(op)
    # A sheet of several operators may have `false` all the way down a column.
    values = {key: value for key, value in values.items() if key in defaults or value is not False}
    for key in values.keys() - defaults.keys():
        raise FieldError(key, f"{op} has no {key}; it has {', '.join(defaults)}")
    for key, default in defaults.items():
        if default is MISSING and key not in values:
            raise FieldError(key, f"{op} needs a value for {key}")
    for key in PAIRS & values.keys():
        if isinstance(values[key], str) and not values[key].isalpha():
            values[key] = numbers_in(key, values[key])
    if "broadcast" in values:
        side = str(values["broadcast"]).lower()
        values["broadcast"] = None if side == "none" else side
    return {"op": op, "dtype": dtype or "float32", **values}


def _blame(document: Mapping[str, Any]) -> str:
    """The key of a refused problem whose value is refused on the smallest problem too, or else its first size."""
    defaults = _defaults(document["op"])
    required = [key for key, default in defaults.items() if default is MISSING]
    probe = {"op": document["op"], **dict.fromkeys(required, 1)}
    for key in defaults:
        try:
            probe[key] = document.get(key, defaults[key])
            if key in ("kh", "kw"):  # a filter fits only once its padding is known
                whole_number(key, probe[key])
                probe[key] = 1
            problem_from_json(probe)
        except InputError:
            return key
    return "kh" if "kh" in defaults else required[0]


def add_record(workload: Workload, record: Mapping[str, Any], dtype: str | None) -> None:
    """Adds the problem that `record` describes. `dtype` serves where it names none."""
    values = dict(record)
    name, count = values.pop("name", ""), values.pop("count", 1)
    document = _document(values, dtype)
    try:
        problem = problem_from_json(document)
    except InputError as error:
        raise FieldError(_blame(document), str(error)) from None
    try:
        workload.add(problem, whole_number("count", count), str(name))
    except InputError as error:
        raise FieldError("count", str(error)) from None
