"""Loading a large model's weights while the rest of its plans are still being made."""

import sys
import threading
from contextlib import suppress
from typing import Self

from tuner.device.executor import Buffers, Executor
from tuner.graph.joining import ModelPlan
from tuner.runtime.models.loaded_model import loaded_weights

_LARGE = 64 << 20
"""Bytes of prepared weights, below which loading is over too soon to be worth a thread."""

_SWITCH_SECONDS = 3e-4
"""The thread gives up the interpreter at each copy and launch, and planning would keep it for 5 ms each time."""


class EarlyWeights:
    """Those of the first plan that it is shown. Whatever goes wrong is left for that plan's own loading to meet."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._unwanted = executor, threading.Event()
        self._thread: threading.Thread | None = None
        self._interval = sys.getswitchinterval()
        self.weights = Buffers()
        """Whole or empty, once the block has ended."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._unwanted.set()
        if self._thread:
            try:
                self._thread.join()
            finally:
                sys.setswitchinterval(self._interval)

    def note(self, plan: ModelPlan) -> None:
        if not self._thread and sum(own.nbytes for own in plan.plan.scratch if own.kind == "prepared") >= _LARGE:
            self._thread = threading.Thread(target=self._load, args=(plan,), name="cltune-weights")
            sys.setswitchinterval(min(self._interval, _SWITCH_SECONDS))
            self._thread.start()

    def _load(self, plan: ModelPlan) -> None:
        def go_on() -> None:
            if self._unwanted.is_set():
                raise InterruptedError

        with suppress(Exception):
            self.weights = loaded_weights(plan, self._executor, {}, go_on)
