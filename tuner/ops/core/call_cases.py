"""The test cases of a call in a model: those of its problem, taken through its epilogue and laid out as its views."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tuner.ops.core.activations import RELU_KIND, Activation
from tuner.ops.core.cases import RELATIVE_ERROR, activation_for_cases, centred_floats, repeated
from tuner.ops.core.context import CallKey
from tuner.ops.core.epilogue import PLAIN, epilogue_values
from tuner.ops.core.problem import ANY_VALUE, Call, Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES

_ALPHA = 0.75
_CURVED = 8.0
"""A smooth activation gets sums up to this. Far beyond, one that levels off would hide their errors."""
_FAR = 2.0**15
"""Bounds the results of extreme inputs, in any type."""
_GAP = 77
"""Lies between the elements of a strided output, and must stay there."""


def cases_of(key: CallKey, rng: np.random.Generator) -> list[Case]:
    """With a context, all of them are for the one program that the model runs, and so none names an epilogue."""
    if not key.context:
        return key.problem.cases(rng)
    call = key.call
    own = key.problem.call_cases(call, rng)
    cases = [case for case in own if case.epilogue == PLAIN]
    if call.epilogue != PLAIN:
        cases = _with_epilogue(cases, call, rng) if cases else own
    if post_ops := call.epilogue.post_ops:
        cases = post_ops.cases(cases, call, rng)
    cold = key.context.cold or key.problem.is_cold
    warm = tuple(role for role in call.tensors if role != "rhs")
    layout, usual = _Layout(call), key.problem.default_values(call.epilogue)
    return [
        replace(layout.of(case), values={**usual, **case.values}, epilogue=PLAIN, cold=cold, warm=warm)
        for case in cases
        if layout.holds(case)
    ]


def _with_epilogue(cases: list[Case], call: Call[Any], rng: np.random.Generator) -> list[Case]:
    """Of a product of floats. Only the first has a bias or residual other than 0, so that exact cases stay exact."""
    dense = call.problem.dense_call(call.epilogue).tensors
    terms = {role: dense[role] for role in ("bias", "residual") if role in dense}
    zeros = {role: np.zeros(tensor.shape, tensor.element.numpy) for role, tensor in terms.items()}
    fused: list[Case] = []
    for case in cases:
        sums = case.outputs["out"].values
        largest = float(max(sums.max(), -sums.min(), 1)) if not case.winners_only else 1.0
        if (call.epilogue.function not in RELU_KIND or call.epilogue.post_ops) and largest > _CURVED:
            factor = 2.0 ** -int(np.ceil(np.log2(largest / _CURVED)))
            case, largest = _scaled(case, factor), largest * factor
        added, alpha = zeros, 1.0
        if not fused:
            spread, alpha = min(largest / 4, 1000), _ALPHA if call.epilogue.alpha else 1.0
            added = {role: centred_floats(rng, tensor.shape, tensor.dtype, spread) for role, tensor in terms.items()}
        activation = activation_for_cases(call.epilogue.function, _FAR if case.winners_only else np.ceil(largest / 2))
        sums = case.outputs["out"].values * np.float32(alpha)
        for term in () if added is zeros else added.values():
            sums += term.astype(np.float32, copy=False)
        expected = _activated(replace(case.outputs["out"], values=sums), activation, strict=call.epilogue.strict)
        values = {**case.values, **epilogue_values(activation, alpha=alpha)}
        fused.append(replace(case, inputs={**case.inputs, **added}, outputs={"out": expected}, values=values))
    return fused


def _scaled(case: Case, factor: float) -> Case:
    """By a power of two, which rounds nothing. A norm would undo that of its rows."""
    role = "norm" if "norm" in case.inputs else "lhs"
    lhs, out = case.inputs[role], case.outputs["out"]
    scaled = replace(out, values=out.values * np.float32(factor), absolute=out.absolute * factor)
    inputs = {**case.inputs, role: (lhs.astype(np.float32, copy=False) * np.float32(factor)).astype(lhs.dtype)}
    return replace(case, inputs=inputs, outputs={"out": scaled})


def _activated(sums: Expected, activation: Activation, *, strict: bool) -> Expected:
    """The tolerance grows by the function's steepest slope, and by what the device's own function may err."""
    x, function = sums.values, activation.function
    if function == "identity" and not strict:
        return sums
    values, undefined = activation.reference(x).astype(np.float32), ~np.isfinite(x)
    if function in RELU_KIND:
        return replace(sums, values=np.where(undefined, ANY_VALUE, values))
    undefined |= x < 0.25 if function == "sqrt" else function == "square" and abs(x) > _CURVED
    grid = np.linspace(0.25 if function == "sqrt" else -2 * _CURVED, 2 * _CURVED, 1025)
    slope, own = float(abs(np.gradient(activation.reference(grid), grid)).max()), RELATIVE_ERROR[sums.dtype]
    absolute, relative = slope * sums.absolute + sums.relative + own, 2 * sums.relative + own
    return Expected(np.where(undefined, ANY_VALUE, values), sums.dtype, absolute, relative)


class _Layout:
    """Puts the arrays of cases where a call's views look for them. Cases that shared an array still do."""

    def __init__(self, call: Call[Any]) -> None:
        self._views = call.tensors
        self._inputs: dict[tuple[str, int], NDArray[Any]] = {}

    def holds(self, case: Case) -> bool:
        """Not where a special value lies in one element of those that a view repeats."""
        whole = ((array, self._views[role]) for role, array in case.inputs.items() if case.winners_only)
        return all(
            (same := repeated(array, view)) is array or same.tobytes() == array.tobytes()
            for array, view in whole
            if array.size == view.size
        )

    def of(self, case: Case) -> Case:
        for role, array in case.inputs.items():
            if (role, id(array)) not in self._inputs:
                self._inputs[role, id(array)] = _scattered(array, self._views[role], 1)
        inputs = {role: self._inputs[role, id(array)] for role, array in case.inputs.items()}
        outputs = {role: _output(expected, self._views[role]) for role, expected in case.outputs.items()}
        if "status" in self._views:
            outputs["status"] = Expected(np.zeros(1, np.uint32), "uint32", compared=False)
        return replace(case, inputs=inputs, outputs=outputs)


def _scattered(array: NDArray[Any], view: TensorInfo, gap: int) -> NDArray[Any]:
    """The view's whole buffer. The array has the view's elements in row-major order, with or without their repeats."""
    stored = view.stored
    if array.size != stored.size:
        array = array.reshape(view.shape)[tuple(map(slice, stored.shape))]
    if stored.is_dense and not view.offset:
        return array
    memory = np.full(view.span.stop // view.itemsize, gap, array.dtype)
    strides = [stride // view.itemsize * array.itemsize for stride in view.strides]
    as_strided(memory[view.offset // view.itemsize :], stored.shape, strides)[...] = array.reshape(stored.shape)
    return memory


def _output(expected: Expected, view: TensorInfo) -> Expected:
    values, element = _scattered(expected.values, view, _GAP), DTYPES[expected.dtype]
    if values.size == expected.values.size:
        return replace(expected, values=values)
    wrong = np.full(expected.values.shape, np.nan) if element.is_float else ~expected.values
    return replace(expected, values=values, before=_scattered(wrong.astype(element.numpy), view, _GAP))
