import contextlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graph.models import invoke
from tuner import Activate, Conv2d, InputError, MatMul
from tuner.workloads import read_workloads

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"

ATTENTION = """
g (float[batch, sequence, 8] x, float[8, 8] w) => (float[] y) {
    projected = MatMul(x, w)
    shape = Shape(projected)
    rows = Slice(shape, zero, two)
    width = Gather(shape, two)
    head = Div(width, two)
    split = Concat<axis = 0>(rows, two, head)
    heads = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads)
    y = MatMul(q, k)
}"""
INDICES = "<int64[1] zero = {0}, int64[1] two = {2}>"


def model_of(text, weights=(), opset=20, functions=""):
    """`weights` names the inputs that become initializers."""
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {imports}> {text} {functions}")
    for value in [name for name in model.graph.input if name.name in weights]:
        described = value.type.tensor_type
        dims = [dim.dim_value for dim in described.shape.dim]
        stored = model.graph.initializer.add(name=value.name, data_type=described.elem_type, dims=dims)
        stored.data_location = onnx.TensorProto.EXTERNAL
        stored.external_data.add(key="location", value="absent.bin")
        model.graph.input.remove(value)
    return model


def attention():
    return model_of(ATTENTION.replace("y) {", f"y) {INDICES} {{"), ["w"])


def products(workload):
    return {problem: count for problem, count in workload.counts.items() if problem.op in ("matmul", "conv2d")}


@pytest.fixture
def read(tmp_path):
    def read(model, name="m.onnx", **options):
        (tmp_path / name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return read_workloads([tmp_path / name], **options)

    return read


@pytest.mark.parametrize("name", ["resnet50", "shufflenet"])
def test_the_networks_in_the_onnx_wheel_are_listed_completely(name):
    path = LIGHT / f"light_{name}.onnx"
    workload, nodes = read_workloads([path]), Counter(node.op_type for node in onnx.load(path).graph.node)
    found = Counter()
    for problem, count in workload.counts.items():
        found[problem.op] += count
    assert (found["conv2d"], found["matmul"], found["activation"]) == (nodes["Conv"], nodes["Gemm"], 0)
    assert found["pool"] == nodes["MaxPool"] + nodes["AveragePool"]
    assert not workload.left_out


def test_the_bundled_resnet_has_the_convolutions_and_the_product_of_the_onnx_one():
    assert read_workloads(["resnet50"]).counts == products(read_workloads([LIGHT / "light_resnet50.onnx"]))


def test_shapes_that_the_graph_computes_follow_from_dims_without_the_weights_file(read):
    assert products(read(attention(), "no-suffix", dims={"batch": 3, "sequence": 5})) == {
        MatMul(5, 8, 8, 3, const_rhs=True, broadcast="rhs"): 1,
        MatMul(5, 5, 4, 6, adj_rhs=True): 1,
    }


def test_an_unresolved_size_is_named_with_its_option(read):
    with pytest.raises(InputError, match=r"no value: sequence\. Give --dim sequence=N$"):
        read(attention(), dims={"batch": 3})


def test_a_size_without_a_name_is_called_after_its_input(read):
    model = model_of("g (float[?, 4] x) => (float[] y) { y = Relu(x) }")
    with pytest.raises(InputError, match="--dim x:0=N"):
        read(model)
    assert read(model, dims={"x:0": 2}).counts == {Activate(8): 1}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("pads = [1, 2, 3, 4], strides = [2, 1]", {"padding": (1, 3, 2, 4), "stride": (2, 1)}),
        ('auto_pad = "SAME_UPPER"', {"padding": (0, 1, 1, 1)}),
        ('auto_pad = "SAME_LOWER"', {"padding": (1, 0, 1, 1)}),
        ('auto_pad = "VALID", dilations = [1, 2]', {"dilation": (1, 2)}),
    ],
)
def test_a_convolution_keeps_its_geometry(read, attributes, expected):
    text = f"g (float[2, 4, 9, 7] x, float[6, 2, 2, 3] w) => (float[] y) {{ y = Conv<group = 2, {attributes}>(x, w) }}"
    assert products(read(model_of(text))) == {Conv2d(2, 9, 7, 4, 6, 2, 3, groups=2, **expected): 1}


def test_a_convolution_in_one_dimension_has_a_height_of_one(read):
    text = "g (float16[1, 4, 9] x, float16[6, 4, 3] w) => (float[] y) { y = Conv<pads = [1, 2], strides = [2]>(x, w) }"
    expected = Conv2d(1, 1, 9, 4, 6, 1, 3, "float16", (1, 2), padding=(0, 0, 1, 2), const_weights=True)
    assert products(read(model_of(text, ["w"]))) == {expected: 1}


