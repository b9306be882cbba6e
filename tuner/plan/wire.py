"""Plans as bytes, for another process or a reader in C. `docs/internals/wire-format.md` describes the format."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from tuner.errors import CltuneError
from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Expression, Integer
from tuner.plan.packing import fits_its_struct
from tuner.plan.plan import (
    Bytes,
    GivenImage,
    Image,
    Launch,
    Local,
    Memory,
    PackedProgram,
    Plan,
    Program,
    Role,
    Scalar,
    Scratch,
    ScratchKind,
    Transfer,
    Value,
)

MAGIC = b"cltplan\0"
VERSION = 2
_HEADER = struct.Struct("<8sQQQ")
"""The magic, the version, and the length and CRC-32 of the rest."""
_NUMBER = struct.Struct("<Q")


class WireError(CltuneError):
    """The bytes are no plan of a known version, or the plan has a number that does not fit its type."""


_SIZE = object()
"""A number that in a bundle may depend on the model's dimensions."""
# A list stands for a count and then the items. A tuple stands for the index of the value's type in it, then the value.
_STEPS = [(Launch, Transfer)]
_ARGUMENTS = [(None, Memory, GivenImage, Scalar, Value, Local, Bytes)]
_PROGRAM = {"source": str, "options": [str], "ptx_target": (None, str)}
_PIXELS = {"dtype": str, "width": _SIZE, "height": _SIZE}
# The fields of each record, in their order on the wire. Any change to this needs a new VERSION.
_FIELDS: dict[type, dict[str, Any]] = {
    Program: _PROGRAM,
    PackedProgram: {**_PROGRAM, "kernel": str, "offsets": [(None, int)], "nbytes": int},
    Memory: {"name": str},
    GivenImage: {"name": str, **_PIXELS, "channels": int, "writable": bool},
    Scalar: {"dtype": str, "value": bytes, "role": str, "name": str},
    Value: {"dtype": str, "name": str},
    Local: {"nbytes": _SIZE},
    Bytes: {"data": bytes, "name": str},
    Launch: {
        **{"program": Program, "kernel": str, "global_size": [_SIZE], "local_size": (None, [_SIZE])},
        **{"args": _ARGUMENTS, "user_kernel": bool},
    },
    Scratch: {"name": str, "nbytes": int, "kind": ScratchKind},
    Image: {
        **{"name": str, "buffer": str, **_PIXELS, "offset": _SIZE, "alias_pitch": (None, _SIZE)},
        **{"writable": bool, "constant": bool},
    },
    Transfer: {"image": Image},
    Plan: {"scratch": [Scratch], "images": [Image], "preparation": _STEPS, "steps": _STEPS},
}


def encode(plan: Plan) -> bytes:
    """A float scalar is rounded to its type, as it is on its way to a kernel."""
    writer = Writer()
    try:
        body = writer.record(plan)
        return framed(MAGIC, VERSION, writer.tables() + body)
    except (struct.error, OverflowError) as error:
        raise WireError(f"the plan has a value that does not fit its type: {error}") from None


def decode(data: bytes) -> Plan:
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise WireError("this is not a plan")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if not 1 <= version <= VERSION:
        raise WireError(f"the plan has version {version} of the format, and this release reads 1 to {VERSION}")
    rest = data[_HEADER.size :]
    _require(length == len(rest) and checksum == zlib.crc32(rest), "its length or checksum is wrong")
    try:
        return _Reader(rest).plan(version)
    except (struct.error, UnicodeError) as error:
        raise WireError(f"the plan is damaged: {error}") from None


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise WireError(f"the plan is damaged: {fault}")


def framed(magic: bytes, version: int, rest: bytes) -> bytes:
    return _HEADER.pack(magic, version, len(rest), zlib.crc32(rest)) + rest


def scalar_bytes(scalar: Scalar) -> bytes:
    dtype = DTYPES[scalar.dtype]
    with np.errstate(over="ignore"):
        stored = np.array(scalar.value).astype(dtype.numpy.newbyteorder("<"))
    if not dtype.is_float and stored.item() != scalar.value:
        raise OverflowError(f"{scalar.value} is no {dtype.name}")
    return stored.tobytes()


def _scalar_value(dtype: str, data: bytes) -> Any:
    _require(len(data) == DTYPES[dtype].nbytes(1), "a scalar has the wrong size")
    return np.frombuffer(data, DTYPES[dtype].numpy.newbyteorder("<")).item()


def _with_state_declared(plan: Plan) -> Plan:
    """Version 1 had state among the prepared buffers: those that a launch of the preparation names alone."""
    launches = (step for step in plan.preparation if isinstance(step, Launch))
    named = [{arg.name for arg in launch.args if isinstance(arg, Memory)} for launch in launches]
    scratch = (replace(s, kind="state") if s.constant and {s.name} in named else s for s in plan.scratch)
    return replace(plan, scratch=tuple(scratch))


