"""The random operators: each is a map of random words."""

import math

import numpy as np

from tuner.frontends.onnx.files import dtype_of
from tuner.frontends.onnx.reading import OnnxNode, reads
from tuner.frontends.spelling.axes import reduced
from tuner.graph.builder import Builder
from tuner.graph.nodes.node import require
from tuner.graph.nodes.random import RandomWords
from tuner.graph.nodes.views import Span
from tuner.graph.tensor import Shape, Tensor, as_shape, constant, digest
from tuner.ops.core.dtypes import FLOATS, dtype_name
from tuner.ops.map.expression import Expression, apply, cast
from tuner.plan.dtypes import DTYPES

_BITS = 23
"""Of a word, so that the middle of each step is a float32."""


def _words(node: OnnxNode, graph: Builder, shape: Shape) -> Tensor:
    """From the node's own seed, or else from its name and the seed of the session."""
    seed = node.get("seed")
    own = bytes.fromhex(digest(node.result_name if seed is None else seed))
    key = [*np.frombuffer(own, "<u4", 2), (2**32 - 1) * (seed is None)]
    return graph.add(RandomWords((constant(key, "uint32"),), shape))


def _uniform(word: Expression) -> Expression:
    """Between 0 and 1, and never either."""
    return apply("mul", apply("add", cast(apply("shift_right", word, 32 - _BITS), "float32"), 0.5), 2.0**-_BITS)


def _described(node: OnnxNode) -> tuple[Shape, str]:
    is_like, element = node.op.endswith("Like"), node.get("dtype")
    dtype = dtype_of(element) if element else node[0].dtype if is_like else "float32"
    return node[0].shape if is_like else as_shape(node.attributes["shape"]), dtype_name(dtype, FLOATS, node.op)


@reads("RandomUniform", "RandomUniformLike")
def _random_uniform(node: OnnxNode, graph: Builder) -> Tensor:
    (shape, dtype), low, high = _described(node), node.get("low", 0.0), node.get("high", 1.0)
    ends = np.array([high, low]).astype(DTYPES[dtype].numpy)
    last = float(np.nextafter(*ends)) if low < high else math.inf  # rounding must not reach `high`

    def value(word: Expression) -> Expression:
        return apply("min", apply("linear", _uniform(word), high - low, low), last)

    return graph.map(value, _words(node, graph, shape), dtype=dtype)


@reads("RandomNormal", "RandomNormalLike")
def _random_normal(node: OnnxNode, graph: Builder) -> Tensor:
    """By Box and Muller's transform."""
    (shape, dtype), mean, scale = _described(node), node.get("mean", 0.0), node.get("scale", 1.0)

    def value(first: Expression, second: Expression) -> Expression:
        radius = apply("sqrt", apply("mul", apply("log", _uniform(first)), -2.0))
        side = apply("cos", apply("mul", _uniform(second), math.pi))
        return apply("linear", apply("mul", radius, side), scale, mean)

    words = _words(node, graph, (2, *shape))
    halves = (graph.reshape(graph.slice(words, 0, Span(half, 1)), shape) for half in (0, 1))
    return graph.map(value, *halves, dtype=dtype)


@reads("Bernoulli")
def _bernoulli(node: OnnxNode, graph: Builder) -> Tensor:
    chances, element = node[0], node.get("dtype")
    words, dtype = _words(node, graph, chances.shape), dtype_of(element) if element else chances.dtype
    return graph.map(lambda word, chance: apply("less", _uniform(word), chance), words, chances, dtype=dtype)


@reads("Multinomial")
def _multinomial(node: OnnxNode, graph: Builder) -> Tensor:
    """The largest logit after Gumbel's noise is a sample of their softmax."""
    require(node[0].rank == 2 and node[0].shape[1] > 0, "it takes a row of logits for each member of the batch")
    (batch, classes), samples = node[0].shape, node.get("sample_size", 1)

    def noisy(word: Expression, logit: Expression) -> Expression:
        return apply("sub", logit, apply("log", apply("neg", apply("log", _uniform(word)))))

    scores = graph.map(
        noisy, _words(node, graph, (batch, samples, classes)), graph.reshape(node[0], (batch, 1, classes))
    )
    return graph.cast(reduced(graph, "argmax", scores, [2], keep=False), dtype_of(node.choice("dtype", 6, 7)))
