"""A node's attributes and inputs, which note what a reader takes, so that nothing is ignored."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.graph.tensor import Tensor


class Attributes(UserDict[str, Any]):
    """Texts are `str`, and tensors are constant `Tensor`s. It notes those whose values a reader has taken."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.taken: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.taken.add(name)
        return self.data[name]


class Inputs(Sequence[Tensor]):
    """It notes the places of those that a reader has taken."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.taken: set[int] = set()

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        self.taken.update(places if isinstance(places, range) else [places])
        return self.tensors[index]
