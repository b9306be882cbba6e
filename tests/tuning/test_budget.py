"""How `--time` is shared, and what becomes of the trials that are under way when a share is spent."""

import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.measure.test_faulty_candidates import FaultyMatMul, trials_of
from tuner import Floor, MatMul, Table, tune
from tuner.device.discovery import choose_device
from tuner.measure import pool
from tuner.measure.limits import Limits, Ticket, WithdrawnError
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.measure.pool import Pool
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.family import default_config, make_plan
from tuner.tuning.budget import Budget, smoothed, time_share
from tuner.tuning.problem_run import case_store
from tuner.tuning.progress import Listener

PROBLEMS = [MatMul(32, 32, k) for k in (16, 24, 32)]


@pytest.fixture
def workers(monkeypatch):
    """Every worker process that was started. One that only probes the device is never `loaded`."""
    started = []

    class Counted(pool.WorkerProcess):
        def __init__(self, directory):
            super().__init__(directory)
            started.append(self)

    monkeypatch.setattr(pool, "WorkerProcess", Counted)
    return started


@settings(max_examples=200)
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=3), st.floats(-10, 1e4), st.floats(0, 30))
def test_no_trial_is_allowed_past_the_commands_end(claims, seconds_left, finals_seconds):
    share = time_share(PROBLEMS[0], dict(zip(PROBLEMS, claims, strict=False)), seconds_left, finals_seconds)
    assert min(share.seconds, share.grace) >= 0
    assert share.seconds + share.grace <= max(seconds_left, 0)


def test_a_short_share_of_a_long_budget_has_time_for_a_build_to_finish():
    share = time_share(PROBLEMS[0], dict(zip(PROBLEMS, (1, 20, 20), strict=True)), 90, 1.0)
    assert share.seconds < 2 < share.grace


def test_one_slow_ending_does_not_starve_the_next_problem():
    waiting = dict.fromkeys(PROBLEMS, 1.0)
    assert time_share(PROBLEMS[0], waiting, 9, 3.5).seconds == 0
    assert time_share(PROBLEMS[0], waiting, 9, smoothed(1.0, 3.5)).seconds > 1


def test_one_search_ends_on_a_guess_of_what_finals_take_and_the_others_wait_for_the_truth():
    budget = Budget(dict.fromkeys(range(30), 1.0), time.monotonic() + 300)
    for key in range(30):
        budget.open(key, 0.0)
    budget.trial_took(20.0, 20.0)
    assert budget.seconds_left(4) < 0
    budget.close(0)
    assert budget.seconds_left(4) > 0
    budget.finals_took(50.0)
    assert budget.seconds_left(4) < 0


def test_a_call_that_takes_next_to_none_of_the_time_stops_soon_after_its_last_gain(monkeypatch, tmp_path):
    def equally_fast(*_, **__):
        measured = Future()
        measured.set_result(Measurement(Outcome.OK, Timing(5.0)))
        return measured

    monkeypatch.setattr(Pool, "measure", equally_fast)
    counts = {CallKey(problem, Context()): count for problem, count in zip(PROBLEMS, (10**4, 1), strict=False)}
    heavy, light = tune(counts, listener=Listener(), set={"family": "direct"}, workers=1, table=tmp_path / "t.json")
    assert (sum(heavy.trials.values()) > 70, sum(light.trials.values())) == (True, 11)


def spend_shares(monkeypatch, grace):
    """Each problem's search ends once its first trials are under way."""
    monkeypatch.setattr(Budget, "seconds_left", lambda *_, **__: 0.0)
    monkeypatch.setattr(Budget, "close", lambda *_: time.monotonic() + grace)


def test_trials_that_outlast_a_share_finish_and_their_workers_serve_the_next_problem(workers, monkeypatch, tmp_path):
    spend_shares(monkeypatch, grace=600)
    results = tune(PROBLEMS, listener=Listener(), set={"family": "direct"}, workers=2, table=tmp_path / "t.json")
    assert sum(results[0].trials.values()) >= 2
    assert all(result.config for result in results)
    assert sum(bool(worker.loaded) for worker in workers) <= 2


