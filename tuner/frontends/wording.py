"""What a language model's files say of its text."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Wording(NamedTuple):
    tokenizer: Callable[[], tuple[str, list[int]]]
    """Gives a tokenizer.json, and the ids that start a text beside those that it adds. Or it raises why not."""
    chat_template: str | None
    marks: Mapping[str, str | int]
    """The template's `bos_token` and `eos_token`, as texts or ids."""
