"""The bytes of the agent's requests and replies, which `docs/internals/agent.md` describes."""

import struct
from enum import IntEnum

Field = int | str | bytes | memoryview
NUMBER = struct.Struct("<Q")
GREETING = b"cltune-agent "
ESCAPED = b" escaped"
"""Ends the greeting of an agent whose requests and replies are escaped."""
ESCAPE = b"\x9b"
_ESCAPES = {byte: ESCAPE + bytes([byte[0] ^ 0x40]) for byte in (ESCAPE, b"\n", b"\r", b"\x1a")}
"""The bytes that a stream in Windows' text mode changes or ends at, and what stands for each."""
CHUNK = 4 << 20
"""The most bytes in one WRITE or READ."""
BUILD_FAILED = 4
"""CLTUNE_ERROR_BUILD."""
EXIT_CRASHED = 70


class Request(IntEnum):
    """In the order of `HANDLERS` in native/agent/requests.c."""

    HEARTBEAT = 0
    FLUSH = 1
    DEVICES = 2
    QUERY = 3
    OPEN = 4
    BUILD = 5
    SIGNATURE = 6
    ALLOCATE = 7
    PART = 8
    IMAGE = 9
    TRANSFER = 10
    WRITE = 11
    READ = 12
    COPY = 13
    RESTORE = 14
    KEEP = 15
    BIND = 16
    RUN = 17
    TIME = 18
    RELEASE = 19
    FILE = 20
    BINARIES = 21


def encode(*fields: Field) -> bytes:
    """A request, whose first field is its kind."""
    parts: list[bytes | memoryview] = []
    for field in fields:
        data = field.encode() + b"\0" if isinstance(field, str) else field
        parts += [NUMBER.pack(data)] if isinstance(data, int) else [NUMBER.pack(len(data)), data]
    return b"".join((NUMBER.pack(sum(map(len, parts))), *parts))


def escape(data: bytes) -> bytes:
    for byte, pair in _ESCAPES.items():
        data = data.replace(byte, pair)
    return data


def unescape(data: bytes) -> bytes:
    """`data` must not end in the middle of a pair."""
    for byte, pair in reversed(_ESCAPES.items()):
        data = data.replace(pair, byte)
    return data


class Reply:
    """Its fields are taken in their order."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def number(self) -> int:
        return int.from_bytes(self._take(NUMBER.size), "little")

    def optional(self) -> bytes | None:
        return self._take(self.number()) if self.number() else None

    def text(self) -> str | None:
        data = self.optional()
        return None if data is None else data.partition(b"\0")[0].decode(errors="replace")

    def rest(self) -> bytes:
        return self._data[self._position :]

    def _take(self, size: int) -> bytes:
        self._position += size
        return self._data[self._position - size : self._position]
