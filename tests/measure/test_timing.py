"""The timer's rules, on runs whose event times are made up."""

import itertools
from types import SimpleNamespace

import pytest

from tuner.device.capabilities import Capabilities
from tuner.measure.timing import Clock


class Run:
    batchable = False

    def __init__(self, time_us):
        self.time_us, self.calls = time_us, 0

    def enqueue(self, wait_for=None):
        self.calls += 1
        return [SimpleNamespace(wait=lambda: None, profile=SimpleNamespace(start=0, end=self.time_us * 1000))]


@pytest.fixture
def clock():
    return Clock(SimpleNamespace(device=Capabilities("cpu", kind="cpu")))


def test_a_candidate_three_times_slower_than_the_best_gets_no_repeats(clock):
    slow, close = Run(40), Run(20)
    assert clock.time(slow, first_us=40, best_us=10).time_us == 40
    assert clock.time(close, first_us=20, best_us=10).time_us == 20
    assert slow.calls == 1
    assert close.calls > 3


@pytest.mark.parametrize(
    ("first_us", "warm_us", "best_us", "repeated"),
    [(900, 900, 600, False), (700, 700, 600, True), (650, 900, 600, True), (90, 90, 60, True)],
)
def test_on_a_gpu_two_long_runs_far_behind_the_best_are_enough(monkeypatch, first_us, warm_us, best_us, repeated):
    monkeypatch.setattr("tuner.measure.timing.Starter", lambda executor: None)
    monkeypatch.setattr("tuner.measure.timing.time", SimpleNamespace(perf_counter=itertools.count().__next__))
    run, clock = Run(warm_us), Clock(SimpleNamespace(device=Capabilities("gpu", kind="gpu")))
    assert clock.time(run, first_us, best_us).time_us == warm_us
    assert (run.calls > 1) == repeated


@pytest.mark.parametrize("time_us", [0, 1e12])
def test_event_times_that_cannot_be_true_give_way_to_the_host_clock(clock, time_us):
    timing = clock.time(Run(time_us), first_us=1, best_us=1e9)
    assert timing.host_clock
    assert 0 < timing.time_us < 1e9
