"""Writing an export or a report to the file that the user named."""

from collections.abc import Iterable
from pathlib import Path

from tuner.errors import InputError
from tuner.files import replace_file


def write_output(path: Path, text: str, inputs: Iterable[Path]) -> None:
    """`inputs` are the files that it was made from, which a slip of the hand must not replace."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file; give a file name, or - for the terminal")
        if any(path.resolve() == each.resolve() for each in inputs):
            raise InputError(f"{path} is an input of this command; give -o another file")
        replace_file(path, text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
