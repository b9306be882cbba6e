"""Having ONNX Runtime compute some of a model's nodes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tuner.errors import InputError, printable
from tuner.frontends.onnx.nodes import names_read, node_name
from tuner.frontends.onnx.reference import plain_session

_NAMED = 3


def _type_of(value: Any) -> onnx.TypeProto:
    """With no shape, so that one session serves every size."""
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    return helper.make_sequence_type_proto(_type_of(value[0] if value else np.empty(0, np.float32)))


class HostNodes:
    """A function from the tensors that the nodes read to those that are wanted. `folder` has external weights."""

    def __init__(
        self, model: onnx.ModelProto, folder: Path, nodes: Sequence[onnx.NodeProto], wanted: Sequence[str]
    ) -> None:
        self._whole, self._folder, self._nodes, self._wanted = model, folder, nodes, list(wanted)
        self._session: Any = None

    def _opened(self, values: Mapping[str, Any]) -> Any:
        import onnxruntime  # type: ignore[import-untyped,import-not-found,unused-ignore]

        whole, read = self._whole, {name for node in self._nodes for name in names_read(node)}
        graph = helper.make_graph(
            self._nodes,
            "host",
            [helper.make_value_info(name, _type_of(value)) for name, value in values.items()],
            [onnx.ValueInfoProto(name=name) for name in self._wanted],
            [tensor for tensor in whole.graph.initializer if tensor.name in read],
        )
        options = onnxruntime.SessionOptions()
        # Its threads would else spin between calls, on the cores that the driver needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import, graph=graph)
        return plain_session(model, self._folder, options)

    def __call__(self, values: Mapping[str, Any]) -> dict[str, Any]:
        try:
            self._session = self._session or self._opened(values)
            return dict(zip(self._wanted, self._session.run(self._wanted, dict(values)), strict=True))
        except Exception as error:  # ONNX Runtime's errors have no common base
            named = [f"{printable(x.op_type)} ({node_name(x)})" for x in self._nodes if x.op_type != "Constant"]
            nodes = ", ".join(named[:_NAMED]) + f" and {len(named) - _NAMED} more" * (len(named) > _NAMED)
            raise InputError(f"ONNX Runtime cannot compute {nodes}: {printable(error, 400)}") from None
