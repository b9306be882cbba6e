"""Planning makes many objects that stay, which Python's collector would go through again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Whoever has turned the collector off, or has already made it rare, keeps that setting."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _OBJECTS:
        yield
        return
    gc.set_threshold(_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
