"""Each architecture's logits against NumPy, past its window and over several chunks, and the files that are refused."""

from collections import Counter

import gguf
import numpy as np
import pytest

from tests.language.models import MODELS, TOKENS, VOCABULARY, Tiny, assert_follows
from tuner import Gather, InputError, LanguageModel
from tuner.ops.blocks.cases import random_rows
from tuner.ops.blocks.formats import FORMATS

ONES = np.ones(64, np.float32), "f32"


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_numpy(tmp_path, name):
    model = LanguageModel(MODELS[name].write(tmp_path / "m.gguf"), context=32, chunk=4, precision="strict")
    assert_follows(model, MODELS[name].logits(TOKENS, context=32))


def test_activations_are_rounded_by_default_and_a_step_with_its_norms_is_one_launch(tmp_path):
    tiny = Tiny(formats={"": "q4_0"})
    model = LanguageModel(tiny.write(tmp_path / "m.gguf"), context=32, chunk=4)
    assert_follows(model, tiny.logits(TOKENS), tolerance=3e-2)
    plan, device = model.plan(1, 5), model.runtime.device
    kernels = Counter(launch.kernel for step in plan.steps for launch in step.plan.steps)
    if device.kind == "cpu" or device.group_waits:
        product = "block_int8_cpu_gemv" if device.kind == "cpu" else "block_int8_row"
        assert (kernels[product], kernels["normalize_slices"]) == (4 * tiny.layers + 1, 0)
    assert (plan.launches == 1) == device.group_waits


def test_a_short_context_takes_longropes_short_factors(tmp_path):
    tiny = MODELS["phi3"]
    model = LanguageModel(tiny.write(tmp_path / "m.gguf"), context=16, chunk=4, precision="strict")
    assert_follows(model, tiny.logits(TOKENS, context=16), (9, 1, 6))
    assert np.abs(tiny.logits(TOKENS, context=16) - tiny.logits(TOKENS, context=17)).max() > 0.05


def test_a_model_in_parts_runs_from_its_first(tmp_path):
    MODELS["llama"].write(tmp_path / "m.gguf", split_max_tensors=8)
    first, second, *_ = sorted(tmp_path.iterdir())
    assert_follows(LanguageModel(first, context=32, chunk=4, precision="strict"), MODELS["llama"].logits(TOKENS))
    with pytest.raises(InputError, match="later part"):
        LanguageModel(second)


def test_float16_weights_run_in_float16_and_an_overflow_is_told(tmp_path):
    tiny = Tiny(layers=1, formats={"": "f16"})
    table = tiny.stored["token_embd.weight"][0].view(np.float16).copy()
    table[unused := min({*range(VOCABULARY)} - {*TOKENS})] = np.inf
    path = tiny.write(tmp_path / "m.gguf", tensors={"token_embd.weight": (table.view(np.uint8), "f16")})
    model = LanguageModel(path, context=8, chunk=1)
    assert model.dtype == "float16"
    assert_follows(model, tiny.logits(TOKENS), (1, 4), tolerance=5e-3)
    before = model.logits([])
    with pytest.raises(InputError, match="not finite: a value overflows float16"):
        model.logits([unused, 1])
    np.testing.assert_array_equal(model.logits([]), before)


@pytest.mark.parametrize("weights", [name for name in FORMATS if not name.startswith("nbits")])
def test_embeddings_are_expanded_as_the_gguf_package_does(rt, weights):
    rows = random_rows(FORMATS[weights], 37, 512, np.random.default_rng(0))
    picks, out = np.int32([36, 0, 1, 32, -2, 37]), rt.engine.upload(np.ones((1, 6, 512), np.float32))
    problem = Gather(1, 37, 512, 6, index_dtype="int32", weights=weights)
    rt.run(problem, x=rt.constant(rows[None]), indices=picks.reshape(1, 6, 1), out=out)
    expected = gguf.dequantize(rows[picks[:-1]], gguf.GGMLQuantizationType[weights.upper()])
    np.testing.assert_allclose(out.get()[0], [*expected, np.zeros(512)], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"attn_logit_softcapping": 50.0}}, "setting llama.attn_logit_softcapping = 50"),
        ({"settings": {"attention.causal": False}}, "llama.attention.causal"),
        ({"settings": {"attention.head_count_kv": [2, 4]}}, r"head_count_kv = \[2, 4\]"),
        ({"settings": {"attention.value_length": 8}}, "value_length = 8"),
        ({"settings": {"rope.scaling.type": "dynamic"}}, "rope.scaling.type = dynamic"),
        ({"settings": {"rope.scaling.type": "yarn", "rope.scaling.yarn_log_multiplier": 1.0}}, "yarn_log_multiplier"),
        ({"settings": {"rope.dimension_count": 18}}, "dimension_count = 18"),
        ({"settings": {"block_count": None}}, "lacks the setting llama.block_count"),
        ({"settings": {"block_count": 2**31}}, "lacks the tensor blk.2"),
        ({"settings": {"block_count": 1}}, "tensor blk.1"),
        ({"tensors": {"blk.0.attn_norm.bias": ONES}}, "tensor blk.0.attn_norm.bias"),
        ({"tensors": {"blk.1.ffn_gate_inp.weight": ONES}}, "does not run experts"),
        ({"tensors": {"blk.1.attn_k.weight": None}}, "lacks the tensor blk.1.attn_k.weight"),
        ({"tensors": {"blk.1.attn_k.weight": ONES}}, r"shape \[64\], and not \[32, 64\]"),
        ({"tensors": {"output.weight": (np.zeros((VOCABULARY, 64), np.uint8), "i8")}}, "no kernel for i8"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"m.gguf cannot run, because .*{cause}"):
        LanguageModel(Tiny().write(tmp_path / "m.gguf", **changes))


def test_an_unknown_architecture_and_a_cut_file_are_refused(tmp_path):
    with pytest.raises(InputError, match="architecture is mamba, and cltune runs llama, qwen2"):
        LanguageModel(Tiny("mamba").write(tmp_path / "m.gguf"))
    path = Tiny().write(tmp_path / "m.gguf")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="downloaded whole"):
        LanguageModel(path)