@pytest.mark.usefixtures("cpu_only")
def test_a_trial_that_outlasts_the_grace_is_abandoned_without_blame(rt, workers, monkeypatch, tmp_path):
    spend_shares(monkeypatch, grace=5)
    problem, table = FaultyMatMul(16, 16, 512), tmp_path / "t.json"
    [result] = tune(problem, listener=Listener(), set={"fault": ["none", "hang"]}, workers=2, table=table)
    assert result.config.fault == "none"
    assert list(trials_of(problem, rt, table)) == ["none"]
    assert sum(bool(worker.loaded) for worker in workers) <= 2


def test_a_search_outlasts_a_lack_of_time_that_later_problems_prove_wrong(monkeypatch, tmp_path):
    class Counting(Listener):
        def progressed(self, standing):
            tried.add(standing.problem)

    tried, counts = set(), {Floor(2048): 10**7, Floor(1024): 1, Floor(4096): 1}
    monkeypatch.setattr(Budget, "seconds_left", lambda *_, **__: 100.0 * (len(tried) >= len(counts) - 1))
    heaviest, *_ = tune(counts, listener=Counting(), trials=5, workers=1, table=tmp_path / "t.json")
    assert sum(heaviest.trials.values()) == 5


def test_a_budget_that_is_spent_at_once_still_gives_each_problem_a_winner(cltune, tmp_path):
    (tmp_path / "w.csv").write_text("m,n,k\n32,32,16\n32,32,24\n")
    results = json.loads(cltune("run", "w.csv", "--time", "0.001", "--table", "t.json", "--json").stdout)["results"]
    assert [sum(result["trials"].values()) for result in results] == [1, 1]
    assert all(result["config"] for result in results)


def test_a_withdrawn_candidate_is_not_run_and_its_worker_serves_the_next(rt, workers):
    problem = Floor(1000)
    plan = make_plan(default_config(problem, rt.device), problem.dense_call(), rt.device)
    with pool.Pool(choose_device(), rt.device, workers=1) as device:
        cases = case_store(problem, device, seed=0)
        with pytest.raises(WithdrawnError):
            device.measure(cases, plan, Limits(120), ticket=Ticket(withdrawn=True)).result()
        assert not workers[0].loaded
        assert device.measure(cases, plan, Limits(120), ticket=Ticket()).result().timing
        assert workers[0].loaded


def test_every_problem_has_a_trial_before_the_heaviest_gets_most_of_the_rest(tmp_path, monkeypatch):
    class Interrupting(Listener):
        def progressed(self, standing):
            order.append(standing.problem.elements)
            if len(order) == 7:
                raise KeyboardInterrupt

    def once_all_are_listed(*arguments, **options):
        measurement = measure(*arguments, **options)
        return ThreadPoolExecutor(1).submit(lambda: all_listed.wait(60) and measurement.result())

    def counted(budget, problem, *arguments):
        open_problem(budget, problem, *arguments)
        listed.append(problem)
        if len(listed) == len(counts):
            all_listed.set()

    open_problem, listed = Budget.open, []
    monkeypatch.setattr(Budget, "open", counted)
    measure, all_listed, order, table = Pool.measure, threading.Event(), [], tmp_path / "t.json"
    monkeypatch.setattr(Pool, "measure", once_all_are_listed)
    counts = {Floor(1024): 1, Floor(2048): 10**7, Floor(4096): 1}
    with pytest.raises(KeyboardInterrupt):
        tune(counts, listener=Interrupting(), workers=1, table=table)
    assert (sorted(order[:3]), order[3:]) == ([1024, 2048, 4096], [2048] * 4)
    assert Table.load(table).entries.keys() == counts.keys()
