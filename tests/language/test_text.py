"""Text through the `tokenizers` library, from a file's vocabulary."""

import json

import pytest

from tests.language.models import MODELS, VOCABULARY
from tests.language.test_generation import generate, greedy
from tuner import InputError
from tuner.frontends.text import Text

pytest.importorskip("tokenizers")

TEMPLATE = "{{ bos_token }}{% for turn in messages %}{{ turn.content }}<end>{% endfor %}"
PIECES = {
    "model": "llama",
    "tokens": ["<unk>", "<s>", "<end>", "▁", "a", "b", "▁a", "ab", "▁ab", "ba", *map("<0x{:02X}>".format, range(256))],
    "token_type": [2, 3, 3, *[1] * 7, *[6] * 256],
    "scores": [0.0] * 3 + [-9.0, -9.0, -9.0, -3.0, -2.0, -4.0, -1.0] + [0.0] * 256,
}
"""`ba` merges before `ab` does."""
LETTERS = [*map(chr, range(33, 127)), "Ġ"]
PAIRS = {
    "model": "gpt2",
    "tokens": ["Ġa", "<s>", "<end>", "12", "123", "ab", *LETTERS],
    "token_type": [1, 3, 3, *[1] * (VOCABULARY - 3)],
    "merges": ["a b", "Ġ a", "1 2", "12 3"],
}


def write(path, vocabulary, template=TEMPLATE, **more):
    general = {f"tokenizer.ggml.{key}": value for key, value in (vocabulary | {"bos_token_id": 1} | more).items()}
    return MODELS["llama"].write(path / "m.gguf", general=general | {"tokenizer.chat_template": template})


def test_sentence_pieces_merge_by_their_scores_and_fall_back_on_bytes(tmp_path):
    text = Text(write(tmp_path, PIECES))
    assert text.encode("ab abaé") == [1, 8, 6, 9, 10 + 0xC3, 10 + 0xA9]
    assert list(text.stream([8, 6, 10 + 0xC3, 10 + 0xA9, 2, 5])) == [" ab", " a", "é", "b"]
    assert text.encode("ab", chat=True) == [1, 8, 2]


@pytest.mark.parametrize(
    ("pre", "pieces"),
    [
        ("gpt-2", "ab Ġa 4 123 <end>"),
        ("smollm", "ab Ġa 4 1 2 3 <end>"),
        ("qwen2", "ab Ġa 4 1 2 3 <end>"),
        ("llama-bpe", "<s> ab Ġa 4 12 3 <end>"),
    ],
)
def test_each_pre_tokenizer_splits_in_its_own_way(tmp_path, pre, pieces):
    text = Text(write(tmp_path, PAIRS, pre=pre))
    ids = text.encode("ab a4123<end>")
    assert ([PAIRS["tokens"][token] for token in ids], text.decode(ids)) == (pieces.split(), "ab a4123")


def test_what_gives_no_text_is_named(tmp_path):
    with pytest.raises(InputError, match="pre-tokenizer falcon; give --tokenizer"):
        Text(write(tmp_path, PAIRS, pre="falcon"))
    with pytest.raises(InputError, match="has no vocabulary"):
        Text(write(tmp_path, {}))
    with pytest.raises(InputError, match=r"cannot read the tokenizer of .*absent\.json"):
        Text(write(tmp_path, {}), tmp_path / "absent.json")
    with pytest.raises(InputError, match=r"chat template .* fails"):
        Text(write(tmp_path, PIECES, "{{ absent() }}")).encode("a", chat=True)


def test_the_command_continues_a_prompt_with_either_tokenizer(tmp_path):
    path = write(tmp_path, PAIRS, pre="gpt-2")
    document = json.loads(generate(path, "--prompt", "ab a12", "--json").stdout)
    expected = greedy([5, 0, 3], 5)
    assert document["tokens"] == expected
    spelled = "".join(PAIRS["tokens"][token] for token in expected if token not in (1, 2)).replace("Ġ", " ")
    assert generate(path, "--prompt", "ab a12").stdout == document["text"] + "\n" == spelled + "\n"

    words = {"type": "WordLevel", "vocab": {f"w{token}": token for token in range(VOCABULARY)}, "unk_token": "w0"}
    spec = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    printed = generate(path, "--prompt", "w5 w0 w3", "--tokenizer", tmp_path).stdout
    assert printed.split() == [f"w{token}" for token in expected]
