"""Computing what follows from constants: late, once, and in float32 where the model has floats of 16 bits."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from tuner.graph.nodes.axes import Reduce
from tuner.graph.nodes.elementwise import Map
from tuner.graph.nodes.node import Node, View
from tuner.graph.nodes.products import Product
from tuner.graph.tensor import NARROW_FLOATS, SMALL, Array, Tensor, UnreadableWeightsError, constant, converted, digest

_RECENT_BYTES = 2**26
_CHEAP_BYTES = 2**20
"""A value up to this size is remembered even if nothing is known to need it again."""
_KEPT_EXTENTS = 2**16


class _Recipe:
    """The `load` of a folded constant."""

    def __init__(self, compute: Callable[..., Array], inputs: Sequence[Tensor], *, is_view: bool = False) -> None:
        self.compute, self.inputs, self.is_view = compute, inputs, is_view
        self.parts = [tensor.load for tensor in inputs if isinstance(tensor.load, _Recipe)]
        self.readers = 0
        self.remembered: Array | None = None
        for part in set(self.parts):
            part.readers += 1

    def __call__(self) -> Array:
        """Each value on the way is dropped after its last reader."""
        order, values = self._steps()
        reads_left = Counter(part for recipe in order for part in recipe.parts)
        for recipe in order:
            values[recipe] = recipe.compute(
                *(values[x.load] if isinstance(x.load, _Recipe) else x.exact for x in recipe.inputs)
            )
            needed_again = recipe.readers + (recipe is self) > 1
            if not recipe.is_view and (needed_again or values[recipe].nbytes <= _CHEAP_BYTES):
                _RECENT.add(recipe, values[recipe])
            reads_left.subtract(recipe.parts)
            for part in {part for part in recipe.parts if not reads_left[part]}:
                del values[part]
        return values[self]

    def _steps(self) -> tuple[list["_Recipe"], dict["_Recipe", Array]]:
        """What must be computed, each after its parts, and what is remembered. A chain may be too long to recurse."""
        order, values, seen, stack = [], {}, set(), [(self, False)]
        while stack:
            recipe, has_parts = stack.pop()
            if has_parts:
                order.append(recipe)
            elif recipe not in seen:
                seen.add(recipe)
                if (value := recipe.remembered) is None:
                    stack += [(recipe, True), *((part, False) for part in recipe.parts)]
                else:
                    values[recipe] = value
        return order, values


class _Recent:
    """Bounds the bytes that recipes remember, apart from the latest value. A value also goes with its graph."""

    def __init__(self) -> None:
        self._sizes: dict[weakref.ref[_Recipe], int] = {}
        self._total = 0
        self._lock = threading.Lock()

    def add(self, recipe: _Recipe, value: Array) -> None:
        with self._lock:
            if recipe.remembered is not None:
                return
            size = max(value.nbytes, SMALL)
            while self._sizes and self._total + size > _RECENT_BYTES:
                self._total -= self._sizes.pop(oldest := next(iter(self._sizes)))
                if alive := oldest():
                    alive.remembered = None
            recipe.remembered, self._sizes[weakref.ref(recipe)] = value, size
            self._total += size


_RECENT = _Recent()
_EXTENTS: dict[str, tuple[float, float, float]] = {}
"""By key, so that a model's weights are read for its first plan only, and are not held."""


def _evaluated(node: Node, dtype: str, *arrays: Array) -> Array:
    if dtype == "float32":
        arrays = tuple(converted(x, dtype) if x.dtype.name in NARROW_FLOATS else x for x in arrays)
    with np.errstate(all="ignore"):
        return np.asarray((replace(node, dtype=dtype) if isinstance(node, Map) else node).evaluate(*arrays), dtype)


def folded(node: Node, result: Tensor) -> Tensor:
    """The result as a constant, of a node whose inputs are constants."""
    computes = not node.is_cast if isinstance(node, Map) else isinstance(node, Reduce | Product)
    only_moves = not isinstance(node, Map | Reduce | Product)
    unrounded = result.dtype in NARROW_FLOATS and (computes or (only_moves and any(x.unrounded for x in node.inputs)))
    compute = partial(_evaluated, node, "float32" if unrounded else result.dtype)
    varies = any(x.varies for x in node.inputs) or (isinstance(node, Map) and bool(node.varying))
    if all(tensor.size <= SMALL for tensor in (result, *node.inputs)):
        with suppress(UnreadableWeightsError):
            return replace(constant(compute(*(x.exact for x in node.inputs)), result.dtype), varies=varies)
    recipe = _Recipe(compute, node.inputs, is_view=isinstance(node, View))
    return replace(result, load=recipe, unrounded=unrounded, varies=varies)


def cast_weights(x: Tensor, dtype: str) -> Tensor:
    """To floats, by NumPy's own conversion, which is quicker than an expression."""
    return Tensor(digest(x, dtype), x.shape, dtype, _Recipe(partial(converted, dtype=dtype), (x,)), varies=x.varies)


def largest_finite(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def extent(x: Tensor) -> tuple[float, float, float]:
    """A constant's largest finite magnitude, and bounds on its values. Raises where its weights cannot be read."""
    if (known := _EXTENTS.get(x.key)) is None:
        values = x.exact.astype(np.float32, copy=False)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        is_finite = math.isfinite(low) and math.isfinite(high)
        known = (max(-low, high), low, high) if is_finite else (largest_finite(values), -math.inf, math.inf)
        if len(_EXTENTS) >= _KEPT_EXTENTS:
            _EXTENTS.clear()
        _EXTENTS[x.key] = known
    return known


def peak(x: Tensor) -> float:
    """A constant's largest finite magnitude. Weights that cannot be read never run, and give NaN."""
    try:
        return extent(x)[0]
    except UnreadableWeightsError:
        return math.nan


def rounding_loses(x: Tensor) -> bool:
    """Whether a folded constant overflows its type, or lies wholly where that has few digits left."""
    if not x.unrounded:
        return False
    largest, (smallest_normal, greatest) = peak(x), NARROW_FLOATS[x.dtype]
    return largest > greatest or 0 < largest < 4 * smallest_normal
