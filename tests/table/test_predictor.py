"""Boosted trees, the predictor that is made of them, and its place in a table."""

import json
from dataclasses import replace
from importlib import resources

import numpy as np
import pytest
from click.testing import CliRunner

from tuner import CltuneWarning, InputError, MatMul, Runtime, Table
from tuner.cli.main import main
from tuner.ops.core.config import Config
from tuner.ops.core.constants import constants
from tuner.ops.core.family import complete, default_config, estimate, why_illegal
from tuner.table.entry import Entry
from tuner.table.lookup import Lookup
from tuner.table.merge import merge_tables
from tuner.table.prediction import from_trials as module
from tuner.table.prediction.trees import fit_trees
from tuner.table.table import update_table

SHIPPED = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json")
GPU = replace(SHIPPED.device, inline_ptx=False, mma=False, wgmma=False)
ALIGNED, RAGGED = MatMul(1000, 1000, 1024), MatMul(1000, 1000, 1000)
TILE = {"family": "tiled", "tile_m": 64, "tile_n": 64, "tile_k": 16, "m0": 8, "n0": 8}
FOUR, EIGHT = (complete(TILE | {"lanes_n": lanes}, ALIGNED) for lanes in (4, 8))


def made_up_times(count):
    """The estimate does not tell the two configs apart. One is faster where K has whole steps, and else the other.

    The default's family is theirs, and it is much slower than its estimate.
    """
    rng = np.random.default_rng(0)
    problems = (MatMul(*(8 * int(size) for size in rng.integers(32, 256, 3))) for _ in range(count))
    default = default_config(ALIGNED, GPU)
    return {
        p: {default: 4 * estimate(default, p, GPU)}
        | {c: estimate(c, p, GPU) * (0.8 if (p.k % 16 == 0) == (c == FOUR) else 1.2) for c in (FOUR, EIGHT)}
        for p in problems
    }


@pytest.fixture(scope="module")
def predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "LEAST_TRIALS", 100)
        return module.train(made_up_times(60), GPU)


def table_with(predictor, *entries, device=GPU):
    return Table(device, {entry.problem: entry for entry in entries}, predictors={ALIGNED.category: predictor})


def test_trees_learn_an_interaction_in_spite_of_outliers():
    rows = np.random.default_rng(0).integers(0, 8, (700, 4)).astype(float)
    truth = 0.3 * ((rows[:, 0] > 3) != (rows[:, 1] > 5)) + 0.02 * rows[:, 2]
    measured = truth + 5 * (np.arange(700) % 100 == 0)
    errors = fit_trees(rows[:500], measured[:500]).predict(rows[500:]) - truth[500:]
    assert np.abs(errors).mean() < 0.2 * np.abs(truth - truth.mean()).mean()


def test_a_predictor_learns_what_the_estimate_misses(predictor):
    lookup = Lookup([table_with(predictor)], GPU)
    choices = [lookup.choose(problem) for problem in (ALIGNED, RAGGED)]
    assert [(choice.source, choice.config.lanes_n) for choice in choices] == [("predicted", 4), ("predicted", 8)]
    assert "a model of 180 trials" in choices[0].reason
    assert lookup.choose(replace(ALIGNED, adj_rhs=True)).source == "default"


def test_the_default_competes_with_a_predictors_kernels(predictor):
    slow = replace(predictor, kernels=(Config(FOUR, tile_m=8, tile_n=8, m0=1, n0=1),))
    assert slow.predict(ALIGNED, default_config(ALIGNED, GPU), GPU)[0] == default_config(ALIGNED, GPU)


def test_few_trials_give_no_predictor(monkeypatch):
    assert module.train(made_up_times(module.LEAST_PROBLEMS), GPU) is None
    monkeypatch.setattr(module, "LEAST_TRIALS", 1)
    assert module.train(made_up_times(module.LEAST_PROBLEMS - 1), GPU) is None


def test_a_very_near_entry_and_a_frugal_one_come_before_the_predictor(predictor):
    def lanes(m, objective="time", **more):
        table = table_with(predictor, Entry(replace(ALIGNED, m=m), EIGHT, 10.0, 30.0, **more))
        return Lookup([table.for_objective(objective)], GPU).choose(ALIGNED).config.lanes_n

    frugal = Entry(replace(ALIGNED, m=2000), EIGHT, 11.0, energy_j=1.0)
    assert [lanes(2000), lanes(1008), lanes(2000, "energy", frugal=frugal)] == [4, 8, 8]


