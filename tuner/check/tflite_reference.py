"""A TFLite model's outputs and time by LiteRT."""

from collections.abc import Mapping

import numpy as np

from tuner.check.agreement import Comparison, Ranking, Reference
from tuner.check.host_time import median_time_us
from tuner.frontends.tflite.file import StoredOperator
from tuner.frontends.tflite.model import TfliteModel
from tuner.graph.tensor import Array

_RANKINGS = ("ARG_MAX", "ARG_MIN")
_COMPARISONS = ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_KEEP_ELEMENTS = ("CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def _deciding_operators(model: TfliteModel) -> dict[str, StoredOperator]:
    """By the outputs that hold their results. Those on exact integers have no near ties."""
    deciding = {}
    for operator in model.needed_operators:
        first = model.subgraph.tensors[operator.inputs[0]]
        if operator.kind in (*_RANKINGS, *_COMPARISONS) and (first.quantization or "float" in first.dtype):
            deciding[operator.outputs[0]] = operator
        elif operator.kind in _KEEP_ELEMENTS and operator.inputs[0] in deciding:
            deciding[operator.outputs[0]] = deciding[operator.inputs[0]]
    return {name: deciding[number] for name, number in model.output_numbers.items() if number in deciding}


def reference_of(model: TfliteModel, inputs: Mapping[str, Array], *, integer_products: bool) -> Reference:
    """LiteRT's `integer_products` need no setting."""
    deciding = _deciding_operators(model)
    outputs = (runtime := model.reference(keep_tensors=bool(deciding))).run(inputs)

    def real(number: int) -> Array:
        values = runtime.tensor(model.subgraph_number, number).astype(np.float64)
        numbers = model.subgraph.tensors[number].quantization
        return (values - numbers.zeros[0]) * numbers.scales[0] if numbers else values

    decisions: dict[str, Ranking | Comparison] = {}
    for name, operator in deciding.items():
        first, second = map(real, operator.inputs)
        decisions[name] = (
            Ranking(first, int(second.item())) if operator.kind in _RANKINGS else Comparison(first, second)
        )
    return Reference(outputs, decisions)


def reference_time_us(model: TfliteModel, inputs: Mapping[str, Array]) -> float:
    """The median on this computer's CPU, with XNNPACK and all threads."""
    (runtime := model.reference()).run(inputs)
    return median_time_us(lambda: runtime.run(inputs))
