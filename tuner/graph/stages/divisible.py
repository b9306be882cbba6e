"""What a front end has, beside a `Model`'s methods, for its models to run in stages."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Self, TypeVar

from tuner.errors import InputError
from tuner.graph.builder import Builder
from tuner.graph.model import LeftOut, Model, RefusedNodesError
from tuner.graph.stages.parts import FileNode, Part
from tuner.graph.tensor import Padded, Tensor

T = TypeVar("T")
Scope = MutableMapping[str, Tensor | Padded]
HostFunction = Callable[[Mapping[str, Any]], dict[str, Any]]


class DivisibleModel(Model):
    """`parts` are from `divided`, and empty if it runs as one plan. `constants` are the tensors that no node makes."""

    parts: Sequence[Part] = ()
    constants: Mapping[str, Tensor] = {}

    @abstractmethod
    def add_file_node(self, graph: Builder, node: FileNode, scope: Scope) -> None:
        """Puts its results into the scope, or raises the model's `refusal`."""

    @abstractmethod
    def host_function(self, part: Part) -> HostFunction:
        """From what the part takes to what it gives, by the reference runtime."""

    @abstractmethod
    def reference_values(self, names: Sequence[str], arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Of those tensors, by the reference runtime, which computes no more than they need."""

    @abstractmethod
    def with_host_nodes(self, nodes: Iterable[LeftOut]) -> Self | None:
        """One in which the host computes these too. None unless that is allowed and is a change."""

    @property
    def has_stages(self) -> bool:
        return bool(self.parts)

    def sizes_among(self, names: Iterable[str]) -> list[str]:
        sources = {name for part in self.parts for name in part.size_sources}
        return [*self.symbols, *(name for name in names if name.rpartition(":")[0] in sources)]

    def attempt(self, use: Callable[[Self], T]) -> T:
        """Calls it with this model, and while nodes are refused that the host may compute, with one where it does."""
        model = self
        while True:
            try:
                return use(model)
            except InputError as error:
                cause = error if isinstance(error, RefusedNodesError) else error.__cause__
                if not (isinstance(cause, RefusedNodesError) and (other := model.with_host_nodes(cause.nodes))):
                    raise
                model = other


def staged(model: Model) -> DivisibleModel | None:
    """The model, if it runs in stages."""
    return model if isinstance(model, DivisibleModel) and model.parts else None