def test_a_predictor_is_passed_over_once_an_estimate_has_changed(predictor, monkeypatch):
    monkeypatch.setattr(constants(GPU)["tiled"], "round_work", 1.01 * constants(GPU)["tiled"].round_work)
    with pytest.warns(CltuneWarning, match="passed over.*run the sweep again"):
        assert Lookup([table_with(predictor)], GPU).choose(ALIGNED).source == "default"


@pytest.mark.parametrize("split_k", [-1, -7])
def test_one_with_a_damaged_kernel_is_passed_over_with_no_other_warning(predictor, split_k):
    damaged = replace(predictor, kernels=(Config(FOUR, split_k=split_k),))
    with pytest.warns(CltuneWarning, match="passed over") as caught:
        assert Lookup([table_with(damaged)], GPU).choose(ALIGNED).source == "default"
    assert len(caught) == 1


def test_a_predictor_serves_its_device_at_another_clock_rate(predictor):
    assert "a model of" in Lookup([table_with(predictor)], replace(GPU, clock_mhz=1700)).choose(ALIGNED).reason


def test_a_predictor_stays_in_the_file_while_entries_are_added(predictor, tmp_path):
    table_with(predictor).save(path := tmp_path / "t.json")
    update_table(path, GPU, [Entry(RAGGED, FOUR, 10.0)])
    assert Table.load(path).predictors == {ALIGNED.category: predictor}


def test_a_merge_keeps_the_current_drivers_predictor_and_then_the_one_with_more_trials(predictor):
    old = table_with(replace(predictor, trials=9000), device=replace(GPU, driver="1.0"))
    tables = {"old": old, "more": table_with(replace(predictor, trials=500)), "fewer": table_with(predictor)}
    for ordered in (tables, dict(reversed(tables.items()))):
        assert merge_tables(ordered).predictors[ALIGNED.category].trials == 500


@pytest.mark.parametrize(("key", "value"), [("leaves", [[1, 2]]), ("columns", [["x"]]), ("thresholds", [[], [1]])])
def test_damaged_trees_are_named(predictor, tmp_path, key, value):
    document = table_with(predictor).to_json()
    document["predictors"][0]["trees"]["tiled"][key] = value
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="predictor 1: its trees are damaged"):
        Table.load(tmp_path / "t.json")


def test_a_later_releases_predictor_is_passed_over(predictor):
    document = table_with(predictor).to_json()
    document["predictors"].append({"problem": {"op": "fft", "n": 8}})
    assert list(Table.from_json(document).predictors.values()) == [predictor]


def test_the_shipped_predictors_are_current_and_give_legal_configs():
    assert ALIGNED.category in SHIPPED.predictors
    for predictor in SHIPPED.predictors.values():
        assert predictor.is_current(SHIPPED.device), "an estimate has changed; see docs/internals/development.md"
        for m, n, k in ((1, 999, 4001), (333, 777, 555), (5000, 5000, 5000), (200, 200, 40_000)):
            problem = replace(predictor.problem, m=m, n=n, k=k)
            assert (
                why_illegal(
                    predictor.predict(problem, default_config(problem, SHIPPED.device), SHIPPED.device)[0],
                    problem,
                    SHIPPED.device,
                )
                is None
            )


def test_a_sweep_trains_a_predictor_whose_choice_runs(rt, tmp_path, monkeypatch):
    shapes = [(32, 48, 64, 1), (64, 32, 48, 1), (48, 64, 32, 1)]
    monkeypatch.setattr("tuner.workloads.sweep.sweep_shapes", lambda _, count: shapes[:count])
    for name, least in (("LEAST_PROBLEMS", 2), ("LEAST_TRIALS", 2), ("_LEAST_OF_FAMILY", 1)):
        monkeypatch.setattr(module, name, least)
    path = tmp_path / "t.json"
    done = CliRunner().invoke(main, ["matmul", "--sweep-shapes=2", "--trials=2", "--workers=1", f"--table={path}"])
    assert done.exit_code == 0, done.output
    assert "The table has a predictor" in done.output
    assert len(Table.load(path)) == 2

    tuned = Runtime(path, queue=rt.queue)
    assert "a model of" in tuned.lookup.choose(MatMul(80, 96, 112)).reason
    lhs, rhs = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((80, 112), (112, 96)))
    np.testing.assert_allclose(tuned.matmul(lhs, rhs), lhs @ rhs, atol=1e-4)
