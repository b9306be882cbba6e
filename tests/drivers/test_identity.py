"""What a device is taken for, from its driver's answers alone, and which tables and journals then serve it."""

import json
from dataclasses import replace
from importlib import resources

import pytest

from tests.drivers.profiles import ADRENO, APPLE, INTEL, LAPTOP, MALI, MESA_ADRENO, NVIDIA, RADEON, named
from tuner import InputError, MatMul, Table
from tuner.device.capabilities import Capabilities
from tuner.device.queries import Answers, capabilities, matches, preference, require_usable
from tuner.errors import CltuneWarning
from tuner.export.c_header import c_header
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.choosing.launch_count import launch_cost
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.family import default_config, estimate
from tuner.search.journal import Journal, Trial
from tuner.table.entry import Entry
from tuner.table.finding import default_path, find_tables, shipped_table
from tuner.table.fingerprint import fingerprint
from tuner.table.merge import merge_tables
from tuner.table.table import update_table
from tuner.tuning.fleet import table_paths
from tuner.workloads.sweep import SHAPES, sweep_shapes

PROBLEM = MatMul(64, 64, 64)
SIBLINGS = {
    "adreno": (ADRENO, ADRENO.answering(VERSION="OpenCL 2.0 Adreno(TM) 650")),
    "radeon": (RADEON, RADEON.answering(BOARD_NAME_AMD="AMD Radeon RX 6900 XT")),
}
UPDATES = {
    "mali": (MALI, MALI.answering(VERSION="OpenCL 3.0 v1.r38p1-01eac0")),
    "apple": (APPLE, replace(APPLE, version="OpenCL 1.2 (Apr 15 2023 03:24:33)")),
    "adreno": (ADRENO, ADRENO.answering(DRIVER_VERSION="OpenCL 2.0 QUALCOMM build: commit #4 Compiler E031.41")),
}


def cases(pairs):
    return pytest.mark.parametrize(("one", "other"), [[p.described() for p in v] for v in pairs.values()], ids=pairs)


def entry(device):
    config = default_config(PROBLEM, device)
    return Entry(PROBLEM, config, 9.0, 9.0, fingerprint(config, PROBLEM, device), device.driver)


def released_table(directory, device):
    """As the first release wrote it: under the reported name, and with the keys that it had."""
    keys = json.loads((resources.files("tests.compatibility") / "releases/bc1d11b/table.json").read_bytes())["device"]
    document = Table(device.as_reported, {PROBLEM: entry(device)}).to_json()
    path = directory / f"{device.as_reported.slug}.json"
    path.write_text(json.dumps(document | {"device": {key: document["device"][key] for key in keys}}))
    return path


@pytest.mark.parametrize(
    ("profile", "name"),
    [
        (ADRENO, "QUALCOMM Adreno(TM) 660"),
        (ADRENO.answering(NAME="QUALCOMM Adreno(TM) 660"), "QUALCOMM Adreno(TM) 660"),
        (ADRENO.answering(VERSION="OpenCL 3.0 Qualcomm(R) Adreno(TM) X1-85 GPU"), "QUALCOMM Adreno(TM) X1-85"),
        (RADEON, "AMD Radeon RX 6800 XT (gfx1030)"),
        (RADEON.answering(BOARD_NAME_AMD=""), "gfx1030"),
        (MALI, "Mali-G610 MC6 r0p0"),
    ],
)
def test_the_name_has_the_model(profile, name):
    assert profile.described().name == name
    assert matches(name.split()[-1], [APPLE.described(), profile.described()]) == [1]


@cases(SIBLINGS)
def test_models_that_report_one_name_share_no_table_or_trial(one, other, tmp_path):
    update_table(path := default_path(tmp_path, one), one, [entry(one)])
    assert default_path(tmp_path, other) != path
    with pytest.raises(InputError, match="is a table for"):
        find_tables(path, other)
    with Journal(tmp_path / "j.sqlite") as journal:
        journal.add(one, Trial(PROBLEM, entry(one).config, Measurement(Outcome.OK, Timing(9.0)), ""))
        assert [len(journal.trials(device, PROBLEM)) for device in (one, other)] == [1, 0]


@cases(SIBLINGS)
def test_a_released_table_finds_its_device_and_is_one_models_once_tuned(one, other, tmp_path):
    path = released_table(tmp_path, one)
    for source in (path, tmp_path):
        assert [entry.staleness(one.driver, one) for entry in find_tables(source, one)[0]] == [None]
    assert [default_path(tmp_path, one)] == table_paths(tmp_path, [one]) == [path]
    assert [path.stem for path in table_paths(tmp_path, [one, other])] == [one.slug, other.slug]
    with pytest.raises(InputError, match="cannot be merged"):
        merge_tables({"released": Table.load(path), "one": Table(one), "other": Table(other)})
    assert merge_tables({"released": Table.load(path), "one": Table(one)}).device == one

    update_table(path, one, [])
    assert (len(Table.load(path)), default_path(tmp_path, one)) == (1, path)
    assert default_path(tmp_path, other) != path


