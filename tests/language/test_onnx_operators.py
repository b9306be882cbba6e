"""The operators with which ONNX Runtime's builder writes language models compute what ONNX Runtime does."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.graph.interpreter import interpreted
from tests.graph.models import assert_agree, expected, inputs_of, model_of
from tests.native.tools import STRESS
from tuner import InputError, Session

GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
PACKED, APART = 'x, "", "", pk, pv, last, total', "q, k, v, pk, pv, last, total"
TENSORS = {
    **{name: f"float[b, s, {width}]" for name, width in {"x": 256, "q": 128, "k": 64, "v": 64}.items()},
    **dict.fromkeys(("pk", "pv"), "float[b, 2, p, 32]"),
    **dict.fromkeys(("cos", "sin"), "float[40, 16]"),
    **dict.fromkeys(("cos8", "sin8"), "float[40, 8]"),
    "last": "int32[b]",
    "mask": "int64[b, t]",
    "at": "int64[b, s]",
    "one": "int64[1]",
    "bias": "float[1, 4, s, t]",
    "sink": "float[4]",
    "heads": "float[b, 2, s, 32]",
}
TOTAL = "size = Shape<start = 1>(mask) total = Cast<to = 6>(size)"


def model_with(node, operands, outputs="y, keys, values"):
    names = [name for name in TENSORS if name in operands.replace("total", "mask").split(", ")]
    given = ", ".join(f"{TENSORS[name]} {name}" for name in names)
    body = f"{TOTAL * ('mask' in names)} {outputs} = {node}>({operands})"
    return model_of(f"g ({given}) => ({outputs}) {{ {body} }}", "cos sin cos8 sin8 sink")


def step_of(model, lengths, s, p):
    """`lengths` count each sequence's tokens with the new ones."""
    inputs = inputs_of(model, b=len(lengths), s=s, p=p, t=max(lengths))
    return inputs | {"last": np.int32(lengths) - 1}


STEPS = {
    "prompt": ([5, 5], 5, 0),
    "token": ([8], 1, 7),
    "chunk": ([9], 3, 6),
    "tokens of sequences that differ": ([8, 3], 1, 7),
    "prompt into a buffer": ([5], 5, 12),
    "tokens into a buffer": ([4, 9], 1, 12),
}
FORMS = [
    ("", APART),
    (", scale = 0.1, do_rotary = 1", f"{PACKED}, cos, sin"),
    (", do_rotary = 1, rotary_interleaved = 1, local_window_size = 3", f"{APART}, cos8, sin8"),
    (", do_rotary = 1", f"{APART}, cos, sin, at"),
    (", softcap = 1.5, local_window_size = 4", f'{PACKED}, "", "", "", bias'),
    ("", f'{APART}, "", "", "", bias'),
    (", smooth_softmax = 1", PACKED),
    ("", f'{APART}, "", "", "", "", sink'),
    (", causal = 0", APART),
]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("options", "operands"), FORMS)
def test_grouped_attention_agrees(options, operands, step, request):
    model = model_with(GROUPED + options, operands)
    inputs = step_of(model, *STEPS[step])
    assert_agree(interpreted(model, inputs)[1], wanted := expected(model, inputs))
    if STRESS:
        assert_agree(Session(model, queue=request.getfixturevalue("rt").queue).run(inputs), wanted)


def test_a_padded_prompt_agrees_up_to_each_sequences_end():
    model = model_with(f"{GROUPED}, do_rotary = 1", f"{PACKED}, cos, sin")
    inputs = step_of(model, [5, 2], 5, 0)
    results, wanted = interpreted(model, inputs)[1], expected(model, inputs)
    for outputs in (results, wanted):
        for array in outputs.values():
            array[1, ..., 2:, :] = 0
    assert_agree(results, wanted)


@pytest.mark.parametrize("capacity", [4, 6])
def test_a_windows_cache_drops_the_same_positions(capacity):
    model = model_with(
        f"{GROUPED}, do_rotary = 1, local_window_size = 4, sliding_window_cache = 1", f"{PACKED}, cos, sin"
    )
    ours = theirs = dict.fromkeys(("keys", "values"), np.full((1, 2, capacity, 32), np.nan, np.float32))
    length = 0
    for count in (3, 1, 1, 1, 1, 9, 2, 1):
        inputs = step_of(model, [length := length + count], count, capacity)
        ours = interpreted(model, inputs | {"pk": ours["keys"], "pv": ours["values"]})[1]
        theirs = expected(model, inputs | {"pk": theirs["keys"], "pv": theirs["values"]})
        held = length if length <= capacity else 4 + (length - 4) % (capacity - 3)
        assert_agree(
            *({**own, "keys": own["keys"][:, :, :held], "values": own["values"][:, :, :held]} for own in (ours, theirs))
        )


