"""The one way from a model to its steps, which `Session`, `cltune run`, `cltune bench` and the bundle all take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tuner.graph.layout import Schedule, schedule
from tuner.graph.model import Inputs, LeftOut, Model
from tuner.graph.passes import optimised
from tuner.graph.post_ops import with_post_ops
from tuner.graph.ranges import remembered
from tuner.graph.tensor import Array
from tuner.ops.core.dtypes import FLOATS, dtype_name
from tuner.ops.core.tensor import TensorInfo
from tuner.table.models import ModelRecords


def float_type(dtype: object) -> str | None:
    return None if dtype is None else dtype_name(dtype, FLOATS, "a model")


def schedule_part(
    model: Model,
    inputs: Inputs,
    dtype: str | None = None,
    samples: Mapping[str, Array] | None = None,
    *,
    fuse: bool = True,
    merge_steps: bool = True,
    whole: bool = False,
    records: ModelRecords | None = None,
) -> tuple[Schedule, list[LeftOut]]:
    """Of the nodes that can run, with the others. The arguments are those of `Model.graph` and `optimised`.

    Without `merge_steps`, no step becomes a post-op or a part of a fused operator. `records` are a table's, and may
    name tensors of this model that stay in float32.
    """
    graph, left_out = model.graph(inputs, remembered(model, dtype, records), whole=whole, samples=samples)
    views = {name: tensor for name, tensor in inputs.items() if isinstance(tensor, TensorInfo)}
    steps = schedule(optimised(graph, dtype, fuse=fuse), views)
    if fuse and merge_steps:
        steps = replace(with_post_ops(steps), may_fuse=True, may_join=True, is_persistent=model.is_persistent(inputs))
    return steps, [*left_out, *(LeftOut(type(node).__name__, why, node.name) for node, why in steps.refused)]


def schedule_model(model: Model, inputs: Inputs, dtype: str | None = None, **options: Any) -> Schedule:
    """With the keywords of `schedule_part`. Raises an `InputError` unless every node can run."""
    model.require_supported()
    steps, left_out = schedule_part(model, inputs, dtype, whole=True, **options)
    if left_out:
        raise model.refusal(left_out)
    return steps
