"""The default competes with what the entries suggest for a problem that has none."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tuner import MatMul, Runtime, Table
from tuner.device.capabilities import Capabilities
from tuner.graph.choices import model_choice
from tuner.ops.core.config import Config
from tuner.ops.core.family import default_config, estimate
from tuner.table.entry import Entry, RunnerUp
from tuner.table.lookup import Lookup
from tuner.table.merge import merge_tables
from tuner.table.table import update_table

CPU = Capabilities("a CPU", kind="cpu", compute_units=2, vector_width=16, local_memory=1 << 20, max_group_size=4096)
TUNED = MatMul(600, 600, 600)
OTHER = Config(default_config(TUNED, CPU), m0=8, n0=32, block_m=128, panels=8, block_k=128)
THIN = (MatMul(4096, 1, 1024), MatMul(1, 4096, 1024), MatMul(2, 700, 700), MatMul(3000, 2, 500), MatMul(4, 4, 30_000))


def tuned(problem, gain, **more):
    """Its default took the estimated time, though a device may be any multiple faster."""
    default_us = estimate(default_config(problem, CPU), problem, CPU) / 10
    return Entry(problem, OTHER, default_us / gain, default_us, **more)


def lookup_of(*entries):
    return Lookup([Table(CPU, {entry.problem: entry for entry in entries})], CPU)


@pytest.mark.parametrize("problem", THIN, ids=str)
@pytest.mark.parametrize("more", [{}, {"narrowed": True}, {"energy_j": 1.0}], ids=["plain", "narrowed", "frugal"])
def test_a_distant_entry_leaves_a_thin_product_its_default(problem, more):
    assert lookup_of(tuned(TUNED, 1.3, **more)).choose(problem).config == default_config(problem, CPU)


def test_a_gain_carries_further_the_larger_it_is():
    def is_taken(gain, size):
        return lookup_of(tuned(TUNED, gain)).choose(MatMul(size, size, size)).config.m0 == OTHER.m0

    assert [is_taken(1.15, 610), is_taken(1.15, 6000), is_taken(2, 6000)] == [True, False, True]


def test_a_narrowed_entry_that_lost_to_the_default_is_lent_to_no_other_shape():
    near = replace(TUNED, m=601)
    assert lookup_of(tuned(TUNED, 0.8, narrowed=True)).choose(near).config == default_config(near, CPU)


def test_a_family_is_passed_over_only_where_it_was_seen_to_lose():
    few_rows, more_rows = MatMul(16, 2000, 600), MatMul(24, 2000, 600)
    default, entry = default_config(few_rows, CPU), tuned(more_rows, 2)
    assert default.family != default_config(more_rows, CPU).family == OTHER.family
    lost = replace(entry, runners_up=(RunnerUp(default, 3 * entry.default_time_us),))
    assert [lookup_of(own).choose(few_rows).config.family for own in (entry, lost)] == [default.family, OTHER.family]
    three_rows = replace(few_rows, m=3)
    assert lookup_of(lost).choose(three_rows).config == default_config(three_rows, CPU)


def test_what_earlier_releases_stored_for_predicting_stays_in_the_file(tmp_path):
    document, path = Table(CPU, {TUNED: tuned(TUNED, 1.3)}).to_json(), tmp_path / "t.json"
    document["entries"][0]["slowdowns"] = [0.5]
    document["predictors"] = [{"problem": TUNED.to_json(), "trials": 9, "checksum": 1.5, "kernels": [], "trees": {}}]
    path.write_text(json.dumps(document))
    update_table(path, CPU, [tuned(replace(TUNED, m=900), 1.1)])
    merged = merge_tables({"one": Table.load(path), "the same": Table.load(path)}).to_json()
    assert merged["predictors"] == document["predictors"]
    assert [entry.get("slowdowns") for entry in merged["entries"]] == [[0.5], None]


def test_a_model_treats_a_default_that_was_kept_as_it_does_with_no_table():
    call = MatMul(8, 8, 100_000).dense_call()
    kept, plain = (model_choice(call, lookup, CPU) for lookup in (lookup_of(tuned(TUNED, 1.1)), lookup_of()))
    assert (kept.config, kept.by_estimate) == (plain.config, True)


def test_a_swept_table_predicts_a_config_that_runs(cltune, tmp_path):
    cltune("matmul", "--sweep-shapes", 1, "--trials", 2, "--table", "t.json")
    runtime = Runtime(table=tmp_path / "t.json")
    lhs, rhs = (np.random.default_rng(0).integers(-4, 4, shape).astype("f") for shape in ((70, 90), (90, 50)))
    assert runtime.lookup.choose(MatMul(70, 50, 90)).source == "predicted"
    np.testing.assert_array_equal(runtime.matmul(lhs, rhs), lhs @ rhs)
