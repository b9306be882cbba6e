"""Who may use the device when."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """Any number share the device, or one has it alone. One who waits to be alone holds newcomers back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharing = 0
        self._wanted_alone = 0
        self._alone = threading.Lock()

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanted_alone)
            self._sharing += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._wanted_alone += 1
            self._changed.wait_for(lambda: not self._sharing)
        try:
            with self._alone:
                yield
        finally:
            with self._changed:
                self._wanted_alone -= 1
                self._changed.notify_all()
