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
    """In the order of `HANDLERS` in native/agent/requests.c, each with its fields -> its answer.

    An object is a number under 65,536 that the tuner chooses. A region is a buffer's object, an offset and a size. A
    shape is a dtype's name, a width, a height and a flag for writable. A query's answer is the driver's optional bytes.
    """

    HEARTBEAT = 0  # It gets no reply
    FLUSH = 1
    DEVICES = 2  # -> Their number
    QUERY = 3  # Device, flag for its platform, code -> The query's
    OPEN = 4  # Device, flag for debugging
    BUILD = 5  # Object, flag to cache, plan -> Optional log; each launch's largest work-group and private memory
    SIGNATURE = 6  # Source, options, kernel -> The kernels' names; the number of arguments; five queries for each
    ALLOCATE = 7  # Object, size
    PART = 8  # Object, region
    IMAGE = 9  # Object, shape, channels
    TRANSFER = 10  # Image, shape, region, flag for towards the buffer
    WRITE = 11  # Region of up to 4 MB, bytes or one byte to repeat
    READ = 12  # Region of up to 4 MB -> Its bytes, or one if all are equal
    COPY = 13  # Target region, source region
    RESTORE = 14  # Region, digest -> 1 if filled from the run's folder. After 0, other agents wait for this one's KEEP
    KEEP = 15  # Region
    BIND = 16  # Object, built plan, list of name and object, list of name and bytes
    RUN = 17  # Bound plan
    TIME = 18  # Bound plan, count, optional bound delay -> The host's nanoseconds; the device's start and end
    RELEASE = 19  # Object
    FILE = 20  # Path -> Optional bytes: its first 256. It reads energy sensors
    BINARIES = 21  # Built plan -> Optional bytes: its programs' binaries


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
