"""What the final comparison stores beside the winner."""

from concurrent.futures import Future
from dataclasses import replace

from tuner import MatMul, Table, tune
from tuner.export.records import read_trials
from tuner.measure.pool import Pool
from tuner.tuning import finals
from tuner.tuning.progress import Listener


def test_a_device_that_slows_down_for_the_finals_leaves_the_runners_up_behind_the_winner(tmp_path, monkeypatch):
    start_race = Pool.start_race

    def slowed(*arguments, **options):
        timings, raced = Future(), start_race(*arguments, **options)
        timings.set_result([replace(true, time_us=1000 * true.time_us) for true in raced.result()])
        return timings

    monkeypatch.setattr(Pool, "start_race", slowed)
    monkeypatch.setattr(finals, "FINALISTS", 1)
    problem = MatMul(48, 48, 48)
    tune(problem, listener=Listener(), trials=10, set={"family": ["direct", "packed"]}, table=tmp_path / "t.json")

    table = Table.load(tmp_path / "t.json")
    entry, trials = table.entries[problem], read_trials(table, tmp_path / "t.journal.sqlite")[problem]
    assert {measured.config.family for measured in (entry, *entry.runners_up)} == {"direct", "packed"}
    assert entry.time_us > 10 * min(trial.measurement.time_us for trial in trials)
    assert min(runner_up.time_us for runner_up in entry.runners_up) >= entry.time_us
