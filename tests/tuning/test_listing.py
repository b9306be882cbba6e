"""Spaces that other processes list."""

from contextlib import closing
from dataclasses import replace

from tuner import Floor, MatMul, tune
from tuner.measure.machines import Machine
from tuner.ops.core.family import estimate
from tuner.tuning import scheduler
from tuner.tuning.listing import Listers
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener
from tuner.tuning.space import Space


def test_another_process_lists_what_this_one_would(rt, tmp_path):
    problems = [MatMul(40, 50, 60), Floor(1000), MatMul(40, 50, 60)]
    space = Space(Options(), rt.device, problems)
    with closing(Listers(problems, rt.device, 1, tmp_path)) as listers:
        for problem in problems:
            expected = [(repr(config), estimate(config, problem, rt.device)) for config in space.candidates(problem)]
            assert [(repr(config), time_us) for config, time_us in listers.take(problem).items()] == expected
        assert listers.take(Floor(7)) is None


def test_with_a_gpu_and_many_cores_the_tuner_lists_no_space_itself(rt, monkeypatch, tmp_path):
    monkeypatch.setattr(Machine, "describe", lambda *_: replace(rt.device, kind="gpu"))
    monkeypatch.setattr(scheduler, "host_cores", lambda: 4)
    monkeypatch.delattr(Space, "candidates")
    results = tune([Floor(1000), Floor(2000)], listener=Listener(), trials=2, workers=1, table=tmp_path / "t.json")
    assert [(sum(result.trials.values()), result.candidates > 2) for result in results] == [(2, True)] * 2
