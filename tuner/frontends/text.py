"""Between text and tokens, by the `tokenizers` library."""

import importlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tuner.errors import InputError, printable, require_extra
from tuner.frontends.genai.folder import folder_wording
from tuner.frontends.wording import Wording

_ADVICE = "give --tokenizer with its tokenizer.json, or ids with --tokens"


def _wording(path: Path) -> Wording:
    if path.is_dir():
        return folder_wording(path)
    require_extra("gguf", path)
    from tuner.frontends.gguf.vocabulary import file_wording

    return file_wording(path)


class Text:
    """Of the model at `path`. `given` is a tokenizer.json or its folder, which takes the place of its vocabulary."""

    def __init__(self, path: Path, given: Path | None = None) -> None:
        require_extra("tokenizers", f"text for {path}")
        specs = importlib.import_module("tokenizers").Tokenizer
        self._path, self._wording, self._first = path, _wording(path), list[int]()
        try:
            if given:
                spec = specs.from_file(given / "tokenizer.json" if given.is_dir() else given)
            else:
                document, self._first = self._wording.tokenizer()
                spec = specs.from_str(document)
            spec.truncation = spec.padding = None
            self._tokenizer = spec.compile()
        except InputError as reason:
            raise InputError(f"{path} takes no text, because {reason}; {_ADVICE}") from None
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"cannot read the tokenizer of {given or path}: {printable(repr(error), 200)}") from None

    def encode(self, text: str, *, chat: bool = False) -> list[int]:
        """Special tokens may be spelled out in it. With `chat` it is a user's turn, in the model's template."""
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

        if not (template := self._wording.chat_template):
            raise InputError(f"{self._path} has no chat template")
        try:
            marks = self._wording.marks.items()
            names = {name: self._tokenizer.id_to_token(own) if isinstance(own, int) else own for name, own in marks}
            sandbox = ImmutableSandboxedEnvironment(
                trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
            )
            messages = [{"role": "user", "content": text}]
            return sandbox.from_string(template).render(messages=messages, add_generation_prompt=True, **names)
        except Exception as error:  # a template is a program
            raise InputError(f"the chat template of {self._path} fails: {printable(error)}") from None
