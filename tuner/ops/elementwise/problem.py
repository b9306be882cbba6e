"""The problems of activation, floor and select."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from tuner.errors import InputError, UnsupportedError
from tuner.ops.core.activations import ACTIVATIONS, FIXED_OUTPUTS, Activation, Floats, function_name
from tuner.ops.core.cases import centred_floats, non_finite_case, random_bits, with_non_finite
from tuner.ops.core.dtypes import BITS, FLOATS, QUANTIZED, itemsize
from tuner.ops.core.epilogue import PLAIN, Epilogue, Requantization, epilogue_values
from tuner.ops.core.fields import Choice, ElementType, Size, Switch
from tuner.ops.core.problem import Case, Expected, Problem
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import is_multiple, least

# Two roundings of the stored type, and for float32 the errors that OpenCL allows its built-in functions.
_RELATIVE_ERROR = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def _with_non_finite(plain: Case, reference: Callable[[Floats], Floats]) -> Case:
    changed = {"x": with_non_finite(plain.inputs["x"])}
    return non_finite_case(plain, changed, lambda given: {"out": reference(given["x"].astype(np.float64))})


@dataclass(frozen=True)
class Elementwise(Problem):
    dtypes: ClassVar[tuple[str, ...]] = FLOATS

    elements: Annotated[int, Size()]
    dtype: Annotated[str, ElementType(dtypes)] = "float32"

    def __str__(self) -> str:
        return f"{self.op} {self.elements} {self.dtype}"

    def tensors(self) -> dict[str, TensorInfo]:
        return dict.fromkeys(("x", "out"), TensorInfo((self.elements,), self.dtype))


@dataclass(frozen=True)
class Activate(Elementwise):
    op = "activation"
    always_written = ("dtype", "function")
    dtypes = FLOATS + QUANTIZED

    dtype: Annotated[str, ElementType(dtypes)] = "float32"
    function: Annotated[
        str, Choice(tuple(ACTIVATIONS), spelling=function_name, help="relu (the default), gelu, tanh...")
    ] = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            function_name(self.function, self.dtype)
        except InputError as error:
            raise UnsupportedError(str(error)) from None

    def default_values(self, epilogue: Epilogue = PLAIN) -> Mapping[str, int | float]:
        return super().default_values(Epilogue(self.function))

    def __str__(self) -> str:
        return f"{super().__str__()} {self.function}"

    def cases(self, rng: np.random.Generator) -> list[Case]:
        activation = Activation(self.function)
        if DTYPES[self.dtype].is_float:
            x = centred_floats(rng, (self.elements,), self.dtype, 8)
            x = np.abs(x) if self.function == "sqrt" else x
            wanted, error = activation.reference(x.astype(np.float64)), _RELATIVE_ERROR[self.dtype]
            expected = Expected(wanted.astype(np.float32), self.dtype, absolute=error / 2, relative=error)
            plain = Case({"x": x}, {"out": expected}, epilogue_values(activation))
            return [plain, _with_non_finite(plain, activation.reference)]

        limits = np.iinfo(self.dtype)
        scale, zero = 16 / (limits.max - limits.min), (limits.min + limits.max + 1) // 2
        out_scale, out_zero = FIXED_OUTPUTS.get((self.function, self.dtype), (scale, zero))
        numbers = Requantization(scale, out_scale, lhs_zero=zero, out_zero=out_zero)
        x = rng.integers(limits.min, limits.max + 1, self.elements).astype(self.dtype)
        steps = numbers.quantize(activation.reference((x.astype(np.float64) - zero) * scale), self.dtype)
        return [Case({"x": x}, {"out": Expected(steps, self.dtype, 1)}, epilogue_values(activation, numbers))]


@dataclass(frozen=True)
class Floor(Elementwise):
    op = "floor"

    def cases(self, rng: np.random.Generator) -> list[Case]:
        x = centred_floats(rng, (self.elements,), self.dtype, 8)
        plain = Case({"x": x}, {"out": Expected(np.floor(x.astype(np.float32)), self.dtype)})
        return [plain, _with_non_finite(plain, np.floor)]


@dataclass(frozen=True)
class Select(Elementwise):
    op = "select"
    dtypes = tuple(DTYPES)

    dtype: Annotated[str, ElementType(dtypes, help="float32 (the default), or any other of 1, 2, 4 or 8 bytes.")] = (
        "float32"
    )
    first_axis: Annotated[bool, Switch(help="The condition is 1-D, and picks whole slices.")] = False

    def __str__(self) -> str:
        return super().__str__() + (" first_axis" if self.first_axis else "")

    @property
    def category(self) -> tuple[object, ...]:
        return self.op, itemsize(self.dtype), self.first_axis

    @property
    def nbytes(self) -> int:
        return self.elements * (3 * itemsize(self.dtype) + (not self.first_axis))

    def tensors(self) -> dict[str, TensorInfo]:
        # The problem does not say how many slices there are, so tuning takes a few long ones.
        counts = range(1, min(64, math.isqrt(least(self.elements))) + 1)
        slices = max(count for count in counts if is_multiple(self.elements, count))
        shape = (slices, self.elements // slices)
        condition = TensorInfo(shape, "uint8", (1, 0) if self.first_axis else ())
        return dict.fromkeys(("x", "y", "out"), TensorInfo(shape, self.dtype)) | {"condition": condition}

    def cases(self, rng: np.random.Generator) -> list[Case]:
        shape, bits = self.tensors()["out"].shape, BITS[itemsize(self.dtype)]
        x, y = (random_bits(rng, shape, itemsize(bits)) for _ in "xy")
        condition = rng.integers(0, 2, (shape[0], 1) if self.first_axis else shape, np.uint8) * np.uint8(129)
        return [Case({"x": x, "y": y, "condition": condition}, {"out": Expected(np.where(condition, x, y), bits)})]
