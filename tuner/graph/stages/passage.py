"""What is known of a model's tensors and sizes on the way through its stages."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tuner.graph.model import Model
from tuner.graph.stages.parts import Part
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.dims import MAX_SIZE
from tuner.plan.expressions import Expression, dimension, evaluate
from tuner.plan.handover import Carried, Handover


class Passage:
    """`sizes` has those of the inputs, and all that the stages so far have found."""

    def __init__(self, model: Model, inputs: Mapping[str, TensorInfo]) -> None:
        axes, self.sizes = model.named_axes({name: view.shape for name, view in inputs.items()})
        self.carried = {
            name: Carried(tuple(dimension(axis) if isinstance(axis, str) else axis for axis in axes[name]), view.dtype)
            if view.is_dense and not view.offset
            else Carried(view.shape, view.dtype, is_view=True)
            for name, view in inputs.items()
        }
        self.host_sizes: set[str] = set()
        """The axes of the host's results, most of which never change."""

    def taken_by(self, part: Part) -> dict[str, Carried]:
        return {name: self.carried[name] for name in part.takes if name in self.carried}

    def after_device(self, handover: Handover, found: Sequence[int], floats: Callable[[], Sequence[float]]) -> None:
        """A number that is no size, such as -3 or 0.5, becomes a constant of the later stages."""
        self.carried |= handover.tensors
        numbers = dict[str, Any](zip(handover.found, found, strict=True))
        odd = {name for name, number in numbers.items() if not 0 <= number <= MAX_SIZE}
        if odd.intersection(handover.floats):
            numbers |= (pair for pair in zip(handover.floats, floats(), strict=True) if pair[0] in odd)
        self.sizes |= numbers
        for name, size in handover.derived.items():
            self.sizes[name] = evaluate(size, self.sizes)
            odd |= {name} if not 0 <= self.sizes[name] <= MAX_SIZE else set()

        def settled(size: Expression) -> Any:
            return evaluate(size, self.sizes) if odd & size.dimensions else size

        self.carried |= {name: x.mapped(settled) for name, x in handover.tensors.items() if odd}

    def after_host(self, results: Mapping[str, Any]) -> None:
        """What is no array, such as a sequence, has a type that only the host takes."""
        for name, result in results.items():
            is_array = isinstance(result, np.ndarray)
            axes = {f"{name}:{axis}": size for axis, size in enumerate(result.shape if is_array else ())}
            self.carried[name] = Carried(tuple(map(dimension, axes)), result.dtype.name if is_array else "object")
            self.sizes |= axes
            self.host_sizes.update(axes)

    def for_host(self, part: Part, read: Callable[[str], Any]) -> dict[str, Any]:
        """What the part takes. `read` gives a tensor as an earlier stage has left it."""
        arrays = {}
        for name, x in self.taken_by(part).items():
            x = x.mapped(partial(evaluate, dims=self.sizes))
            arrays[name] = read(name) if x.values is None else np.array(x.values, x.dtype).reshape(x.numbers[: x.rank])
            if x.counted:
                arrays[name] = arrays[name].take(np.arange(x.numbers[-1]), x.counted[0])
        return arrays
