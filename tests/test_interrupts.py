"""Ctrl-C is handled only where no lock is held."""

import signal
import time
from concurrent.futures import Future, wait

import pytest

from tuner import Floor, interrupts, tune
from tuner.device.builds.building import build_all
from tuner.interrupts import deferred_interrupts
from tuner.measure.limits import awaited
from tuner.plan.plan import Program
from tuner.tuning.progress import Listener


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def interrupt_each_wait(monkeypatch, module):
    """Gives the list of the waits that went on to their end."""
    ended = []

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        ended.append(wait(*args))
        return ended[-1]

    monkeypatch.setattr(f"{module}.wait", interrupted)
    return ended


def test_tuning_is_interrupted_after_its_wait_for_futures(monkeypatch, tmp_path):
    ended = interrupt_each_wait(monkeypatch, "tuner.tuning.scheduler")
    with pytest.raises(KeyboardInterrupt):
        tune(Floor(1000), listener=Listener(), trials=2, workers=1, table=tmp_path / "t.json")
    assert len(ended) == 1


def test_so_is_the_wait_for_one_future(monkeypatch):
    ended = interrupt_each_wait(monkeypatch, "tuner.measure.limits")
    with pytest.raises(KeyboardInterrupt):
        awaited(Future(), lambda: None)
    assert len(ended) == 1


def test_so_is_building_and_the_queued_programs_are_left(monkeypatch):
    ended, built = interrupt_each_wait(monkeypatch, "tuner.device.builds.building"), []

    def build(program):
        time.sleep(0.1)
        built.append(program)

    with pytest.raises(KeyboardInterrupt):
        build_all(build, [Program(f"// {number}") for number in range(300)], threads=1)
    assert len(ended) == 1
    assert len(built) < 300


def test_a_signal_is_not_lost_at_the_end_of_the_block():
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        signal.raise_signal(signal.SIGINT)


def test_a_further_signal_does_not_wait_for_a_block_that_is_stuck(monkeypatch):
    survived = []

    def stuck():
        for patience in (60, 60, -1):
            monkeypatch.setattr(interrupts, "PATIENCE_SECONDS", patience)
            signal.raise_signal(signal.SIGINT)
            survived.append(patience)

    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        stuck()
    assert survived == [60, 60]
