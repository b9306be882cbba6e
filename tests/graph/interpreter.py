"""Runs a model's schedule in NumPy, on the very views and shared buffers that a device would get.

It builds no kernel, so passes, layouts and buffer reuse can be tried on thousands of graphs.
"""

import contextlib
from collections import defaultdict
from unittest import mock

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tuner.frontends.opening import open_model
from tuner.graph import layout
from tuner.graph.nodes.attention import Attention
from tuner.graph.nodes.axes import Normalize, Reduce, Softmax
from tuner.graph.nodes.blocks import BlockMatMul
from tuner.graph.nodes.images import Pool, Resize
from tuner.graph.nodes.node import Operation
from tuner.graph.nodes.products import Conv, ConvTranspose, MatMul
from tuner.graph.samples import model_inputs
from tuner.graph.scheduling import schedule_model
from tuner.ops.blocks.formats import FORMATS
from tuner.ops.core.problem import Call
from tuner.ops.map.expression import evaluate
from tuner.plan.memory import shared_buffers


def softmax(x, axes):
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


def windows(x, window, fill):
    """[N, C, y, x, KH, KW]."""
    padded = np.pad(x, ((0, 0), (0, 0), window.padding[:2], window.padding[2:]), constant_values=fill)
    reach = [gap * (size - 1) + 1 for size, gap in zip(window.size, window.dilation, strict=True)]
    steps = (slice(None, None, step) for step in (*window.stride, *window.dilation))
    return sliding_window_view(padded, reach, (2, 3))[..., *steps]


def masked(scores, mask=None, kept=True):
    """In float32, whose rounding decides what a very low mask leaves of a score."""
    scores = np.where(kept, scores, 0).astype(np.float32)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float32)
    return scores.astype(float)


def spread(node, x, weights):
    """Each pixel's product with each tap, added where it falls."""
    window, (n, filters, h, w) = node.window, (len(x), weights.shape[3], *node.shape[2:])
    top, bottom, left, right = window.padding
    whole = np.zeros((n, filters, top + h + bottom, left + w + right))
    for i, j in np.ndindex(window.size):
        places = whole[:, :, i * window.dilation[0] :: window.stride[0], j * window.dilation[1] :: window.stride[1]]
        places[:, :, : x.shape[2], : x.shape[3]] += np.einsum("ncyx,co->noyx", x, weights[:, i, j])
    return whole[:, :, top : top + h, left : left + w]


def product(node, lhs, rhs, bias=0, residual=0, channel_scales=1):
    if numbers := node.quantization:
        lhs, rhs = lhs.astype(float) - numbers.lhs_zero, rhs.astype(float) - numbers.rhs_zero
    if isinstance(node, MatMul):
        sums = node.evaluate(lhs, rhs)
    else:
        spreads = isinstance(node, ConvTranspose)
        x = lhs if spreads else windows(lhs, node.window, 0)
        groups = zip(np.split(x, node.groups, 1), np.split(rhs, node.groups), strict=True)
        parts = [spread(node, *group) if spreads else np.einsum("ncyxij,oijc->noyx", *group) for group in groups]
        sums = np.concatenate(parts, 1)
        bias, channel_scales = (np.reshape(vector, (-1, 1, 1)) for vector in (bias, channel_scales))
    if not numbers:
        return node.activation.reference(node.alpha * sums + bias + residual)
    real = node.activation.reference((sums + bias) * channel_scales * numbers.scale)
    if numbers.dtype not in ("int8", "uint8"):
        return real
    limits = np.iinfo(numbers.dtype)
    return np.clip(np.rint(real / numbers.out_scale) + numbers.out_zero, limits.min, limits.max)


def block_product(node, lhs, rhs, norm=None, bias=0, residual=0):
    if norm is not None:
        lhs = lhs / np.sqrt(np.square(lhs).mean(-1, keepdims=True) + node.epsilon) * norm.ravel()
    weights = FORMATS[node.weights].dequantize(rhs, lhs.shape[-1])
    return node.activation.reference(node.alpha * lhs @ weights.T + bias + residual)


def attention(node, q, k, v, mask=None, kept=True):
    k, v = (tensor.repeat(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    if (masking := node.masking).future:
        seen = np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool)
        mask, kept = np.where(seen, 0, masking.future), seen | masking.future_kept
    scores = masked(node.scale * q @ k.swapaxes(2, 3), mask, kept)
    if node.causal:
        scores = masked(scores, np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool))
    weights, empty = softmax(scores, 3), np.isneginf(scores).all(3, keepdims=True)
    zeros = {"no": False, "nan": np.isnan(weights), "unkept": np.logical_not(kept), "empty": empty}[masking.zero_rows]
    return np.where(zeros, 0, weights) @ v


