"""Whole TFLite files: their forms of weights, open sizes, signatures, commands, and damage."""

import contextlib
import json

import numpy as np
import pytest
import tflite

from tests.graph.interpreter import interpreted
from tests.graph.models import invoke
from tests.native.tools import compile_c
from tests.stress.sizes import from_bundle
from tests.tflite.files import File, Value, assert_agree, litert, random
from tuner import Conv2d, InputError, MatMul, Session
from tuner.check.tflite_reference import reference_of
from tuner.frontends.opening import open_model
from tuner.workloads import read_workloads

ONES = {"StrideH": 1, "StrideW": 1}
RELU = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}


def classifier(form="float32", shape=(1, 8, 6, 4)):
    """The file so far, and its output. All forms of its weights stand for the same numbers."""
    file, is_integer = File(), form == "int8"
    x = file.input(Value(shape, *("int8", 1 / 32, 3) * is_integer))

    def value(*inner):
        return Value((shape[0], *(inner or (max(shape[1] // 2, -1), 6, 8))), *("int8", 1 / 32, -7) * is_integer)

    def weights(*shape):
        levels = random(shape, "int8")
        if form in ("int8", "dynamic"):
            return file.constant(levels, 1 / 512)
        stored = file.constant((levels / 512).astype(form))
        return file.add("DEQUANTIZE", [stored], Value(shape)) if form == "float16" else stored

    def bias(count):
        levels = random((count,), "int32") * 64
        return file.constant(levels, 2**-14) if is_integer else file.constant(np.float32(levels / 2**14))

    x = file.add("CONV_2D", [x, weights(8, 3, 3, 4), bias(8)], value(), "Conv2D", StrideH=2, StrideW=1, **RELU)
    y = file.add("CONV_2D", [x, weights(8, 1, 1, 8), bias(8)], value(), "Conv2D", **ONES)
    x = file.add("MEAN", [file.add("ADD", [x, y], value(), "Add", **RELU), file.constant([1, 2])], value(8), "Reducer")
    return file, file.add("FULLY_CONNECTED", [x, weights(10, 8), bias(10)], value(10), "FullyConnected")


def saved(tmp_path, form="float32", **options):
    file, out = classifier(form, **options)
    return file.save(tmp_path / f"{form}.tflite", out)


@pytest.mark.parametrize("form", ["float32", "float16", "int8"])
def test_a_classifier_in_the_converters_forms_agrees_with_litert(tmp_path, form):
    session = Session(path := saved(tmp_path, form))
    inputs = {"t0": random((1, 8, 6, 4), session.inputs["t0"].dtype)}
    assert_agree(session.run(inputs), litert(path, inputs), steps=1)
    products = [step.problem for step in session.plan(inputs).steps if isinstance(step.problem, Conv2d | MatMul)]
    assert [problem.dtype for problem in products] == ["int8" if form == "int8" else "float32"] * 3


def test_no_transpose_keeps_activations_and_residuals_from_their_convolutions(tmp_path):
    assert [problem.op for problem in read_workloads([saved(tmp_path)]).counts] == [
        "conv2d",
        "conv2d",
        "reduce",
        "matmul",
    ]


def test_dynamic_range_weights_are_the_floats_that_they_stand_for(tmp_path):
    inputs, path = {"t0": random((1, 8, 6, 4))}, saved(tmp_path, "dynamic")
    assert_agree(Session(path).run(inputs), litert(saved(tmp_path), inputs))
    assert json.loads(invoke("bench", path, "--json").stdout)["agrees"]


def test_weights_of_four_bits(tmp_path):
    file, levels = File(), random((3, 6), "int8") >> 4
    packed = levels.reshape(-1, 2).view(np.uint8) & 15
    stored = file.tensor(Value((3, 6), "int4", 0.1), packed[:, 0] | packed[:, 1] << 4)
    out = file.add("FULLY_CONNECTED", [file.input(Value((2, 6), "int8", 0.1)), stored, -1], Value((), "int8", 0.3))
    path, inputs = file.save(tmp_path / "m.tflite", out), {"t1": random((2, 6), "int8")}
    assert_agree(interpreted(path, inputs)[1], litert(path, inputs), steps=1)


def sparse_file(path, block):
    file, dense = File(), random((4, 8)) * random((4, 8 // block), "bool").repeat(block, 1)
    blocks = dense.reshape(4, -1, block)
    rows, columns = np.nonzero(blocks.any(2))
    ends, kinds = np.searchsorted(rows, range(5)), tflite.SparseIndexVector
    listed = file.record(
        "DimensionMetadata",
        Format=tflite.DimensionType.SPARSE_CSR,
        ArraySegmentsType=kinds.Int32Vector,
        ArraySegments=file.record("Int32Vector", Values=np.int32(ends)),
        ArrayIndicesType=kinds.Uint8Vector,
        ArrayIndices=file.record("Uint8Vector", Values=np.uint8(columns)),
    )
    first, inner = (file.record("DimensionMetadata", DenseSize=size) for size in (4, block))
    levels, blocked = ([first, listed, inner], np.int32([1])) if block > 1 else ([first, listed], None)
    order = np.arange(len(levels), dtype=np.int32)
    sparsity = file.record("SparsityParameters", TraversalOrder=order, BlockMap=blocked, DimMetadata=levels)
    weights = file.add("DENSIFY", [file.tensor(Value((4, 8)), blocks[rows, columns], Sparsity=sparsity)], Value((4, 8)))
    return file.save(path, file.add("FULLY_CONNECTED", [file.input(Value((2, 8))), weights, -1])), dense


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights(tmp_path, block):
    (path, dense), inputs = sparse_file(tmp_path / "m.tflite", block), {"t2": random((2, 8))}
    assert_agree(found := interpreted(path, inputs)[1], {"t3": inputs["t2"] @ dense.T})
    assert_agree(found, litert(path, inputs))


def test_open_sizes_are_symbolic_in_a_session_and_in_a_bundle(tmp_path):
    path = saved(tmp_path, shape=(-1, -1, 6, 4))
    session = Session(path, dims={"batch": (1, 3), "t0:1": (4, 9)})
    assert session.inputs["t0"].dims == ("batch", "t0:1", 6, 4)
    invoke("export", "--format", "bundle", "--for", path, "--dim=batch=1..3", "--dim=t0:1=4..9", "-o", tmp_path)
    compile_c(tmp_path / "run", *tmp_path.glob("*.c"))
    for batch, height in ((1, 9), (3, 4)):
        wanted = litert(path, inputs := {"t0": random((batch, height, 6, 4))})
        assert_agree(session.run(inputs), wanted)
        assert_agree(from_bundle(tmp_path, {"batch": batch, "t0:1": height}, inputs, wanted), wanted)


def test_a_shape_may_be_computed_from_an_open_size(tmp_path):
    file, number = File(), Value((), "int32")
    x = file.input(Value((-1, 3, 2)))
    sizes = file.add("SHAPE", [x], number, "Shape", OutType=tflite.TensorType.INT32)
    first = file.add(
        "STRIDED_SLICE", [sizes, *map(file.constant, ([0], [1], [1]))], number, "StridedSlice", ShrinkAxisMask=1
    )
    shape = file.add("PACK", [file.constant(-1), first], number, "Pack", ValuesCount=2)
    session = Session(path := file.save(tmp_path / "m.tflite", file.add("RESHAPE", [x, shape])), dims={"batch": (1, 9)})
    for inputs in ({"t0": random((batch, 3, 2))} for batch in (2, 7)):
        assert_agree(session.run(inputs), litert(path, inputs))


@pytest.mark.parametrize(("given", "batch"), [([], 1), (["--dim", "batch=5"], 5)])
def test_an_open_batch_is_1_unless_it_is_given(tmp_path, given, batch):
    path = saved(tmp_path, shape=(-1, 8, 6, 4))
    assert json.loads(invoke("run", path, *given, "--list", "--json").stdout)["problems"][-1]["m"] == batch
    invoke("export", "--format", "bundle", "--for", path, *given, "--no-binaries", "-o", tmp_path)
    assert (tmp_path / "model.cltune").stat().st_size


def test_a_signature_chooses_a_subgraph_and_names_its_tensors(tmp_path):
    file = File()
    for name, kind in (("encode", "NEG"), ("decode", "ABS")):
        file.end_subgraph(file.add(kind, [file.input(Value((5,)))]), name)
    path, x = file.save(tmp_path / "m.tflite"), random((5,))
    assert_agree(Session(path).run({"t0": x}), {"t1": -x})
    assert_agree(Session(path, signature="decode").run({"in0": x}), {"out0": abs(x)})
    with pytest.raises(InputError, match=r"no signature encoder.*encode, decode"):
        Session(path, signature="encoder")
    assert "--signature tunes: decode" in invoke("run", path, "--list").stderr
    assert "abs" in invoke("run", path, "--list", "--signature", "decode").stdout
    assert "only from a TFLite file" in invoke("run", "resnet50", "--list", "--signature", "decode", status=2).stderr
    pytest.importorskip("ai_edge_litert")
    assert "agrees with LiteRT" in invoke("bench", path, "--signature", "decode").stdout


def test_a_file_with_operators_that_cannot_run_is_still_tuned(tmp_path):
    file, out = classifier()
    boxes, scores = file.add("Mystery", [out], [Value((1, -1, 4)), Value((1, 77))])
    path = file.save(tmp_path / "m.tflite", [file.add("LOGISTIC", [x]) for x in (boxes, scores)])
    workload = read_workloads([path])
    assert [problem.op for problem in workload.counts] == ["conv2d", "conv2d", "reduce", "matmul", "activation"]
    assert [(kind, reason.split()[0]) for kind, reason in workload.left_out] == [
        ("Mystery", "cltune"),
        ("LOGISTIC", "shapes"),
    ]
    assert "no such operator: Mystery" in invoke("bench", path, status=2).stderr


@pytest.mark.parametrize("form", ["int8", "sparse"])
def test_a_damaged_file_gives_a_message(tmp_path, form):
    path = sparse_file(tmp_path / "m.tflite", 2)[0] if form == "sparse" else saved(tmp_path, form)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="damaged or cut short"):
        Session(path)
    path.write_bytes(b"m,n,k\n1,2,3\n")
    with pytest.raises(InputError, match="not a TFLite model"):
        read_workloads([path])
    for place in rng.integers(8, len(whole), 100):
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        with contextlib.suppress(InputError):
            assert read_workloads([path]).counts


def test_a_near_tie_may_fall_either_way(tmp_path):
    pytest.importorskip("ai_edge_litert")
    file = File()
    place = file.add(
        "ARG_MAX", [file.input(Value((1, 3))), file.constant([1])], Value((), "int32"), "ArgMax", OutputType=2
    )
    model = open_model(file.save(tmp_path / "m.tflite", place))
    reference = reference_of(model, {"t0": np.float32([[1, 2, 2.00001]])}, integer_products=False)
    assert [reference.errors({"t2": np.int32([found])})["t2"] < 1e-3 for found in range(3)] == [False, True, True]


def test_a_sample_shows_the_tensors_that_overflow_float16(tmp_path):
    pytest.importorskip("ai_edge_litert")
    file = File()
    path = file.save(
        tmp_path / "m.tflite",
        file.add("SQRT", [file.add("SQUARE", [file.input(Value((4,)))], Value((4,)))], Value((4,))),
    )
    workload = read_workloads([path], dtype="float16", samples={"t0": np.full(4, 300, np.float32)})
    assert [record.float32 for record in workload.records.values()] == [{"t1"}]
