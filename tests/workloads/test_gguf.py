"""GGUF files, written by the `gguf` package, as workloads."""

import contextlib
import json
from collections import Counter

import gguf
import numpy as np
import pytest

from tuner import Attention, InputError, MatMul
from tuner.workloads import read_workloads

WIDTH, HIDDEN, TOKENS = 256, 512, 5000
LAYER = {
    "attn_norm": ((WIDTH,), "f32"),
    "attn_q": ((WIDTH, WIDTH), "q4_0"),
    "attn_k": ((64, WIDTH), "q4_0"),
    "attn_v": ((64, WIDTH), "q8_0"),
    "attn_output": ((WIDTH, WIDTH), "q4_0"),
    "ffn_up": ((HIDDEN, WIDTH), "q4_k"),
    "ffn_down": ((WIDTH, HIDDEN), "q6_k"),
}
SETTINGS = {"embedding_length": WIDTH, "attention.head_count": 8, "attention.head_count_kv": 2}
DIMS = {"sequence": 10, "generated": 3}


def write(path, layer=LAYER, settings=SETTINGS, others=(), **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in settings.items():
        writer.add_key_value(f"llama.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_token_list([f"token {number}" for number in range(TOKENS)])
    writer.add_token_scores([0.5] * TOKENS)
    tensors = {f"blk.{number}.{role}": tensor for number in range(2) for role, tensor in layer.items()}
    for name, (shape, kind) in ({"token_embd": ((100, WIDTH), "q8_0")} | tensors | dict(others)).items():
        stored = gguf.GGMLQuantizationType[kind.upper()]
        data = np.zeros(gguf.quant_shape_to_byte_shape(shape, stored), np.uint8)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def decoder(dtype="float32", batch=1):
    counts = Counter({MatMul(batch, 100, WIDTH, dtype=dtype, weights="q8_0", activations="int8"): 4})
    for tokens, count in ((10, 2), (1, 6)):
        counts[Attention(batch, 8, tokens, 10, 32, 2, True, dtype)] += count
        for shape, kind in list(LAYER.values())[1:]:
            counts[MatMul(batch * tokens, *shape, dtype=dtype, weights=kind, activations=kind and "int8")] += count
    return counts


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_a_decoder_gives_a_prompt_and_its_steps(tmp_path, order):
    workload = read_workloads([write(tmp_path / "model.bin", endianess=order)], dims=DIMS | {"batch": 2}, dtype="f16")
    assert (workload.counts, workload.left_out) == (decoder("float16", batch=2), {})


def test_the_command_lists_it(cltune, tmp_path):
    write(tmp_path / "m.GGUF", others={"output": ((120, WIDTH), "q6_k")})
    listed = json.loads(cltune("run", "m.GGUF", "--dim", "sequence=7", "--list", "--json").stdout)["problems"]
    assert {row.get("m") for row in listed} == {7, 1, None}
    assert [(row["n"], row["weights"], row["count"]) for row in listed[-1:]] == [(120, "q6_k", 129)]


def test_the_parts_of_a_model_count_once(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=6)
    parts = sorted(tmp_path.glob("m-*.gguf"))
    assert len(parts) == 3
    assert read_workloads(parts, dims=DIMS).counts == read_workloads(parts[:1], dims=DIMS).counts == decoder()
    with pytest.raises(InputError, match="through its first part"):
        read_workloads(parts[1:])
    parts[2].unlink()
    with pytest.raises(InputError, match=r"cannot read .*m-00003-of-00003\.gguf"):
        read_workloads(parts[:1])


def test_an_encoder_of_floats_has_no_steps_and_no_logits(tmp_path):
    settings = SETTINGS | {"attention.causal": False, "attention.key_length": 16, "attention.head_count_kv": [8, 4]}
    path = write(tmp_path / "m.gguf", {"attn_qkv": ((384, WIDTH), "bf16")}, settings)
    assert read_workloads([path], dims=DIMS).counts == {
        MatMul(10, 384, WIDTH, dtype="bf16", adj_rhs=True, const_rhs=True): 2,
        Attention(1, 8, 10, 10, 16, dtype="bf16"): 1,
        Attention(1, 8, 10, 10, 16, 4, dtype="bf16"): 1,
    }


def test_tokens_spread_over_the_experts(tmp_path):
    path = write(tmp_path / "m.gguf", {"ffn_up_exps": ((4, 32, WIDTH), "q4_0")}, {"expert_used_count": 2})
    counts = read_workloads([path], dims=DIMS).counts
    assert [counts[MatMul(rows, 32, WIDTH, weights="q4_0", activations="int8")] for rows in (5, 1)] == [
        2 * 4,
        2 * 2 * 3,
    ]


def test_what_has_no_kernel_is_named(tmp_path):
    layer, settings = LAYER | {"ffn_up": ((HIDDEN, WIDTH), "iq4_xs")}, SETTINGS | {"attention.value_length": 16}
    path = write(tmp_path / "m.gguf", layer, settings, {"cls": ((2, WIDTH), "f32")})
    assert {kind: names for (kind, _), names in read_workloads([path]).left_out.items()} == {
        "attention": ["blk.0", "blk.1"],
        "f32 matmul": ["cls.weight"],
        "iq4_xs matmul": ["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"],
    }


def test_a_prompt_past_the_limit_is_refused_or_passed_over(tmp_path):
    path, dims = write(tmp_path / "m.gguf"), {"sequence": 5_000_000}
    with pytest.raises(InputError, match=r"blk\.0\.ffn_up.*--skip-too-large"):
        read_workloads([path], dims=dims)
    assert "passed over" in read_workloads([path], dims=dims, skip_too_large=True).notices[0]


def test_a_damaged_file_gives_a_message(tmp_path):
    path, rng = write(tmp_path / "m.gguf", {"attn_q": LAYER["attn_q"]}), np.random.default_rng(0)
    whole = path.read_bytes()
    for end in (6, 100, 20_000, len(whole) - 100):
        path.write_bytes(whole[:end])
        with pytest.raises(InputError, match="downloaded whole"):
            read_workloads([path])
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="not a GGUF file"):
        read_workloads([path])
    tensors = whole.index(b"token_embd")
    for place in (*rng.integers(4, 260, 40), *rng.integers(tensors, tensors + 170, 40)):
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        with contextlib.suppress(InputError):
            assert read_workloads([path]).counts


def attentions(tmp_path, settings, layer=LAYER, others=()):
    """Their counts, and the reasons for what is left out."""
    workload = read_workloads([write(tmp_path / "m.gguf", layer, SETTINGS | settings, others)], dims=DIMS)
    counts = {problem: count for problem, count in workload.counts.items() if isinstance(problem, Attention)}
    return counts, {" ".join(key): names for key, names in workload.left_out.items()}


PROMPT, STEP = Attention(1, 8, 10, 10, 32, 2, True), Attention(1, 8, 1, 10, 32, 2)
STATE = {"blk.0.ssm_out": ((WIDTH, WIDTH), "q8_0")}


def test_a_recurrent_layer_has_no_attention(tmp_path):
    layer, others = {"attn_q": LAYER["attn_q"]}, STATE | {"blk.1.attn_output": LAYER["attn_output"]}
    assert attentions(tmp_path, {}, layer, others) == ({PROMPT: 1, STEP: 3}, {})


def test_a_sliding_window_changes_nothing(tmp_path):
    assert attentions(tmp_path, {"attention.sliding_window": 4}) == ({PROMPT: 2, STEP: 6}, {})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"attention.kv_lora_rank": 64}, "latent"),
        ({"attention.head_count_kv": 0}, "no heads"),
    ],
)
def test_attention_of_another_kind_is_left_out_with_the_cause(tmp_path, settings, cause):
    counts, left_out = attentions(tmp_path, settings)
    assert (counts, [(cause in reason, names) for reason, names in left_out.items()]) == (
        {},
        [(True, ["blk.0", "blk.1"])],
    )


def test_a_model_that_pools_has_only_a_prompt(tmp_path):
    assert attentions(tmp_path, {"pooling_type": 3}) == ({PROMPT: 2}, {})


def test_experts_in_tensors_of_their_own_share_the_tokens(tmp_path):
    layer = {f"ffn_up.{expert}": ((32, WIDTH), "q4_0") for expert in range(4)}
    path = write(tmp_path / "m.gguf", layer, {"expert_count": 4, "expert_used_count": 2})
    counts = read_workloads([path], dims=DIMS).counts
    assert [counts[MatMul(rows, 32, WIDTH, weights="q4_0", activations="int8")] for rows in (5, 1)] == [
        2 * 4,
        2 * 2 * 3,
    ]


def test_no_generated_tokens_give_only_the_prompt(tmp_path):
    counts = read_workloads([write(tmp_path / "m.gguf")], dims=DIMS | {"generated": 0}).counts
    assert (counts[PROMPT], STEP in counts) == (2, False)
