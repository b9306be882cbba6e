import functools
import itertools
import math
import operator
import random

import numpy as np
import pytest

from tuner.errors import InputError
from tuner.plan.expressions import bounds, compiled, evaluate
from tuner.plan.regions import cover
from tuner.plan.sizes import Trace, at_size, common_divisor, frozen, least, maximum, minimum, most

RANGES = {"a": (0, 13), "b": (1, 9)}
SIZES = [{"a": a, "b": b} for a in range(14) for b in range(1, 10)]
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, min, max, minimum, maximum),
    lambda x, y: x // (y or 3),
    lambda x, y: -(-x // (y or 3)),
    lambda x, y: x % (y or 3),
    lambda x, y: (x + 1) // 4,
    lambda x, y: x % 6 + y // 2,
    lambda x, y: abs(x) + y.bit_length(),
    lambda x, y: x << y % 3,
    lambda x, y: x >> y % 3,
    lambda x, y: x if x % 2 == 0 else y,
    lambda x, y: x if x > y else x * y,
]


def random_program(seed):
    def program(a, b):
        rng = random.Random(seed)
        values = [a, b, a, b, rng.randint(-4, 8), rng.randint(1, 8)]
        for _ in range(5):
            values.append(rng.choice(OPERATIONS)(rng.choice(values[-3:]), rng.choice(values)))
        return values[-3:]

    return program


def traced(program, ranges, example):
    trace = Trace(ranges, example)
    values = program(*(trace[name] for name in ranges))
    return trace.close(), [frozen(value) for value in values]


def test_every_size_is_in_a_region_and_each_region_computes_what_plain_numbers_do():
    for seed in range(120):
        program = random_program(seed)
        made = cover(RANGES, functools.partial(traced, program, RANGES))
        assert all(any(size in region for region, _ in made) for size in SIZES), seed
        for region, values in made:
            fast = compiled(values)
            for size in filter(region.__contains__, SIZES):
                expected = program(**size)
                assert fast(size) == [evaluate(value, size) for value in values] == expected, (seed, size)
                for value, number in zip(values, expected, strict=True):
                    low, high = bounds(value, region.ranges)
                    assert low <= number <= high, (seed, size)


@functools.cache
def is_odd(number):
    return number % 2 == 1


@pytest.mark.parametrize(
    "use",
    [
        *(int, float, str, hash, is_odd, np.array, np.float32, np.zeros, math.sqrt),
        lambda size: f"-DN={size}",
        lambda size: list(range(size)),
        lambda size: [0] * size,
        lambda size: size in {1, 2},
        lambda size: 1 / size,
        lambda size: size * 0.5,
        lambda size: math.gcd(size, 16),
        lambda size: np.array([size, 2]),
        lambda size: np.arange(3) * size,
        lambda size: np.maximum(size, 3),
    ],
)
def test_whatever_needs_a_plain_number_serves_that_size_alone(use):
    for _ in range(2):  # a cache that has seen an earlier trace hides nothing
        trace = Trace({"s": (1, 99)}, {"s": 6})
        assert np.array_equal(use(trace["s"]), use(6))
        assert trace.close().ranges == {"s": (6, 6)}
    assert np.array_equal(use(Trace({"s": (1, 99)}, {"s": 6})["s"]), use(6))


def test_what_always_holds_makes_no_condition():
    trace = Trace({"h": (1, 512), "w": (1, 512)}, {"h": 7, "w": 8})
    h, w = trace["h"], trace["w"]
    assert 2 * (h + 1) == h + h + 2
    assert h * w >= h > 0
    assert -(-h // 4) * 4 >= h
    assert h % 4 < 4
    assert (h + 1) * w * 3 // (h + 1) == 3 * w
    assert h // 2 // 2 == h // 4
    assert (h * 64) % 16 == 0
    assert np.int64(2) * h == 2 * h
    assert (least(h * w), most(minimum(h, 9) * w), common_divisor(16, 12 * h, 8)) == (1, 9 * 512, 4)
    assert at_size({"shape": (h, 2 * w)}, {"h": 3, "w": 5}) == {"shape": (3, 10)}
    region = trace.close()
    assert (region.ranges, region.conditions) == ({"h": (1, 512), "w": (1, 512)}, ())


def test_a_condition_after_the_region_is_fixed_is_an_error():
    trace = Trace({"s": (1, 99)}, {"s": 6})
    size = trace["s"]
    trace.close()
    with pytest.raises(RuntimeError, match="too late"):
        int(size)


def test_huge_ranges_are_covered_without_listing_their_sizes():
    def program(a, b, c, d):
        return [a * b * c * d < 2**31, a == b, c % 4 == 0, d > 1]

    ranges = dict.fromkeys("abcd", (1, 100_000))
    made = cover(ranges, functools.partial(traced, program, ranges))
    assert sorted(values for _, values in made) == [list(case) for case in itertools.product((False, True), repeat=4)]


def test_a_range_that_needs_a_plan_for_each_size_is_refused():
    with pytest.raises(InputError, match="ranges of s need more than 256 plans"):
        cover({"s": (1, 999)}, functools.partial(traced, lambda size: [int(size)], {"s": (1, 999)}))