@pytest.mark.parametrize("weights", [[], ["w"]])
def test_weights_are_constant_only_where_they_come_from_initializers(read, weights):
    text = "g (float[5, 3] x, float[5, 7] w) => (float[] y) { t = Transpose(w) y = Gemm<transA = 1, transB = 1>(x, t) }"
    expected = MatMul(3, 7, 5, adj_lhs=True, adj_rhs=bool(weights), const_rhs=bool(weights))
    assert read(model_of(text, weights)).counts == {expected: 1}


def test_quantized_nodes_keep_their_dtype_while_floats_take_the_given_one(read):
    text = """g (uint8[1, 4, 5, 5] x, int8[6, 4, 3, 3] w, int8[3, 2] v) => (float[] y, int32[] c, float[] f)
    <float s = {1.0}, uint8 z = {0}, int8 i = {0}> {
        a = QLinearConv(x, s, z, w, s, i, s, z)
        b = com.microsoft.QLinearAdd(a, s, z, a, s, z, s, z)
        c = MatMulInteger(b, v)
        d = DequantizeLinear(b, s, z)
        e = DequantizeLinear(v, s, i)
        f = MatMul(d, e)
        h = com.microsoft.FastGelu(d)
        y = Tanh(h)
    }"""
    workload = read(model_of(text, ["w", "v"], opset=13), dtype="fp16")
    assert products(workload) == {
        Conv2d(1, 5, 5, 4, 6, 3, 3, "uint8", const_weights=True): 1,
        MatMul(3, 2, 3, 6, "uint8", const_rhs=True, broadcast="rhs", out_dtype="int32"): 1,
        MatMul(3, 2, 3, 6, "uint8", const_rhs=True, broadcast="rhs", out_dtype="float32"): 1,
    }


def test_elementwise_nodes_become_one_problem_inside_functions_too(read):
    text = """g (float[3, 4] x, bool[3, 1] rows, bool[4] all) => (float[] y) <float zero = {0.0}, float two = {2.0}> {
        a = Clip(x, zero, two)
        b = Clip(a, two)
        c = Pow(b, two)
        d = local.Down(c)
        e = Where(rows, d, x)
        y = Where(all, e, zero)
    }"""
    function = '<domain: "local", opset_import: ["" : 20]> Down (p) => (q) { q = Floor(p) }'
    (problem,) = read(model_of(text, functions=function)).counts
    assert problem.expression.endswith("where(x0, where(x1, floor(square(max(clip(x2, 0.0, 2.0), 2.0))), x2), 0.0)")


def test_each_node_that_is_left_out_has_its_reason(read):
    text = """g (float[4] x, float[1, 1, 2, 2, 2] cube, double[4] wide, bool flag) => (float[] y) {
        kept = Relu(x)
        volume = RoiAlign(cube, x, x)
        exact = Sigmoid(wide)
        odd = local.Mystery(x)
        after = Tanh(odd)
        y = If(flag) <then_branch = t () => (float[] a) { a = Elu(x) },
                      else_branch = e () => (float[] b) { b = Neg(x) }>
        last = Relu(y)
    }"""
    workload = read(model_of(text))
    reasons = dict(workload.left_out.keys())
    assert workload.counts == {Activate(4): 2}
    assert "it takes images" in reasons["RoiAlign"]
    assert "float64" in reasons["Sigmoid"]
    assert "no such operator" in reasons["Mystery"]
    assert "Mystery node odd" in reasons["Tanh"]
    assert "inside a branch" in reasons["Elu"]


def test_a_model_that_is_cut_off_anywhere_is_refused(read):
    whole = model_of("g (float[4] x) => (float[] y) { y = Relu(x) }")
    del whole.opset_import[1:]
    content = whole.SerializeToString()
    for length in range(1, len(content)):
        with pytest.raises(InputError, match="cut off"):
            read(content[:length])


def test_functions_that_call_themselves_are_refused(read):
    function = '<domain: "local", opset_import: ["local" : 1]> Again (p) => (q) { q = local.Again(p) }'
    with pytest.raises(InputError, match="functions"):
        read(model_of("g (float[4] x) => (float[] y) { y = local.Again(x) }", functions=function))


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_model_gives_a_workload_or_an_input_error(read, edits):
    content = bytearray(attention().SerializeToString())
    for at, byte in edits:
        content[at % len(content)] = byte
    with contextlib.suppress(InputError):
        assert read(bytes(content), dims={"batch": 3, "sequence": 5}).counts


