"""A constant's values from its bytes, which may be sparse, or hold two numbers each."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tflite  # type: ignore[import-untyped]

from tuner.graph.tensor import Array, Shape
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.plan.dtypes import DTYPES

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _indices(kind: int, table: Any) -> Array:
    (vector := _INDEX_VECTORS[kind]()).Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)


def _places(sparsity: Any, shape: Shape, limit: int) -> Array:
    """Of each stored value in the dense tensor.

    The values are the leaves of a tree, with a level for each axis and then for each axis of a block. A level is dense,
    or lists each parent's children as the rows of a CSR matrix do.
    """
    order = sparsity.TraversalOrderAsNumpy().tolist()
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    _require(sorted(order) == list(range(len(shape) + len(blocked))) and len(order) == sparsity.DimMetadataLength())
    _require(len(set(blocked)) == len(blocked) and set(blocked) <= set(range(len(shape))))
    levels = {axis: sparsity.DimMetadata(level) for level, axis in enumerate(order)}
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        block = levels[inner].DenseSize()
        _require(block > 0 and sizes[axis] % block == 0)
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.Format() == tflite.DimensionType.DENSE:
            _require(level.DenseSize() == sizes[axis] and places.size * sizes[axis] <= limit)
            places = np.add.outer(places, np.arange(sizes[axis]) * steps[axis]).reshape(-1)
        else:
            ends = _indices(level.ArraySegmentsType(), level.ArraySegments())
            children = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            _require(ends[0] == 0 and ends[-1] == children.size and ((children >= 0) & (children < sizes[axis])).all())
            _require(ends.size == places.size + 1)
            places = np.repeat(places, np.diff(ends)) + children * steps[axis]
    return places


def stored_values(data: Array, shape: Shape, dtype: str, sparsity: Any, file_size: int) -> Callable[[], Array]:
    """Raises a `ValueError` now if the bytes do not fit the shape."""
    size = math.prod(shape)
    _require(min(shape, default=0) >= 0 and (not sparsity or size <= MAX_ELEMENTS))
    places = _places(sparsity, shape, 2 * file_size) if sparsity else None
    count = size if places is None else places.size
    needed = -(-count // 2) if dtype == "int4" else count * DTYPES[dtype].bits // 8
    _require(data.size == needed)

    def load() -> Array:
        if dtype == "int4":
            values = (np.stack([data << 4, data], 1).view(np.int8) >> 4).reshape(-1)[:count]
        else:
            values = data != 0 if dtype == "bool" else np.require(data.view(DTYPES[dtype].numpy), requirements="A")
        if places is None:
            return values.reshape(shape)
        dense = np.zeros(size, values.dtype)
        dense[places] = values
        return dense.reshape(shape)

    return load
