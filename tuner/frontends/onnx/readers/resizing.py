"""Resizing."""

from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.resizing import Tables, axis_tables, resized
from tuner.graph.builder import Builder
from tuner.graph.size_arithmetic import scaled_size
from tuner.graph.tensor import Tensor


def _new_sizes(node: OnnxNode, sizes: list[int]) -> tuple[list[int], list[float | None]]:
    """With the scales, where they are not simply the ratios."""
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")  # only for sizes
    oldest = [1, 1, node.attributes["height_scale"], node.attributes["width_scale"]] if node.opset < 7 else []
    if scales := [*map(float, node.numbers(2 if node.opset >= 11 and node.op == "Resize" else 1, "scales", oldest))]:
        return [scaled_size(size, scale) for size, scale in zip(sizes, scales, strict=True)], [*scales]
    wanted = node.numbers(3)
    if policy == "stretch":
        return wanted, [None] * len(sizes)
    scale = (min if policy == "not_larger" else max)(new / old for new, old in zip(wanted, sizes, strict=True))
    return [int(scale * size + 0.5) for size in sizes], [scale] * len(sizes)


def _changes(node: OnnxNode, graph: Builder) -> dict[int, Tables]:
    """Of each axis that changes."""
    x, old = node[0], node.opset < 11 or node.op == "Upsample"
    axes = [axis % x.rank for axis in node.get("axes", range(x.rank))]
    sizes, scales = _new_sizes(node, [x.shape[axis] for axis in axes])
    Tensor("", tuple(sizes), x.dtype)  # refuses sizes past the limit before their tables are made
    roi = (not old and node.numbers(1)) or [0.0] * len(axes) + [1.0] * len(axes)
    changes = {}
    for index, (axis, size, scale) in enumerate(zip(axes, sizes, scales, strict=True)):
        simple = "ceil" if scale and scale < 1 else "floor"
        options = {
            "mode": node.get("mode", "nearest").removeprefix("bi"),
            "coordinates": node.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel"),
            "nearest": node.get("nearest_mode", simple if old else "round_prefer_floor"),
            "cubic_a": node.get("cubic_coeff_a", -0.75),
            "exclude_outside": bool(node.get("exclude_outside")),
            "antialias": bool(node.get("antialias")),
            "roi": (roi[index], roi[len(axes) + index]),
        }
        if tables := axis_tables(graph, x.shape[axis], size, scale, options):
            changes[axis] = tables
    return changes


@reads("Resize", "Upsample", static=(1, 2, 3))
def _resize(node: OnnxNode, graph: Builder) -> Tensor:
    return resized(graph, node[0], _changes(node, graph), node.get("extrapolation_value", 0.0))
