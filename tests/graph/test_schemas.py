"""Every attribute and optional input in the schema of every supported operator, at every opset, is read or refused."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tuner import InputError
from tuner.frontends.onnx import readers as readers  # which fills READERS before the tests are collected
from tuner.frontends.onnx.nodes import is_control
from tuner.frontends.onnx.reading import READERS
from tuner.frontends.onnx.understanding import NEWEST_OPSET, OLDEST_OPSET, WITHOUT_EFFECT
from tuner.frontends.opening import open_model
from tuner.graph.samples import model_inputs
from tuner.graph.tensor import Padded
from tuner.ops.core.tensor import TensorInfo


def floats(*shape):
    return TensorInfo(shape, "float32")


def ints(*numbers):
    return np.array(numbers, np.int64)


X, M, V, W = floats(1, 4, 4, 4), floats(4, 4), floats(4), floats(4, 4, 2, 2)
Q, QM, QW = (TensorInfo(operand.shape, "uint8") for operand in (X, M, W))
INDEX, TRUTH = TensorInfo((1, 1), "int64"), TensorInfo((4,), "bool")
SCALE, ZERO, SCALES = np.float32(0.5), np.uint8(3), np.float32([1, 2, 3, 4])
REAL, ZOOM, WINDOW = (SCALE, ZERO), np.float32([1, 1, 0.5, 2]), {"kernel_shape": [2, 2]}
HEADS, QKV = {"q_num_heads": 2, "kv_num_heads": 2}, [floats(1, 3, 8)] * 3
GROUPED = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1}


def branch(op):
    return helper.make_graph([helper.make_node(op, ["x1"], ["z"])], op, [], [onnx.ValueInfoProto(name="z")])


# For each operator, sound nodes as inputs and then attributes. Those that an opset does not define are dropped.
NODES = {
    "And Or Xor Not": [[TRUTH, TRUTH]],
    "Attention": [
        [*QKV, HEADS],
        [QKV[0], floats(8, 12), {"num_heads": 2}],
        [QKV[0], floats(8, 12), None, ints(2), {"num_heads": 2}],
    ],
    "MultiHeadAttention": [[*QKV, None, ints(2), {"num_heads": 2}]],
    "GroupQueryAttention": [
        [*QKV, None, None, ints(2), ints(3), {"num_heads": 2, "kv_num_heads": 2}],
        [*QKV, *[floats(1, 2, 2, 4)] * 2, ints(4), ints(5), *[floats(8, 2)] * 2, *[None] * 5, V, V, GROUPED],
    ],
    "GatherBlockQuantized": [[np.ones((4, 16), np.uint8), INDEX, SCALES[:, None], {"block_size": 32}]],
    "QAttention": [
        [
            TensorInfo((1, 3, 4), "uint8"),
            np.ones((4, 12), np.uint8),
            floats(12),
            SCALE,
            SCALE,
            ints(2),
            {"num_heads": 2},
        ]
    ],
    "EmbedLayerNormalization": [[INDEX, None, M, M, None, V, V]],
    "DFT": [[floats(2, 4, 4, 1)]],
    "STFT": [[floats(1, 8, 1), ints(2), None, ints(4)], [floats(1, 8, 1), ints(2)]],
    "EyeLike": [[M]],
    "OneHot": [[INDEX, ints(3), floats(2)]],
    "GridSample": [[X, floats(1, 2, 2, 2)]],
    "RoiAlign": [[X, floats(1, 4), ints(0), {"sampling_ratio": 1}]],
    "RNN": [[floats(2, 2, 4), *[floats(1, 4, 4)] * 2, {"activations": ["HardSigmoid"]}]],
    "GRU": [[floats(2, 2, 4), *[floats(1, 12, 4)] * 2, {"activations": ["HardSigmoid"] * 2}]],
    "LSTM": [[floats(2, 2, 4), *[floats(1, 16, 4)] * 2, {"activations": ["HardSigmoid"] * 3}]],
    "AveragePool LpPool MaxPool": [[X, WINDOW]],
    "BatchNormalization InstanceNormalization": [[X, V, V, V, V]],
    "BitShift": [[Q, Q, {"direction": "LEFT"}]],
    "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot": [[Q, Q]],
    "Cast": [[X, {"to": 6}]],
    "Concat": [[X, X, {"axis": 1}]],
    "Constant": [[{"value": numpy_helper.from_array(SCALES)}]],
    "ConstantOfShape": [[ints(2)]],
    "Conv ConvTranspose": [[X, W]],
    "ConvInteger": [[Q, QW]],
    "CumSum": [[X, ints(1)]],
    "DepthToSpace SpaceToDepth": [[X, {"blocksize": 2}]],
    "DequantizeLinear": [[Q, SCALE], [Q, SCALES]],
    "DynamicQuantizeMatMul": [[M, QM, SCALE]],
    "Einsum": [[M, {"equation": "ij->j"}]],
    "Expand Tile": [[M, ints(4, 4)]],
    "FusedConv": [[X, W, {"activation": "LeakyRelu"}]],
    "FusedGemm": [[M, M, V, {"activation": name}] for name in ("Selu", "HardSigmoid")],
    "FusedMatMul MatMul Gemm": [[M, M, V]],
    "Gather GatherElements GatherND": [[floats(1, 4), INDEX]],
    "GroupNormalization": [[X, V, V, {"num_groups": 4}]],
    "If": [[np.bool_(taken), {"then_branch": branch("Neg"), "else_branch": branch("Abs")}] for taken in (0, 1)],
    "LRN": [[X, {"size": 3}]],
    "MatMulInteger": [[QM, QM]],
    "MatMulIntegerToFloat": [[QM, QM, SCALE, SCALE]],
    "MatMulNBits": [[floats(2, 32), np.ones((4, 1, 16), np.uint8), SCALES, {"K": 32, "N": 4, "block_size": 32}]],
    "Pad": [[M, ints(1, 0, 0, 1), {"pads": [1, 0, 0, 1]}]],
    "QGemm": [[QM, *REAL, QM, *REAL, None, SCALE]],
    "QLinearAdd QLinearMul": [[Q, *REAL, Q, *REAL, *REAL]],
    "QLinearConcat": [[*REAL, Q, *REAL, Q, *REAL, {"axis": 1}]],
    "QLinearConv": [[Q, *REAL, QW, *REAL, *REAL]],
    "QLinearMatMul": [[QM, *REAL, QM, *REAL, *REAL]],
    "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid": [[Q, *REAL, *REAL, WINDOW]],
    "QLinearSoftmax": [[Q, *REAL, *REAL, {"opset": 13, "axis": 1}]],
    "QuantizeLinear": [[X, SCALE], [X, SCALES]],
    "Range": [[ints(0), ints(4), ints(1)]],
    "Reshape": [[M, ints(0, 4)]],
    "Resize Upsample": [
        [X, ZOOM],
        [X, {"scales": [1.0, 1.0, 2.0, 2.0], "height_scale": 2.0, "width_scale": 2.0}],
        [X, ZOOM[:0], ZOOM],
        [X, ZOOM[:0], ZOOM, {"mode": "cubic"}],
    ],
    "RotaryEmbedding": [
        [floats(1, 3, 8), floats(1, 3, 2), floats(1, 3, 2), {"num_heads": 2}],
        [floats(1, 3, 8), ints(0), floats(3, 2), floats(3, 2)],
    ],
    "Scatter ScatterElements": [[floats(1, 1), INDEX, floats(1, 1)]],
    "TopK": [[M, ints(2), {"k": 2}]],
    "RandomNormal RandomUniform": [[{"shape": [2]}]],
    "Multinomial NonZero Unique": [[M]],
    "GeGLU SwiGLU": [[V, V]],
    "AffineGrid": [[floats(1, 2, 3), ints(1, 1, 2, 2)]],
    "CenterCropPad": [[M, ints(3, 5)]],
    "Col2Im": [[floats(1, 4, 9), ints(4, 4), ints(2, 2)]],
    "DeformConv": [[X, W, floats(1, 8, 3, 3)]],
    "MaxUnpool": [[X, TensorInfo(X.shape, "int64"), WINDOW]],
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": [[M, TensorInfo((4,), "int64")]],
    "ReverseSequence": [[M, ints(1, 2, 3, 4)]],
    "TensorScatter": [[X, floats(1, 4, 2, 4)]],
    "Compress": [[M, TRUTH]],
    "NonMaxSuppression": [[floats(1, 4, 4), floats(1, 2, 4), ints(3)]],
    "ScatterND": [[M, np.int64([[1]]), floats(1, 4)]],
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": [[M, M, V]],
    "Slice": [[M, ints(1), ints(3), {"starts": [1], "ends": [3]}]],
    "Split": [[M]],
    "Unsqueeze": [[M, ints(1), {"axes": [1]}]],
    "Where": [[TRUTH, V, V]],
}
NODES = {op: nodes for ops, nodes in NODES.items() for op in ops.split()}
OTHER_VALUES = {
    "INT": [0, 1, 2, 3, 4],
    "FLOAT": [0.37],
    "STRING": ["other"],
    "INTS": [[1], [2, 2], [3, 1]],
    "FLOATS": [[0.37]],
    "STRINGS": [["other"]],
    "TENSOR": [numpy_helper.from_array(np.float32([7]))],
    "SPARSE_TENSOR": [onnx.SparseTensorProto()],
    "GRAPH": [branch("Exp")],
}
OTHER_INPUTS = [None, V, SCALE, np.uint8(5), ints(1), np.bool_(True)]


class Schema(NamedTuple):
    domain: str
    op: str
    opset: int
    inputs: list[str]
    """Each is Single, Optional or Variadic."""
    attributes: dict[str, tuple[str, AttributeProto]]
    """The type and the default."""


def schemas():
    """Of each supported operator in each opset. ONNX Runtime has those of its own operators."""
    found = defaultdict(list)
    for opset in range(OLDEST_OPSET, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
        for op in (op for op in (*READERS, "If") if onnx.defs.has(op, opset)):
            found[op].append((onnx.defs.get_schema(op, opset), opset))
    for schema in get_all_operator_schema():
        op = f"{schema.domain}.{schema.name}".lstrip(".")
        if op in READERS and op not in found:
            found[op].append((schema, 17))
    return found


def described(schema, opset):
    defaults = {
        name: (attribute.type.name, AttributeProto.FromString(getattr(attribute, "_default_value", b"")))
        for name, attribute in schema.attributes.items()
    }
    return Schema(schema.domain, schema.name, opset, [value.option.name for value in schema.inputs], defaults)


def reading(schema, inputs, attributes):
    """The keys of the node's results, which are digests of all that they follow from, or why it is refused."""
    names = ["" if value is None else f"i{place}" for place, value in enumerate(inputs)]
    node = helper.make_node(schema.op, names, ["y"], domain=schema.domain, **attributes)
    given = {"x1": M} | {name: value for name, value in zip(names, inputs, strict=True) if name}
    views = {name: value for name, value in given.items() if isinstance(value, TensorInfo)}
    types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(view.dtype)) for name, view in views.items()}
    values = [helper.make_tensor_value_info(name, types[name], view.shape) for name, view in views.items()]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in given.items() if name not in views]
    graph = helper.make_graph([node], "g", values, [onnx.ValueInfoProto(name="y")], weights)
    opsets = [helper.make_opsetid("", schema.opset), helper.make_opsetid("com.microsoft", 1)]
    try:
        return open_model(helper.make_model(graph, opset_imports=opsets)).graph(views)[0].outputs["y"]
    except InputError as error:
        return str(error)


