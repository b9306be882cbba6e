"""A GGUF file: its settings, the shapes and types of its tensors, and where their bytes lie."""

import math
import mmap
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType
from numpy.typing import NDArray

from tuner.errors import InputError, os_errors, printable

_LONGEST_LIST = 4096
"""A setting has at most a value for each layer. Longer lists are the tokenizer's."""
_LONGEST_TEXT = 2**16
"""Longer ones are licences and tokenizers."""
_MAX_RANK = 8
_MAX_ENTRIES = 100_000
_MAX_STRINGS = 10_000_000
_NUMBERS = ("UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "UINT64", "INT64", "FLOAT32", "FLOAT64", "BOOL")
_CODES = {GGUFValueType[name]: code for name, code in zip(_NUMBERS, "BbHhIiQqfd?", strict=True)}
"""For `struct`."""
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.\w+$)")


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    """The outermost axis first, so a product's weights are [N, K]."""
    format: str
    """In lower case: q4_0, f16 and so on."""
    path: Path
    start: int
    nbytes: int

    def mapped(self) -> NDArray[np.uint8]:
        try:
            with os_errors(f"read {self.path}"):
                return np.asarray(np.memmap(self.path, np.uint8, "r", self.start, self.nbytes))
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{self.path} has been cut short since it was opened") from None


@dataclass(frozen=True)
class Header:
    settings: dict[str, Any]
    tensors: list[StoredTensor]
    is_big_endian: bool


class _Reader:
    """It steps over long lists. The library's makes arrays of each token, which for a vocabulary takes many seconds."""

    def __init__(self, data: mmap.mmap, path: Path, *, whole: bool) -> None:
        self.data, self.path, self.whole, self.place = data, path, whole, 4
        self.order = ">" if data[4:6] == b"\0\0" else "<"

    def step(self, size: int) -> int:
        """Over so many bytes. Returns where they start."""
        start, self.place = self.place, self.place + size
        if self.place > len(self.data):
            raise EOFError
        return start

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        start = self.step(struct.calcsize(self.order + code) * count)
        return struct.unpack_from(f"{self.order}{count}{code}", self.data, start)

    def text(self) -> str:
        (size,) = self.numbers("Q")
        if size > _LONGEST_TEXT:
            self.step(size)
            return ""
        return self.data[self.step(size) : self.place].decode(errors="replace")

    def value(self, kind: GGUFValueType) -> Any:
        """None for a long list."""
        if kind == GGUFValueType.STRING:
            return self.text()
        if kind != GGUFValueType.ARRAY:
            return self.numbers(_CODES[kind])[0]
        item, (count,) = GGUFValueType(*self.numbers("I")), self.numbers("Q")
        if count <= (_MAX_STRINGS if self.whole else _LONGEST_LIST):
            return [self.value(item) for _ in range(count)]
        if item != GGUFValueType.STRING:
            self.step(count * struct.calcsize(self.order + _CODES[item]))
        elif count > _MAX_STRINGS:
            raise ValueError(f"a list has more than the limit of {_MAX_STRINGS:,} texts")
        else:
            length = struct.Struct(self.order + "Q")
            for _ in range(count):
                self.step(8 + length.unpack_from(self.data, self.place)[0])
        return None

    def tensor(self) -> StoredTensor:
        """Its start counts from that of the weights. A format that is newer than the library has no known size."""
        name, (rank,) = self.text(), self.numbers("I")
        if rank > _MAX_RANK:
            raise ValueError(f"a tensor has {rank} axes")
        shape, (number,), (start,) = self.numbers("Q", rank)[::-1], self.numbers("I"), self.numbers("Q")
        if number not in GGML_QUANT_SIZES:
            return StoredTensor(name, shape, f"format {number}", self.path, start, 0)
        kind = GGMLQuantizationType(number)
        block, size = GGML_QUANT_SIZES[kind]
        return StoredTensor(name, shape, kind.name.lower(), self.path, start, math.prod(shape) * size // block)

    def header(self) -> Header:
        (version,), (tensor_count, setting_count) = self.numbers("I"), self.numbers("Q", 2)
        if version not in (2, 3):
            raise ValueError(f"it is of version {version}, and not 2 or 3")
        if max(tensor_count, setting_count) > _MAX_ENTRIES:
            raise ValueError(f"it has more than the limit of {_MAX_ENTRIES:,} settings or tensors")
        settings = {self.text(): self.value(GGUFValueType(*self.numbers("I"))) for _ in range(setting_count)}
        tensors = [self.tensor() for _ in range(tensor_count)]
        if tensors:
            padding = -self.place % settings.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
            first = self.step(padding + max(tensor.start + tensor.nbytes for tensor in tensors)) + padding
            tensors = [replace(tensor, start=first + tensor.start) for tensor in tensors]
        return Header(settings, tensors, self.order == ">")


def _read_part(path: Path, *, whole: bool = False) -> Header:
    try:
        with os_errors(f"read {path}"), path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise InputError(f"{path} is not a GGUF file: it does not start with GGUF")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Reader(data, path, whole=whole).header()
    except InputError:
        raise
    except (EOFError, struct.error):
        raise InputError(f"{path} ends before its contents do; it may not have been downloaded whole") from None
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or no GGUF file that cltune knows: {printable(error)}") from None


def read_vocabulary(path: Path) -> dict[str, Any]:
    """The settings under `tokenizer.`, with their long lists."""
    settings = _read_part(path, whole=True).settings
    return {key.removeprefix("tokenizer."): value for key, value in settings.items() if key.startswith("tokenizer.")}


def read_header(path: Path) -> Header:
    """The first part of a model that is split into several files stands for them all."""
    header = _read_part(path)
    count = header.settings.get("split.count", 1)
    if header.settings.get("split.no") or not isinstance(count, int):
        return header
    for number in range(2, count + 1):
        if not _PART.search(path.name):
            raise InputError(f"{path} is the first of {count} parts, so its name must end in -00001-of-{count:05}.gguf")
        header.tensors.extend(_read_part(path.with_name(_PART.sub(rf"-{number:05}-of-\1", path.name))).tensors)
    return header
