"""A `Session`'s results, which are judged when they are read. So a run waits for nothing and launches nothing more."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from tuner.errors import InputError
from tuner.graph.faults import INPUTS_CHANGED, are_finite, check_float16, is_finite
from tuner.runtime.models.loaded_model import Rerun, RunStatus, read_array

_MAX_UNREAD = 256
"""Runs that a result may depend on before their statuses are read, which bounds the memory of a loop."""


def unsettled(statuses: Iterable[RunStatus]) -> list[RunStatus]:
    """Of the runs that fed another, those that may have met a bad index."""
    found = [status for status in dict.fromkeys(statuses) if not status.is_sound]
    if len(found) <= _MAX_UNREAD:
        return found
    return [status for status in found if status.complaint()][:1]


@dataclass(slots=True)
class Verdict:
    """What one run's results must pass. `statuses` are those of the runs that fed it, and its own, if it has one."""

    statuses: list[RunStatus]

    def judge(self, outputs: Mapping[str, Any], *, finite: bool = True) -> None:
        """`outputs` are those that were read whole. `finite` is false if something made of them is not finite."""
        for status in self.statuses:
            if complaint := status.complaint():
                raise InputError(complaint)


@dataclass(slots=True)
class Float16Verdict(Verdict):
    """It holds the run's inputs, to run them again. `in_float32` does so with the model in float32."""

    own: RunStatus | None
    rerun: Rerun
    in_float32: Callable[[Rerun], Rerun]

    def judge(self, outputs: Mapping[str, Any], *, finite: bool = True) -> None:
        Verdict.judge(self, outputs)
        rerun, seen = self.rerun, self.own and self.own.overflowed()
        if seen and not rerun.overflows():
            raise InputError(INPUTS_CHANGED)
        if seen or not (finite and are_finite(outputs, rerun.loaded.plan)):
            whole = outputs.keys() == rerun.plan.outputs.keys()
            check_float16(outputs if whole else {**rerun.unchecked_outputs(), **outputs}, rerun, self.in_float32(rerun))


@dataclass(slots=True, eq=False)
class Origin:
    """The allocator of one output. PyOpenCL hands it on to the array's views and to arrays computed from it."""

    allocate: Callable[[int], Any]
    name: str
    verdict: Verdict
    handle: int | None
    """Of the output's buffer, until someone else writes to that."""

    def __call__(self, nbytes: int) -> Any:
        return self.allocate(nbytes)


class CheckedArray(Array):
    """Reading it raises the `InputError` of the run that it comes from."""

    @property
    def origin(self) -> Origin | None:
        return self.allocator if isinstance(self.allocator, Origin) else None

    def _is_output(self, origin: Origin) -> bool:
        return getattr(self.base_data, "int_ptr", 0) == origin.handle

    def add_event(self, evt: cl.Event) -> None:
        if (origin := self.origin) and self._is_output(origin) and evt.command_type != cl.command_type.READ_BUFFER:
            origin.handle = None
        super().add_event(evt)

    def _checked(self, read: Callable[[], Any]) -> Any:
        if not (origin := self.origin):
            return read()
        result = read()
        if isinstance(result, tuple):
            result[1].wait()
        host = result[0] if isinstance(result, tuple) else result
        if not isinstance(verdict := origin.verdict, Float16Verdict) or (
            are_finite({origin.name: host}, verdict.rerun.loaded.plan) if self._is_output(origin) else is_finite(host)
        ):
            origin.verdict.judge({})
        elif self._is_output(origin):
            view = verdict.rerun.plan.outputs[origin.name]
            whole = read_array(verdict.rerun.loaded.queue, self.base_data, view.shape, view.element.numpy)
            origin.verdict.judge({origin.name: whole})
        else:
            origin.verdict.judge({}, finite=False)
        return result

    def get(self, *args: Any, **options: Any) -> Any:
        return self._checked(lambda: Array.get(self, *args, **options))

    def get_async(self, *args: Any, **options: Any) -> Any:
        """It waits, since nothing later could raise."""
        return self._checked(lambda: Array.get_async(self, *args, **options))

    def map_to_host(self, *args: Any, **options: Any) -> Any:
        return self._checked(lambda: Array.map_to_host(self, *args, **options))
