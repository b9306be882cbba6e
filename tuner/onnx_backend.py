"""ONNX's standard back-end interface, on a `Session`: `prepare`, `run_model`, `run_node` and `supports_device`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tuner.errors import InputError
from tuner.frontends.onnx.reference import model_of
from tuner.frontends.opening import open_model
from tuner.runtime.models.session import Session


class Prepared(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs in the model's order or by name. The outputs can be read in either way."""
        names, outputs = list(self.session.inputs), self.session.outputs
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(arrays) != len(names):
                raise InputError(f"the model takes {len(names)} inputs, not {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        results = self.session.run(inputs)
        return base.namedtupledict("Outputs", outputs)(*(results[name] for name in outputs))


class Backend(base.Backend):
    """ONNX knows no OpenCL devices. "CPU" stands for the one that `Session` chooses, whose keywords pass through."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return not open_model(model).unsupported
        except InputError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise InputError(f"the device must be CPU, not {device}; choose the OpenCL device with CLTUNE_DEVICE")
        return Prepared(Session(model, **{key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        model = model_of(node, arrays, {"": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())})
        model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in node.output if name)
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
