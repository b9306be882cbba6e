"""Opening a file as a model, by the front end of its format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.errors import InputError, os_errors, require_extra
from tuner.frontends.genai.folder import CONFIG
from tuner.graph.language import StepModel
from tuner.graph.model import Model

if TYPE_CHECKING:
    import onnx

NO_CUT = "only an ONNX model can be cut down to some outputs"
NO_HOST = "only the nodes of an ONNX model can be computed on the host"
_STARTS = {"GGUF": rb"GGUF.\0", "TFLite": rb"...\0TFL3", "ONNX": rb"\x08"}
"""ONNX's is the tag of a model's first field, its IR version. No text starts with it."""


def file_start(path: Path) -> bytes:
    """A pipe can be read only once, so only its reader may look into it."""
    if not path.is_file():
        return b"?"
    with os_errors(f"read {path}"), path.open("rb") as file:
        return file.read(4096)


def model_format(path: Path, start: bytes) -> str | None:
    suffix = path.suffix.lower()
    fitting = (name for name, magic in _STARTS.items() if suffix == f".{name.lower()}" or re.match(magic, start, re.S))
    return next(fitting, None)


def is_language_model(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path.is_file() and model_format(path, file_start(path)) == "GGUF")


def open_language_model(path: Path, context: int | None = None, dtype: str | None = None) -> StepModel:
    if path.is_dir():
        require_extra("onnx", path)
        from tuner.frontends.genai.model import GenaiModel

        return GenaiModel(path, context, dtype)
    require_extra("gguf", path)
    from tuner.frontends.gguf.file import read_header
    from tuner.frontends.gguf.model import GgufModel

    return GgufModel(path, read_header(path), context, dtype)


def open_model(
    source: "Model | onnx.ModelProto | str | os.PathLike[str]",
    signature: str | None = None,
    outputs: Sequence[str] = (),
    *,
    host_nodes: bool = False,
) -> Model:
    """With `outputs`, it is cut down to what those tensors need. `host_nodes` is as for a `Session`."""
    is_tflite = (
        isinstance(source, str | os.PathLike) and model_format(path := Path(source), file_start(path)) == "TFLite"
    )
    if outputs and (is_tflite or isinstance(source, Model)):
        raise InputError(NO_CUT)
    if host_nodes and (is_tflite or isinstance(source, Model)):
        raise InputError(NO_HOST)
    if is_tflite:
        require_extra("tflite", source)
        from tuner.frontends.tflite.model import TfliteModel

        return TfliteModel(path, signature)
    if signature is not None:
        raise InputError("a signature can be chosen only from a TFLite file")
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        if is_language_model(Path(source)):
            raise InputError(f"{source} is a language model, which LanguageModel and `cltune generate` run")
        require_extra("onnx", source)
    from tuner.frontends.onnx.model import OnnxModel

    return OnnxModel(source, outputs, host_nodes=host_nodes)
