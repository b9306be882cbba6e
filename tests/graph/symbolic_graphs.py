"""Random models whose height and width are symbolic, with the shape arithmetic that exporters write."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CHANNELS = 4
_END = 2**63 - 1


class SymbolicGraph:
    """A tensor is its name. Each `add_` method takes one of [1, CHANNELS, any, any], and gives another."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def constant(self, value, dtype=None):
        array = np.asarray(value)
        array = array.astype(dtype or {"f": "float32", "i": "int64"}.get(array.dtype.kind, array.dtype))
        self.weights.append(numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return self.constant(self.rng.standard_normal(shape) / 2)

    def op(self, kind, *inputs, **attributes):
        """An input that is no name is a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def vector(self, *sizes):
        return self.op("Concat", *(self.op("Unsqueeze", size, [0]) for size in sizes), axis=0)

    def real(self, x):
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def whole(self, x):
        return self.op("Cast", x, to=TensorProto.INT64)

    def changed(self, size):
        """Another size, which is at least 1 if this one is."""
        op = self.op
        return self.pick(
            lambda: op("Div", op("Add", size, 1), 2),
            lambda: op("Add", size, self.pick(1, 2)),
            lambda: op("Sub", op("Mul", size, 2), 1),
            lambda: op("Max", op("Sub", size, 2), 1),
            lambda: op("Min", size, 3),
            lambda: op("Add", op("Mod", size, 3), 1),
            lambda: self.whole(op("Ceil", op("Div", self.real(size), 3.0))),
            lambda: self.whole(op("Floor", op("Mul", self.real(size), self.pick(1.5, 2.0)))),
            lambda: op("Where", op("Greater", size, 4), size, 2),
        )()

    def slice(self, x, axis, start, end, step=1):
        return self.op("Slice", x, self.vector(start), self.vector(end), [axis], [step])

    def positions(self, size, start=0):
        return self.op("Range", start, self.op("Add", size, start), 1)

    def add_convolution(self, x):
        side, stride = self.pick(1, 3), self.pick(1, 1, 2)
        padding = self.pick({"pads": [side // 2] * 4}, {"auto_pad": "SAME_UPPER"})
        weights, bias = self.normal(CHANNELS, CHANNELS, side, side), self.normal(CHANNELS)
        return self.op("Tanh", self.op("Conv", x, weights, bias, strides=[stride] * 2, **padding))

    def add_pool(self, x):
        window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [self.pick(1, 2)] * 2}
        return self.op(self.pick("MaxPool", "AveragePool"), x, **window)

    def add_resize(self, x):
        mode = self.pick("nearest", "nearest", "linear", "cubic")
        options = {"mode": mode, "nearest_mode": self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")}
        options["coordinate_transformation_mode"] = self.pick("half_pixel", "asymmetric", "align_corners")
        if self.pick(0, 0, 1):
            return self.op("Resize", x, "", [1.0, 1.0, 2.0, self.pick(2.0, 3.0)], **options)
        sizes = self.pick(self.changed(self.size(x, 2)), self.size("x", 2)), self.changed(self.size(x, 3))
        return self.op("Resize", x, "", "", self.vector(1, CHANNELS, *sizes), **options)

    def add_slice(self, x):
        axis = self.pick(2, 3)
        size = self.size(x, axis)
        return self.pick(
            lambda: self.slice(x, axis, 0, self.changed(size)),
            lambda: self.slice(x, axis, self.op("Div", size, 2), _END),
            lambda: self.slice(x, axis, self.pick(-1, -3), _END),
            lambda: self.slice(x, axis, 0, _END, 2),
            lambda: self.slice(x, axis, -1, -_END, self.pick(-1, -2)),
            lambda: self.op("Gather", x, self.pick([-1], [0, -1], self.vector(self.op("Sub", size, 1))), axis=axis),
        )()

    def add_growth(self, x):
        more, axis = self.changed(self.size(x, self.pick(2, 3))), self.pick(2, 3)
        return self.pick(
            lambda: self.op("Concat", x, self.op("Neg", self.slice(x, axis, 1, _END)), axis=axis),
            lambda: self.op("Pad", x, self.vector(0, 0, 1, 0, 0, 0, 0, more), mode=self.pick("constant", "edge")),
            lambda: self.op("Tile", x, [1, 1, 2, 1]),
            lambda: self.op("Expand", self.op("ReduceMax", x, [3]), self.vector(1, 1, 1, more)),
        )()

    def add_view(self, x):
        height, width = self.size(x, 2), self.size(x, 3)
        return self.pick(
            lambda: self.op("Transpose", x, perm=[0, 1, 3, 2]),
            lambda: self.op("Reshape", x, self.vector(0, -1, width, height)),
            lambda: self.op("Reshape", x, self.vector(1, CHANNELS, -1, width)),
            lambda: self.op("Reshape", self.slice(x, 3, 0, 2), [1, CHANNELS, 1, -1]),
        )()

    def add_numbers(self, x):
        op, height, width = self.op, self.size(x, 2), self.size(x, 3)
        ones = helper.make_tensor("", TensorProto.FLOAT, [1], [1.0])
        return self.pick(
            lambda: op("Div", op("ReduceSum", x, [2]), self.real(height)),
            lambda: op("Mul", x, op("Reciprocal", op("Sqrt", self.real(op("Size", x))))),
            lambda: op("Add", x, op("Sin", self.real(self.positions(width, self.pick(0, height))))),
            lambda: op("Add", x, self.slice(self.normal(4096), 0, 0, width)),
            lambda: op("Add", x, op("Gather", self.normal(4096), self.positions(width, height))),
            lambda: op("Add", x, op("Trilu", op("ConstantOfShape", self.vector(height, width), value=ones), 1)),
            lambda: op("Mul", x, op("Reshape", self.real(op("Shape", x)), [CHANNELS, 1, 1])),
            lambda: op("CumSum", x, self.pick(2, 3), reverse=self.pick(0, 1), exclusive=self.pick(0, 1)),
        )()

    def add_assignment(self, x):
        """`x[:, 1:3, :some, half:] = ...`"""
        op, width = self.op, self.size(x, 3)
        half, rows = op("Div", width, 2), op("Min", self.size(x, 2), 3)
        sides, starts = (1, 2, rows, op("Sub", width, half)), (0, 1, 0, half)
        parts = []
        for axis, (side, start) in enumerate(zip(sides, starts, strict=True)):
            places = op("Reshape", self.positions(side, start), [-1, *[1] * (3 - axis)])
            parts.append(op("Unsqueeze", op("Expand", places, self.vector(*sides)), [-1]))
        updates = op("Neg", op("Slice", x, [0] * 4, self.vector(*sides)))
        return op("ScatterND", x, op("Concat", *parts, axis=-1), updates)

    def add_other_input(self, x):
        """Its length broadcasts only if it is 1 or equals the width, unless it is averaged first."""
        self.inputs["other"] = [self.inputs.get("other", [self.pick("length", "width")])[0]]
        return self.op("Add", x, self.pick("other", self.op("ReduceMean", "other")))

    def add_norm(self, x):
        axes = self.pick([1], [3], [2, 3])
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes))
        variance = self.op("ReduceMean", self.op("Mul", centred, centred), axes)
        return self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 0.1)))

    def masked(self, scores, queries, keys):
        op, lowest = self.op, helper.make_tensor("", TensorProto.FLOAT, [1], [-3e38])
        earlier = self.pick(0, 1, op("Sub", keys, queries), op("Sub", keys, queries))
        rows = op("Unsqueeze", self.positions(queries, earlier), [1])
        triangle = self.slice(self.constant(np.tri(256, dtype=bool)), 0, op("Sub", keys, queries), keys)
        filled = op("ConstantOfShape", self.vector(queries, keys), value=lowest)
        return self.pick(
            lambda: scores,
            lambda: op(
                "Where", op(self.pick("LessOrEqual", "GreaterOrEqual"), self.positions(keys), rows), scores, -1e9
            ),
            lambda: op("Add", scores, op("Trilu", filled, op("Add", earlier, 1))),
            lambda: op("Where", self.slice(triangle, 1, 0, keys), scores, -3e38),
        )()

    def add_attention(self, x):
        op, tokens = self.op, self.op("Transpose", x, perm=[0, 2, 3, 1])
        q, k, v = (op("MatMul", tokens, self.normal(CHANNELS, CHANNELS)) for _ in range(3))
        if self.pick(0, 1):
            k, v = (op("Concat", self.slice(op("Neg", y), 2, 0, 2), y, axis=2) for y in (k, v))
        queries, keys = self.size(q, 2), self.size(k, 2)
        scale = op(
            "Sqrt",
            self.real(self.pick(keys, keys, self.size(k, 3), self.size(k, 3), op("Add", self.positions(keys), 1))),
        )
        scores = self.masked(op("Div", op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2])), scale), queries, keys)
        return op("Transpose", op("MatMul", op("Softmax", scores), v), perm=[0, 3, 1, 2])


def symbolic_model(seed, patterns=4):
    graph, x = SymbolicGraph(seed), "x"
    graph.inputs["x"] = [1, CHANNELS, "height", "width"]
    adders = [getattr(graph, name) for name in dir(graph) if name.startswith("add_")]
    for _ in range(patterns):
        x = graph.pick(*adders, graph.add_numbers, graph.add_attention)(x)
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in graph.inputs.items()]
    results = {x: TensorProto.FLOAT, **({graph.op("Shape", x): TensorProto.INT64} if graph.pick(0, 0, 1) else {})}
    outputs = [helper.make_tensor_value_info(name, element, None) for name, element in results.items()]
    proto = helper.make_graph(graph.nodes, f"seed{seed}", inputs, outputs, graph.weights)
    return helper.make_model(proto, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
