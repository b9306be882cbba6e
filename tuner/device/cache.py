"""A cache of byte strings on disk. Losing it costs time only, so a damaged or unwritable one is passed over."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from tuner.files import replace_file

_DIGEST_SIZE = hashlib.sha256().digest_size


def cache_directory() -> Path:
    return Path(os.environ.get("CLTUNE_CACHE") or platformdirs.user_cache_path("cltune"))


class CacheSlot:
    """The place of one value, which `key` determines."""

    def __init__(self, kind: str, *key: object) -> None:
        self.path = cache_directory() / kind / hashlib.sha256(repr(key).encode()).hexdigest()

    def read(self) -> bytes | None:
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        # Drivers crash on a damaged binary, so none reaches them.
        digest, value = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
        return value if digest == hashlib.sha256(value).digest() else None

    def write(self, value: bytes) -> None:
        with contextlib.suppress(OSError):
            replace_file(self.path, hashlib.sha256(value).digest() + value, durable=False)
