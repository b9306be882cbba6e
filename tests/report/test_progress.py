"""A job's progress in a log and on a terminal, by a clock of the test's own."""

import re

import pytest

from tuner import Floor
from tuner.measure.outcome import Outcome
from tuner.report.live import LiveListener
from tuner.tuning.progress import Result, Standing

PROBLEMS, TRIALS = 60, 10


def run_job(monkeypatch, budget):
    """Each trial takes a second."""
    now = [0.0]
    monkeypatch.setattr("tuner.report.live.time.monotonic", lambda: now[0])
    with LiveListener(budget) as listener:
        for number in range(1, PROBLEMS + 1):
            listener.started(problem := Floor(number), number, PROBLEMS)
            for done in range(1, TRIALS + 1):
                now[0] += 1
                listener.progressed(Standing(problem, {Outcome.OK: done}, TRIALS, 1.0, None))
            listener.notice(f"The timings of {problem} scatter by {number}%.")
            listener.finished(Result(problem, {"family": "any"}, 1.0, 1.0, {Outcome.OK: TRIALS}, 0))


@pytest.mark.parametrize("budget", [None, 5, 600, 3600])
def test_a_log_has_few_lines_with_the_whole_job_and_its_time_left(monkeypatch, capsys, budget):
    run_job(monkeypatch, budget)
    log = capsys.readouterr().err
    assert len(log.splitlines()) <= 20
    estimates = re.findall(r"\d+/60 problems done, (\d{3}) trials, (\d+) min left", log)
    assert estimates
    assert all(abs(60 * int(left) - (PROBLEMS * TRIALS - int(trials))) <= 30 for trials, left in estimates)
    assert (log.count("scatter"), "59 notices like those above" in log) == (1, True)


def test_a_terminal_has_one_line_that_is_redrawn(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    run_job(monkeypatch, None)
    shown = capsys.readouterr().err
    assert "60/60 problems done, 600 trials" in shown
    assert shown.count("\n") <= 3