class Writer:
    """It collects the strings and programs that its records name. A bundle's has other numbers and sizes."""

    def __init__(self) -> None:
        self._strings: dict[str, int] = {}
        self._programs: dict[Program, int] = {}

    def number(self, value: int) -> bytes:
        return _NUMBER.pack(value)

    def size(self, value: Integer) -> bytes:
        if isinstance(value, Expression):
            raise WireError("the plan serves many sizes, and only a bundle holds such a plan")
        return self.number(value)

    def listed(self, items: Sequence[bytes]) -> bytes:
        return self.number(len(items)) + b"".join(items)

    def sized(self, data: bytes) -> bytes:
        return self.number(len(data)) + data

    def tables(self) -> bytes:
        """Once all else is written."""
        programs = self.listed([self.number(isinstance(p, PackedProgram)) + self.record(p) for p in self._programs])
        return self.listed([self.sized(string.encode(errors="replace") + b"\0") for string in self._strings]) + programs

    def record(self, record: Any) -> bytes:
        return b"".join(self._value(record, name, kind) for name, kind in _FIELDS[type(record)].items())

    def _value(self, record: Any, name: str, kind: Any) -> bytes:
        value = getattr(record, name)
        if isinstance(record, Scalar) and name == "value":
            return (
                self.sized(b"") + self.size(value)
                if isinstance(value, Expression)
                else self.sized(scalar_bytes(record))
            )
        return self.field(kind, value)

    def field(self, kind: Any, value: Any) -> bytes:
        if kind is int or kind is bool:
            return self.number(kind(value))
        if kind is _SIZE:
            return self.size(value)
        if kind is str or kind is Program:
            table: dict[Any, int] = self._strings if kind is str else self._programs
            return self.number(table.setdefault(value, len(table)))
        if kind is ScratchKind:
            return self.number(get_args(kind).index(value))
        if kind is bytes:
            return self.sized(value)
        if isinstance(kind, list):
            return self.listed([self.field(kind[0], item) for item in value])
        if isinstance(kind, tuple):
            index = kind.index(type(value)) if type(value) in _FIELDS else int(value is not None)
            return self.number(index) + self.field(kind[index], value)
        return b"" if kind is None else self.record(value)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self._strings: list[str] = []
        self._programs: list[Program] = []

    def plan(self, version: int) -> Plan:
        for string in self._field([bytes]):
            _require(string.endswith(b"\0"), "a string has no end")
            self._strings.append(string[:-1].decode())
        for _ in range(self._count()):
            self._programs.append(self._record(PackedProgram if version > 1 and self._number(2) else Program))
        plan: Plan = self._record(Plan)
        _require(self._position == len(self._data), "bytes follow its end")
        for launch in plan.launches:
            rank = len(launch.global_size)
            local_rank = rank if launch.local_size is None else len(launch.local_size)
            _require(1 <= rank <= 3 and local_rank == rank, "a launch has the wrong number of dimensions")
            _require(fits_its_struct(launch), "a launch's arguments are not its packed program's")
        return plan if version > 1 else _with_state_declared(plan)

    def _number(self, limit: int = 1 << 64) -> int:
        number: int = _NUMBER.unpack_from(self._data, self._position)[0]
        self._position += _NUMBER.size
        _require(number < limit, "a count or an index is out of range")
        return number

    def _count(self) -> int:
        """Each item takes a byte or more, so a count cannot exceed the bytes that are left."""
        return self._number(len(self._data) - self._position - _NUMBER.size + 1)

    def _record(self, kind: type) -> Any:
        fields = {name: self._field(form) for name, form in _FIELDS[kind].items()}
        _require("dtype" not in fields or fields["dtype"] in DTYPES, "it names an unknown dtype")
        if kind is Scalar:
            _require(fields["role"] in get_args(Role), "it names an unknown role")
            fields["value"] = _scalar_value(fields["dtype"], fields["value"])
        return kind(**fields)

    def _field(self, kind: Any) -> Any:
        if kind is int or kind is _SIZE or kind is bool:
            return bool(self._number(2)) if kind is bool else self._number()
        if kind is str or kind is Program or kind is ScratchKind:
            table = self._strings if kind is str else self._programs if kind is Program else get_args(kind)
            return table[self._number(len(table))]
        if kind is bytes:
            length = self._count()
            self._position += length
            return self._data[self._position - length : self._position]
        if isinstance(kind, list):
            return tuple(self._field(kind[0]) for _ in range(self._count()))
        if isinstance(kind, tuple):
            return self._field(kind[self._number(len(kind))])
        return None if kind is None else self._record(kind)
