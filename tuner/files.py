"""Writing a file so that a reader, or a kill at any moment, finds the old content or the new."""

import os
import shutil
import uuid
from pathlib import Path


def replace_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    path = path.resolve()  # a symbolic link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
