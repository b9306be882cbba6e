"""Each operator beside LiteRT. The schedules run in NumPy where they can, and all on the device with CLTUNE_STRESS."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite import ActivationFunctionType as Fused
from tflite import Padding

from tests.tflite.files import File, Value, assert_agree, litert, random, results
from tuner import InputError, Session
from tuner.frontends.opening import open_model
from tuner.frontends.tflite.reading import READERS

IMAGE, ROWS = Value((2, 7, 6, 4)), Value((3, 5))
INTEGERS, BOOLS, BOXES = Value((3, 5), "int32"), Value((3, 5), "bool"), Value((60, 4))
STEPS, VALID = {"StrideH": 2, "StrideW": 1}, {"Padding": Padding.VALID}
WINDOW = {"FilterHeight": 3, "FilterWidth": 2, **STEPS}
RELU6 = {"FusedActivationFunction": Fused.RELU6}
UNARY = "NEG ABS SIGN EXP LOG SIN COS SQRT RSQRT SQUARE FLOOR CEIL ROUND RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH"
UNARY += " HARD_SWISH LOGISTIC ELU GELU LOG_SOFTMAX L2_NORMALIZATION ZEROS_LIKE"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM FLOOR_MOD FLOOR_DIV SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
NOT_IN_NUMPY = ("TRANSPOSE_CONV", "Convolution2DTransposeBias")


def case(kind, inputs, options="", out=None, **fields):
    """A `Value` is an input of the model, None is absent, and anything else is a constant."""
    first = next(x for x in inputs if isinstance(x, Value))
    return pytest.param(kind, inputs, out or Value((), first.dtype), options, fields, id=kind)


def weights(*shape):
    return random(shape) / 4


# Those that LiteRT also has for 8 bits.
QUANTIZABLE = [
    case("CONV_2D", [IMAGE, weights(5, 3, 2, 4), weights(5)], "Conv2D", **STEPS, **RELU6),
    case("CONV_2D", [IMAGE, weights(6, 2, 2, 2), weights(6)], "Conv2D", **STEPS, **VALID, DilationWFactor=2),
    case("DEPTHWISE_CONV_2D", [IMAGE, weights(1, 3, 3, 8), weights(8)], "DepthwiseConv2D", **STEPS, DepthMultiplier=2),
    case("TRANSPOSE_CONV", [[2, 13, 6, 3], weights(3, 3, 2, 4), IMAGE, weights(3)], "TransposeConv", **STEPS, **RELU6),
    case("FULLY_CONNECTED", [IMAGE, weights(5, 24), weights(5)], "FullyConnected", **RELU6),
    case("FULLY_CONNECTED", [IMAGE, weights(5, 4), None], "FullyConnected", KeepNumDims=True),
    case("BATCH_MATMUL", [Value((2, 5, 4)), Value((6, 5))], "BatchMatMul", AdjX=True, AdjY=True),
    case("AVERAGE_POOL_2D", [IMAGE], "Pool2D", **WINDOW),
    case("MAX_POOL_2D", [IMAGE], "Pool2D", **WINDOW, **VALID, **RELU6),
    *(
        case(kind, [IMAGE, size], options, Value((2, *size, 4)), **flags)
        for kind, options in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for flags in ({}, {"AlignCorners": True}, {"HalfPixelCenters": True})
        for size in ([13, 4], [7, 74])
    ),
    *(case(kind, [IMAGE, Value((6, 1))], kind.title(), **RELU6) for kind in ("ADD", "SUB", "MUL")),
    *(case(kind, [IMAGE]) for kind in ("RELU", "RELU6", "LOGISTIC", "TANH", "HARD_SWISH", "ABS")),
    case("LEAKY_RELU", [ROWS], "LeakyRelu", Alpha=0.2),
    case("PRELU", [IMAGE, weights(1, 1, 4)]),
    case("SOFTMAX", [IMAGE], "Softmax", Beta=0.7),
    case("MEAN", [IMAGE, [1, -2]], "Reducer", KeepDims=True),
    case("SUM", [ROWS, [0]], "Reducer"),
    case("PAD", [IMAGE, [[0, 0], [1, 2], [0, 1], [2, 0]]]),
    case("CONCATENATION", [IMAGE, Value((2, 7, 3, 4))], "Concatenation", Axis=-2),
    case("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [1, 2]]]),
]
OTHERS = [
    *(case(kind, [ROWS], "L2Norm" * kind.startswith("L2")) for kind in UNARY.split()),
    *(case(kind, [x, x._replace(shape=(5,))]) for kind in BINARY.split() for x in (ROWS, INTEGERS)),
    *(case(kind, [INTEGERS, INTEGERS], out=BOOLS) for kind in COMPARISONS.split()),
    *(case(kind, [BOOLS, BOOLS]) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    *(case(kind, [IMAGE, [0, 2]], "Reducer") for kind in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")),
    *(case(kind, [BOOLS, [0]], "Reducer") for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    case("LOGICAL_NOT", [BOOLS]),
    case("BITWISE_XOR", [INTEGERS, INTEGERS]),
    case("POW", [ROWS, np.float32([3])]),
    case("ADD_N", [ROWS, ROWS, ROWS]),
    case("GELU", [ROWS], "Gelu", Approximate=True),
    case("SELECT", [Value((3,), "bool"), ROWS, ROWS], out=ROWS),
    case("SELECT_V2", [Value((5,), "bool"), ROWS, ROWS], out=ROWS),
    case("CAST", [ROWS], out=INTEGERS),
    case("QUANTIZE", [ROWS], out=Value((), "int8", 0.03, 5)),
    case("QUANTIZE", [Value((9,), "uint8", 0.03, 133)], out=Value((), "int8", 0.03, 5)),
    case("DEQUANTIZE", [Value((9,), "int8", 0.03, 5)], out=ROWS),
    case("TRANSPOSE_CONV", [[2, 16, 7, 3], weights(3, 3, 2, 4), IMAGE], "TransposeConv", **STEPS, **VALID),
    case("Convolution2DTransposeBias", [IMAGE, weights(3, 3, 2, 4), weights(3)], [1, 1, 2], Value((2, 14, 6, 3))),
    case("L2_POOL_2D", [IMAGE], "Pool2D", **WINDOW),
    case("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], "LocalResponseNormalization", Radius=1, Bias=2, Alpha=0.3, Beta=0.6),
    case("ARG_MAX", [ROWS, [1]], "ArgMax", INTEGERS, OutputType=2),
    case("ARG_MIN", [ROWS, [-2]], "ArgMin", Value((), "int64"), OutputType=4),
    case("CUMSUM", [ROWS, 1], "Cumsum", Exclusive=True, Reverse=True),
    case("GATHER", [IMAGE, [[5, 0], [2, 2]]], "Gather", Axis=-2),
    case("GATHER", [ROWS, [[4, 0], [2, 2], [1, 3]]], "Gather", Axis=1, BatchDims=1),
    case("GATHER_ND", [IMAGE, [[1, 6], [0, 2]]]),
    case("SCATTER_ND", [[[1, 2], [0, 0], [1, 2]], ROWS, [2, 4, 5]]),
    case("SPARSE_TO_DENSE", [[[0, 2], [1, 0]], [2, 3], Value((2,)), np.array(7, "float32")], "SparseToDense"),
    *(case(f"UNSORTED_SEGMENT_{name}", [ROWS, [2, -1, 2], [4]]) for name in ("SUM", "PROD", "MAX", "MIN")),
    case("REVERSE_SEQUENCE", [IMAGE, [3, 6]], "ReverseSequence", SeqDim=2),
    case("TOPK_V2", [IMAGE, 3], out=[ROWS, INTEGERS]),
    case("TOPK_V2", [Value((2, 300), "int8", 0.1), 50], out=[Value((), "int8", 0.1), INTEGERS]),
    *(
        case("CONV_3D", [Value((2, 5, 4, 6, 3)), weights(2, 3, 2, 3, 4), weights(4)], "Conv3D", **STEPS, **fields)
        for fields in ({"StrideD": 2, **RELU6}, {"StrideD": 1, "DilationDFactor": 2, **VALID})
    ),
    *(
        case(kind, [BOXES, Value((60,)), most, *map(np.asarray, np.float32(limits))], out=[*outputs, INTEGERS])
        for most in (9, 70)
        for kind, limits, outputs in (
            ("NON_MAX_SUPPRESSION_V4", (0.2, -1), [INTEGERS]),
            ("NON_MAX_SUPPRESSION_V5", (0.3, 0.2, 0), [INTEGERS, ROWS]),
            ("NON_MAX_SUPPRESSION_V5", (0.6, 0.2, 0.1), [INTEGERS, ROWS]),
        )
    ),
    case("EMBEDDING_LOOKUP", [[2, 0], ROWS]),
    case("ONE_HOT", [INTEGERS, 6, np.float32([2]), np.float32([-1])], "OneHot", ROWS, Axis=1),
    case("SHAPE", [IMAGE], "Shape", INTEGERS, OutType=2),
    case("RANK", [IMAGE], out=INTEGERS),
    case("FILL", [[2, 3], Value()]),
    case("RESHAPE", [IMAGE, [4, -1]]),
    case("RESHAPE", [IMAGE], "Reshape", NewShape=np.int32([-1, 3])),
    case("SQUEEZE", [Value((1, 3, 1))], "Squeeze", SqueezeDims=np.int32([-1])),
    case("EXPAND_DIMS", [ROWS, -1]),
    case("TRANSPOSE", [IMAGE, [2, 0, 3, 1]]),
    case("BROADCAST_TO", [ROWS, [2, 3, 5]]),
    case("TILE", [ROWS, [2, 3]]),
    case("REVERSE_V2", [IMAGE, [1]]),
    case("SLICE", [IMAGE, [1, 2, 0, 1], [1, -1, 4, 2]]),
    case("STRIDED_SLICE", [IMAGE, [-1, 5, 1], [0, 0, 99], [1, -2, 3]], "StridedSlice", ShrinkAxisMask=1, EndMask=2),
    case(
        "STRIDED_SLICE",
        [IMAGE, [0, 0, 3], [0, 0, 3], [1, 1, 1]],
        "StridedSlice",
        EllipsisMask=1,
        NewAxisMask=2,
        BeginMask=4,
    ),
    case("STRIDED_SLICE", [ROWS, [1, 2], [2, 2], [1, 1]], "StridedSlice", Offset=True),
    case("SPLIT", [2, IMAGE], "Split", [Value()] * 3, NumSplits=3),
    case("SPLIT_V", [IMAGE, [2, -1, 1], 1], "SplitV", [Value()] * 3, NumSplits=3),
    case("UNPACK", [ROWS], "Unpack", [Value()] * 3, Num=3, Axis=-2),
    case("PACK", [ROWS, ROWS], "Pack", ValuesCount=2, Axis=-1),
    case(
        "CONCATENATION",
        [Value((4,), "uint8", 0.1, 9), Value((3,), "uint8", 0.2)],
        "Concatenation",
        Value((), "uint8", 0.2),
    ),
    case("PADV2", [ROWS, [[1, 0], [2, 1]], np.float32([7])]),
    *(case("MIRROR_PAD", [ROWS, [[2, 0], [1, 3]]], "MirrorPad", Mode=mode) for mode in (0, 1)),
    case("DEPTH_TO_SPACE", [Value((2, 3, 2, 12))], "DepthToSpace", BlockSize=2),
    case("SPACE_TO_DEPTH", [Value((2, 4, 6, 3))], "SpaceToDepth", BlockSize=2),
    case("BATCH_TO_SPACE_ND", [Value((12, 3, 2, 2)), [2, 3], [[1, 0], [1, 2]]]),
]


def written(path, kind, inputs, out, options, fields):
    """The file, and inputs for it. A tuple is a constant with its quantization."""
    file, arrays, numbers = File(), {}, []
    for x in inputs:
        if isinstance(x, Value):
            numbers.append(file.input(x))
            arrays[f"t{numbers[-1]}"] = random(x.shape, x.dtype, len(arrays))
        else:
            numbers.append(-1 if x is None else file.constant(*x) if isinstance(x, tuple) else file.constant(x))
    return file.save(path / "m.tflite", file.add(kind, numbers, out, options, **fields)), arrays


@pytest.mark.parametrize(("kind", "inputs", "out", "options", "fields"), QUANTIZABLE + OTHERS)
def test_an_operator_agrees_with_litert(tmp_path, kind, inputs, out, options, fields):
    path, arrays = written(tmp_path, kind, inputs, out, options, fields)
    if kind in ("LOG", "SQRT", "RSQRT"):
        arrays = {name: np.abs(x) for name, x in arrays.items()}
    steps = kind == "CONCATENATION"
    assert_agree(
        results(path, arrays, on_device=kind in NOT_IN_NUMPY or "DilationWFactor" in fields),
        litert(path, arrays),
        steps,
    )


def in_eight_bits(kind, inputs, dtype):
    """As converters do it: int8 filters have a scale for each channel, and uint8 ones a zero point."""
    shift, scale, units = 128 * (dtype == "uint8"), 0.03, None
    is_product = "CONV" in kind or kind == "FULLY_CONNECTED"
    for x in inputs:
        if isinstance(x, Value):
            yield Value(x.shape, dtype, scale, shift + 5 * (kind != "BATCH_MATMUL"))
        elif not isinstance(x, np.ndarray):
            yield x
        elif units is not None:
            yield np.int32(x / units), units
        else:
            axis = 3 * kind.startswith("DEPTHWISE")
            scales = np.linspace(0.002, 0.004, x.shape[axis]) if is_product and not shift else 0.004
            units = np.float32(scales) * np.float32(scale)
            yield random(x.shape, dtype), scales, shift and 120, axis


@pytest.mark.parametrize(
    ("kind", "inputs", "out", "options", "fields", "dtype"),
    [
        pytest.param(*one.values, dtype, id=f"{one.id}-{dtype}")
        for one in QUANTIZABLE
        for dtype in ("int8", "uint8")
        if dtype == "int8" or one.id not in ("BATCH_MATMUL", "ABS")
    ],
)
def test_eight_bits_are_within_one_step_of_litert(tmp_path, kind, inputs, out, options, fields, dtype):
    shift = 128 * (dtype == "uint8")
    keeps_scale = any(word in kind for word in ("POOL", "RESIZE", "PAD", "CONCAT", "BATCH_ND"))
    fixed = {"SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
    scale, zero = fixed.get(kind, (0.03, 5) if keeps_scale else (0.07, -9))
    out = Value(out.shape, dtype, scale, zero + shift)
    path, arrays = written(tmp_path, kind, list(in_eight_bits(kind, inputs, dtype)), out, options, fields)
    steps = 0 if keeps_scale and "BILINEAR" not in kind else 1
    assert_agree(
        results(path, arrays, on_device=kind in NOT_IN_NUMPY or "DilationWFactor" in fields),
        litert(path, arrays),
        steps,
    )


def test_mediapipes_unpooling_puts_each_maximum_back(tmp_path):
    file, options, cells = File(), [1, 3, 2, 3, 2, 0, 0, 0, 0, 0], Value((1, 2, 2, 4))
    pooled = file.add("MaxPoolingWithArgmax2D", [file.input(image := Value((1, 4, 6, 4)))], [cells, cells], options)
    path = file.save(tmp_path / "m.tflite", [file.add("MaxUnpooling2D", pooled, image, options), pooled[0]])
    x = random(image.shape)
    largest = x.reshape(1, 2, 2, 2, 3, 4).max((2, 4))
    wanted = {"t3": np.where(x == largest.repeat(2, 1).repeat(3, 2), x, 0), "t1": largest}
    assert_agree(results(path, {"t0": x}), wanted)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("is_regular", "each", "least_score"), [(False, 1, 0.4), (False, 2, -9), (True, 1, 3.1)])
def test_a_detectors_ending_agrees_with_litert(tmp_path, is_regular, each, least_score, dtype):
    """LiteRT leaves what follows the last detection as it finds it."""
    options = {"max_detections": 12, "max_classes_per_detection": each, "num_classes": 3, "detections_per_class": 5}
    options |= {"nms_score_threshold": float(least_score), "nms_iou_threshold": 0.2, "use_regular_nms": is_regular}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "_output_quantized": True}
    numbers = (0.03, 128) if dtype == "uint8" else ()
    anchors = random((60, 4), dtype) | 128 if numbers else abs(random((60, 4)))
    inputs = [Value((1, 60, 4), dtype, *numbers)] * 2 + [(anchors, *numbers)]
    stored = flexbuffers.Dumps(options)
    path, arrays = written(tmp_path, "TFLite_Detection_PostProcess", inputs, [Value()] * 4, stored, {})
    wanted = litert(path, arrays)
    *lists, (count,) = wanted.values()
    assert count > 3
    for values in lists:
        values[:, int(count) * each :] = 0
    assert_agree(results(path, arrays), wanted)


def test_shapes_that_are_computed_from_constants(tmp_path):
    file = File()
    shape = file.add("BROADCAST_ARGS", [file.constant([3, 1]), file.constant([5])], INTEGERS)
    counted = file.add("RANGE", [*map(file.constant, (9, -1, -2))], INTEGERS)
    spread = file.add("BROADCAST_TO", [counted, shape], INTEGERS)
    path = file.save(tmp_path / "m.tflite", file.add("ADD", [file.input(INTEGERS), spread], INTEGERS))
    arrays = {name: random((3, 5), "int32") for name in open_model(path).inputs}
    assert_agree(results(path, arrays), litert(path, arrays))


def test_every_operator_is_tried():
    apart = {"MaxPoolingWithArgmax2D", "MaxUnpooling2D", "BROADCAST_ARGS", "RANGE", "DENSIFY"}
    apart |= {
        "Landmarks2TransformMatrix",
        "TransformTensorBilinear",
        "TransformLandmarks",
        "TFLite_Detection_PostProcess",
    }
    apart |= {"SVDF", "RNN", "LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
    assert {one.id for one in QUANTIZABLE + OTHERS} | apart == READERS.keys()


REFUSED = {
    "no such operator: WHERE": case("WHERE", [BOOLS]),
    "complex64 is not supported: EXP": case("EXP", [Value((3,), "complex64")]),
    "quantization to int16": case("TANH", [Value((3,), "int16", 0.1)]),
    "fused activation SIGN_BIT": case("ADD", [ROWS, ROWS], "Add", FusedActivationFunction=Fused.SIGN_BIT),
    "option WeightsFormat": case("FULLY_CONNECTED", [ROWS, weights(2, 5)], "FullyConnected", WeightsFormat=1),
    "option FusedActivationFunction": case("CONCATENATION", [ROWS, ROWS], "Concatenation", **RELU6),
    "input number 2": case("CAST", [ROWS, ROWS]),
    "uint8 in a float model": case("FULLY_CONNECTED", [ROWS, (random((2, 5), "uint8"), 0.1)]),
    "result of int32": case(
        "FULLY_CONNECTED", [Value((3, 5), "int8", 0.1), (random((2, 5), "int8"), 0.1)], out=INTEGERS
    ),
    "depends on data: RESHAPE": case("RESHAPE", [ROWS, Value((2, 1), "int32")]),
    "windows that overlap": case("MaxUnpooling2D", [IMAGE, IMAGE], [1, 2, 2, 3, 3]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, words):
    path, _ = written(tmp_path, *REFUSED[words].values)
    with pytest.raises(InputError, match=words):
        Session(path)
