"""Each pass's pattern, and graphs that nearly are it: other ranks, broadcasts and numbers, intermediates that are read
twice, and NaNs and infinities in the inputs and behind the masks."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.graph.random_graphs import RandomGraph

LOWEST = float(np.finfo(np.float32).min)
ODD = (np.nan, np.inf, -np.inf)


class NearMiss(RandomGraph):
    """Each `spell_` method makes one pass's pattern, and gives its result. At each step it may go slightly astray."""

    def __init__(self, seed):
        super().__init__(seed)
        self.feed, self.exposed = {}, []
        self.astray = self.pick(0, 0.05, 0.05, 0.15)
        self.poisoned = self.pick(False, True)

    def strays(self):
        return self.random.random() < self.astray

    def usually(self, usual, *others):
        return self.pick(*others) if self.strays() else usual

    def shape(self, *last, ranks=(0, 1, 1, 2, 2, 3)):
        return (*(self.pick(1, 2, 3) for _ in range(self.pick(*ranks))), *last)

    def given(self, values, constant=False):
        values = np.asarray(values)
        if constant:
            return self.constant(values, values.dtype)
        self.feed[name := self.input(values.shape, helper.np_dtype_to_tensor_dtype(values.dtype))] = values
        return name

    def floats(self, *shape, scale=1.0, odd=ODD):
        values = np.asarray(self.rng.standard_normal(shape) * scale, np.float32)
        for _ in range(self.pick(0, 1, 2) * self.poisoned):
            values.flat[self.random.randrange(values.size)] = self.pick(*odd)
        return self.given(values)

    def broadcasting(self, shape):
        """A shape that goes with that one, and usually does not make it larger."""
        own = [self.pick(size, size, 1) for size in shape][self.pick(0, 0, self.random.randint(0, len(shape))) :]
        return self.usually(tuple(own), (1, *shape), (2, *shape), tuple(size if size > 1 else 2 for size in shape))

    def number(self, value, like):
        """It may have axes, more of them than the tensor `like`, or be an input."""
        rank = len(self.shapes[like])
        shape = (1,) * self.usually(self.pick(0, 0, rank), 1, rank + 1, rank + 2)
        return self.given(np.full(shape, value, np.float32), constant=not self.strays())

    def op(self, kind, *inputs, result=None, **attributes):
        like = next(name for name in inputs[::-1] if not isinstance(name, float))
        inputs = [self.number(name, like) if isinstance(name, float) and result is None else name for name in inputs]
        if kind in ("Add", "Mul"):
            self.random.shuffle(inputs)
        name = super().op(kind, *inputs, result=result, **attributes)
        if self.strays():
            self.exposed.append(name)
        return name

    def viewed(self, x):
        for _ in range(self.pick(0, 0, 1, 2)):
            shape = self.shapes[x]
            x = self.pick(
                lambda x=x, shape=shape: self.transpose(x, *self.random.sample(range(len(shape)), len(shape))),
                lambda x=x, shape=shape: self.reshape(x, *self.random.sample(shape, len(shape))),
                lambda x=x, shape=shape: self.reshape(x, math.prod(shape[:-1]), shape[-1]),
                lambda x=x, shape=shape: self.reshape(x, 1, *shape),
            )()
        return x

    def swapped(self, x):
        rank = len(self.shapes[x])
        return self.transpose(x, *range(rank - 2), rank - 1, rank - 2)

    def scaled(self, x):
        return self.op(self.pick("Mul", "Div"), x, self.usually(self.pick(0.5, -3.0), 0.0, 1e-9, math.inf, math.nan))

    def spell_activation(self):
        x, op = self.floats(*self.shape(9), scale=3), self.op
        x = self.pick(x, x, self.matmul(self.floats(2, 4), self.normal(4, 9)))

        def near(value):
            return self.usually(value, value * 1.01, -value)

        def again():
            return self.usually(x, op("Neg", x), self.floats(*self.shapes[x]))

        def gelu_tanh():
            inner = op("Mul", op("Add", again(), op("Mul", op("Pow", x, 3.0), near(0.044715))), near(0.7978846))
            return op("Mul", op("Mul", again(), near(0.5)), op("Add", op("Tanh", inner), near(1.0)))

        def hard_swish():
            shifted = op("Add", again(), near(3.0))
            bounds = (self.constant(0.0), self.constant(near(6.0)))
            return op("Div", op("Mul", x, op("Clip", shifted, *bounds, result=self.shapes[shifted])), near(6.0))

        return self.pick(
            lambda: op("Mul", x, op("Sigmoid", self.pick(again(), op("Mul", again(), 1.702)))),
            lambda: op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", again(), near(2**0.5))), near(1.0))), 0.5),
            gelu_tanh,
            hard_swish,
        )()

    def reduced(self, x, axes):
        """Without `keepdims` the result may still broadcast, along other axes."""
        shape, kind = self.shapes[x], self.usually("ReduceMean", "ReduceSum")
        axes = [axis % len(shape) for axis in self.usually(axes, (0,), (-1,))]
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        keeps = not (len(set(shape)) == 1 and self.strays())
        kept = kept if keeps else [size for axis, size in enumerate(shape) if axis not in axes]
        return self.op(kind, x, self.integers(*axes), result=kept, keepdims=int(keeps))

    def spell_norm(self):
        x, op = self.floats(*self.pick(self.shape(5), (4, 4), (3, 3, 3))), self.op
        axes = self.pick((-1,), (-1,), (0,), range(-len(self.shapes[x]), 0))
        x = self.pick(x, op("Sub", x, self.reduced(self.usually(x, op("Abs", x)), axes)))
        squares = self.pick(lambda: op("Mul", x, self.usually(x, op("Neg", x))), lambda: op("Pow", x, 2.0))()
        root = op("Sqrt", op("Add", self.reduced(squares, axes), self.usually(0.01, -100.0, math.inf)))
        x = self.usually(x, op("Abs", x))
        y = self.pick(lambda: op("Div", x, root), lambda: op("Mul", x, op("Reciprocal", root)))()
        for kind in self.pick((), ("Mul",), ("Add",), ("Mul", "Add"), ("Add", "Mul"), ("Mul", "Mul")):
            y = op(kind, y, self.usually(self.normal, self.floats)(*self.broadcasting(self.shapes[y])))
        return self.pick(y, op("Softmax", y, axis=0))

    def convolved(self, x, weights=None, *bias):
        (n, c, h, w), size, filters = self.shapes[x], self.pick(1, 3), self.pick(1, 4)
        weights = weights or self.normal(filters, c, size, size)
        (filters, _, size, _), pad = self.shapes[weights], self.pick(1, self.shapes[weights][2] // 2)
        shape = (n, filters, h + 2 * pad - size + 1, w + 2 * pad - size + 1)
        return self.op("Conv", x, weights, *bias, result=shape, pads=[pad] * 4)

    def spell_padding(self):
        x = self.floats(self.pick(1, 2), 3, 4, 5)
        sides = [self.usually(0, 1) if axis % 4 < 2 else self.usually(self.pick(0, 1, 3), -1) for axis in range(8)]
        mode = self.usually("constant", "edge") if min(sides) >= 0 else "constant"
        shape = [size + sides[axis] + sides[axis + 4] for axis, size in enumerate(self.shapes[x])]
        fill = self.constant(self.usually(0.0, -0.0, 1.0, np.nan))
        return self.convolved(self.op("Pad", x, self.integers(*sides), fill, result=shape, mode=mode))

    def spell_lines(self):
        """Convolutions along one axis: after a padding, and transposed."""
        n, width, filters, stride = self.pick(1, 2), self.pick(2, 5), self.pick(1, 4), self.pick(1, 2, 4)
        x = self.floats(n, 3, width)
        if self.pick(0, 1):
            x = self.op("Pad", x, self.integers(0, 0, 1, 0, 0, 3), result=(n, 3, width := width + 4))
            x = self.usually(x, self.reshape(x, n, width, 3), self.reshape(x, 1, 3, n * width))
            n, channels, width = self.shapes[x]
            return self.op("Conv", x, self.normal(filters, channels, 3), result=(n, filters, width - 2))
        size, dilation = self.usually(stride * self.pick(1, 2, 3), stride + 1), self.usually(1, 2)
        pads, extra = [self.pick(0, size // 2) for _ in range(2)], self.pick(0, stride - 1)
        shape = (n, filters, stride * (width - 1) + dilation * (size - 1) + 1 + extra - sum(pads))
        weights = self.rng.standard_normal((3, filters, size))
        weights[0, 0, -1] = self.usually(weights[0, 0, -1], np.inf)
        given = (self.given(weights.astype(np.float32), not self.strays()), *self.pick((), (self.normal(filters),)))
        window = {"strides": [stride], "dilations": [dilation], "pads": pads, "output_padding": [extra]}
        y = self.op("ConvTranspose", x, *given, result=shape, **window)
        return self.pick(y, self.op("Relu", y))

    def spell_scales(self):
        x = self.floats(*self.shape(4, 4))
        for _ in range(self.pick(1, 1, 2)):
            x = self.pick(self.scaled, lambda x: self.swapped(self.scaled(x)))(x)
        return self.matmul(x, self.pick(x, self.normal(4, 3), self.scaled(self.floats(4, 2))))

    def spell_epilogue(self):
        y = self.pick(
            lambda: self.convolved(self.floats(self.pick(1, 2), 3, 4, 4)),
            lambda: self.matmul(self.floats(*self.shape(4, 3)), self.usually(self.normal, self.floats)(3, 4)),
        )()
        for _ in range(self.random.randint(1, 4)):
            y = self.pick(y, y, self.viewed(y))
            shape = self.shapes[y]
            axis = self.pick(len(shape) - 1, min(1, len(shape) - 1))
            along = self.pick((shape[axis], *[1] * (len(shape) - axis - 1)), self.broadcasting(shape))
            values = self.rng.standard_normal(along)
            values = np.where(self.rng.random(along) < self.astray, self.pick(0, *ODD), values)
            other = self.pick(self.constant(values), self.constant(values), self.floats(*along), self.floats(*shape))
            y = self.pick(
                self.scaled,
                lambda y, other=other: self.op(self.usually("Mul", "Div"), y, other),
                lambda y, other=other: self.op(self.usually("Add", "Sub"), y, self.usually(other, y, 2.0)),
                lambda y: self.op(self.pick("Relu", "Tanh", "LeakyRelu", "Abs"), y),
            )(y)
        return y

    def hidden(self, scores):
        """Under one mask. Whole rows may be hidden."""
        shape, fill = self.shapes[scores], self.pick(-math.inf, -math.inf, LOWEST, LOWEST, -1e9, -1e4, 0.5)
        seen = self.rng.random(self.broadcasting(shape)) < 0.7
        if len(shape) > 1 and self.pick(0, 1):
            seen = np.tri(*shape[-2:], shape[-1] - shape[-2] + self.usually(0, 1, -1), bool)
        seen, constant = self.usually(seen, np.ones_like(seen)), self.pick(False, True, True)
        return self.pick(
            lambda: self.op("Where", self.given(seen, constant), scores, fill),
            lambda: self.op("Where", self.given(~seen, constant), fill, scores),
            lambda: self.op("Add", scores, self.given(np.where(seen, 0, fill).astype(np.float32), constant)),
            lambda: self.op("Add", scores, self.usually(self.normal, self.floats)(*seen.shape)),
        )()

    def masked(self, scores):
        for _ in range(self.pick(0, 1, 1, 1, 2, 3)):
            shape = self.shapes[scores]
            if self.pick(0, 0, 0, 1):
                merged = self.hidden(self.reshape(scores, math.prod(shape[:-1]), shape[-1]))
                scores = self.reshape(merged, *shape) if math.prod(self.shapes[merged]) == math.prod(shape) else scores
            else:
                scores = self.hidden(scores)
        return scores

    def spell_masks(self):
        scores = self.masked(self.floats(*self.shape(4)))
        return self.op(self.pick("Softmax", "Softmax", "LogSoftmax"), scores, axis=self.pick(-1, -1, 0))

    def repeated(self, x):
        """Twice each head, in a row or otherwise."""
        n, heads, keys, depth = self.shapes[x]
        split, spread = self.usually(((n, heads, 1), (n, heads, 2)), ((n, 1, heads), (n, 2, heads)))
        x, spread = self.reshape(x, *split, keys, depth), (*spread, keys, depth)
        return self.reshape(self.op("Expand", x, self.integers(*spread), result=spread), n, 2 * heads, keys, depth)

    def lengths(self):
        """Of the queries and the keys. A causal mask is only looked for where there are many."""
        return self.pick((1, 4), (3, 3), (3, 5), (4, 2), (64, 64), (65, 70))

    def spell_attention(self):
        (queries, keys), lead, op = self.lengths(), self.shape(), self.op
        grouped = len(lead) == 2 and self.pick(0, 1)
        scale = self.usually(1.0, 30.0) if queries < 64 else 1.0
        q = self.floats(*((lead[0], 2 * lead[1]) if grouped else lead), queries, 4, scale=scale)
        k, v = (self.floats(*lead, keys, depth) for depth in (4, self.usually(4, 3)))
        k, v = (self.repeated(k), self.repeated(v)) if grouped else (k, self.usually(v, self.floats(keys, 4)))
        scores = self.matmul(self.pick(q, op("Mul", q, 0.5)), self.swapped(k))
        scores = self.masked(self.pick(scores, op("Div", scores, 2.0)))
        weights = op("Softmax", scores, axis=self.usually(-1, -2))
        zero, rows = self.usually(0.0, 1.0), self.rng.random((self.pick(1, queries), self.usually(1, keys))) < 0.7
        weights = self.pick(
            lambda: weights,
            lambda: weights,
            lambda: op("Where", op("IsNaN", self.usually(weights, scores)), zero, weights),
            lambda: op("Where", self.given(rows, self.pick(False, True)), weights, zero),
        )()
        return self.matmul(weights, v)

    def spell_attention_operator(self):
        """For a row whose own scores are all minus infinity, ONNX Runtime and ONNX's reference disagree."""
        (queries, keys), batch, heads = self.lengths(), self.pick(1, 2), self.pick(1, 2)
        q = self.floats(batch, heads * self.pick(1, 2), queries, 4, odd=[np.nan])
        k, v = (self.floats(batch, heads, keys, 4, odd=odd) for odd in ([np.nan], ODD))
        seen = self.rng.random((*self.pick((), (batch, 1)), queries, keys)) < self.pick(0.3, 0.8)
        added = np.where(seen, self.rng.standard_normal(seen.shape), self.pick(-np.inf, LOWEST)).astype(np.float32)
        mask = self.pick([], [self.given(self.pick(seen, added), self.pick(False, True))])
        return self.op("Attention", q, k, v, *mask, result=self.shapes[q], is_causal=self.pick(0, 1))

    def spell_projections(self):
        x, parts = self.floats(*self.shape(3, 4)), []
        for _ in range(self.pick(2, 3)):
            width = self.usually(self.pick(8, 16), 5)
            weights = self.usually(self.normal, self.floats)(*self.usually((), (1,)), 4, width)
            y = self.matmul(self.usually(x, self.op("Neg", x)), weights)
            y = self.pick(y, self.op("Add", y, self.usually(self.normal, self.floats)(width)))
            parts.append(self.usually(self.pick(y, self.scaled(y)), self.op("Relu", y)))
        self.exposed += parts[1:]
        return parts[0]

    def spell_chain(self):
        made, op = [self.floats(*self.shape(3, 4), scale=3)], self.op
        for _ in range(self.random.randint(2, 9)):
            x = self.pick(made[-1], made[-1], self.pick(*made))
            other = self.pick(self.pick(*made), self.floats(*self.broadcasting(self.shapes[made[0]][-2:])[-2:]))
            if not all(
                a == b or 1 in (a, b) for a, b in zip(self.shapes[x][::-1], self.shapes[other][::-1], strict=False)
            ):
                other = x
            made.append(
                self.pick(
                    lambda x, y: op(self.pick("Add", "Sub", "Mul"), x, self.pick(y, 0.5)),
                    lambda x, y: op(self.pick("Neg", "Abs", "Tanh", "Relu"), x),
                    lambda x, y: op("Where", op("IsNaN", y), 1.0, x),
                    lambda x, y: op("Where", op("Greater", made[0], 0.0), x, op("Log", op("Neg", made[0]))),
                )(x, other)
            )
        return made[-1]

    def spell_rotation(self):
        return self.rotated(self.floats(*self.shape(4, self.usually(self.pick(2, 4), 5))))

    def rotated(self, x):
        shape, axis = self.shapes[x], self.usually(-1, -2) % len(self.shapes[x])
        cut = self.usually(shape[axis] // 2, 1)
        upper = self.slice(x, axis, *self.usually((cut, 99), (-1, cut - 1, -1)))
        lower = self.slice(self.usually(x, self.op("Abs", x)), axis, 0, cut)
        parts = self.usually((self.op("Neg", upper), lower), (upper, self.op("Neg", lower)), (lower, upper))
        turned = self.op("Mul", self.concat(axis, *parts), self.normal(*self.broadcasting(shape)))
        return self.op("Add", self.op("Mul", x, self.floats(shape[-1])), turned)

    def projected(self, x, width):
        y = self.matmul(self.usually(x, self.op("Neg", x)), self.usually(self.normal, self.floats)(4, width))
        return self.pick(y, self.op("Add", y, self.usually(self.normal, self.floats)(width)))

    def spell_gating(self):
        x, width = self.floats(*self.shape(self.pick(1, 3), 4)), self.usually(self.pick(8, 16), 1, 5)
        if self.pick(0, 1):
            gate, up = self.projected(x, width), self.projected(x, self.usually(width, 1))
        else:
            both, axis = self.projected(x, 2 * width + self.usually(0, 1, 8)), len(self.shapes[x]) - 1
            starts = self.random.sample((0, self.usually(width, width - 1)), 2)
            gate, up = (self.slice(both, axis, start, start + width) for start in starts)
        gate = self.pick(gate, self.op("Mul", gate, self.op("Sigmoid", gate)), self.op("Relu", gate))
        y = self.op(self.pick("Mul", "Mul", "Sub"), gate, up)
        return self.pick(y, self.op("Add", y, self.floats(*self.broadcasting(self.shapes[y]))), self.viewed(y))

    def spell_rotated_projections(self):
        batch, tokens, depth = self.pick(1, 2), self.pick(1, 3), self.usually(self.pick(4, 8), 2)
        x, results = self.floats(batch, tokens, 4), []
        for heads in self.random.sample((2, 4, 4), self.pick(1, 2, 3)):
            y = self.reshape(self.projected(x, heads * depth), batch, tokens, heads, depth)
            y = self.pick(y, self.transpose(y, 0, 2, 1, 3), self.usually(y, self.slice(y, 1, tokens - 1, tokens)))
            results.append(self.pick(self.rotated, self.rotated, self.viewed)(y))
        self.exposed += results[1:]
        return results[0]

    def spell_normed_blocks(self):
        x, axis = self.floats(*self.shape(32, ranks=(1, 2))), self.usually(-1, -2)
        weights = self.normal(*self.usually(self.shapes[x][axis:], (1,)))
        y = self.op("RMSNormalization", x, weights, result=self.shapes[x], axis=axis)
        levels, scales = self.constant(self.rng.integers(0, 256, (8, 1, 16)), "uint8"), self.normal(8, scale=0.1)
        form = {"domain": "com.microsoft", "K": 32, "N": 8, "bits": 4, "block_size": 32}
        return self.op("MatMulNBits", y, levels, scales, result=(*self.shapes[x][:-1], 8), **form)

    def spell_concat(self):
        x = self.floats(*self.shape(6, 6))
        x, (axis, other) = self.op("Abs", x), self.random.sample((len(self.shapes[x]) - 1, len(self.shapes[x]) - 2), 2)
        cuts = ((0, 2), (self.usually(2, 1, 3), 5, self.usually(1, 2)), (5, 6))
        parts = [self.slice(self.usually(x, self.op("Neg", x)), axis, *cut) for cut in cuts[: self.pick(1, 2, 3)]]
        parts = self.usually(parts, parts[::-1])
        for _ in range(self.pick(1, 2, 3)):
            parts.append(self.op("Tanh", self.concat(axis, *parts)))
            parts = self.usually(parts, parts[1:] + parts[:1], parts + parts[:1])
        self.exposed.append(self.concat(other, x, self.op("Neg", x)))
        return self.concat(axis, *parts)

    def numbers(self, dtype, scale, channels=()):
        """A scale and a zero point."""
        middle = 128 * (dtype == "uint8")
        zeros = middle + self.usually(np.full(channels, self.pick(0, 3)), self.rng.integers(-3, 3, channels))
        scales = np.asarray(scale * self.rng.uniform(0.5, 1, channels), np.float32)
        return self.given(scales, constant=not self.strays()), self.constant(zeros, dtype)

    def dequantized(self, shape, axis, constant):
        dtype, axis = self.pick("uint8", "int8"), self.usually(axis, 0, len(shape) - 1)
        stored = self.given(self.rng.integers(0, 256, shape).astype(np.uint8).view(dtype), constant)
        numbers = self.numbers(dtype, 0.02, () if axis is None else (shape[axis],))
        return self.op("DequantizeLinear", stored, *numbers, result=shape, axis=axis or 0), numbers, dtype

    def spell_quantization(self):
        x, numbers, dtype = self.dequantized((self.pick(1, 2), 4, 4, 4), None, False)

        def convolved():
            weights = self.dequantized((4, 4, 3, 3), self.pick(None, 0), True)[0]
            return self.convolved(x, weights, *self.pick([], [self.normal(4)], [self.dequantized((4,), None, True)[0]]))

        def multiplied():
            weights = self.dequantized((4, 4), self.pick(None, 0, 1), self.pick(True, True, False))[0]
            return self.matmul(self.pick(x, self.swapped(x)), self.pick(weights, self.swapped(weights)))

        def moved():
            kind = self.usually("MaxPool", "AveragePool")  # of nine integers, so that none is halfway
            return self.viewed(self.op(kind, x, result=(*self.shapes[x][:2], 2, 2), kernel_shape=[3, 3]))

        make = self.pick(convolved, multiplied, moved)
        y = make()
        y = self.pick(y, y, self.op(self.usually("Relu", "Tanh", "LeakyRelu"), y))
        if self.pick(0, 0, 1):
            return y
        if make is not moved or self.shapes[numbers[0]] or self.strays():
            numbers = self.numbers(self.usually(dtype, "uint8", "int8"), 0.2)
        return self.op("QuantizeLinear", y, *numbers, result=self.shapes[y])


PATTERNS = [name.removeprefix("spell_") for name in vars(NearMiss) if name.startswith("spell_")]


def near_miss(pattern, seed):
    """A model and its inputs."""
    graph = NearMiss(seed)
    result = getattr(graph, f"spell_{pattern}")()
    names = dict.fromkeys((result, *graph.exposed))
    outputs = [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in names]
    for output in outputs:
        output.ClearField("type")
    proto = helper.make_graph(graph.nodes, f"{pattern}, seed {seed}", graph.inputs, outputs, graph.weights)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(proto, ir_version=11, opset_imports=opsets), graph.feed
