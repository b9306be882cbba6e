"""The sizes at which a range is tuned and at which its configs may change. Tuning and planning agree on them."""

import math
from collections.abc import Iterable

from tuner.plan.expressions import Dims, Ranges
from tuner.plan.sizes import maximum

_FIRST_SIZES = 4


def rungs(ranges: Ranges, *, coarse: bool = False) -> list[Dims]:
    """Rising, with all dimensions alike as far as their ranges allow: 1, 2, 3, 4, 6, 8, 12 and so on, and the ends.

    The coarse ones are the powers of 4 and the upper end.
    """
    top = max((high for _, high in ranges.values()), default=1)
    powers = [1 << bit for bit in range(0, top.bit_length() + 1, 2 if coarse else 1)]
    steps = sorted({top, *(() if coarse else (0,)), *powers, *(() if coarse else (3 * power for power in powers))})
    steps = [step for step in steps if not coarse or step >= min((low for low, _ in ranges.values()), default=0)]
    sizes = dict.fromkeys(tuple(min(max(step, low), high) for low, high in ranges.values()) for step in steps)
    return [dict(zip(ranges, size, strict=True)) for size in sizes]


def volume(size: Dims, names: Iterable[str] | None = None) -> int:
    """The product of these dimensions, by default all. Sizes of a like volume get a like config."""
    return math.prod(maximum(size[name], 1) for name in (size if names is None else names))


def between(sizes: Iterable[Dims], low: Dims, high: Dims, part: float = 0.5) -> Dims | None:
    """The one whose volume is nearest to that part of the way, on a log scale. None if none lies between."""
    aim = (1 - part) * math.log(volume(low)) + part * math.log(volume(high))
    inside = (size for size in sizes if volume(low) < volume(size) < volume(high))
    return min(inside, key=lambda size: abs(math.log(volume(size)) - aim), default=None)


def first_sizes(ranges: Ranges) -> list[Dims]:
    """Where tuning starts: the ends, and up to two sizes between, if those are some doublings apart."""
    ladder = rungs(ranges)
    low, high = ladder[0], ladder[-1]
    gaps = min(_FIRST_SIZES - 1, int(math.log2(volume(high) / volume(low))) // 2)
    inner = (between(ladder, low, high, gap / gaps) for gap in range(1, gaps))
    wanted = [low, *inner, high]
    return [size for size in ladder if size in wanted]