def sound_nodes(schema):
    for node in NODES.get(schema.op, [[X, V, V]]):
        attributes = node[-1] if isinstance(node[-1], dict) else {}
        inputs = [value for value in node if not isinstance(value, dict)]
        count = len(schema.inputs) if schema.op in NODES else len(schema.inputs) - schema.inputs.count("Optional")
        inputs = inputs if "Variadic" in schema.inputs else inputs[:count]
        attributes = {name: value for name, value in attributes.items() if name in schema.attributes}
        if not isinstance(result := reading(schema, inputs, attributes), str):
            yield inputs, attributes, result


SCHEMAS = schemas()
TRIED = [op for op in SCHEMAS if not is_control(helper.make_node(op, [], []))]
"""The others take or give no plain tensors."""


@pytest.fixture(autouse=True)
def _uncut_results(monkeypatch):
    """A result whose size depends on data is taken at its full size, so that it is its own node's tensor."""

    def whole(read, node, graph):
        results = read(node, graph)
        return (results if isinstance(results, Padded) else results[0]).tensor

    for op, reader in READERS.items():
        if reader.counted:
            monkeypatch.setitem(READERS, op, replace(reader, read=partial(whole, reader.read)))


def test_every_reader_has_a_schema():
    if onnx.defs.onnx_opset_version() < NEWEST_OPSET:
        pytest.skip("this release of onnx lacks the newest operators")
    assert SCHEMAS.keys() == {*READERS, "If"}


