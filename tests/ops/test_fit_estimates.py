"""The script that fits the constants of the estimates to a device."""

import shutil
import tomllib
from dataclasses import replace

import pytest
from click.testing import CliRunner

from benchmarks.prediction import fit_estimates
from benchmarks.prediction.fit_estimates import Sample, error_factor, fit, read_samples, set_values, values_of
from tuner import Config, Floor, MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.estimates import constants
from tuner.ops.core.family import default_config, estimate, shortlist
from tuner.search.journal import Journal, Trial, journal_beside
from tuner.table.entry import Entry, RunnerUp
from tuner.table.fingerprint import fingerprint

GPU = Capabilities("Some GPU", driver="1", compute_units=20, lanes=64, fast_local_memory=True, max_group_size=1024)
SIZES = (32, 200, 1024, 4096)
PROBLEMS = [MatMul(m, n, k) for m in (1, *SIZES) for n in SIZES[1::2] for k in SIZES]
REACHED = {"gpu", "loop", "tiled", "gemv", "register_tile"}
TRUE = {
    ("gpu", "launch_us"): 9.0,
    ("gpu", "flops_per_byte"): 50.0,
    ("gpu", "load_latency"): 300.0,
    ("tiled", "round_work"): 160.0,
    ("tiled", "store_work"): 60.0,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A copy of `configs/estimates/`, from which nothing has been read yet."""
    folder = tmp_path / "estimates"
    shutil.copytree(constants.FOLDER, folder)
    for module in (constants, fit_estimates):
        monkeypatch.setattr(module, "FOLDER", folder)
    constants.read_constants.cache_clear()
    yield folder
    constants.read_constants.cache_clear()


def timed_by(values, device=GPU):
    set_values(device, values)
    samples = [Sample(p, config, estimate(config, p, device)) for p in PROBLEMS for config in shortlist(p, device)]
    constants.read_constants.cache_clear()
    return samples


def save(samples, path, device=GPU, stamp=fingerprint):
    """A table with each problem's first two samples, and a journal with all."""
    table = Table(device)
    for problem in PROBLEMS:
        (_, config, time_us), second, *_ = (sample for sample in samples if sample.problem == problem)
        others = (RunnerUp(second.config, second.time_us),)
        table.put(Entry(problem, config, time_us, None, stamp(config, problem, device), device.driver, others))
    table.save(path)
    trials = [Trial(p, c, Measurement(Outcome.OK, Timing(us)), stamp(c, p, device)) for p, c, us in samples]
    with Journal(journal_beside(path)) as journal:
        journal.add_all(device, trials)
    return path


def run(*args, status=0):
    result = CliRunner().invoke(fit_estimates.main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    constants.read_constants.cache_clear()  # as in a new process
    return result.output


def test_trials_timed_by_known_constants_give_those_back(tmp_path, folder):
    samples = timed_by(TRUE)
    before = error_factor(samples, GPU)
    output = run(save(samples, tmp_path / "t.json"))

    assert before > 1.3
    assert ["all", f"{len(samples):,}", f"{before:.2f}x", "1.00x"] in map(str.split, output.splitlines())
    assert error_factor(samples, GPU) < 1.005
    assert {constant: values_of(GPU)[constant] for constant in TRUE} == pytest.approx(TRUE, rel=0.1)
    assert tomllib.loads((folder / "some-gpu.toml").read_text()).keys() == REACHED
    assert values_of(replace(GPU, name="Another"))["gpu", "launch_us"] != values_of(GPU)["gpu", "launch_us"]


def test_the_constants_of_a_new_family_are_found(folder, monkeypatch):
    with (folder / constants.FALLBACK).open("a") as file:
        file.write("\n[novel]\nelement_us = 1.0\nunused = 1.0\n")
    config = default_config(Floor(100), GPU)
    family = type(Floor(100).families()[config.family])
    monkeypatch.setattr(family, "estimate", lambda _, c, p, d: p.elements * constants.constants(d)["novel"].element_us)
    samples = [Sample(Floor(size), config, 0.25 * size) for size in SIZES]
    assert fit(samples, GPU) == {("novel", "element_us"): pytest.approx(0.25, rel=0.01)}


def test_without_a_journal_the_table_is_fitted_and_the_rest_of_the_file_is_kept(tmp_path, folder):
    device = replace(GPU, name="NVIDIA H100 80GB HBM3")
    path = save(timed_by(TRUE, device), tmp_path / "t.json", device)
    journal_beside(path).unlink()
    before = values_of(device)
    assert f"{2 * len(PROBLEMS)} winners and runners-up" in run(path)

    after = values_of(device)
    assert after.keys() == before.keys()
    assert {section for section, name in before if after[section, name] != before[section, name]} <= REACHED
    assert after["gpu", "flops_per_byte"] == pytest.approx(TRUE["gpu", "flops_per_byte"], rel=0.1)
    assert "# a multiply-add" in (folder / constants.FALLBACK).read_text()


def test_stale_times_are_not_fitted(tmp_path, folder):
    path = save(timed_by(TRUE), tmp_path / "t.json", stamp=lambda *_: "0" * 16)
    assert "no time of a bundled operator" in run(path, status=1)
    assert not read_samples(Table.load(path), None)
    assert not (folder / "some-gpu.toml").exists()


def test_an_illegal_config_of_a_table_is_passed_over(tmp_path):
    samples = timed_by({})
    samples[1] = samples[1]._replace(config=Config(family="unheard-of"))
    path = save(samples, tmp_path / "t.json", stamp=lambda c, p, d: c.family in p.families() and fingerprint(c, p, d))
    assert len(read_samples(Table.load(path), None)) == 2 * len(PROBLEMS) - 1


def test_a_real_run_is_fitted(cltune, tmp_path, rt):
    path, output = tmp_path / "t.json", tmp_path / "fitted.toml"
    cltune("floor", "--shape", "100000", "--trials", "3", "--table", path)
    config, problem = default_config(Floor(100000), rt.device), Floor(100000)
    before = estimate(config, problem, rt.device)
    assert "3 trials" in run(path, "--output", output)
    assert estimate(config, problem, rt.device) == before

    output.rename(constants.FOLDER / f"{rt.device.slug}.toml")
    constants.read_constants.cache_clear()
    assert estimate(config, problem, rt.device) != before
