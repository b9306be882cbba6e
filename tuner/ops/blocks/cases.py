"""Test cases for products with block-quantized weights: random blocks, and references from their expansion."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.blocks.formats import BlockFormat
from tuner.ops.core.activations import Activation
from tuner.ops.core.epilogue import Epilogue, epilogue_values
from tuner.ops.core.problem import Case, Expected
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cases import tolerance
from tuner.ops.gemm.operands import GemmShape

_FUSED = Activation("leaky_relu", a=0.5)
_EXPANDED_AT_ONCE = 1 << 22
_DISTINCT_ROWS = 257
"""Of the whole-numbered weights, which only have to show a missing step."""


def random_rows(form: BlockFormat, n: int, k: int, rng: np.random.Generator, *, whole: bool = False) -> NDArray[Any]:
    """Random levels, with scales that make the weights about 1 at most; or with `whole`, small whole numbers."""
    count = n * ceil_div(k, form.block_size)
    rows = np.frombuffer(bytearray(rng.bytes(n * form.row_bytes(k))), np.uint8).reshape(n, -1)
    blocks, names = rows.reshape(-1).view(form.record), form.record.names or ()

    def put(name: str, values: Any) -> None:
        bits = values.astype(np.float32).view(np.uint32) >> 16
        blocks[name] = bits if form.scale == "bfloat" else values

    largest = {"char": 128, "uchar": 64, "nibble": 16}.get(form.scale, 1) << form.level_bits - 1
    signs = rng.integers(0, 2, (count, 1), np.int8) * 2 - 1
    put("d", signs if whole else signs * rng.uniform(0.5, 1, (count, 1)) / largest)
    if "dmin" in names:
        put("dmin", signs if whole else signs * rng.uniform(0.5, 1, (count, 1)) / 64)
    if "m" in names:
        put("m", -signs * (3 if whole else rng.uniform(0.5, 1, (count, 1))))
    if form.zero == "uchar":
        blocks["zero"] &= (1 << form.bits) - 1
    if form.zero == "scale":
        zeros = rng.uniform(0, 1 << form.bits, (count, 1))
        put("zero", zeros // 1 if whole else zeros)
    if whole and "scales" in names:
        blocks["scales"] = 0x11 if form.zero == "minimum" else 1
    return rows


def _products(form: BlockFormat, x: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """The weights are expanded a few rows at a time, since all of them may not fit the host's memory."""
    k, wide = x.shape[-1], x.astype(np.float64)
    step = ceil_div(_EXPANDED_AT_ONCE, k)
    parts = (form.dequantize(rows[at : at + step], k).astype(np.float64) for at in range(0, len(rows), step))
    return np.concatenate([wide @ part.T for part in parts], axis=-1)


def block_cases(form: BlockFormat, shape: GemmShape, rng: np.random.Generator) -> list[Case]:
    m, n, k, dtype = shape.m, shape.n, shape.k, shape.lhs_type
    plain, signs = epilogue_values(Activation()), rng.choice((-1, 1), (1, m, k))

    def expect(values: Any, absolute: float, relative: float = 0.0) -> dict[str, Expected]:
        return {"out": Expected(values.astype(np.float32), dtype.name, absolute, relative)}

    x, rows = (signs * rng.uniform(0.5, 1, signs.shape)).astype(dtype.numpy), random_rows(form, n, k, rng)
    inputs, sums = {"lhs": x, "rhs": rows[None]}, _products(form, x, rows)
    largest = max(float(np.abs(sums).max()), math.sqrt(k) / 2 if sums.size < 64 else 0)  # few sums may all cancel
    allowed = tolerance(shape) * largest
    cases = [Case(inputs, expect(sums, allowed), plain)]

    if not shape.half_sums:  # rounding could hide a dropped step, which among whole numbers it cannot
        few, order = random_rows(form, min(n, _DISTINCT_ROWS), k, rng, whole=True), np.arange(n) % _DISTINCT_ROWS
        ones = signs.astype(dtype.numpy)
        exact = _products(form, ones, few)[..., order]
        if np.abs(exact).max() < np.finfo(np.float16).max:
            rounding = 2.0**-7 if dtype.is_bfloat else 2.0**-10 if dtype.is_half else 0.0
            cases.append(Case({"lhs": ones, "rhs": few[None, order]}, expect(exact, 0.45, rounding), plain))

    bias = (rng.uniform(-1, 1, n) * largest / 4).astype(dtype.numpy)
    fused = expect(_FUSED.reference(sums + bias.astype(np.float64)), allowed)
    cases.append(Case(inputs | {"bias": bias}, fused, epilogue_values(_FUSED), Epilogue(_FUSED.function, bias=True)))
    return [*cases, _with_infinities(form, cases[0])]


def _with_infinities(form: BlockFormat, plain: Case) -> Case:
    """At both ends of the reduction. Reading past an end, or taking a zero point out of the sum, makes NaN of them."""
    x, expected = plain.inputs["lhs"].copy(), plain.outputs["out"]
    rows, values, k = plain.inputs["rhs"][0], expected.values.copy(), x.shape[-1]
    x[0, 0, 0] = np.inf
    x[0, -1, -1] = -np.inf
    block = form.row_bytes(1)
    first = form.dequantize(rows[:, :block], 1)[:, 0]
    last = form.dequantize(rows[:, -block:], (k - 1) % form.block_size + 1)[:, -1]
    with np.errstate(invalid="ignore"):
        values[0, 0] += float(x[0, 0, 0]) * first
        values[0, -1] += float(x[0, -1, -1]) * last
    outputs = {"out": replace(expected, values=values)}
    return replace(plain, inputs={**plain.inputs, "lhs": x}, outputs=outputs, winners_only=True)