def softmax_node(node, x, mask=None, kept=True):
    scores = masked(x, mask, kept)
    scores = scores - scores.max(node.axes, keepdims=True)
    return scores - np.log(np.exp(scores).sum(node.axes, keepdims=True)) if node.log else softmax(scores, node.axes)


def normalize(node, x, scale=1, bias=0):
    x = x if node.rms else x - x.mean(node.axes, keepdims=True)
    return x / np.sqrt(np.square(x).mean(node.axes, keepdims=True) + node.epsilon) * scale + bias


def reduce_node(node, x):
    if node.reduction == "l2":
        return np.sqrt(np.square(x).sum(node.axes, keepdims=True))
    axes = node.axes[0] if node.reduction.startswith("arg") else node.axes
    return getattr(np, node.reduction)(x, axes, keepdims=True)


def pool(node, x):
    if node.pooling == "max":
        return windows(x.astype(float), node.window, -np.inf).max((4, 5))
    if node.pooling == "l2":
        return np.sqrt(np.square(windows(x, node.window, 0)).sum((4, 5)))
    return (np.mean if node.count_padding else np.nanmean)(
        windows(x, node.window, 0 if node.count_padding else np.nan), (4, 5)
    )


def resize(node, x, y_index, x_index, y_weight=None, x_weight=None):
    for axis, indices, weights in ((2, y_index, y_weight), (3, x_index, x_weight)):
        taps = np.moveaxis(x, axis, -1).take(indices.astype(int), -1, mode="clip")
        x = np.moveaxis(taps[..., 0] if weights is None else (taps * weights).sum(-1), -1, axis)
    return x


RESULTS = {
    Resize: resize,
    MatMul: product,
    Conv: product,
    ConvTranspose: product,
    BlockMatMul: block_product,
    Attention: attention,
    Normalize: normalize,
    Pool: pool,
    Reduce: reduce_node,
    Softmax: softmax_node,
}


def recorded(model, described, **options):
    """The schedule, and for each step its node, or None for a copy, with the views by their roles."""
    steps, copy_call = [], layout.copy_call

    def record(call):
        def recording(node, views):
            if "out" in views:  # without it, a node only asks for its result's sizes
                steps.append((node, dict(views)))
            return call(node, views)

        return recording

    def copy(x, out):
        steps.append((None, {"x": x, "out": out}))
        return copy_call(x, out)

    kinds = [*Operation.__subclasses__(), MatMul, Conv, ConvTranspose, BlockMatMul]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(layout, "copy_call", copy))
        for kind in (kind for kind in kinds if "call" in vars(kind)):
            patches.enter_context(mock.patch.object(kind, "call", record(kind.call)))
        schedule = schedule_model(model, described, **options)
    return schedule, list(in_order(schedule, steps))


def interpreted(model, inputs, **options):
    """The schedule and its outputs. The options are those of `schedule_model`."""
    model = open_model(model)
    schedule, steps = recorded(model, model_inputs(model, {}, inputs, whole=True), **options)
    return schedule, executed(schedule, steps, inputs)


def in_order(schedule, steps):
    """As the schedule runs them. A post-op has its call in the place of a node."""
    by_result = defaultdict(list)
    for node, views in steps:
        by_result[views["out"].buffer, repr(views["out"].offset)].append((node, views))
    for step in schedule.steps:
        yield by_result[step.call["out"].buffer, repr(step.call["out"].offset)].pop(0)
        for call in step.call.epilogue.post_ops.alone(step.call) if step.call.epilogue.post_ops else ():
            yield call, call.tensors


def executed(schedule, steps, inputs):
    places, sizes = shared_buffers(schedule.temporaries, [[v.buffer for v in views.values()] for _, views in steps])
    shared = [bytearray(b"\xff" * size) for size in sizes]
    memory = {name: shared[place] for name, place in places.items()}
    memory |= {view.buffer: bytearray(b"\xff" * view.nbytes) for view in schedule.outputs.values()}
    memory |= {view.buffer: inputs[name].tobytes() for name, view in schedule.inputs.items()}
    memory |= {name: np.asarray(weight.value).tobytes() for name, weight in schedule.weights.items()}

    def array(view):
        return np.ndarray(view.shape, view.dtype, memory[view.buffer], view.offset, view.strides)

    for node, views in steps:
        operands = {role: array(view) for role, view in views.items()}
        out = operands.pop("out")
        assert not any(np.shares_memory(out, operand) for operand in operands.values())
        with np.errstate(all="ignore"):
            if isinstance(node, Call):
                out[...] = evaluate(node.problem.result, {int(role[1:]): x for role, x in operands.items()})
            elif type(node) in RESULTS:
                wide = {
                    role: operand.astype(float) if operand.dtype.kind == "f" else operand
                    for role, operand in operands.items()
                }
                out[...] = RESULTS[type(node)](node, **wide)
            else:
                out[...] = node.evaluate(*operands.values()) if node else operands["x"]
    return {name: array(view) for name, view in schedule.outputs.items()}
