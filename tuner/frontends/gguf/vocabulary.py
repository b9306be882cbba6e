"""A file's vocabulary as a tokenizer.json."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import InputError, printable
from tuner.frontends.gguf.file import read_vocabulary
from tuner.frontends.wording import Wording

Document = Mapping[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "\u2581"
_SPACINGS = (" ", _SPACE), (_SPACE, " ")
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}|"
_WORDS += r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
"""How Llama 3 and Qwen 2 split a text, but for the digits in a number."""


def _part(kind: str, **options: Any) -> Document:
    return {"type": kind, **options}


def _byte_pairs(stored: Document, ids: Mapping[str, int]) -> Document:
    kind = stored.get("ggml.pre")
    digits = {"llama-bpe": 3, "qwen2": 1, "deepseek-r1-qwen": 1}.get(str(kind))
    if not digits and kind not in ("gpt-2", "smollm"):
        raise InputError(f"cltune does not know the pre-tokenizer {printable(kind)}")
    merges = [merge.split(" ") for merge in stored["ggml.merges"]]
    splits = [_part("Split", pattern={"Regex": _WORDS % digits}, behavior="Isolated", invert=False)] if digits else []
    splits += [_part("Digits", individual_digits=True)] * (kind == "smollm")
    as_bytes = _part("ByteLevel", add_prefix_space=False, trim_offsets=False, use_regex=not digits)
    return {
        "model": _part("BPE", vocab=ids, merges=merges, ignore_merges=kind == "llama-bpe"),
        "normalizer": _part("NFC") if digits == 1 else None,
        "pre_tokenizer": _part("Sequence", pretokenizers=[*splits, as_bytes]),
        "decoder": as_bytes,
    }


def _sentence_pieces(stored: Document, ids: Mapping[str, int]) -> Document:
    """The file has a score for each piece. The library wants the pairs that merge into them, the best first."""
    scores, kinds = stored["ggml.scores"], stored["ggml.token_type"]
    pieces = sorted((piece for piece in ids if kinds[ids[piece]] == _NORMAL), key=lambda piece: -scores[ids[piece]])
    splits = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in ids and right in ids]
    unknown = next((piece for piece in ids if kinds[ids[piece]] == _UNKNOWN), None)
    prefix = [_part("Prepend", prepend=_SPACE)] * stored.get("ggml.add_space_prefix", True)
    marking, spacing = (_part("Replace", pattern={"String": old}, content=new) for old, new in _SPACINGS)
    return {
        "model": _part("BPE", vocab=ids, merges=merges, unk_token=unknown, byte_fallback=True),
        "normalizer": _part("Sequence", normalizers=[*prefix, marking]),
        "decoder": _part("Sequence", decoders=[spacing, _part("ByteFallback"), _part("Fuse")]),
    }


def _tokenizer_json(stored: Document) -> str:
    if not (tokens := stored.get("ggml.tokens")):
        raise InputError("it has no vocabulary")
    if not (make := {"gpt2": _byte_pairs, "llama": _sentence_pieces}.get(kind := stored["ggml.model"])):
        raise InputError(f"cltune does not know the tokenizer {printable(kind)}")
    ids = {token: number for number, token in enumerate(tokens)}
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    whole = [
        {"id": ids[token], "content": token, "special": own != _USER_DEFINED, **switches}
        for token, own in zip(tokens, stored.get("ggml.token_type", ()), strict=False)
        if own in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    return json.dumps({"version": "1.0", "added_tokens": whole, **make(stored, ids)})


def file_wording(path: Path) -> Wording:
    stored = read_vocabulary(path)

    def tokenizer() -> tuple[str, list[int]]:
        document, is_usual = (
            _tokenizer_json(stored),
            stored["ggml.model"] == "llama" or stored.get("ggml.pre") == "llama-bpe",
        )
        return document, [stored["ggml.bos_token_id"]] if stored.get("ggml.add_bos_token", is_usual) else []

    marks = {name: stored[key] for name in ("bos_token", "eos_token") if (key := f"ggml.{name}_id") in stored}
    return Wording(tokenizer, stored.get("chat_template"), marks)
