"""A graph's tensors. A constant knows how to get its value, which is read or computed only when someone asks."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tuner.errors import InputError, TooLargeError
from tuner.ops.core.tensor import MAX_ELEMENTS
from tuner.plan.dtypes import DTYPES
from tuner.plan.sizes import example, is_symbolic, most, same

Shape = tuple[int, ...]
Array = NDArray[Any]

SMALL = 1024
"""Elements of the largest constant that is kept in memory. Shapes and scalars are such."""
NARROW_FLOATS = {"float16": (2.0**-14, 65504.0), "bfloat16": (2.0**-126, (2 - 2**-7) * 2.0**127)}
"""With the least and the greatest normal number of each."""
FROM_DATA = "a size or an option depends on data"


class UnreadableWeightsError(InputError):
    """Their file is absent or damaged. The model's problems can still be listed and tuned."""


def numpy_type(name: str) -> np.dtype[Any]:
    return DTYPES[name].numpy if name in DTYPES else np.dtype(name)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Tensor:
    key: str
    """A digest of how it comes about. So a value that a model computes twice is one tensor."""
    shape: Shape
    dtype: str
    load: Callable[[], Array] | None = field(default=None, compare=False, repr=False)
    """Set for a constant."""
    unrounded: bool = field(default=False, compare=False, repr=False, kw_only=True)
    """A folded constant whose dtype has 16 bits, and whose `exact` value is float32."""
    varies: bool = field(default=False, compare=False, repr=False, kw_only=True)
    """A constant that follows from the inputs' sizes or values, and so differs between a model's plans."""
    terms: Array | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The elements of a small tensor that follows from symbolic sizes. It is no constant: a node computes it too."""

    def __post_init__(self) -> None:
        if self.dtype in NARROW_FLOATS:
            numpy_type(self.dtype)  # from then on NumPy knows any tensor's type by its name
        if any(size < 0 for size in self.shape):
            raise InputError(f"{self.shape} is no shape")
        if self.size > MAX_ELEMENTS:
            raise TooLargeError(f"a tensor of shape {self.shape} has more than the limit of {MAX_ELEMENTS:,} elements")

    def __bool__(self) -> bool:
        return self is not ABSENT

    def __hash__(self) -> int:
        return hash(self.key)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_symbolic(self) -> bool:
        """Of its shape."""
        return any(map(is_symbolic, self.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.load is not None

    @property
    def exact(self) -> Array:
        """A constant's value before it is rounded to 16 bits."""
        if self.load is None:
            raise InputError(FROM_DATA)
        return self.load()

    @property
    def value(self) -> Array:
        return converted(self.exact, self.dtype) if self.unrounded else self.exact

    @property
    def known_value(self) -> Array | None:
        """None unless it is a constant whose file is there."""
        try:
            return self.value if self and self.is_constant else None
        except UnreadableWeightsError:
            return None

    @property
    def widened(self) -> "Tensor":
        """With the dtype of its `exact` value."""
        return Tensor(digest(self, "exact"), self.shape, "float32", self.load) if self.unrounded else self


class Padded(NamedTuple):
    """A result whose size depends on data: the first `count` places of `tensor` along the axis."""

    tensor: Tensor
    axis: int
    count: Tensor  # type: ignore[assignment]


def converted(array: Array, dtype: str) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(numpy_type(dtype))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's rule, with an error that gives the shapes."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if same(size, 1) or same(size, result[axis]):
                continue
            if same(result[axis], 1) or result[axis] == size or result[axis] == 1:
                result[axis] = size
            elif size != 1:
                raise InputError(f"the shapes {' and '.join(dict.fromkeys(map(str, shapes)))} do not broadcast")
    return tuple(result)


def as_shape(sizes: Iterable[Any]) -> Shape:
    return tuple(settled(size) if is_symbolic(size) else int(size) for size in sizes)


def settled(size: Any) -> int:
    """A plain number, if conditions have since left the size only one."""
    return size.trace.size(size.expression)  # type: ignore[no-any-return]


def capacity(size: int) -> int:
    """A plain number that the size stays within. It is a power of two, so that a model's plans agree on it."""
    bound = 1 << (min(most(size), max(example(size), SMALL * 4)) - 1).bit_length()
    return bound if size <= bound else int(size)  # the comparison makes that a condition


_LARGE_ARRAYS = WeakValueDictionary[str, Array]()
"""By key. A model's plans come to the same large constants, and hold one copy of each."""


def constant(value: Any, dtype: str | None = None) -> Tensor:
    array = np.asarray(value, "float32" if dtype in NARROW_FLOATS else dtype)
    if dtype in NARROW_FLOATS and np.array_equal(converted(converted(array, dtype), "float32"), array, equal_nan=True):
        array = converted(array, dtype)
    own = dtype if dtype in NARROW_FLOATS else array.dtype.name
    key = digest(array.shape, own, hashlib.sha256(array.tobytes()).digest())
    if array.size > SMALL:
        array = _LARGE_ARRAYS.setdefault(key, array)
    return Tensor(key, array.shape, own, lambda: array, unrounded=own != array.dtype.name)


ABSENT = Tensor("absent", (0,), "float32", lambda: np.empty(0, np.float32))
"""In the place of an optional input. It is false."""
