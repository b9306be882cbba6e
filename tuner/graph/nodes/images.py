"""Pooling and resizing of [N, C, H, W] tensors, whose operators take them as NHWC."""

import math
from dataclasses import dataclass
from typing import Any

from tuner.graph.nodes.node import Operation, Order, Views, channels_last
from tuner.graph.tensor import Array, Shape
from tuner.ops.core.problem import Call
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.pool.problem import pool_call
from tuner.ops.resize import problem as resize
from tuner.ops.roi_align.problem import RoiAlign
from tuner.ops.views.axes import permuted

NHWC = channels_last(4)


def as_nhwc(views: Views, *roles: str) -> Views:
    return {role: permuted(view, NHWC) if role in roles else view for role, view in views.items()}


@dataclass(frozen=True)
class Window:
    """Each field has y and then x."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    """Top, bottom, left and right."""

    @property
    def geometry(self) -> dict[str, Any]:
        return {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}


@dataclass(frozen=True)
class Pool(Operation):
    pooling: str
    window: Window
    ceil_mode: bool = False
    count_padding: bool = False

    def result(self) -> tuple[Shape, str]:
        (x,) = self.inputs
        problem = self.call({"x": TensorInfo(x.shape, x.dtype)}).problem
        return (*x.shape[:2], problem.out_h, problem.out_w), x.dtype

    def call(self, views: Views) -> Call[Any]:
        options = {"ceil_mode": self.ceil_mode, "count_padding": self.count_padding, **self.window.geometry}
        return pool_call(as_nhwc(views, "x", "out"), self.window.size, self.pooling, **options)

    def result_order(self, views: Views) -> Order:
        return NHWC


@dataclass(frozen=True)
class Resize(Operation):
    """Its inputs after x are the tables of `tuner.ops.resize.taps`."""

    fill: float = 0.0

    roles = ("x", "y_index", "x_index", "y_weight", "x_weight")

    def result(self) -> tuple[Shape, str]:
        x, rows, cols, *_ = self.inputs
        return (*x.shape[:2], rows.shape[0], cols.shape[0]), x.dtype

    def call(self, views: Views) -> Call[Any]:
        images, taps = as_nhwc(views, "x", "out"), (views["y_index"].shape[1], views["x_index"].shape[1])
        return Call(resize.Resize.of(images["x"], views["out"].shape[2:], taps), images, values={"fill": self.fill})


@dataclass(frozen=True)
class PooledRegions(Operation):
    """ONNX's RoiAlign. `centred` is its mode half_pixel."""

    bins: tuple[int, int]
    samples: int
    pooling: str
    scale: float
    centred: bool

    roles = ("x", "boxes", "images")
    wide_roles = ("boxes",)

    def result(self) -> tuple[Shape, str]:
        x, boxes, _ = self.inputs
        return (boxes.shape[0], x.shape[1], *self.bins), x.dtype

    @property
    def values(self) -> dict[str, float]:
        return {"scale": self.scale, "shift": 0.5 * self.centred, "least": -math.inf if self.centred else 1.0}

    @property
    def problem(self) -> RoiAlign:
        n, c, h, w = self["x"].shape
        return RoiAlign(n, h, w, c, self["images"].size, *self.bins, self.samples, self.pooling, self["x"].dtype)

    def evaluate(self, *arrays: Array) -> Array:
        x, boxes, images = arrays
        return self.problem.reference(x.transpose(NHWC), boxes, images, self.values).transpose(0, 3, 1, 2)

    def call(self, views: Views) -> Call[Any]:
        return Call(self.problem, as_nhwc(views, "x", "out"), values=self.values)

    def accepts(self, role: str, view: TensorInfo) -> bool:
        """Many samples read each pixel, so its channels should lie together."""
        return role != "x" or permuted(view, NHWC).has_rows

    def order(self, role: str, view: TensorInfo) -> Order:
        return NHWC

    def result_order(self, views: Views) -> Order:
        return NHWC
