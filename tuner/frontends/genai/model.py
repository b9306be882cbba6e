"""A folder of onnxruntime-genai as a `StepModel`."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tuner.errors import InputError, printable
from tuner.frontends.genai.folder import CONFIG, Config
from tuner.frontends.genai.step import GROUPED, MANY_HEADS, PAST_PLACES, ROTARY, Step
from tuner.frontends.onnx.importer import Importer, Scope
from tuner.frontends.onnx.model import OnnxModel
from tuner.frontends.onnx.nodes import names_read, needed_for, node_name, op_name
from tuner.frontends.onnx.reading import RUNTIME
from tuner.graph.builder import Builder
from tuner.graph.language import USUAL_CONTEXT, StepModel
from tuner.graph.model import Added, ModelInput
from tuner.graph.tensor import Array, Tensor, constant, digest
from tuner.ops.core.dtypes import FLOATS

_CAUSAL_MASK = "/model/attn_mask_reformat/"
"""The builder's name for the nodes that join the causal mask with the padding's."""
_OWN_TYPES = {
    RUNTIME + "MatMulNBits": (2, 3),
    RUNTIME + "GatherBlockQuantized": (2,),
    "DequantizeLinear": (1,),
    GROUPED: (7, 8),
    ROTARY: (2, 3),
}
"""The inputs that keep their types when the activations get another: scales and rotary tables."""


class GenaiModel(StepModel):
    """The sequence has no padding, so what the decoder works out from its mask follows from the sizes instead."""

    def __init__(self, path: Path, context: int | None = None, dtype: str | None = None) -> None:
        self.path, config = path, Config(path)
        try:
            if any(config.get(part) for part in ("encoder", "embedding", "decoder.pipeline")):
                raise InputError("it is made of several models, and cltune runs one decoder")
            self.trained_context = config.setting("context_length", int)
            self.vocabulary = config.setting("vocab_size", int)
            self.context = context or min(USUAL_CONTEXT, self.trained_context)
            self._decoder = decoder = OnnxModel(path / config.setting("decoder.filename", str))
            self._ids, self._mask, self._positions = (
                config.setting(f"decoder.inputs.{name}", str, name)
                for name in ("input_ids", "attention_mask", "position_ids")
            )
            self._logits = config.setting("decoder.outputs.logits", str, "logits")
            self.state = pasts = self._pasts(config)
            row = config.setting("decoder.num_key_value_heads", int) * config.setting("decoder.head_size", int)
            self._stored_type = decoder.inputs[min(pasts)].dtype
            if self._stored_type not in FLOATS:
                raise InputError(f"its cache is quantized to {self._stored_type}")
            self.dtype = dtype or self._stored_type
            self._sort_nodes([self._adapted(node) for node in decoder.nodes])
        except InputError as reason:
            raise InputError(f"{path} cannot run, because {reason}") from None
        caches = {name: ModelInput(self.dtype, ("sequence", row)) for name in decoder.inputs if name in pasts}
        self.inputs = {"ids": ModelInput("int32", ("tokens",)), **caches}
        ends = ends if isinstance(ends := config.get("eos_token_id"), list) else [ends]
        self.end_tokens = frozenset(end for end in ends if isinstance(end, int) and 0 <= end < self.vocabulary)
        self.operators = decoder.operators

    def _pasts(self, config: Config) -> set[str]:
        inputs, layers = self._decoder.inputs, config.setting("decoder.num_hidden_layers", int)
        forms = (
            config.setting(f"decoder.inputs.past_{x}_names", str, f"past_key_values.%d.{x}") for x in ("key", "value")
        )
        pasts = {form.replace("%d", str(layer)) for form in forms for layer in range(min(layers, len(inputs)))}
        for name in sorted(inputs.keys() - {*pasts, self._ids, self._mask, self._positions}):
            raise InputError(f"its decoder has the input {printable(name)}, which is no token, mask, position or past")
        for name in sorted({*pasts, self._ids} - inputs.keys()):
            raise InputError(f"its decoder lacks the input {printable(name)}, which {CONFIG} names")
        if self._logits not in self._decoder.outputs:
            raise InputError(f"its decoder lacks the output {printable(self._logits)}")
        return pasts

    def _adapted(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Without the inputs that say where the sequence stands, and with casts to the activations' type."""
        node, op = copy(node), op_name(node)
        if op == MANY_HEADS and not "".join(node.input[5:6]).startswith(_CAUSAL_MASK):
            raise InputError(f"the mask of {node_name(node)} is not known to be causal")
        for place in {GROUPED: (5, 6), MANY_HEADS: (5,)}.get(op, ()):
            node.input[place : place + 1] = [""]
        for attribute in node.attribute if op == "Cast" else ():
            if attribute.name == "to" and attribute.i == _element(self._stored_type):
                attribute.i = _element(self.dtype)
        return node

    def _sort_nodes(self, nodes: list[onnx.NodeProto]) -> None:
        """LongRoPE's `If` chooses its tables by the mask's length. The context does here, so cached keys stay valid."""
        nodes, _ = needed_for(nodes, [self._logits])
        self._conditions = {name for node in nodes if op_name(node) == "If" for name in node.input}
        self._choosing, _ = needed_for(nodes, self._conditions)
        self._nodes, _ = needed_for(
            [node for node in nodes if self._conditions.isdisjoint(node.output)], [self._logits]
        )
        for node in self._nodes:
            allowed = [node.input[place] for place in PAST_PLACES.get(op_name(node), ()) if place < len(node.input)]
            for name in (name for name in names_read(node) if name in self.state and name not in allowed):
                raise InputError(f"the node {node_name(node)} reads {printable(name)}, and is no attention")

    @property
    def weight_bytes(self) -> int:
        weights, names = self._decoder.weights, {name for node in self._nodes for name in node.input}
        retyped = {name for node in self._nodes for name in self._retyped(node)}

        def bits(name: str) -> int:
            dtype = self.dtype if name in retyped and weights[name].dtype == self._stored_type else weights[name].dtype
            return 4 if dtype.endswith("int4") else 8 * np.dtype(dtype).itemsize

        return sum(weights[name].size * bits(name) // 8 for name in names if name in weights)

    @cached_property
    def digest(self) -> str:
        """Without the weights, since nothing that a table remembers of this model follows from them."""
        nodes = [node.SerializeToString(deterministic=True) for node in self._decoder.proto.graph.node]
        return digest(nodes, [(name, own.shape, own.dtype) for name, own in sorted(self._decoder.weights.items())])

    def add_nodes(
        self, graph: Builder, inputs: Mapping[str, Tensor], *, whole: bool, samples: Mapping[str, Array]
    ) -> Added:
        decoder, caches = self._decoder, {name: inputs[name] for name in self.state}
        step = Step(graph, inputs["ids"], {*caches.values()}, self.context)
        importer = Importer(graph, decoder.opsets, decoder.stored, {}, {}, {}, False, readers=step.readers)

        def ones(length: int) -> Tensor:
            return graph.expand(constant(1, "int64"), (1, length))

        chosen: Scope = {**decoder.weights, self._mask: ones(self.context)}
        self._read(importer, self._choosing, chosen)
        scope: Scope = {**decoder.weights, **caches, **{name: chosen[name] for name in self._conditions}}
        given = graph.with_rank(inputs["ids"], 2), ones(step.sequence), step.positions
        scope.update(zip((self._ids, self._mask, self._positions), given, strict=True))
        self._read(importer, self._nodes, scope)
        logits = scope[self._logits]
        if not isinstance(logits, Tensor) or logits.rank != 3 or logits.shape[::2] != (1, self.vocabulary):
            raise InputError(f"the logits of {self.path} are not those of {self.vocabulary:,} tokens, as {CONFIG} says")
        logits, graph.name = graph.reshape(step.last_row(logits), (1, self.vocabulary)), "logits"
        return Added(step.outputs(graph.cast(logits, "float32")))

    def _retyped(self, node: onnx.NodeProto) -> list[str]:
        kept = _OWN_TYPES.get(op_name(node), ())
        return [name for place, name in enumerate(node.input) if name and place not in kept]

    def _read(self, importer: Importer, nodes: Iterable[onnx.NodeProto], scope: Scope) -> None:
        for node in nodes:
            own: Scope = ChainMap({}, scope)
            for name in self._retyped(node) if self.dtype != self._stored_type else ():
                if isinstance(x := scope.get(name), Tensor) and x.dtype == self._stored_type:
                    own[name] = importer.builder.cast(x, self.dtype)
            importer.read_all([node], own)
            if importer.left_out:
                raise self.refusal(importer.left_out)
            scope.update((name, own[name]) for name in node.output if name)

    def reference_tensors(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        raise InputError("a step of a language model has no reference runtime here")


def _element(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
