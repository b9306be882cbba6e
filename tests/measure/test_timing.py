"""The timer's rules, on runs whose event times are made up."""

from types import SimpleNamespace

import pytest

from tuner.device.backend import Elapsed
from tuner.device.capabilities import Capabilities
from tuner.measure.clocks.races import pooled, wants_another
from tuner.measure.clocks.timing import Clock
from tuner.measure.outcome import Timing


class Run:
    batchable, length = False, 1

    def __init__(self, time_us):
        self.time_us, self.calls = time_us, 0

    def time(self, count, delay):
        self.calls += 1
        return lambda: Elapsed(host_us=5000 if delay else 1000, device_us=self.time_us)


def clock_of(kind):
    handles = dict.fromkeys(("build", "allocate", "bind"), lambda *_: object())
    handles["time"] = lambda *_: lambda: Elapsed(520, 500)  # the fixed kernel, at a steady clock rate
    return Clock(SimpleNamespace(describe=lambda: Capabilities(kind, kind=kind), **handles))


@pytest.fixture
def clock():
    return clock_of("cpu")


def test_a_candidate_three_times_slower_than_the_best_gets_no_repeats(clock):
    slow, close = Run(40), Run(20)
    assert clock.time(slow, first_us=40, best_us=10).time_us == 40
    assert clock.time(close, first_us=20, best_us=10).time_us == 20
    assert slow.calls == 1
    assert close.calls > 3


@pytest.mark.parametrize(("time_us", "repeated"), [(11, False), (9, True)])
def test_a_candidate_that_spills_gets_repeats_only_if_one_run_is_the_best(time_us, repeated):
    run = Run(time_us)
    assert clock_of("gpu").time(run, time_us, best_us=10, spills=True).time_us == time_us
    assert (run.calls > 1) == repeated


@pytest.mark.parametrize(
    ("first_us", "warm_us", "best_us", "repeated"),
    [(900, 900, 600, False), (700, 700, 600, True), (650, 900, 600, True), (90, 90, 60, True)],
)
def test_on_a_gpu_two_long_runs_far_behind_the_best_are_enough(first_us, warm_us, best_us, repeated):
    run, clock = Run(warm_us), clock_of("gpu")
    assert clock.time(run, first_us, best_us).time_us == warm_us
    assert (run.calls > 1) == repeated


@pytest.mark.parametrize("time_us", [0, 1e12])
def test_event_times_that_cannot_be_true_give_way_to_the_host_clock(clock, time_us):
    timing = clock.time(Run(time_us), first_us=1, best_us=1e9)
    assert timing.host_clock
    assert 0 < timing.time_us < 1e9


def test_the_host_clock_never_counts_the_delay_kernel():
    assert clock_of("gpu").race([Run(10), Run(0)]) == [Timing(1000, host_clock=True)] * 2


@pytest.mark.parametrize("late_us", [40, 3300])
def test_on_a_gpu_one_late_run_is_not_taken_for_a_short_plans_time(late_us):
    class LateOnce(Run):
        def time(self, count, delay):
            self.time_us = 5 if self.calls else late_us
            return super().time(count, delay)

    clock, slow = clock_of("gpu"), Run(40)
    assert clock.time(LateOnce(5), first_us=2500, best_us=6).time_us == 5
    assert clock.time(slow, first_us=40, best_us=6).time_us == 40
    assert slow.calls == 3


def test_races_are_repeated_while_they_scatter_and_one_odd_race_does_not_move_their_ratio():
    steady, noisy = (Timing(80, 0.005), Timing(100)), (Timing(80, 0.05), Timing(100))
    asked = ([], 0), ([steady], 0), ([noisy] * 3, 0.3), ([noisy] * 3, 3), ([noisy] * 15, 0.3)
    assert [wants_another(races, seconds) for races, seconds in asked] == [True, False, True, False, False]
    own, usual = pooled([noisy, (Timing(160), Timing(200)), (Timing(300), Timing(110))])
    assert own.time_us / usual.time_us == pytest.approx(0.8)


def test_on_a_gpu_a_candidate_that_can_be_no_finalist_gets_fewer_repeats():
    clock, behind, close = clock_of("gpu"), Run(12), Run(11)
    assert [clock.time(run, run.time_us, best_us=10).time_us for run in (behind, close)] == [12, 11]
    assert (behind.calls, close.calls) == (3, 6)
