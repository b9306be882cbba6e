"""Journals, tables and recorded spaces of other devices, as `--prior` reads them."""

import sqlite3

import pytest

from tests.custom.conftest import write_scale_files
from tuner import InputError, MatMul, Table, tune, tune_kernel
from tuner.device.capabilities import Capabilities
from tuner.errors import CltuneWarning
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.user_kernel import Kernel
from tuner.search.journal import Journal, Trial, journal_beside
from tuner.table.entry import Entry, RunnerUp
from tuner.tuning.priors import PriorFiles, leading_configs

pytestmark = pytest.mark.filterwarnings("ignore::tuner.errors.CltuneWarning")

PHONE, TABLET = Capabilities("a phone"), Capabilities("a tablet")
SMALL, LARGE = MatMul(24, 24, 24), MatMul(2048, 2048, 2048)
FAST, SLOW = (SMALL.families()["direct"].config(m0=m0, n0=4, k0=2) for m0 in (3, 5))


def journal_of(path, *rows):
    with Journal(path) as journal:
        for device, problem, config, us in rows:
            measurement = Measurement(Outcome.OK, Timing(us)) if us else Measurement(Outcome.BUILD_ERROR)
            journal.add(device, Trial(problem, config, measurement, "stale"))
    return path


def leaders(path, problem):
    return list(leading_configs(PriorFiles([path]).for_problem(problem), problem))


def tried(table, problem, device):
    with Journal(journal_beside(table)) as journal:
        return [trial.config for trial in journal.trials(device, problem)]


def test_the_nearest_shape_leads_whatever_its_time(tmp_path):
    rows = ((SMALL, FAST, 1), (SMALL, SLOW, 2), (LARGE, FAST, 900), (LARGE, SLOW, 800))
    path = journal_of(tmp_path / "j", *((PHONE, *row) for row in rows))
    assert leaders(path, MatMul(32, 32, 32)) == [FAST]
    assert leaders(path, MatMul(1000, 1000, 1000, dtype="float16")) == [SLOW]


def test_each_device_of_a_journal_is_a_prior(tmp_path):
    rows = ((PHONE, SMALL, FAST, 1), (PHONE, SMALL, SLOW, 2), (TABLET, SMALL, FAST, None), (TABLET, SMALL, SLOW, 9))
    assert leaders(journal_of(tmp_path / "j", *rows), SMALL) == [FAST, SLOW]


@pytest.mark.parametrize("kind", ["journal", "table"])
def test_another_devices_winner_is_tried_first_and_its_file_stays(tmp_path, kind):
    path, other = tmp_path / "prior", MatMul(32, 24, 24)
    if kind == "journal":
        journal_of(path, (PHONE, other, SLOW, 2e-3), (PHONE, other, FAST, 1e-3))
    else:
        Table(PHONE, {other: Entry(other, FAST, 1e-3, runners_up=(RunnerUp(SLOW, 2e-3),))}).save(path)
    before, values = path.read_bytes(), {"family": "direct", "m0": [1, 2, 3, 4, 5], "n0": 4, "k0": 2}
    values |= {name: FAST[name] for name in ("group_m", "group_n")}
    [result] = tune(SMALL, table=tmp_path / "t.json", trials=1, prior=[path], set=values)
    assert result.config == FAST
    assert result.time_us > 0.01, "only this device's times count"
    assert path.read_bytes() == before


def test_a_users_kernel_learns_from_another_tuners_space(tmp_path, rt):
    spec = write_scale_files(tmp_path, ("[8, 16]", "[1, 2, 4, 8]"), ("[1, 4]", "[1, 2, 3, 4]"))
    (path := tmp_path / "theirs.csv").write_text("GROUP,ITEMS,time_ms\n8,1,5\n2,3,1\n4,4,3\n")
    [result] = tune_kernel(spec, table=tmp_path / "t.json", trials=2, prior=[path])
    assert {"family": "scale", "GROUP": 2, "ITEMS": 3} in map(
        dict, tried(tmp_path / "t.json", result.problem, rt.device)
    )


def test_a_prior_of_other_work_is_passed_over_with_a_warning(tmp_path):
    path = journal_of(tmp_path / "j", (PHONE, Kernel("blur", (("n", 8),)), FAST, 1), (PHONE, SMALL, FAST, None))
    with pytest.warns(CltuneWarning, match="passed over: it has no time for this operator"):
        [result] = tune(SMALL, table=tmp_path / "t.json", trials=1, prior=[path])
    assert result.config


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing", None, "No such file"),
        ("empty.csv", b"", "no header"),
        ("notes.json", b'{"a": 1}', "neither"),
        ("cut.json", b'{"format": 1, "entries": [', "damaged"),
        ("cut.sqlite", b"SQLite format 3\0" + bytes(40), "--prior"),
        ("other.sqlite", "CREATE TABLE t (x)", "another program's"),
    ],
)
def test_an_unreadable_prior_is_refused_before_any_file_is_made(tmp_path, name, content, cause):
    path = tmp_path / name
    if isinstance(content, str):
        sqlite3.connect(path).executescript(content).connection.close()
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        tune(SMALL, table=tmp_path / "t.json", trials=1, prior=[path])
    assert set(tmp_path.iterdir()) <= {path}