def test_the_norms_of_heads_are_those_of_separate_nodes():
    given = ", ".join(f"{TENSORS[name]} {name}" for name in ("q", "k", "v", "pk", "pv", "last", "mask"))
    given += ", float[32] qw, float[32] kw"
    norm = "X1 = Reshape(X, heads) X2 = SimplifiedLayerNormalization<epsilon = 0.5>(X1, Xw) X3 = Reshape(X2, rows) "
    norms = norm.replace("X", "q") + norm.replace("X", "k")
    shapes = "<int64[4] heads = {0, 0, -1, 32}, int64[3] rows = {0, 0, -1}>"
    fused, apart = (
        model_of(f"g ({given}) => (y) {shapes} {{ {TOTAL} {nodes} }}")
        for nodes in (
            f"y, u, w = {GROUPED}, qk_norm_epsilon = 0.5>({APART}" + ', ""' * 7 + ", qw, kw)",
            f"{norms} y, u, w = {GROUPED}>(q3, k3, v, pk, pv, last, total)",
        )
    )
    inputs = step_of(fused, *STEPS["chunk"])
    assert_agree(interpreted(fused, inputs)[1], expected(apart, inputs))


def test_a_session_decodes_with_one_plan_and_refuses_a_length_past_the_cache(rt):
    model = model_with(f"{GROUPED}, do_rotary = 1", f"{PACKED}, cos, sin")
    session = Session(model, queue=rt.queue, dims={"b": 1, "s": 1, "p": 12, "t": (2, 12)})
    for length in (2, 7, 12):
        inputs = step_of(model, [length], 1, 12)
        wanted = expected(model, inputs)
        inputs["pv"][:, :, length - 1 :] = np.nan
        assert_agree(session.run(inputs), wanted)
    with pytest.raises(InputError, match="out of range"):
        session.run(inputs | {"last": np.int32([12])})


@pytest.mark.parametrize(
    ("options", "operands"),
    [
        ("interleaved = 0", "q, at, cos, sin"),
        ("interleaved = 1", "heads, one, cos, sin"),
        ("num_heads = 4, rotary_embedding_dim = 16", "q, one, cos8, sin8"),
    ],
)
def test_rotary_embeddings_agree(options, operands):
    model = model_with(f"com.microsoft.RotaryEmbedding<{options}", operands, "y")
    inputs = inputs_of(model, b=2, s=5)
    assert_agree(interpreted(model, inputs)[1], expected(model, inputs))


TABLES = [
    ("uint8", 4, 64, "float32", False),
    ("int4", 4, 96, "float32", False),
    ("uint4", 4, 70, "float32", False),
    ("int4", 4, 96, "float32", True),
    ("uint8", 4, 96, "float32", True),
    *[("uint8", 8, 40, "float16", True), ("uint4", 4, 96, "float16", True), ("uint8", 8, 64, "float32", False)]
    * STRESS,
]


@pytest.mark.parametrize(("dtype", "bits", "width", "floats", "has_zeros"), TABLES)
def test_quantized_embeddings_agree(rt, dtype, bits, width, floats, has_zeros):
    rng, blocks, per_element = np.random.default_rng(0), -(-width // 32), 8 // bits if dtype == "uint8" else 1
    low, high = {"uint8": (0, 256), "int4": (-8, 8), "uint4": (0, 16)}[dtype]
    arrays = {
        "table": rng.integers(low, high, (7, width // per_element)).astype(dtype),
        "scales": rng.standard_normal((7, blocks)).astype(floats),
        "zeros": rng.integers(low, high, (7, -(-blocks // per_element))).astype(dtype),
    }
    node = (
        f"com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 32>(table, ids, scales{', zeros' * has_zeros})"
    )
    model = model_of(f"g (int64[2, 2] ids) => (y) {{ y = {node} }}", opset=21)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    inputs = {"ids": np.int64([[6, 0], [-2, 3]])}
    assert_agree(Session(model, queue=rt.queue).run(inputs), expected(model, inputs), 1e-3)
