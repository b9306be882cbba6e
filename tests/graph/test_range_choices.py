"""Which config serves which sizes, from tables that are written by hand."""

from dataclasses import replace

import pytest

from tests.drivers.profiles import MALI
from tuner import MatMul
from tuner.graph.forms import forms_of
from tuner.graph.range_choices import RangeChoices
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.gather.problem import gather_call
from tuner.plan.regions import cover
from tuner.plan.sizes import Trace
from tuner.table.entry import Entry, RunnerUp
from tuner.table.lookup import Lookup
from tuner.table.table import Table

CPU = replace(MALI.described(), kind="cpu", local_memory=1 << 20, vector_width=8, lanes=16)
RANGE = {"s": (1, 512)}


def layer(rows):
    return MatMul(rows, 256, 256, const_rhs=True)


def packed(m0, n0=32):
    return layer(1).families()["packed"].config(m0=m0, n0=n0, vector_width=8)


def table_of(times):
    """From the time of each config at each size. The first is the winner."""
    table = Table(CPU)
    for rows, timed in times.items():
        (winner, time_us), *others = timed.items()
        table.put(
            Entry(layer(rows), winner, time_us, None, "", CPU.driver, tuple(RunnerUp(*other) for other in others))
        )
    return table


def stretches(tables, ranges=RANGE, words=1):
    """The layer's config in each region. `words` are the rows of an embedding, the model's other weights."""
    choices = RangeChoices(Lookup(tables, CPU), CPU)

    def make(size):
        trace = Trace(ranges, size)
        rows = trace["s"] * (trace["b"] if "b" in ranges else 1)
        embedding = TensorInfo((words, 256), constant=True, buffer="embedding")
        gather = gather_call(embedding, TensorInfo((2,), "int64"), TensorInfo((2, 256)), 0)
        config = choices.choose([layer(rows).dense_call(), gather], trace, ranges)[0].config
        return trace.close(), config

    return cover(ranges, make)


def by_range(made):
    return {region.ranges["s"]: config for region, config in made}


def test_an_entry_serves_the_sizes_down_to_the_next_and_further_while_it_is_close():
    times = {
        512: {packed(6): 500},
        64: {packed(5): 60, packed(6): 61},
        24: {packed(4): 20, packed(6): 25},
        1: {packed(1): 2, packed(4): 5},
    }
    assert by_range(stretches([table_of(times)])) == {(25, 512): packed(6), (2, 24): packed(4), (1, 1): packed(1)}


@pytest.mark.parametrize(
    ("time_us", "words", "n0"), [(5, 4096, 64), (9.5, 4096, 32), (5, 1, 32)], ids=["pays", "gains little", "too large"]
)
def test_weights_get_a_further_form_only_where_it_pays_for_its_memory(time_us, words, n0):
    times = {512: {packed(6): 500}, 8: {packed(2, 64): time_us, packed(2): 10, packed(6): 14}}
    assert by_range(stretches([table_of(times)], words=words)) == {(9, 512): packed(6), (1, 8): packed(2, n0)}


def test_a_winner_with_no_runner_up_of_the_form_is_given_that_form():
    times = {512: {packed(6): 500}, 1: {packed(1, 64): 5}}
    assert {config.n0 for _, config in stretches([table_of(times)])} == {32}


@pytest.mark.parametrize("ranges", [{"s": (1, 65536)}, {"b": (1, 16), "s": (1, 4096)}])
def test_without_a_table_a_few_plans_share_one_form(ranges):
    made = stretches([], ranges)
    assert 1 < len(made) <= 7
    assert len({form for _, config in made for form in forms_of(config, layer(8).dense_call(), CPU)}) == 1


def test_with_two_dimensions_a_product_follows_its_rows():
    times = {8 * 512: {packed(6): 500}, 4 * 4: {packed(4): 10, packed(6): 20}}
    (large, first), (small, second) = stretches([table_of(times)], {"b": (1, 8), "s": (1, 512)})
    assert (first, second) == (packed(6), packed(4))
    assert all(size in small and size not in large for size in ({"b": 1, "s": 16}, {"b": 8, "s": 2}))
    assert {"b": 1, "s": 17} in large
