"""A model in LiteRT, on the CPU."""

import os
import warnings
from collections.abc import Mapping

import numpy as np

from tuner.graph.tensor import Array


class LiteRT:
    """As its users get it, so with XNNPACK, but with a thread for each core.

    Args:
        inputs, outputs: The tensors' numbers, by name.
        keep_tensors: Every tensor can be read after a run.
    """

    def __init__(
        self,
        content: bytes,
        signature: str | None,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        *,
        keep_tensors: bool = False,
    ) -> None:
        from ai_edge_litert import interpreter  # type: ignore[import-untyped,import-not-found,unused-ignore]

        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that kept tensors take memory
            self._interpreter = interpreter.Interpreter(
                model_content=content, num_threads=os.cpu_count(), experimental_preserve_all_tensors=keep_tensors
            )
        self._runner = None if signature is None else self._interpreter.get_signature_runner(signature)
        self._inputs, self._outputs = inputs, outputs
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        arrays = {name: np.asarray(arrays[name], order="C") for name in self._inputs}
        if self._runner:
            return dict(self._runner(**arrays))
        if (shapes := [array.shape for array in arrays.values()]) != self._shapes:
            given = {described["index"] for described in self._interpreter.get_input_details()}
            for name in (name for name, number in self._inputs.items() if number in given):
                self._interpreter.resize_tensor_input(self._inputs[name], np.array(arrays[name].shape, np.int32))
            self._interpreter.allocate_tensors()
            self._shapes = shapes
        for name, number in self._inputs.items():
            self._interpreter.set_tensor(number, arrays[name])
        self._interpreter.invoke()
        return {name: self.tensor(0, number) for name, number in self._outputs.items()}

    def tensor(self, subgraph: int, number: int) -> Array:
        return np.asarray(self._interpreter.get_tensor(number, subgraph))
