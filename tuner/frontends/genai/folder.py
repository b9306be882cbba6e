"""The small files beside the decoder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tuner.errors import InputError, os_errors, printable
from tuner.frontends.wording import Wording

CONFIG = "genai_config.json"
T = TypeVar("T")


def _text(path: Path) -> str:
    with os_errors(f"read {path}"):
        return path.read_text("utf-8-sig", errors="replace")


def _document(path: Path) -> Mapping[str, Any]:
    try:
        document = json.loads(_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {printable(error)}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no JSON object")
    return document


class Config:
    """The settings under `model`, by their paths. Its errors go on from "cannot run, because"."""

    def __init__(self, folder: Path) -> None:
        self._settings = _document(folder / CONFIG).get("model")

    def get(self, key: str, default: Any = None) -> Any:
        value = self._settings
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None else value

    def setting(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A number is positive."""
        if (value := self.get(key, default)) is None:
            raise InputError(f"{CONFIG} lacks model.{key}")
        if type(value) is not kind or (isinstance(value, int) and value < 1):
            raise InputError(f"{CONFIG} has model.{key} = {printable(json.dumps(value), 40)}")
        return value


def folder_wording(folder: Path) -> Wording:
    settings = _document(path) if (path := folder / "tokenizer_config.json").exists() else {}
    template = _text(path) if (path := folder / "chat_template.jinja").exists() else settings.get("chat_template")
    if isinstance(template, list):
        template = next(
            (own.get("template") for own in template if isinstance(own, dict) and own.get("name") == "default"), None
        )
    marks = {name: settings[name] for name in ("bos_token", "eos_token") if settings.get(name)}

    def tokenizer() -> tuple[str, list[int]]:
        if not (path := folder / "tokenizer.json").exists():
            raise InputError("it has no tokenizer.json")
        return _text(path), []

    return Wording(
        tokenizer,
        template,
        {name: own.get("content", "") if isinstance(own, dict) else own for name, own in marks.items()},
    )
