"""Zeros that are put around a convolution's input become its padding."""

from dataclasses import dataclass, replace
from typing import TypeVar

from tuner.graph.nodes.axes import Pad
from tuner.graph.nodes.products import Conv, ConvTranspose
from tuner.graph.nodes.views import Reshape
from tuner.graph.passes.fusion import Fusion
from tuner.graph.passes.patterns import Result, Through
from tuner.graph.tensor import Tensor
from tuner.plan.sizes import same

T = TypeVar("T")


@dataclass
class PaddedConv(Fusion):
    conv: Conv
    pad: Pad
    reshapes: tuple[Reshape, ...]

    pattern = Result("conv", Conv, Through("reshapes", Result("pad", Pad), Reshape))

    @staticmethod
    def _as_image(axes: tuple[T, ...], height: T) -> tuple[T, ...]:
        """One dimension becomes a height of 1."""
        return (*axes[:2], height, axes[2]) if len(axes) == 3 else axes

    def check(self) -> str | None:
        if isinstance(self.conv, ConvTranspose) or self.conv.quantization:
            return "this convolution's padding is not zeros"
        padded = self._as_image(self.pad.result()[0], 1)
        if len(padded) != 4 or not all(map(same, self.conv["lhs"].shape, padded)):
            return "the padded input takes another shape"
        if (self.pad.mode, self.pad.fill) != ("constant", 0):
            return "the input is not padded with zeros"
        return "the batch or the channels are padded" if any(map(any, self.pad.sides[:2])) else None

    def rewrite(self) -> Tensor:
        window, (_, _, rows, columns) = self.conv.window, self._as_image(self.pad.sides, (0, 0))
        padding = tuple(own + more for own, more in zip(window.padding, (*rows, *columns), strict=True))
        conv = self.conv.with_inputs(lhs=self.graph.reshape(x := self.pad.inputs[0], self._as_image(x.shape, 1)))
        return self.graph.add(replace(conv, window=replace(window, padding=padding)))
