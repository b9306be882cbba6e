"""Reading an OpenCL problem in T1, the autotuning community's format, by restating it as a spec's document."""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import simpleeval  # type: ignore[import-untyped]

from tuner.custom.arguments import TYPES
from tuner.custom.expression import FAILURES, OPERATORS, parse
from tuner.custom.fills import Constant, Data, representable
from tuner.custom.reading.reader import MAX_VALUES, parameter_values, read_spec
from tuner.custom.reading.section import Section, shown
from tuner.custom.reference import Recorded
from tuner.custom.spec import KernelSpec
from tuner.errors import InputError, suggestion, warn
from tuner.ops.core.config import Setting
from tuner.plan.dtypes import DTYPES

_TYPES = {
    "bool": ("uint8", 1),
    **{f"{sign}int{bits}": (f"{sign}int{bits}", 1) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    # As in OpenCL C, float16 is a vector of 16 floats.
    **{f"{c}{n or ''}": (TYPES[c].name, n or 1) for c in ("half", "float", "double") for n in (0, 2, 4, 8, 16)},
}
_VALUE_TYPES: dict[str, Any] = {"int": int, "uint": int, "float": int | float, "bool": int, "string": object}
_ROLES = {"ReadOnly": "in", "WriteOnly": "out", "ReadWrite": "inout"}
_TOLERANCES = {"AbsoluteDifference": "atol", "SideBySideComparison": "atol", "SideBySideRelativeComparison": "rtol"}
_ARGUMENT_KEYS = {"name": "Name", "type": "Type", "shape": "Size"} | dict.fromkeys(
    ("value", "fill", "range"), "FillValue"
)
_SIZE_NAMES = ("problem_size_x", "problem_size_y", "problem_size_z")


def read_t1(document: Section, origin: str, directory: Path, *, no_verify: bool = False) -> KernelSpec:
    """The format allows keys beside its own, so those are passed over."""
    for key in ("ConfigurationSpace", "KernelSpecification"):
        document.get(key, dict, "an object, as every T1 problem has")
    space, kernel = document.table("ConfigurationSpace"), document.table("KernelSpecification")
    if (language := kernel.get("Language", str, "OpenCL")) != "OpenCL":
        raise kernel.error("Language", f"cltune tunes OpenCL kernels, not {shown(language)}")
    translation = _Translation(space, kernel, directory)
    spec = read_spec(Section(translation.document(), translation.locate), origin, directory, no_verify=no_verify)
    return replace(spec, budget=_budget(document))


class _Translation:
    def __init__(self, space: Section, kernel: Section, directory: Path) -> None:
        self._space, self._kernel, self._directory = space, kernel, directory
        keys = {"kernel": "KernelName", "source": "KernelFile", "options": "CompilerOptions", "args": "Arguments"}
        keys |= {"sizes": "ProblemSize", "global": "GlobalSize", "local": "LocalSize"}
        self._places = {ours: kernel.place(theirs) for ours, theirs in keys.items()}
        self._places |= {"params": space.place("TuningParameters"), "constraints": space.place("Conditions")}
        self._sizes = dict(zip(_SIZE_NAMES, kernel.items("ProblemSize", 3).values(), strict=False))
        self._params: dict[str, tuple[Setting, ...]] = {}
        for table in space.tables("TuningParameters"):
            if (name := table.get("Name", str, "a name")) in self._params:
                raise table.error("Name", f"the name {name!r} is taken")
            self._params[name] = _values(table)

    def locate(self, key: str) -> str:
        """The T1 key behind the longest known start of a spec's key."""
        starts = [start for start in self._places if re.match(rf"{re.escape(start)}($|[.\[])", key)]
        return self._places[max(starts, key=len)] if starts else self._kernel.place()

    def document(self) -> dict[str, Any]:
        kernel, conditions = self._kernel, self._space.tables("Conditions")
        self._places |= {
            f"constraints[{index}]": condition.place("Expression") for index, condition in enumerate(conditions)
        }
        args = [self._argument(index, table) for index, table in enumerate(kernel.tables("Arguments"))]
        return self._launch() | {
            "kernel": kernel.values.get("KernelName"),
            "source": kernel.values.get("KernelFile"),
            "options": kernel.values.get("CompilerOptions"),
            "sizes": self._sizes,
            "params": self._params,
            "constraints": [self._expression(condition, "Expression") for condition in conditions],
            "reference": self._reference(args),
            "args": args,
        }

    def _expression(self, section: Section, key: str) -> str:
        """With `ProblemSize[0]` as a size's name, and `max(NAME)` of a parameter as its largest value."""

        def extreme(match: re.Match[str]) -> str:
            values = self._params.get(match[2], ("",))
            numeric = not any(isinstance(value, str) for value in values)
            return f"({(max if match[1] == 'max' else min)(values)})" if numeric else match[0]

        text = str(section.get(key, str | int, "an expression"))
        text = re.sub(r"\bProblemSize\[([012])\]", lambda match: _SIZE_NAMES[int(match[1])], text)
        return re.sub(r"\b(min|max)\(\s*(\w+)\s*\)", extreme, text)

    def _launch(self) -> dict[str, list[str]]:
        kernel, launch = self._kernel, dict[str, list[str]]({"global": [], "local": []})
        in_groups = kernel.choice("GlobalSizeType", ("OpenCL", "CUDA", "Vulkan"), "OpenCL") != "OpenCL"
        sections = {"global": kernel.table("GlobalSize"), "local": kernel.table("LocalSize")}
        for index, axis in enumerate("XYZ"):
            whole, group = (self._expression(s, axis) if axis in s or not index else "1" for s in sections.values())
            self._places |= {f"{key}[{index}]": section.place(axis) for key, section in sections.items()}
            # Kernel Tuner's files give the grid as a problem size and its divisors.
            if index < len(self._sizes) and (divisors := kernel.items(f"GridDiv{axis}")):
                product = " * ".join(f"({self._expression(replace(kernel, values=divisors), at)})" for at in divisors)
                whole = f"ceil_div({_SIZE_NAMES[index]}, {product}) * ({group})"
                self._places[f"global[{index}]"] = kernel.place(f"GridDiv{axis}")
            elif in_groups:
                whole = f"({whole}) * ({group})"
            launch["global"].append(whole)
            launch["local"].append(group)
        return launch

    def _argument(self, index: int, section: Section) -> dict[str, Any]:
        self._places[f"args[{index}]"] = section.place()
        self._places |= {f"args[{index}].{ours}": section.place(theirs) for ours, theirs in _ARGUMENT_KEYS.items()}
        dtype, width = _TYPES[section.choice("Type", _TYPES)]
        arg = {"name": section.get("Name", str, "a name", f"arg{index}"), "type": dtype}
        memory = section.choice("MemoryType", ("Scalar", "Vector", "Local"))
        if memory == "Scalar":
            value = section.get("FillValue", int | float | str, "a number")
            value = self._expression(section, "FillValue") if isinstance(value, str) else value
            return arg | {"value": [value] * width if width > 1 else value}
        arg["shape"] = [self._expression(section, "Size"), *([width] if width > 1 else [])]
        if memory == "Local":
            return arg | {"kind": "local"}
        arg["role"] = _ROLES[section.choice("AccessType", _ROLES, "ReadWrite")]
        if "FillType" not in section and "FillValue" not in section:
            return arg
        if section.choice("FillType", ("Constant", "Random", "BinaryRaw"), "Constant") == "Random":
            usual = 1 if DTYPES[dtype].is_float or section.values["Type"] == "bool" else 100
            end = section.get("FillValue", int | float, "a number", 0) or usual
            return arg | {"range": (min(0, end), max(0, end))}
        fill = self._fill(section, dtype)
        return arg | ({"data": fill} if isinstance(fill, Data) else {"fill": fill.value})

    def _fill(self, section: Section, dtype: str) -> Constant | Data:
        if section.choice("FillType", ("Constant", "BinaryRaw"), "Constant") == "BinaryRaw":
            return Data(self._directory / section.get("DataSource", str, "a file"), section.place("DataSource"), dtype)
        if not representable(value := section.get("FillValue", int | float, "a number", 0), dtype):
            raise section.error("FillValue", f"{dtype} cannot hold {shown(value)}")
        return Constant(value)

    def _reference(self, args: list[dict[str, Any]]) -> Recorded | None:
        """Adds each output's tolerance to it."""
        outputs, fills = {arg["name"]: arg for arg in args if arg.get("role") in ("out", "inout")}, {}
        for section in self._kernel.tables("ReferenceArguments"):
            if (name := section.get("TargetName", str, "an output's name")) not in outputs:
                raise section.error("TargetName", f"there is no output {name!r}; {suggestion(name, outputs)}")
            fills[name] = self._fill(section, outputs[name]["type"])
            key = _TOLERANCES[section.choice("ValidationMethod", _TOLERANCES, "SideBySideComparison")]
            outputs[name][key] = section.values.get("ValidationThreshold")
            self._places[f"args[{args.index(outputs[name])}].{key}"] = section.place("ValidationThreshold")
        if fills and (unchecked := outputs.keys() - fills.keys()):
            way_out = "add one, or mark the argument ReadOnly"
            raise self._kernel.error("ReferenceArguments", f"the output {min(unchecked)!r} has none; {way_out}")
        return Recorded(fills) if fills else None


def _listed(items: range | list[Any]) -> list[Any]:
    if items[MAX_VALUES:]:
        raise OverflowError(f"a parameter has at most {MAX_VALUES:,} values")
    return list(items)


def _add(a: Any, b: Any) -> Any:
    return _listed(a + b) if isinstance(a, list) else OPERATORS[ast.Add](a, b)


def _values(section: Section) -> tuple[Setting, ...]:
    """From a text such as `[1, 2] + [2**i for i in range(2, 6)]`, with the default first."""
    kind, place = section.choice("Type", _VALUE_TYPES), section.place("Values")
    listed = section.get("Values", str | list, 'a list in a text, such as "[1, 2, 4]"')
    if isinstance(listed, str):
        text = re.sub(r"\b(true|false)\b", lambda match: match[0].title(), listed) if kind == "bool" else listed
        tree = parse(text, place, ("range", "list"), (ast.ListComp, ast.comprehension))
        if any(map(_builds_lists_in_a_loop, ast.walk(tree))):
            raise InputError(f"{place}: {text!r:.80} makes a list inside a loop, which is not allowed")
        functions = {"range": lambda *ends: _listed(range(*ends))}
        try:
            listed = simpleeval.EvalWithCompoundTypes(OPERATORS | {ast.Add: _add}, functions, {}).eval(text, tree)
        except FAILURES as error:
            raise InputError(f"{place}: {text!r:.80} cannot be computed: {error}") from None
    values = parameter_values(listed, place)
    for value in values:
        if not isinstance(value, _VALUE_TYPES[kind]):
            raise InputError(f"{place}: {shown(value)} is not of the type {kind}")
    default = section.items("Default").values()
    return tuple(sorted(values, key=lambda value: value not in default))


def _builds_lists_in_a_loop(node: ast.AST) -> bool:
    """That is the one way to make a short text take long."""
    if not isinstance(node, ast.ListComp):
        return False
    inner = (inner for part in (node.elt, *node.generators[0].ifs) for inner in ast.walk(part))
    return len(node.generators) > 1 or any(isinstance(piece, ast.Call | ast.ListComp) for piece in inner)


def _budget(document: Section) -> Mapping[str, Any]:
    budget: dict[str, Any] = {}
    for table in document.tables("Budget"):
        kind = table.choice("Type", ("TuningDuration", "ConfigurationCount", "ConfigurationFraction"))
        if not 0 < (value := table.get("BudgetValue", int | float, "a number")) < 1e15:
            raise table.error("BudgetValue", f"must be a positive number, not {shown(value)}")
        if kind == "ConfigurationFraction":
            warn(f"{table.place()} is passed over; use --trials or --exhaustive")
        else:
            budget |= {"time": value} if kind == "TuningDuration" else {"trials": math.ceil(value)}
    return budget