@pytest.mark.parametrize("op", TRIED)
def test_all_that_a_schema_offers_changes_the_result_or_is_refused(op):
    for schema in (described(*version) for version in SCHEMAS[op]):
        nodes = list(sound_nodes(schema))
        assert nodes, f"no example runs in opset {schema.opset}"
        for name, (kind, _) in schema.attributes.items():
            changes = (
                reading(schema, inputs, attributes | {name: value}) != result
                for inputs, attributes, result in nodes
                for value in OTHER_VALUES[kind]
            )
            assert (schema.op, name) in WITHOUT_EFFECT or any(changes), f"{name} is ignored in opset {schema.opset}"
        for place in (place for place, option in enumerate(schema.inputs) if option == "Optional"):
            changes = (
                reading(schema, [*(inputs + [None] * place)[:place], value, *inputs[place + 1 :]], attributes) != result
                for inputs, attributes, result in nodes
                for value in OTHER_INPUTS
            )
            assert schema.op == "Dropout" or any(changes), f"input {place} is ignored in opset {schema.opset}"


@pytest.mark.parametrize("op", TRIED)
def test_defaults_change_nothing_and_what_no_schema_has_is_refused(op):
    for schema in (described(*version) for version in SCHEMAS[op]):
        inputs, attributes, result = next(sound_nodes(schema))
        defaults = {
            name: helper.get_attribute_value(value) for name, (_, value) in schema.attributes.items() if value.type
        }
        assert not isinstance(refusal := reading(schema, inputs, defaults | attributes), str), refusal
        assert isinstance(reading(schema, inputs, attributes | {"novelty": 1}), str)
        surplus = [*inputs, *[None] * (20 - len(inputs)), V]
        assert reading(schema, surplus, attributes) != result


