"""A model's variables, which a session carries from each run to the next."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner.graph.model import Model

Run = Callable[[Mapping[str, Any]], dict[str, Any]]


class Variables:
    """They start as zeros. A run that fails leaves them as they were."""

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        self.reset()

    def reset(self) -> None:
        shapes, inputs = self._model.shapes({}) if self._model.variables else {}, self._model.inputs
        self.values: dict[str, Any] = {
            name: np.zeros(shapes[name], inputs[name].dtype) for name in self._model.variables
        }

    def carried_through(self, run: Run, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """`run` adds the `values` to the inputs."""
        with self._lock:
            outputs = run(inputs)
            self.values = {name: outputs.pop(output) for name, output in self._model.variables.items()}
        return outputs
