"""What a reader of one kind of TFLite operator is given, and the table of readers."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from tuner.errors import InputError, printable
from tuner.frontends.taken import Attributes, Inputs
from tuner.frontends.tflite.file import StoredTensor
from tuner.frontends.tflite.quantization import dequantized
from tuner.graph.builder import Builder
from tuner.graph.size_arithmetic import numbers_of
from tuner.graph.tensor import ABSENT, Tensor


@dataclass(frozen=True)
class Operator:
    """It is refused if its reader leaves an input or an option untaken."""

    kind: str
    graph: Builder
    inputs: Inputs
    """As they are stored, so integers where they are quantized."""
    stored: Sequence[StoredTensor | None]
    """The file's record of each input."""
    outputs: Sequence[StoredTensor]
    options: Attributes
    assigned: dict[int, Tensor] = field(default_factory=dict)
    """The new values of the inputs that are variables, by their places."""

    def __getitem__(self, index: int) -> Tensor:
        """An input as the real numbers that it stands for."""
        x = self.raw(index)
        return dequantized(self.graph, x, stored.quantization) if x and (stored := self.stored[index]) else x

    def raw(self, index: int) -> Tensor:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    @property
    def reals(self) -> list[Tensor]:
        return [self[index] for index in range(len(self.inputs))]

    @property
    def out(self) -> StoredTensor:
        return self.outputs[0]

    def get(self, option: str, default: Any = 0) -> Any:
        return self.options.get(option, default)

    def pair(self, option: str, default: int = 0) -> tuple[int, int]:
        """An option for each of the image's axes, such as Stride{}."""
        return self.get(option.format("H"), default), self.get(option.format("W"), default)

    def custom_options(self, *required: str, **usual: Any) -> list[Any]:
        """Of a custom operator that stores them as a map. Converters add notes, whose names start with `_`."""
        try:
            stored = usual | dict(flexbuffers.Loads(self.get("Custom", b"")))
        except (struct.error, AssertionError, RecursionError, LookupError, TypeError, ValueError):
            raise InputError("its options are damaged") from None
        for name in sorted({name for name in stored if not name.startswith("_")} ^ {*required, *usual}):
            raise InputError(f"the option {printable(name)} is {'not supported' if name in stored else 'missing'}")
        return [stored[name] for name in (*required, *usual)]

    def numbers(self, index: int) -> list[Any]:
        return numbers_of(self.raw(index))


Read = Callable[[Operator, Builder], Tensor | Sequence[Tensor]]
"""Floats that it gives for a quantized output are then quantized."""
R = TypeVar("R", bound=Read)
READERS: dict[str, Read] = {}
STATIC: dict[str, tuple[int, ...]] = {}
"""The inputs whose values must be known when the plan is made."""


def reads(*kinds: str, static: tuple[int, ...] = ()) -> Callable[[R], R]:
    def register(read: R) -> R:
        READERS.update(dict.fromkeys(kinds, read))
        STATIC.update(dict.fromkeys(kinds, static))
        return read

    return register
