"""MediaPipe's custom operators that crop an image around landmarks, in their second version.

A matrix of 4 by 4 takes the points (x, y, 0, 1) of a crop to those of the image.
"""

import math

import numpy as np

from tuner.frontends.spelling.arithmetic import matrix_product
from tuner.frontends.spelling.axes import reduced
from tuner.frontends.tflite.reading import Operator, reads
from tuner.graph.builder import Builder
from tuner.graph.nodes.indexing import Gather
from tuner.graph.nodes.node import require
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Tensor, constant
from tuner.ops.map.expression import Expression, apply, cast

_SIZE = ("output_width", "output_height")


def _points(graph: Builder, landmarks: Tensor) -> Tensor:
    """As [count, 2]."""
    fits = landmarks.rank == 3 and landmarks.shape[0] == 1 and landmarks.shape[2] in (2, 3)
    require(fits, f"landmarks of the shape {landmarks.shape} are not supported")
    return graph.slice(graph.reshape(landmarks, landmarks.shape[1:]), 1, Span(0, 2))


def _transformed(graph: Builder, points: Tensor, matrix: Tensor) -> Tensor:
    rows = graph.slice(graph.reshape(matrix, (4, 4)), 0, Span(0, 2))
    turned = matrix_product(graph, points, graph.slice(rows, 1, Span(0, 2)), adj_rhs=True)
    return graph.apply("add", turned, graph.reshape(graph.slice(rows, 1, Span(3, 1)), (2,)))


@reads("Landmarks2TransformMatrix")
def _crop_matrix(node: Operator, graph: Builder) -> Tensor:
    """The crop is the subset's bounding box, scaled, in axes along which two landmarks lie at the target angle."""
    names = ("left_rotation_idx", "right_rotation_idx", "subset_idxs", "target_rotation_radians", "scale_x", "scale_y")
    left, right, subset, target, scale_x, scale_y, *size = node.custom_options(*names, *_SIZE)
    require(subset and min(scale_x, scale_y, *size) > 0, "its options are damaged")
    points = _points(graph, node[0])
    line = graph.apply("sub", *(graph.slice(points, 0, Span(end, 1)) for end in (right, left)))
    length = reduced(graph, "l2", line, [1])
    unit = graph.apply(
        "where", graph.apply("equal", length, 0), constant([1, 0], line.dtype), graph.apply("div", line, length)
    )
    cos, sin = math.cos(target), math.sin(target)
    turns = constant([[cos, sin, -sin, cos], [sin, -cos, cos, sin]], unit.dtype)
    axes = graph.reshape(matrix_product(graph, unit, turns), (2, 2))  # its columns are the crop's
    along = matrix_product(graph, graph.add(Gather((points, constant(subset, "int32")), 0, negative=False)), axes)
    low, high = (reduced(graph, end, along, [0]) for end in ("min", "max"))
    extent = graph.apply("mul", graph.apply("sub", high, low), constant([scale_x, scale_y], low.dtype))
    corner = graph.apply("mul", graph.apply("sub", graph.apply("add", low, high), extent), 0.5)
    steps = graph.apply("mul", axes, graph.apply("div", extent, constant(size, low.dtype)))
    rows = graph.concat([steps, constant([[0], [0]], low.dtype), matrix_product(graph, axes, corner, adj_rhs=True)], 1)
    return graph.reshape(graph.concat([rows, constant(np.eye(4)[2:], low.dtype)], 0), (1, 4, 4))


@reads("TransformLandmarks")
def _moved_landmarks(node: Operator, graph: Builder) -> Tensor:
    moved = graph.with_rank(_transformed(graph, _points(graph, x := node[0]), node[1]), 3)
    return graph.concat([moved, graph.slice(x, 2, Span.between(2, x.shape[2]))], 2)


@reads("TransformTensorBilinear")
def _crop(node: Operator, graph: Builder) -> Tensor:
    """It is zero past the centres of the outermost pixels."""
    (new_width, new_height), (n, height, width, channels) = node.custom_options(*_SIZE), node[0].shape
    require(n == 1 and min(height, width) > 1, f"an image of the shape {node[0].shape} is not supported")
    count = Tensor("", (new_height, new_width, 4, channels), "float32").size // (4 * channels)
    centres = constant(np.indices((new_height, new_width))[::-1].reshape(2, count).T + 0.5, node[1].dtype)
    places, sizes = _transformed(graph, centres, node[1]), (int(width), int(height))

    def pixel(x: Expression, y: Expression, offset: Expression) -> Expression:
        column, row = (
            cast(apply("clip", apply("sub", place, 0.5), 0, size - 2), "int32")
            for place, size in zip((x, y), sizes, strict=True)
        )
        return apply("add", apply("add", apply("mul", row, sizes[0]), column), offset)

    def weight(x: Expression, y: Expression, index: Expression) -> Expression:
        """From the distance to the pixel that was read, so that no rounding can pair it with another."""
        factors = []
        for place, size, function in zip((x, y), sizes, ("mod", "div"), strict=True):
            distance = apply(
                "abs", apply("sub", apply("sub", place, 0.5), cast(apply(function, index, sizes[0]), "float32"))
            )
            inside = apply("equal", place, apply("clip", place, 0.5, size - 0.5))
            factors.append(apply("where", inside, apply("sub", 1, distance), 0))
        return apply("mul", *factors)

    x, y = (graph.slice(places, 1, Span(axis, 1)) for axis in (0, 1))
    indices = graph.map(pixel, x, y, constant([0, 1, sizes[0], sizes[0] + 1], "int32"))
    pixels = graph.add(Gather((graph.reshape(node[0], (height * width, channels)), indices), 0))
    weights = graph.reshape(graph.map(weight, x, y, indices, dtype=pixels.dtype), (count, 4, 1))
    total = reduced(graph, "sum", graph.apply("mul", pixels, weights), [1])
    return graph.reshape(total, (1, new_height, new_width, channels))