@cases(SIBLINGS)
def test_a_released_journal_resumes_and_c_programs_still_get_the_reported_name(one, other, tmp_path):
    with Journal(tmp_path / "j.sqlite") as journal:
        journal.add(one.as_reported, Trial(PROBLEM, entry(one).config, Measurement(Outcome.OK, Timing(9.0)), ""))
        assert len(journal.trials(one, PROBLEM)) == 1
    assert f'"{other.reported_name}", "{one.vendor}"' in c_header(one, [(PROBLEM, entry(one).config)])


@cases(UPDATES)
def test_a_driver_update_makes_entries_stale(one, other):
    assert one.is_model(other)
    assert entry(one).staleness(one.driver, one) is None
    assert "driver" in entry(one).staleness(other.driver, other)
    assert merge_tables({"new": Table(other), "old": Table(one)}).device.driver == other.driver


def test_a_released_table_of_a_driver_whose_release_it_does_not_know_still_runs(tmp_path):
    mali = MALI.described()
    with pytest.warns(CltuneWarning, match="tuned with the driver 3.0, and this is 3.0 v1.r32p1"):
        [table] = find_tables(released_table(tmp_path, replace(mali, driver="3.0")), mali)
    assert PROBLEM in table.entries


def test_an_h100_is_described_as_its_shipped_table_has_it():
    answers = NVIDIA | named("NVIDIA H100 80GB HBM3", "NVIDIA Corporation", "OpenCL 3.0 CUDA", "580.178.04", 132, 1980)
    h100 = replace(LAPTOP, devices=(answers,)).described()
    for key in ("name", "vendor", "driver", "kind", "compute_units", "clock_mhz", "lanes"):
        assert getattr(h100, key) == getattr(shipped_table(h100).device, key)


@pytest.mark.parametrize("profile", [ADRENO, MALI, MESA_ADRENO, MALI.answering(MAX_CLOCK_FREQUENCY=0)])
def test_false_clock_rates_and_compute_units_still_give_a_sweep_and_a_phones_estimates(profile):
    device, problem = profile.described(), MatMul(1024, 1024, 1024)
    assert len(sweep_shapes(device)) == SHAPES["gpu"]
    assert 1e3 < estimate(default_config(problem, device), problem, device) < 2e5  # 10 to 2,000 GFLOPS


def test_each_kind_of_gpu_has_its_own_constants_and_a_fitted_devices_come_first():
    gpus = [profile.described() for profile in (MALI, ADRENO, APPLE, RADEON, LAPTOP)] + [LAPTOP.described(1)]
    assert len({constants(gpu)["gpu"].flops_per_byte for gpu in gpus}) == len(gpus)
    assert constants(MESA_ADRENO.described()) == constants(ADRENO.described())
    assert constants(replace(gpus[0], name="NVIDIA H100 80GB HBM3")) == constants(gpus[-1])
    assert constants(replace(gpus[4], kind="cpu")) == constants(gpus[-1])


def test_a_launchs_cost_is_nominal_until_it_is_measured_and_no_part_of_an_identity(tmp_path):
    stored = Table.load(released_table(tmp_path, MALI.described())).device
    measured = replace(stored, launch_us=3)
    assert launch_cost(stored) > launch_cost(LAPTOP.described(1)) > launch_cost(measured) == 3
    assert (measured, hash(measured)) == (stored, hash(stored))


@pytest.mark.parametrize("integrated", [INTEL, INTEL | {"MAX_COMPUTE_UNITS": 32, "MAX_CLOCK_FREQUENCY": 1450}])
def test_a_laptops_own_gpu_comes_before_the_integrated_one(integrated):
    laptop = replace(LAPTOP, devices=(integrated, NVIDIA))
    cpu = Capabilities("cpu", kind="cpu", compute_units=256, lanes=32, clock_mhz=4000)
    ranked = sorted([cpu, laptop.described(0), laptop.described(1)], key=preference)
    assert [listed.name for listed in ranked] == [NVIDIA["NAME"], INTEL["NAME"], "cpu"]


def test_a_device_without_long_comes_last_and_is_refused_with_the_cause():
    require_usable(MESA_ADRENO.described())
    device = MESA_ADRENO.answering(EXTENSIONS="").described()
    assert preference(device) > preference(Capabilities("cpu", kind="cpu"))
    with pytest.raises(InputError, match="64-bit integers"):
        require_usable(device)


def test_a_driver_that_answers_nothing_is_still_described():
    assert capabilities(Answers({}, {})).peak_flops_per_us > 0
