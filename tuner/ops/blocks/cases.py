"""Test cases for products with block-quantized weights: random blocks, and references from their expansion."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.blocks.formats import BlockFormat
from tuner.ops.blocks.packing import CHUNK
from tuner.ops.blocks.rounding import LARGEST_LEVEL, rounded
from tuner.ops.core.activations import Activation
from tuner.ops.core.epilogue import Epilogue, epilogue_values
from tuner.ops.core.problem import Case, Expected
from tuner.ops.core.tensor import ceil_div
from tuner.ops.gemm.cases import tolerance
from tuner.ops.gemm.operands import GemmShape

_FUSED = Activation("leaky_relu", a=0.5)
_EPSILON = 0.125
_HALF_TOLERANCE = 1e-3
"""For factors in float16, whose sums are not rounded again."""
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


def _in_whole_steps(rng: np.random.Generator, m: int, k: int, least: int, off: float = 0) -> NDArray[np.float64]:
    """Magnitudes that rounding to 8 bits moves by at most `off` steps. Each chunk has its largest in another place."""
    levels = rng.integers(least, LARGEST_LEVEL, (1, m, k)) + rng.uniform(-off, off, (1, m, k))
    starts = np.arange(0, k, CHUNK)
    places = np.minimum(starts + rng.integers(0, CHUNK, (1, m, len(starts))), k - 1)
    np.put_along_axis(levels, places, LARGEST_LEVEL, -1)
    return np.asarray(levels * 2.0 ** rng.integers(-8, -6, places.shape).repeat(CHUNK, -1)[..., :k])


def block_cases(form: BlockFormat, shape: GemmShape, rng: np.random.Generator, *, rounds: bool = False) -> list[Case]:
    """Where the problem `rounds` its activations a family need not, so the cases hold for either way."""
    m, n, k, dtype = shape.m, shape.n, shape.k, shape.lhs_type
    plain, signs = epilogue_values(Activation()), rng.choice((-1, 1), (1, m, k))

    def expect(values: Any, absolute: float, relative: float = 0.0) -> dict[str, Expected]:
        return {"out": Expected(values.astype(np.float32), dtype.name, absolute, relative)}

    magnitudes = _in_whole_steps(rng, m, k, 64) if rounds else rng.uniform(0.5, 1, signs.shape)
    x, rows = (signs * magnitudes).astype(dtype.numpy), random_rows(form, n, k, rng)
    inputs, sums = {"lhs": x, "rhs": rows[None]}, _products(form, x, rows)
    largest = max(float(np.abs(sums).max()), math.sqrt(k) / 2 if sums.size < 64 else 0)  # few sums may all cancel
    allowed = tolerance(shape) * largest
    narrowed = _HALF_TOLERANCE / tolerance(shape) if rounds and dtype.bits > 16 else 1
    cases = [Case(inputs, expect(sums, allowed), plain, narrowed=narrowed)]

    if not shape.half_sums:  # rounding could hide a dropped step, which among whole numbers it cannot
        few, order = random_rows(form, min(n, _DISTINCT_ROWS), k, rng, whole=True), np.arange(n) % _DISTINCT_ROWS
        ones = signs.astype(dtype.numpy)
        exact = _products(form, ones, few)[..., order]
        if np.abs(exact).max() < np.finfo(np.float16).max:
            rounding = 2.0**-7 if dtype.is_bfloat else 2.0**-10 if dtype.is_half else 0.0
            cases.append(Case({"lhs": ones, "rhs": few[None, order]}, expect(exact, 0.45, rounding), plain))

    bias = (rng.uniform(-1, 1, n) * largest / 4).astype(dtype.numpy)
    fused = expect(_FUSED.reference(sums + bias.astype(np.float64)), allowed)
    values, epilogue = epilogue_values(_FUSED), Epilogue(_FUSED.function, bias=True)
    cases.append(Case(inputs | {"bias": bias}, fused, values, epilogue, narrowed=narrowed))
    if not rounds:
        return [*cases, _with_infinities(form, cases[0])]

    # Rounding in any other way than to the nearest step errs several times as much as not rounding at all.
    between = (signs * _in_whole_steps(rng, m, k, 0, 0.125)).astype(dtype.numpy)
    exact, nearest = _products(form, np.concatenate([between, rounded(between)]), rows)[:, None]
    either = expect((exact + nearest) / 2, allowed + float(np.abs(exact - nearest).max()) / 2)
    wider = 1 + (narrowed - 1) * allowed / either["out"].absolute
    return [
        *cases,
        Case(inputs | {"lhs": between}, either, plain, winners_only=True, narrowed=wider),
        _with_nans(cases[0]),
    ]


def with_norm(case: Case, rng: np.random.Generator) -> Case:
    """After an RMS norm. Its weights and the rows' own sizes are powers of two, so that they change no rounding."""
    lhs, expected = case.inputs["lhs"], case.outputs["out"]
    weights = rng.choice((-2, -1, -0.5, 0.5, 1, 2), lhs.shape[-1])
    sizes = 2.0 ** -(np.arange(lhs.shape[1]) % 3)[:, None]
    x = lhs.astype(np.float64) * sizes / weights
    with np.errstate(invalid="ignore"):
        factors = sizes / np.sqrt((x * x).mean(-1, keepdims=True) + _EPSILON)
        values = (expected.values * factors).astype(np.float32)
    # A norm in a launch of its own rounds its result once more.
    absolute = expected.absolute * float(np.nanmax(factors, initial=1))
    scaled = replace(expected, values=values, absolute=absolute, relative=2 * expected.relative)
    inputs = {**case.inputs, "lhs": x.astype(lhs.dtype), "norm": weights.astype(lhs.dtype)}
    return replace(case, inputs=inputs, outputs={"out": scaled}, values={**case.values, "epsilon": _EPSILON})


def _with_nans(plain: Case) -> Case:
    """At both ends of the reduction. An infinity would stay one where a family is exact, and be NaN where it rounds."""
    x, expected = plain.inputs["lhs"].copy(), plain.outputs["out"]
    values = expected.values.copy()
    x[0, 0, 0] = x[0, -1, -1] = values[0, [0, -1]] = np.nan
    outputs = {"out": replace(expected, values=values)}
    return replace(plain, inputs={**plain.inputs, "lhs": x}, outputs=outputs, winners_only=True)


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
