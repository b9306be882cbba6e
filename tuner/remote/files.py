"""Reading another machine's small files, which is how its energy sensors are read."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from tuner.remote.connection import Connection
from tuner.remote.installing import output_of
from tuner.remote.machine import RemoteMachine
from tuner.remote.protocol import Request


class RemoteFiles:
    def __init__(self, machine: RemoteMachine) -> None:
        self._machine = machine

    def matching(self, patterns: Sequence[str]) -> list[str]:
        words = " ".join("*".join(map(shlex.quote, pattern.split("*"))) for pattern in patterns)
        return output_of(self._machine.transport, f'for f in {words}; do [ ! -e "$f" ] || echo "$f"; done').splitlines()

    @contextmanager
    def reading(self) -> Iterator[Callable[[Sequence[str]], list[str | None]]]:
        """Through an agent of its own, which answers while another keeps the device busy."""
        with closing(Connection(self._machine.standalone_command())) as agent:
            yield lambda paths: [reply().text() for reply in [agent.send(Request.FILE, path) for path in paths]]
