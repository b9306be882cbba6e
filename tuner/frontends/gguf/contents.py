"""A file's settings and tensors, handed out by name, so that what nobody has asked for can be refused."""

import math
from typing import Any

from tuner.errors import InputError, printable
from tuner.frontends.gguf.file import Header, StoredTensor
from tuner.ops.blocks.formats import FORMATS

FLOAT_FORMATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_NO_EFFECT = ("vocab_size", "feed_forward_length", "rope.scaling.finetuned")
"""The tensors' shapes tell the first two."""


class Contents:
    """Its errors go on from "cannot run, because"."""

    def __init__(self, header: Header) -> None:
        self.architecture = str(header.settings.get("general.architecture"))
        start = f"{self.architecture}."
        self._settings = {key.removeprefix(start): own for key, own in header.settings.items() if key.startswith(start)}
        self._tensors = {tensor.name: tensor for tensor in header.tensors}
        self._asked = {*_NO_EFFECT}
        if len(self._tensors) < len(header.tensors):
            raise InputError("two of its tensors have one name")

    def unsupported(self, key: str) -> InputError:
        name, value = printable(f"{self.architecture}.{key}"), printable(self._settings.get(key), 40)
        return InputError(f"cltune does not support the setting {name} = {value}")

    def setting(self, key: str, default: Any = None) -> Any:
        self._asked.add(key)
        if (value := self._settings.get(key, default)) is None:
            raise InputError(f"it lacks the setting {self.architecture}.{key}")
        return value

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        """A list with one number for all the layers will do."""
        value = self.setting(key, default)
        value = value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value
        if not isinstance(value, int) or value < least:
            raise self.unsupported(key)
        return value

    def real(self, key: str, default: float | None = None) -> float:
        """0 stands for the default, where there is one."""
        value = self.setting(key, default)
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise self.unsupported(key)
        return float(value or default or 0)

    def has(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int | None) -> StoredTensor:
        """None stands for any size. Only a matrix may be quantized."""
        self._asked.add(name)
        if not (tensor := self._tensors.get(name)):
            raise InputError(f"it lacks the tensor {name}")
        wanted = [own if size is None else size for size, own in zip(shape, (*tensor.shape, 1, 1), strict=False)]
        if list(tensor.shape) != wanted or not all(wanted):
            raise InputError(f"{name} has the shape {list(tensor.shape)}, and not {[size or 1 for size in wanted]}")
        if tensor.format not in FLOAT_FORMATS:
            if tensor.format not in FORMATS or len(shape) != 2:
                raise InputError(f"cltune has no kernel for {tensor.format}, the format of {name}")
            FORMATS[tensor.format].check_row(wanted[-1])
        return tensor

    def optional(self, name: str, *shape: int | None) -> StoredTensor | None:
        return self.tensor(name, *shape) if self.has(name) else None

    def require_all_used(self) -> None:
        """A setting of 0 turns its feature off."""
        for key in (key for key, value in self._settings.items() if key not in self._asked and value != 0):
            raise self.unsupported(key)
        for name in (name for name in self._tensors if name not in self._asked):
            raise InputError(f"cltune does not know what {self.architecture} does with the tensor {printable(name)}")