@pytest.mark.parametrize(
    ("opset", "given", "nodes", "problem"),
    [
        (
            20,
            "float[1, 4, 12, 12] x, float[8, 4, 1, 1] w",
            "p = MaxPool<kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>(x) y = Conv(p, w)",
            Conv2d(1, 6, 6, 4, 8, 1, 1),
        ),
        (
            20,
            "float[1, 4, 10, 10] x, float[8, 4, 1, 1] w",
            's = Constant<value_floats = [1.0, 1.0, 0.7, 0.7]>() r = Resize(x, "", s) y = Conv(r, w)',
            Conv2d(1, 7, 7, 4, 8, 1, 1),
        ),
        (20, "float[2, 3] x, float[3, 4] w", "y = MatMul(a, w) a = Exp(x)", MatMul(2, 4, 3)),
        (
            20,
            "float[2, 1, 3] x, float[3, 4] w",
            """s = Shape<start = 1, end = 2>(x) one = Constant<value_ints = [1]>() c = Equal(s, one)
            a = If(c) <then_branch = t () => (float[] p) { p = Squeeze(x, one) },
                       else_branch = e () => (float[] q) { q = Identity(x) }>
            y = MatMul(a, w)""",
            MatMul(2, 4, 3),
        ),
        (
            11,
            "float[2, 3] x, float[3] s, float[3, 4] w",
            "n = LayerNormalization(x, s) y = MatMul(n, w)",
            MatMul(2, 4, 3),
        ),
        (
            13,
            "float[2, 3] x, float[4, 3] w",
            "y = com.microsoft.FusedMatMul<transB = 1>(x, w)",
            MatMul(2, 4, 3, adj_rhs=True),
        ),
        (20, "float[6] x", 'y = Gelu<approximate = "tanh">(x)', Activate(6, function="gelu_tanh")),
    ],
    ids=["ceil_mode", "resize", "unsorted", "known if", "early layer norm", "fused matmul", "tanh gelu"],
)
def test_what_exporters_and_optimisers_write_gives_the_right_problem(read, opset, given, nodes, problem):
    workload = read(model_of(f"g ({given}) => (float[] y) {{ {nodes} }}", opset=opset))
    assert problem in workload.counts
    assert not workload.left_out


FROM_DATA = """g (float[n] x, float[2, 1, 3] w) => (float[] y) <int64[1] axis = {0}> {
    found = NonZero(x) places = Cast<to = 1>(found) line = Unsqueeze(places, axis) y = Conv(line, w)
}"""


def test_a_sample_gives_the_shapes_that_depend_on_data(read):
    workload = read(model_of(FROM_DATA), samples={"x": np.array([1.0, 0, 2, 3, 0, 4, 5])})
    assert list(products(workload)) == [Conv2d(1, 1, 5, 1, 2, 1, 3)]
    assert not workload.left_out


def test_without_a_sample_such_a_size_is_its_bound_unless_it_is_given(read):
    assert list(products(read(model_of(FROM_DATA), dims={"n": 7}))) == [Conv2d(1, 1, 7, 1, 2, 1, 3)]
    assert list(products(read(model_of(FROM_DATA), dims={"n": 7, "found:count": 4}))) == [Conv2d(1, 1, 4, 1, 2, 1, 3)]


def test_without_a_sample_the_message_leads_with_what_is_lost_and_names_the_node(tmp_path):
    onnx.save(model_of(FROM_DATA.replace("NonZero", "com.microsoft.Unknown")), tmp_path / "m.onnx")
    done = invoke("run", tmp_path / "m.onnx", "--dim", "n=7", "--list", "--json", status=2)
    assert "1 of 1 convolutions are not covered" in done.stderr
    assert "Unknown node found" in done.stderr
    assert {node["type"] for node in json.loads(done.stdout)["left_out"]} == {"Unknown", "Cast", "Unsqueeze", "Conv"}


def test_an_8_bit_dtype_takes_the_place_of_the_products_floats(read):
    assert {count.dtype for count in read(attention(), dims={"batch": 1, "sequence": 5}, dtype="int8").counts} == {
        "int8"
    }


def test_a_size_that_no_product_depends_on_may_stay_without_a_value(read):
    text = "g (float[2, 2] x, float[n] other) => (float[] y, float[] z) { y = MatMul(x, x) z = Exp(other) }"
    workload = read(model_of(text))
    assert list(workload.counts) == [MatMul(2, 2, 2)]
    assert any("--dim n=N" in notice for notice in workload.notices)
