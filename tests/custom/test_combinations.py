"""Enumerating a spec's space."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import InputError, kernel_spec
from tuner.device.capabilities import Capabilities


def legal(params, constraints, limit=10**6):
    out = {"type": "int32", "shape": [1], "role": "out"}
    keys = {"params": params, "constraints": constraints, "sizes": {"n": 12}}
    spec = kernel_spec(code="void k()", kernel="k", global_size=1, args={"y": out}, **keys)
    configs = spec.family.legal_configs(spec.params, spec.problem(), Capabilities("a GPU"), limit)
    return [tuple(config.values())[1:] for config in configs]


PARAMS = {"a": [0, 1, 2, 3, -4], "b": [False, True], "c": [0.5, 2, 2**40], "t": ["x", "yy"]}
OPERATORS = ["+", "-", "*", "//", "/", "%", "<", "<=", "==", "!=", "and", "or", "< 2 <", "if b else"]
EXPRESSIONS = st.recursive(
    st.sampled_from(
        ["a", "b", "c", "n", "2", "(t == 'x')", "(a in (1, 2))", "(a ** 2)", "(1 << b)", "(a & 1)", "(~b)"]
    ),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("({} {})".format, st.sampled_from(["not", "-"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.lists(EXPRESSIONS, min_size=1, max_size=2))
def test_the_legal_configs_are_those_that_python_accepts_in_its_order(constraints):
    rows = itertools.product(*PARAMS.values())
    try:
        wanted = [r for r in rows if all(eval(c, dict(zip(PARAMS, r, strict=True), n=12)) for c in constraints)]
    except ZeroDivisionError:
        return
    if wanted:
        assert legal(PARAMS, constraints) == wanted
    else:
        with pytest.raises(InputError, match="no legal config"):
            legal(PARAMS, constraints)


def test_a_guard_keeps_a_division_by_zero_from_being_reached():
    assert legal({"a": [0, 5, 6]}, ["a == 0 or n % a == 0"]) == [(0,), (6,)]
    assert legal({"a": [0, 5, 6]}, ["a > 0", "n % a == 0"]) == [(6,)]


def test_ten_million_combinations_are_enumerated_exactly_though_one_constraint_names_every_parameter():
    params = {name: range(10) for name in "abcdefg"}
    rows = legal(params, ["a + b + c + d + e + f + g <= 3"])
    assert rows == [row for row in itertools.product(range(4), repeat=7) if sum(row) <= 3]


def test_constraints_that_prune_early_let_a_far_larger_space_be_enumerated_exactly():
    params = {f"p{i}": range(10) for i in range(20)}
    assert legal(params, [f"p{i} == p{i + 1}" for i in range(19)]) == [(value,) * 20 for value in range(10)]


def test_a_larger_space_is_sampled_the_same_way_each_time_and_keeps_its_default():
    params = {f"p{i}": range(30) for i in range(12)}
    with pytest.warns(UserWarning, match="random sample"):
        first, second = (legal(params, ["p0 <= p11"], limit=500) for _ in range(2))
    assert first == second
    assert first[0] == (0,) * 12
    assert len(set(first)) > 490
    assert all(row[0] <= row[11] for row in first)
    assert all(len(set(column)) > 20 for column in zip(*first, strict=True))
