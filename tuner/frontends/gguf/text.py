"""Between text and tokens, by the `tokenizers` library, set up from a file's vocabulary or from a tokenizer.json."""

import importlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.errors import InputError, printable, require_extra
from tuner.frontends.gguf.file import read_vocabulary

Document = Mapping[str, Any]

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "\u2581"
_SPACINGS = (" ", _SPACE), (_SPACE, " ")
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}|"
_WORDS += r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
"""How Llama 3 and Qwen 2 split a text, but for the digits in a number."""
_ADVICE = "give --tokenizer with its tokenizer.json, or ids with --tokens"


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


class Text:
    """Of the model at `path`. `given` is a tokenizer.json or its folder, which takes the place of its vocabulary."""

    def __init__(self, path: Path, given: Path | None = None) -> None:
        require_extra("tokenizers", f"text for {path}")
        specs, stored = importlib.import_module("tokenizers").Tokenizer, read_vocabulary(path)
        self._path, self._stored, self._first = path, stored, list[int]()
        try:
            if given:
                spec = specs.from_file(given / "tokenizer.json" if given.is_dir() else given)
                spec.truncation = spec.padding = None
            else:
                spec = specs.from_str(_tokenizer_json(stored))
                is_pieces = stored["ggml.model"] == "llama"
                if stored.get("ggml.add_bos_token", is_pieces or stored.get("ggml.pre") == "llama-bpe"):
                    self._first = [stored["ggml.bos_token_id"]]
            self._tokenizer = spec.compile()
        except InputError as reason:
            raise InputError(f"{path} takes no text, because {reason}; {_ADVICE}") from None
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"cannot read the tokenizer of {given or path}: {printable(repr(error), 200)}") from None

    def encode(self, text: str, *, chat: bool = False) -> list[int]:
        """Special tokens may be spelled out in it. With `chat` it is a user's turn, in the file's template."""
        if text != text.encode(errors="replace").decode():
            raise InputError("the prompt is not valid Unicode")
        ids: list[int] = self._tokenizer.encode(self._turn(text) if chat else text, add_special_tokens=not chat).ids
        return ids if chat or ids[:1] == self._first else self._first + ids

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._tokenizer.decode([*tokens]))

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Each piece of text, once its characters are whole."""
        decoding = self._tokenizer.decode_stream(skip_special_tokens=True)
        return filter(None, (decoding.step(token) for token in tokens))

    def _turn(self, text: str) -> str:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        if not (template := self._stored.get("chat_template")):
            raise InputError(f"{self._path} has no chat template")
        try:
            ends = ((name, self._stored.get(f"ggml.{name}_token_id")) for name in ("bos", "eos"))
            names = {f"{name}_token": self._tokenizer.id_to_token(own) for name, own in ends if own is not None}
            sandbox = ImmutableSandboxedEnvironment(
                trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
            )
            messages = [{"role": "user", "content": text}]
            return sandbox.from_string(template).render(messages=messages, add_generation_prompt=True, **names)
        except Exception as error:  # a template is a program
            raise InputError(f"the chat template of {self._path} fails: {printable(error)}") from None
