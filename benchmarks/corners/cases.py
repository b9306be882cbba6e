"""Each operator as a model of one node, in each type and size."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes  # noqa: F401  it gives NumPy bfloat16
import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

SIZES = {
    "tiny": {"R": 3, "C": 20, "S": 6, "D": 8, "G": 10},
    "large": {"R": 1100, "C": 1000, "S": 122, "D": 72, "G": 195},
}
"""A matrix has R rows and C columns, and an image D channels of S by S pixels, which grow to G by G."""
FLOATS, INTEGERS = ("float32", "float16", "bfloat16"), ("int32", "int64", "uint8", "int8")
ONE_FLOAT, MOVED = FLOATS[:1], ("float32", "float16", "uint8", "int64")
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Operator:
    """`inputs` has names with their shapes, and after a colon a type of their own. Capitals are constants.

    A name that starts with `i` holds indices of rows, and one with `p` numbers between 0 and 1. In `node`, a list of
    numbers or a size stands for an int64 constant.
    """

    inputs: str
    node: str
    dtypes: tuple[str, ...] = FLOATS
    numpy: Callable[..., Any] | None = None


X, XY, P, IMAGE = "x[R,C]", "x[R,C] w[R,C]", "p[R,C]", "x[1,D,S,S]"
_UNARY = {
    "Abs": np.abs, "Neg": np.negative, "Exp": np.exp, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Tanh": np.tanh, "Sinh": np.sinh, "Cosh": np.cosh, "Atan": np.arctan,
    "Asinh": np.arcsinh, "Sign": np.sign, "IsNaN": np.isnan, "IsInf": np.isinf,
}  # fmt: skip
_ON_FRACTIONS = {
    "Log": np.log, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Asin": np.arcsin, "Acos": np.arccos,
    "Atanh": np.arctanh,
}  # fmt: skip
_ACTIVATIONS = "Relu Sigmoid Erf Gelu Elu Selu Celu LeakyRelu HardSigmoid HardSwish Softplus Softsign Mish"
_BINARY = {"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Less": np.less}
_REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Prod": np.prod, "L2": None, "LogSumExp": None}
_WINDOW = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
_QUANTIZED = "x, PS, Z, W, PS, Z, PS, Z"


def _along(function: Callable[..., Any] | None, axis: int | None) -> Callable[..., Any] | None:
    return function and (lambda x: function(x, axis=axis))


OPERATORS = {
    **{op: Operator(X, f"{op}(x)", numpy=function) for op, function in _UNARY.items()},
    **{op: Operator(P, f"{op}(p)", numpy=function) for op, function in _ON_FRACTIONS.items()},
    **{op: Operator(X, f"{op}(x)") for op in _ACTIVATIONS.split()},
    **{op: Operator(XY, f"{op}(x, w)", FLOATS + INTEGERS, function) for op, function in _BINARY.items()},
    "Gelu-tanh": Operator(X, 'Gelu<approximate = "tanh">(x)'),
    "Add-row": Operator("x[R,C] w[C]", "Add(x, w)", numpy=np.add),
    "Add-column": Operator("x[R,C] w[R,1]", "Add(x, w)", numpy=np.add),
    "Add-channel": Operator("x[S,S,D,3] w[3]", "Add(x, w)", numpy=np.add),
    "Div": Operator("x[R,C] p[R,C]", "Div(x, p)", (*FLOATS, "int32", "int64")),
    "Mod": Operator("x[R,C] p[R,C]", "Mod<fmod = 1>(x, p)", ("float32", "int32", "int64"), np.fmod),
    "Pow": Operator("p[R,C] x[R,C]", "Pow(p, x)", numpy=np.power),
    "PRelu": Operator(f"{IMAGE} W[D,1,1]", "PRelu(x, W)"),
    "And": Operator(XY, "And(x, w)", ("bool",), np.logical_and),
    "BitwiseXor": Operator(XY, "BitwiseXor(x, w)", INTEGERS, np.bitwise_xor),
    "Where": Operator(f"c[R,C]:bool {XY}", "Where(c, x, w)", MOVED, np.where),
    **{
        f"Cast-{to}": Operator(X, f"Cast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(to))}>(x)", dtypes)
        for to, dtypes in {"float32": ("float16", "bfloat16", *INTEGERS), "float16": ONE_FLOAT, "int32": FLOATS}.items()
    },
    "QuantizeLinear": Operator(f"{X} PS[] Z[]:uint8", "QuantizeLinear(x, PS, Z)", ONE_FLOAT),
    "DequantizeLinear": Operator(f"{X} PS[]:float32 Z[]", "DequantizeLinear(x, PS, Z)", ("uint8", "int8")),
    "DynamicQuantizeLinear": Operator(X, "y, u, v = DynamicQuantizeLinear(x)", ONE_FLOAT),
    **{
        f"Reduce{op}-{name}": Operator(X, f"Reduce{op}(x, {axes})", FLOATS + more, _along(function, axis))
        for op, function in _REDUCTIONS.items()
        for name, axes, axis in (("rows", [1], 1), ("columns", [0], 0), ("all", [0, 1], None))
        for more in [("int32", "int64") * (op in ("Sum", "Max"))]
    },
    "ReduceSum-short": Operator("x[S,S,D,3]", "ReduceSum(x, [3])", numpy=_along(np.sum, 3)),
    "ArgMax-rows": Operator(X, "ArgMax<axis = 1>(x)", (*FLOATS, "int32", "uint8"), _along(np.argmax, 1)),
    "ArgMax-channels": Operator(IMAGE, "ArgMax<axis = 1>(x)", numpy=_along(np.argmax, 1)),
    "CumSum-rows": Operator(X, "CumSum(x, [1])", ("float32", "int64"), _along(np.cumsum, 1)),
    "CumSum-columns": Operator(X, "CumSum(x, [0])", ("float32", "int64"), _along(np.cumsum, 0)),
    "TopK": Operator(X, "y, u = TopK(x, [5])", ("float32", "float16", "int64")),
    "Softmax-rows": Operator(X, "Softmax(x)"),
    "Softmax-channels": Operator(IMAGE, "Softmax<axis = 1>(x)"),
    "Softmax-short": Operator("x[S,S,D,2]", "Softmax(x)"),
    "LogSoftmax": Operator(X, "LogSoftmax(x)"),
    "LayerNormalization": Operator(f"{X} W[C] B[C]", "LayerNormalization(x, W, B)"),
    "RMSNormalization": Operator(f"{X} W[C]", "RMSNormalization(x, W)"),
    "InstanceNormalization": Operator(f"{IMAGE} W[D] B[D]", "InstanceNormalization(x, W, B)"),
    "GroupNormalization": Operator(f"{IMAGE} W[D] B[D]", "GroupNormalization<num_groups = 4>(x, W, B)"),
    "BatchNormalization": Operator(f"{IMAGE} W[D] B[D] M[D] P[D]", "BatchNormalization(x, W, B, M, P)"),
    "LpNormalization": Operator(X, "LpNormalization(x)"),
    "LRN": Operator(IMAGE, "LRN<size = 5>(x)", ONE_FLOAT),
    "MaxPool": Operator(IMAGE, f"MaxPool<{_WINDOW}>(x)", (*FLOATS, "uint8")),
    "AveragePool": Operator(IMAGE, f"AveragePool<{_WINDOW}>(x)"),
    "GlobalAveragePool": Operator(IMAGE, "GlobalAveragePool(x)"),
    **{
        f"Resize-{mode}": Operator(IMAGE, f'Resize<mode = "{mode}", axes = [2, 3]>(x, "", "", [G, G])', dtypes)
        for mode, dtypes in {"nearest": (*FLOATS, "uint8"), "linear": FLOATS, "cubic": ONE_FLOAT}.items()
    },
    "GridSample": Operator(f"{IMAGE} p[1,S,S,2]", "GridSample(x, p)", ONE_FLOAT),
    "Transpose": Operator(X, "Transpose(x)", MOVED, lambda x: x.T.copy()),
    "Transpose-channels-last": Operator(IMAGE, "Transpose<perm = [0, 2, 3, 1]>(x)", MOVED),
    "Transpose-colours": Operator("x[R,C,3]", "Transpose<perm = [2, 0, 1]>(x)", ("float32", "uint8")),
    "Transpose-heads": Operator("x[2,S,S,D]", "Transpose<perm = [0, 2, 1, 3]>(x)", MOVED),
    "Concat": Operator(XY, "Concat<axis = 1>(x, w)", MOVED, lambda x, w: np.concatenate((x, w), 1)),
    "Concat-short": Operator("x[R,C,1] w[R,C,1]", "Concat<axis = 2>(x, w)", MOVED),
    "Slice-step": Operator(X, "Slice(x, [1], [C], [1], [2])", MOVED, lambda x: x[:, 1::2].copy()),
    "Slice-reverse": Operator(X, "Slice(x, [-1], [-9999], [1], [-1])", MOVED, lambda x: x[:, ::-1].copy()),
    "Split": Operator(X, "y, u = Split<axis = 1, num_outputs = 2>(x)", MOVED),
    "Expand": Operator("x[R,1]", "Expand(x, [R, C])", MOVED),
    "Tile": Operator("x[S,D]", "Tile(x, [9, 13])", MOVED),
    "Pad": Operator(IMAGE, "Pad(x, [0, 0, 1, 2, 0, 0, 1, 2])", MOVED),
    "Pad-reflect": Operator(IMAGE, 'Pad<mode = "reflect">(x, [0, 0, 1, 2, 0, 0, 1, 2])', MOVED),
    "DepthToSpace": Operator(IMAGE, "DepthToSpace<blocksize = 2>(x)", ("float32", "uint8")),
    "SpaceToDepth": Operator(IMAGE, "SpaceToDepth<blocksize = 2>(x)", ONE_FLOAT),
    "Trilu": Operator(X, "Trilu(x)", ("float32", "int64"), np.triu),
    "Gather-rows": Operator(f"{X} i[R]:int64", "Gather(x, i)", MOVED, lambda x, i: x.take(i, 0)),
    "Gather-columns": Operator("x[C,R] i[R]:int64", "Gather<axis = 1>(x, i)", MOVED, lambda x, i: x.take(i, 1)),
    "GatherElements": Operator(f"{X} i[R,C]:int64", "GatherElements(x, i)", MOVED),
    "GatherND": Operator("x[R,R] i[R,S,2]:int64", "GatherND(x, i)", ONE_FLOAT),
    "ScatterND": Operator(f"{XY} i[R,1]:int64", 'ScatterND<reduction = "add">(x, i, w)', ONE_FLOAT),
    "ScatterElements": Operator(f"{XY} i[R,C]:int64", 'ScatterElements<reduction = "max">(x, i, w)', ONE_FLOAT),
    "OneHot": Operator("i[R]:int64 V[2]", "OneHot(i, [R], V)", ONE_FLOAT),
    "MatMul": Operator("x[S,C] w[C,R]", "MatMul(x, w)", numpy=np.matmul),
    "MatMul-weights": Operator("x[S,C] W[C,R]", "MatMul(x, W)"),
    "MatMul-row": Operator("x[1,C] W[C,R]", "MatMul(x, W)"),
    "MatMul-column": Operator("x[R,C] w[C,1]", "MatMul(x, w)", numpy=np.matmul),
    "MatMul-small-batches": Operator("x[R,S,4,4] w[R,S,4,4]", "MatMul(x, w)", ONE_FLOAT, np.matmul),
    "MatMulInteger": Operator("x[S,C] W[C,R]", "MatMulInteger(x, W)", ("uint8",)),
    "QLinearMatMul": Operator("x[S,C] W[C,R] PS[]:float32 Z[]", f"QLinearMatMul({_QUANTIZED})", ("uint8",)),
    "Einsum": Operator(XY, 'Einsum<equation = "ij,ij->i">(x, w)', ONE_FLOAT),
    "Conv": Operator(f"{IMAGE} W[24,D,3,3]", "Conv<pads = [1, 1, 1, 1]>(x, W)"),
    "Conv-depthwise": Operator("x[1,40,S,S] W[40,1,3,3]", "Conv<group = 40>(x, W)"),
    "Conv-1d": Operator("x[1,D,C] W[D,D,5]", "Conv(x, W)"),
    "QLinearConv": Operator(f"{IMAGE} W[24,D,3,3] PS[]:float32 Z[]", f"QLinearConv({_QUANTIZED})", ("uint8",)),
    "ConvTranspose": Operator(f"{IMAGE} W[D,12,2,2]", "ConvTranspose<strides = [2, 2]>(x, W)"),
    "Attention": Operator("q[1,6,S,D] k[1,6,C,D] v[1,6,C,D]", "Attention(q, k, v)"),
    "Attention-decoding": Operator("q[1,6,1,D] k[1,2,C,D] v[1,2,C,D]", "Attention(q, k, v)"),
    "RotaryEmbedding": Operator("x[1,16,R,64] c[1,R,32] s[1,R,32]", "RotaryEmbedding(x, c, s)"),
    "LSTM": Operator("x[S,1,D] W[1,384,D] PR[1,384,96]", "LSTM<hidden_size = 96>(x, W, PR)", ONE_FLOAT),
    "GRU": Operator("x[S,1,D] W[1,288,D] PR[1,288,96]", "GRU<hidden_size = 96>(x, W, PR)", ONE_FLOAT),
    "DFT": Operator("x[S,C,1]", "DFT<onesided = 1>(x)", ONE_FLOAT, lambda x: np.fft.rfft(x, axis=1)),
}


def _random(name: str, shape: list[int], dtype: str, rows: int, rng: np.random.Generator) -> np.ndarray:
    kind = "f" if "float" in dtype else np.dtype(dtype).kind
    if name.startswith("i") or kind != "f":
        low, high = (0, rows) if name.startswith("i") else (0, 2) if kind == "b" else (1, 100)
        return np.asarray(rng.integers(low, high, shape), dtype)
    values = rng.uniform(0.01, 0.99, shape) if name[0] in "pP" else rng.standard_normal(shape, np.float32)
    return np.asarray(values / shape[-1] if name == "PR" else values, dtype)


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    size: str
    operator: Operator = field(repr=False)

    def __str__(self) -> str:
        return f"{self.name}/{self.dtype}/{self.size}"

    def built(self) -> tuple[onnx.ModelProto, Arrays]:
        """The model and its inputs."""
        sizes = SIZES[self.size]
        rng, arrays = np.random.default_rng(0), {}

        def numbers(listed: str) -> list[int]:
            return [sizes.get(word) or int(word) for word in re.findall(r"[-\w]+", listed)]

        def named(found: re.Match[str]) -> str:
            arrays[name := f"L{len(arrays)}"] = np.int64(numbers(found[0]))
            return name

        for name, shape, dtype in re.findall(r"(\w+)\[(.*?)\]:?(\w*)", self.operator.inputs):
            arrays[name] = _random(name, numbers(shape), dtype or self.dtype, sizes["R"], rng)
        head, _, operands = self.operator.node.rpartition("(")
        text = "y = " * (not head.startswith("y, ")) + f"{head}(" + re.sub(r"\[.*?]", named, operands)
        node, inputs = onnx.parser.parse_node(text), {name: own for name, own in arrays.items() if name.islower()}
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
        graph = helper.make_graph(
            [node],
            self.name,
            [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output],
            [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in inputs],
        )
        return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)]), inputs


def cases() -> Iterator[Case]:
    for name, operator in OPERATORS.items():
        yield from (Case(name, dtype, size, operator) for dtype in operator.dtypes for size in SIZES)
