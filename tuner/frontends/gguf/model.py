"""A GGUF language model as a `StepModel`, whose graph is one step."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from tuner.errors import InputError
from tuner.frontends.gguf.contents import FLOAT_FORMATS, Contents
from tuner.frontends.gguf.decoder import Decoder
from tuner.frontends.gguf.file import Header, StoredTensor
from tuner.frontends.gguf.step import Step, cache_names
from tuner.graph.builder import Builder
from tuner.graph.language import StepModel
from tuner.graph.model import Added, ModelInput
from tuner.graph.tensor import Array, Tensor, digest
from tuner.ops.core.dtypes import itemsize

_ENDS = ("eos", "eot", "eom")


def usual_floats(tensors: Iterable[StoredTensor]) -> str:
    """A product of floats has one type, so that of most of the matrices is the activations'."""
    [(usual, _)] = Counter(tensor.format for tensor in tensors if len(tensor.shape) > 1).most_common(1)
    return FLOAT_FORMATS.get(usual, "float32")


class GgufModel(StepModel):
    def __init__(self, path: Path, header: Header, context: int | None = None, dtype: str | None = None) -> None:
        self.path, self.header = path, header
        try:
            if header.settings.get("split.no"):
                raise InputError("it is a later part of a model; give the first")
            if header.is_big_endian:
                raise InputError("its numbers are big-endian")
            self.decoder = decoder = Decoder(Contents(header), context)
        except InputError as reason:
            raise InputError(f"{path} cannot run, because {reason}") from None
        self.context, self.trained_context = decoder.context, decoder.trained_context
        self.vocabulary, usual = decoder.vocabulary, usual_floats(header.tensors)
        self.dtype = dtype or ("float32" if usual == "float16" and not decoder.architecture.fits_float16 else usual)
        cache = ModelInput(self.dtype, ("sequence", decoder.kv_heads * decoder.depth))
        caches = {name: cache for layer in range(len(decoder.layers)) for name in cache_names(layer)}
        self.inputs, self.state = {"ids": ModelInput("int32", ("tokens",)), **caches}, caches.keys()
        ends = (header.settings.get(f"tokenizer.ggml.{name}_token_id") for name in _ENDS)
        self.end_tokens = frozenset(end for end in ends if isinstance(end, int) and 0 <= end < decoder.vocabulary)

    @property
    def weight_bytes(self) -> int:
        """Floats take the activations' type."""
        return sum(
            math.prod(own.shape) * itemsize(self.dtype) if own.format in FLOAT_FORMATS else own.nbytes
            for own in self.header.tensors
        )

    @cached_property
    def digest(self) -> str:
        """Of the header alone, since nothing that a table remembers of this model follows from its weights."""
        return digest(self.header.settings, [(own.name, own.shape, own.format) for own in self.header.tensors])

    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        step = Step(self.decoder, graph, inputs, self.dtype)
        return Added(step.outputs(step.logits()))

    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        raise InputError("GGUF has no reference runtime here")
