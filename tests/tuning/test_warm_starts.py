"""What a search tries first, given a table of other problems."""

from importlib import resources

import pytest

from tuner import MatMul, Table
from tuner.ops.core.context import CallKey
from tuner.table.lookup import Lookup
from tuner.tuning.budget import TimeShare
from tuner.tuning.options import Options
from tuner.tuning.space import Space
from tuner.tuning.store import ResultStore


def test_the_prediction_comes_before_the_nearest_winners(tmp_path):
    shipped = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json")
    lookup, space = Lookup([shipped], shipped.device), Space(Options(), shipped.device, [MatMul(1, 1, 1)])
    for problem in (MatMul(size, 200, 40_000) for size in range(100, 1000, 50)):
        predicted, winners = lookup.choose(problem).config, [entry.config for entry in lookup.neighbours(problem, 4)]
        if predicted not in winners and predicted in space.candidates(problem):
            break
    else:
        pytest.fail("no prediction is a candidate and differs from the nearest winners")
    with ResultStore(tmp_path / "t.json", shipped.device, Options()) as store:
        starts = store.task(CallKey(problem), 1, TimeShare(), fresh=False).starts
    wanted = list(dict.fromkeys((predicted, *winners)))
    assert starts[: len(wanted)] == wanted
