"""The last round on a whole model. Its kernels run, and the test says how long each config takes."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.tuning.test_calls import saved_model
from tuner import Table
from tuner.device.backend import Elapsed
from tuner.graph.choices import default_for
from tuner.measure.machines import Machine
from tuner.ops.core.family import shortlist
from tuner.table.entry import Entry, RunnerUp
from tuner.tuning.models.last_round import LastRound
from tuner.tuning.options import Options
from tuner.tuning.store import ResultStore
from tuner.workloads import read_workloads


class Priced:
    """A backend on which a bound plan takes what `price` says of its launches."""

    def __init__(self, backend, price):
        self.backend, self.price = backend, price

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def time(self, bound, count, delay=None):
        elapsed = self.backend.time(bound, count, delay)
        us = count * self.price([(step.program, step.global_size) for step in bound.executable.plan.steps])
        return (lambda: Elapsed(us, us)) if us else elapsed


@pytest.fixture
def last_round(rt, tmp_path):
    """Takes the microseconds in the model of the default, the winner and the runner-up. Gives the one that stays."""
    nodes, weights = "p = MatMul(x, w) y = Relu(p)", np.ones((32, 32), np.float32)
    [model] = read_workloads([saved_model(tmp_path / "m.onnx", nodes, w=weights)]).runnable
    [key], machine, path = model.calls, Machine(), tmp_path / "t.json"

    def marker(config):
        return (last := key.plan(config, rt.device).steps[-1]).program, last.global_size

    distinct = {}
    for config in (default_for(key, rt.device), *shortlist(key.problem, rt.device)):
        distinct.setdefault(marker(config), config)
    configs = dict(zip(("default", "winner", "runner-up"), distinct.values(), strict=False))

    def run(*times, ends_at=math.inf, **fields):
        prices = dict(zip(distinct, times, strict=False))
        others = (RunnerUp(configs["runner-up"], 11, close=True), RunnerUp(configs["default"], 20))
        entry = Entry(key.problem, configs["winner"], 10, 20, runners_up=others, context=key.context)
        with ResultStore(path, rt.device, Options()) as store:
            store.put(replace(entry, **fields))
        with ResultStore(path, rt.device, Options()) as store, machine.backend(machine.choose()) as backend:
            priced = Priced(backend, lambda launches: sum(prices.get(launch, 0) for launch in launches))
            result = LastRound(model, store, priced, None, set()).run(ends_at)
        [stored] = Table.load(path)
        assert result.plan.steps[0].choice.config == stored.config
        assert {config for config, _ in stored.timed} == set(configs.values())
        return next(name for name, config in configs.items() if config == stored.config), result

    return run


def test_a_runner_up_that_is_faster_in_the_model_wins(last_round):
    kept, result = last_round(300, 200, 150)
    assert (kept, result.time_us, result.default_time_us, result.changed) == ("runner-up", 150, 300, 1)


def test_a_gain_within_the_noise_changes_nothing(last_round):
    kept, result = last_round(300, 200, 199)
    assert (kept, result.time_us, result.changed, result.reverted) == ("winner", 200, 0, False)


@pytest.mark.parametrize("ends_at", [math.inf, 0])
def test_a_table_that_slows_its_model_gets_the_defaults_even_with_no_time_left(last_round, ends_at):
    kept, result = last_round(300, 303, 400, ends_at=ends_at)
    assert (kept, result.time_us, result.default_time_us) == ("default", 300, 300)


def test_the_winner_of_a_narrowed_space_stays_and_is_reported_as_slower(last_round):
    kept, result = last_round(300, 400, 150, narrowed=True)
    assert (kept, result.time_us, result.default_time_us) == ("winner", 400, 300)
