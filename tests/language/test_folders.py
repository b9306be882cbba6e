"""Folders of onnxruntime-genai as language models."""

import json
from dataclasses import replace

import onnx
import pytest

from tests.language.folders import write_folder
from tests.language.models import MODELS, TOKENS, TRAINED, Tiny, assert_follows
from tests.language.test_generation import generate
from tests.native.tools import STRESS
from tuner import InputError, LanguageModel
from tuner.frontends.opening import open_language_model
from tuner.frontends.text import Text
from tuner.graph.scheduling import schedule_model
from tuner.ops.core.tensor import TensorInfo

PLAIN = Tiny("qwen2", biased=("attn_q", "attn_k", "attn_v"))
FORMS = {
    "longrope and a window": (MODELS["phi3"], "packed"),
    "repeated heads": (PLAIN, "repeated"),
    "neighbours": (MODELS["llama"], "packed"),
    "turned before": (MODELS["mistral"], "turned"),
    "a past for MultiHeadAttention": (replace(PLAIN, kv_heads=4), "repeated"),
}


@pytest.mark.parametrize("name", [*FORMS][: None if STRESS else 1])
def test_logits_agree_with_numpy(tmp_path, name):
    tiny, form = FORMS[name]
    assert_follows(LanguageModel(write_folder(tmp_path, tiny, form), context=32, chunk=8), tiny.logits(TOKENS))


def calls(path, op, tokens=1, dtype=None):
    model = open_language_model(path, dtype=dtype)
    shapes = model.shapes({"tokens": tokens, "sequence": 9})
    views = {name: TensorInfo(shape, model.inputs[name].dtype) for name, shape in shapes.items()}
    return [step.call for step in schedule_model(model, views).steps if step.call.problem.op == op]


@pytest.mark.parametrize("form", ["packed", "turned", "repeated"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_each_form_attends_to_its_cache_in_place_as_a_gguf_file_does(tmp_path, form, dtype):
    paths = write_folder(tmp_path / "m", PLAIN, form), PLAIN.write(tmp_path / "m.gguf")
    found, wanted = (calls(path, "attention", dtype=dtype) for path in paths)
    assert [call.problem for call in found] == [call.problem for call in wanted]
    caches = {call[role].buffer for call in found for role in "kv"}
    assert len(caches) == 2 * PLAIN.layers
    assert all(name.startswith("input") for name in caches)


def test_only_the_last_token_gets_logits(tmp_path):
    assert [call.problem.m for call in calls(write_folder(tmp_path, PLAIN), "matmul", tokens=5)][-2:] == [5, 1]


def write_tokenizer(folder, **settings):
    tokens = ["<s>", "<end>", *map(chr, range(32, 127))]
    marks = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    document = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": token, **marks} for number, token in enumerate(tokens[:2])],
        "model": {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def test_text_takes_the_folders_tokenizer_and_either_place_of_its_template(tmp_path):
    pytest.importorskip("tokenizers")
    with pytest.raises(InputError, match=r"it has no tokenizer\.json"):
        Text(tmp_path)
    template = [{"name": "default", "template": "{{ bos_token }}{{ messages[0].content }}"}]
    write_tokenizer(tmp_path, bos_token={"content": "<s>"}, eos_token="<end>", chat_template=template)
    assert (Text(tmp_path).encode(" !"), Text(tmp_path).encode(" !", chat=True)) == ([2, 3], [0, 2, 3])
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}{{ eos_token }}")
    assert Text(tmp_path).encode(" !", chat=True) == [2, 3, 1]


def test_the_command_continues_a_text_up_to_the_folders_end_token(tmp_path):
    pytest.importorskip("tokenizers")
    tiny, tokens = MODELS["phi3"], [2, 3]
    for _ in range(3):
        tokens.append(int(tiny.logits(tokens, context=8)[-1].argmax()))
    write_tokenizer(write_folder(tmp_path, tiny, eos_token_id=[100, tokens[-1]]))
    assert json.loads(generate(tmp_path, "--prompt", " !", "--json").stdout)["tokens"] == tokens[2:-1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vocab_size": "many"}, 'has model.vocab_size = "many"'),
        ({"vocab_size": 100}, "not those of 100 tokens"),
        ({"context_length": None}, "lacks model.context_length"),
        ({"context_length": 2 * TRAINED}, "rotary tables end at 64 positions"),
        ({"encoder": {"filename": "encoder.onnx"}}, "several models"),
        ({"decoder": {"filename": "other.onnx"}}, "cannot read .*other.onnx"),
        ({"decoder": {"num_hidden_layers": 1}}, "has the input past_key_values.1.key"),
        ({"decoder": {"num_hidden_layers": 10**12}}, "lacks the input past_key_values.2.key"),
        ({"decoder": {"head_size": 8}}, "heads are not those"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        LanguageModel(write_folder(tmp_path, PLAIN, **changes))


def test_a_folder_without_a_config_and_a_mask_of_its_own_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*genai_config\.json"):
        LanguageModel(tmp_path)
    model = onnx.load(write_folder(tmp_path, PLAIN, "repeated") / "model.onnx", load_external_data=False)
    next(node for node in model.graph.node if node.op_type == "MultiHeadAttention").input[5] = "attention_mask"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="not known to be causal"):
        LanguageModel(tmp_path)
