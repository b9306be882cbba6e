"""TFLite files, written with the `tflite` package's builders, and their results by LiteRT."""

import os
from typing import NamedTuple

import flatbuffers
import numpy as np
import pytest
import tflite

from tests.graph.interpreter import interpreted
from tuner import Session


class Value(NamedTuple):
    """A tensor that is no constant."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: int = 0
    axis: int = 0


class File:
    def __init__(self):
        self.builder, self.codes, self.graphs, self.signatures = flatbuffers.Builder(), [], [], []
        self.buffers = [self.record("Buffer")]
        self.tensors, self.operators, self.inputs = [], [], []

    def record(self, kind, **fields):
        stored = {name: self.stored(value) for name, value in fields.items() if value is not None}
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in stored.items():
            getattr(tflite, f"{kind}Add{name}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def stored(self, value):
        if isinstance(value, list):
            self.builder.StartVector(4, len(value), 4)
            for item in reversed(value):
                self.builder.PrependUOffsetTRelative(item)
            return self.builder.EndVector()
        if isinstance(value, np.ndarray):
            self.builder.Prep(16, value.nbytes)
            return self.builder.CreateNumpyVector(value)
        return self.builder.CreateString(value) if isinstance(value, str) else value

    def tensor(self, value, data=None, **fields):
        shape, dtype, scale, zero, axis = value
        if data is not None:
            self.buffers.append(self.record("Buffer", Data=np.ravel(data).view(np.uint8)))
            fields["Buffer"] = len(self.buffers) - 1
        if scale is not None:
            numbers = {"Scale": np.float32(scale).ravel(), "ZeroPoint": np.full(np.size(scale), zero, np.int64)}
            fields["Quantization"] = self.record("QuantizationParameters", QuantizedDimension=axis, **numbers)
        fields |= {"Shape": np.abs(np.int32(shape)), "ShapeSignature": np.int32(shape) if -1 in shape else None}
        fields |= {"Type": getattr(tflite.TensorType, dtype.upper()), "Name": f"t{len(self.tensors)}"}
        self.tensors.append(self.record("Tensor", **fields))
        return len(self.tensors) - 1

    def input(self, value):
        self.inputs.append(self.tensor(value))
        return self.inputs[-1]

    def constant(self, array, *quantization):
        array = array if isinstance(array, np.ndarray) else np.array(array, np.int32)
        return self.tensor(Value(array.shape, array.dtype.name, *quantization), array)

    def add(self, kind, inputs, out=Value(), options="", **fields):  # noqa: B008
        """Gives the result's number, or a list. A custom operator's options are a list of integers, or bytes."""
        code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        custom = kind if code == tflite.BuiltinOperator.CUSTOM else None
        codes = {"DeprecatedBuiltinCode": min(code, 127), "BuiltinCode": code, "CustomCode": custom}
        self.codes.append(self.record("OperatorCode", **codes, Version=1 + (kind == "BROADCAST_TO")))
        outputs = [*map(self.tensor, out)] if isinstance(out, list) else self.tensor(out)
        links = {"OpcodeIndex": len(self.codes) - 1, "Inputs": np.int32(inputs), "Outputs": np.int32([outputs]).ravel()}
        if options and custom:
            links["CustomOptions"] = (np.int32(options) if isinstance(options, list) else np.array(options)).view(
                np.uint8
            )
        elif options:
            links["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, f"{options}Options")
            links["BuiltinOptions"] = self.record(f"{options}Options", **fields)
        self.operators.append(self.record("Operator", **links))
        return outputs

    def end_subgraph(self, outputs, signature=None):
        """A signature calls its inputs in0, in1 and so on, and its outputs out0."""
        links = {"Inputs": np.int32(self.inputs), "Outputs": np.int32(outputs).ravel()}
        if signature:
            named = {
                side: [
                    self.record("TensorMap", Name=f"{word}{place}", TensorIndex=x)
                    for place, x in enumerate(links[side])
                ]
                for side, word in (("Inputs", "in"), ("Outputs", "out"))
            }
            self.signatures.append(
                self.record("SignatureDef", SignatureKey=signature, SubgraphIndex=len(self.graphs), **named)
            )
        self.graphs.append(self.record("SubGraph", Tensors=self.tensors, Operators=self.operators, **links))
        self.tensors, self.operators, self.inputs = [], [], []

    def save(self, path, outputs=None):
        if outputs is not None:
            self.end_subgraph(outputs)
        parts = {"OperatorCodes": self.codes, "Subgraphs": self.graphs, "SignatureDefs": self.signatures}
        self.builder.Finish(self.record("Model", Version=3, Buffers=self.buffers, **parts), b"TFL3")
        path.write_bytes(self.builder.Output())
        return path


def random(shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype in ("int8", "uint8"):
        return rng.integers(max(np.iinfo(dtype).min, -127), np.iinfo(dtype).max + 1, shape, dtype)
    if "int" in dtype:
        return (rng.integers(1, 9, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    return np.asarray(rng.random(shape) < 0.5 if dtype == "bool" else 2 * rng.standard_normal(shape), dtype)


def litert(path, inputs):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))
    for tensor in interpreter.get_input_details():
        interpreter.resize_tensor_input(tensor["index"], inputs[tensor["name"]].shape)
    interpreter.allocate_tensors()
    for tensor in interpreter.get_input_details():
        interpreter.set_tensor(tensor["index"], inputs[tensor["name"]])
    interpreter.invoke()
    return {tensor["name"]: interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()}


def results(path, inputs, *, on_device=False):
    return Session(path).run(inputs) if on_device or os.getenv("CLTUNE_STRESS") else interpreted(path, inputs)[1]


def assert_agree(found, wanted, steps=0, error=1e-5):
    """Integers may be so many steps apart."""
    assert {name: (x.shape, x.dtype) for name, x in found.items()} == {n: (x.shape, x.dtype) for n, x in wanted.items()}
    for name, values in wanted.items():
        is_float = values.dtype.kind == "f"
        margin = error * np.abs(values[np.isfinite(values)]).max(initial=0) if is_float else steps
        np.testing.assert_allclose(found[name].astype(float), values.astype(float), error * is_float, margin)