def refusal_of(nodes, opset=20, given="float[1, 2, 4, 4] x, float[2] v"):
    model = open_model(model_of(f"g ({given}) => (float[] y) {{ {nodes} }}", opset=opset))
    try:
        model.require_supported()
        model.graph(model_inputs(model, {}, {}))
    except InputError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("nodes", "opset", "cause"),
    [
        ("y = BatchNormalization<spatial = 0>(x, v, v, v, v)", 7, "the attribute spatial is not supported"),
        ("y = Add<broadcast = 1, axis = 1>(x, v)", 5, "opset 5 is outside"),
        ("y = Relu(x)", 99, "opset 99 is outside"),
        ("y = Relu<alpha = 0.1>(x)", 20, "the attribute alpha is not supported: Relu"),
        ("y = Softmax(x, v)", 20, "input number 2 is not supported"),
        ('y = Gelu<approximate = "sigmoid">(x)', 20, "approximate = sigmoid is not supported"),
        ('y = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME">(x)', 20, "auto_pad = SAME is not supported"),
        ("y = Conv<kernel_shape = [3, 3]>(x, x)", 20, "kernel_shape is (3, 3), but the weights have (4, 4)"),
        ("y = MaxPool(x)", 20, "the attribute kernel_shape is missing"),
        ("y = Gather(x)", 20, "the input indices is missing"),
    ],
)
def test_the_refusal_names_what_is_not_understood(nodes, opset, cause):
    assert cause in refusal_of(nodes, opset)


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = Relu(x)", 7),
        ("y = BatchNormalization<momentum = 0.5>(x, v, v, v, v)", 15),
        ("y = Dropout<ratio = 0.1>(x)", 10),
        ("y = MaxPool<kernel_shape = [2, 2], storage_order = 1>(x)", 20),
        ("y = Gemm<beta = 0.0>(m, m)", 13),
        ("a = Constant<value_ints = [1]>() y = ReduceSum<noop_with_empty_axes = 1>(x, a)", 13),
    ],
)
def test_what_cannot_affect_the_result_is_accepted(nodes, opset):
    assert not refusal_of(nodes, opset, "float[1, 2, 4, 4] x, float[2] v, float[2, 2] m")


def test_a_fused_selu_has_its_gamma():
    options = 'activation = "Selu", activation_alpha = 0.7, activation_gamma = 2.5'
    model = model_of(
        f"g (float[3, 4] x, float[4, 5] w) => (float[] y) {{ y = com.microsoft.FusedGemm<{options}>(x, w) }}"
    )
    inputs = inputs_of(model)
    assert_agree(interpreted(model, inputs)[1], expected(model, inputs))
