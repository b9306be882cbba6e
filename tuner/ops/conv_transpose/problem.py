"""The transposed convolution: input [N, H, W, C], weights [C, KH, KW, O / groups], output [N, OH, OW, O]."""

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.ops.core.activations import Activation
from tuner.ops.core.cases import RELATIVE_ERROR, centred_floats, non_finite_case, with_non_finite
from tuner.ops.core.dtypes import FLOATS
from tuner.ops.core.epilogue import Epilogue, epilogue_values
from tuner.ops.core.fields import ElementType, Number, Numbers, Size, Switch
from tuner.ops.core.nhwc import Dilation, ImageProblem, Padding, Stride
from tuner.ops.core.problem import Call, Case, Expected
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gemm.lowering import NO_EPILOGUE, EpilogueOptions, product_call
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import at_example

_FUSED = Activation("leaky_relu", a=0.5)
_EXACT_TERMS = 1024
"""A sum of this many terms of 1 or -1 stays within 256, up to which bfloat16 is exact, by 8 standard deviations."""


@dataclass(frozen=True)
class ConvTranspose(ImageProblem):
    """Each input pixel adds its weighted window to the output. `padding` is cut off the output's sides."""

    filters: Annotated[int, Size(aliases=("out_channels",))]
    kh: Annotated[int, Size()]
    kw: Annotated[int, Size()]
    dtype: Annotated[str, ElementType(FLOATS)] = "float32"
    stride: Stride = (1, 1)
    dilation: Dilation = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    output_padding: Annotated[Any, Numbers("N|YxX", (1, 2), 0, help="More rows and columns at the end.")] = (0, 0)
    groups: Annotated[int, Number(aliases=("group",))] = 1
    const_weights: Annotated[bool, Switch(help="Preparing the weights is left out of the time.")] = False

    op = "conv_transpose"
    constant_field = "const_weights"

    def __post_init__(self) -> None:
        self._check_fields()
        if self.c % self.groups or self.filters % self.groups:
            raise InputError(f"{self.groups} groups must divide the {self.c} channels and the {self.filters} filters")
        if self.out_h < 1 or self.out_w < 1:
            raise InputError(f"the padding of {at_example(self)} leaves no output")
        super().__post_init__()

    def __str__(self) -> str:
        return self._words(f"* {self.filters}x{self.kh}x{self.kw}")

    def _uncut(self, axis: int, size: int, taps: int) -> int:
        reach: int = (size - 1) * self.stride[axis] + (taps - 1) * self.dilation[axis] + 1 + self.output_padding[axis]
        return reach

    @property
    def out_h(self) -> int:
        return self._uncut(0, self.h, self.kh) - int(sum(self.padding[:2]))

    @property
    def out_w(self) -> int:
        return self._uncut(1, self.w, self.kw) - int(sum(self.padding[2:]))

    @property
    def group_channels(self) -> int:
        return self.c // self.groups

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.kh * self.kw * self.group_filters

    @property
    def category(self) -> Hashable:
        return self.op, self.dtype, self.group_channels == 1

    def tensors(self) -> dict[str, TensorInfo]:
        return {
            "lhs": TensorInfo(self.shape, self.dtype),
            "rhs": TensorInfo((self.c, self.kh, self.kw, self.group_filters), self.dtype, constant=self.const_weights),
            "out": TensorInfo((self.n, self.out_h, self.out_w, self.filters), self.dtype),
        }

    def reference(self, x: NDArray[Any], weights: NDArray[Any]) -> NDArray[np.float64]:
        pixels = x.astype(np.float64).reshape(-1, self.groups, self.group_channels).swapaxes(0, 1)
        out = np.zeros((self.n, self._uncut(0, self.h, self.kh), self._uncut(1, self.w, self.kw), self.filters))
        for i, j in itertools.product(range(self.kh), range(self.kw)):
            tap = weights[:, i, j].astype(np.float64).reshape(self.groups, self.group_channels, -1)
            reached = out[:, i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]]
            reached[:, : self.h, : self.w] += (pixels @ tap).swapaxes(0, 1).reshape(*self.shape[:3], -1)
        return out[:, self.padding[0] :, self.padding[2] :][:, : self.out_h, : self.out_w]

    def cases(self, rng: np.random.Generator) -> list[Case]:
        shapes, stored = {name: self.tensors()[name].shape for name in ("lhs", "rhs")}, DTYPES[self.dtype].numpy
        inputs = {name: centred_floats(rng, shape, self.dtype) for name, shape in shapes.items()}
        sums, terms = self.reference(inputs["lhs"], inputs["rhs"]), self.kh * self.kw * self.group_channels
        allowed = 2 * RELATIVE_ERROR[self.dtype] * max(float(np.abs(sums).max()), math.sqrt(terms) / 3)

        def expect(values: NDArray[Any], absolute: float) -> dict[str, Expected]:
            return {"out": Expected(values.astype(np.float32), self.dtype, absolute)}

        # Rounding could hide a dropped term, which among integers it cannot.
        signs = {name: (rng.integers(0, 2, shape, np.int8) * 2 - 1).astype(stored) for name, shape in shapes.items()}
        signs["lhs"][rng.random(self.shape, np.float32) > _EXACT_TERMS / terms] = 0
        bias, fused = centred_floats(rng, (self.filters,), self.dtype), Epilogue(_FUSED.function, bias=True)
        finished = expect(_FUSED.reference(sums + bias.astype(np.float64)), allowed + RELATIVE_ERROR[self.dtype])
        plain = Case(inputs, expect(sums, allowed), self.default_values())
        extreme = {name: with_non_finite(tensor) for name, tensor in inputs.items()}
        return [
            plain,
            Case(signs, expect(self.reference(signs["lhs"], signs["rhs"]), 0.45), self.default_values()),
            Case(inputs | {"bias": bias}, finished, epilogue_values(_FUSED), fused),
            non_finite_case(plain, extreme, lambda given: {"out": self.reference(given["lhs"], given["rhs"])}),
        ]


def conv_transpose_call(
    views: Mapping[str, TensorInfo], epilogue: EpilogueOptions = NO_EPILOGUE, *, groups: int = 1, **fields: Any
) -> Call[ConvTranspose]:
    """Without `out` it tells the result's sizes."""
    x, weights = views["lhs"], views["rhs"]
    (n, h, w, c), (channels, kh, kw, group_filters) = x.shape, weights.shape
    if channels != c:
        raise InputError(f"the weights have {channels} channels, but x has {c}")
    sizes = (n or 1, h, w, c, group_filters * groups, kh, kw)
    problem = ConvTranspose(*sizes, x.dtype, groups=groups, const_weights=weights.constant, **fields)
    return product_call(problem, views, epilogue)
