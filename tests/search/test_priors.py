"""Learning from other devices, on made-up spaces that are rugged, so that a search needs many trials alone."""

import itertools
import json
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from tuner.search import SAMPLERS
from tuner.search.recorded import RecordedSpace
from tuner.search.replay import fraction_of_optimum, replay

CONFIGS = tuple(dict(zip(("X", "Y", "Z"), values, strict=True)) for values in itertools.product(range(1, 13), repeat=3))


def device(seed):
    """All devices share most of the ruggedness, and have their own unit of time."""
    rugged = np.random.default_rng(0).normal(0, 0.4, len(CONFIGS))
    own = np.random.default_rng(seed).normal(seed, 0.05, len(CONFIGS))
    bowl = [(abs(config["X"] - 9) + abs(config["Y"] - 3)) / 8 for config in CONFIGS]
    return RecordedSpace(CONFIGS, tuple(np.exp(bowl + rugged + own).tolist()))


HERE, THERE = device(1), device(2)
REVERSED = replace(THERE, times=tuple(1 / time for time in THERE.times))


def reached(priors, trials, space=HERE, **options):
    runs = (replay(space, trials=trials, seed=seed, parallel=6, priors=priors, **options) for seed in range(4))
    return fmean(fraction_of_optimum(space, run) for run in runs)


def part(space, keep):
    kept = [(config, time) for config, time in zip(space.candidates, space.times, strict=True) if keep(config)]
    return RecordedSpace(*zip(*kept, strict=True))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_prior_leads_to_the_optimum_in_a_few_trials(sampler):
    assert reached([THERE], 12, sampler=sampler) > 0.95
    assert reached([], 12, sampler=sampler) < 0.7


def test_a_misleading_prior_is_soon_outvoted():
    slowest = set(np.argsort(HERE.times)[-len(CONFIGS) // 10 :])
    assert len(slowest.intersection(replay(HERE, trials=50, parallel=6, priors=[REVERSED]).rows[12:])) <= 3
    assert reached([REVERSED], 50) >= reached([], 50)


def test_a_good_prior_is_followed_beside_a_misleading_one():
    assert reached([REVERSED, THERE], 25) > 0.95


def test_a_prior_only_orders_the_trials():
    space = part(HERE, lambda config: config["Z"] == 1 and config["Y"] < 5)
    failures = replace(THERE, times=(1.0, *[None] * (len(CONFIGS) - 1)))
    assert sorted(replay(space, trials=100, priors=[failures, REVERSED]).rows) == list(range(48))


def test_parameters_match_however_they_are_spelled_and_others_are_ignored():
    configs = ({name.lower(): value for name, value in config.items()} | {"unroll": 4} for config in CONFIGS)
    assert reached([replace(THERE, candidates=tuple(configs))], 12) > 0.95


def test_values_that_the_prior_lacks_are_judged_by_their_neighbours():
    smooth = replace(HERE, times=tuple(1 + sum(abs(value - 8) for value in config.values()) for config in CONFIGS))
    even, odd = (part(smooth, lambda config, rest=rest: config["X"] % 2 == rest) for rest in (0, 1))
    assert reached([odd], 4, even) == 1


def test_a_prior_speaks_only_for_its_own_family():
    named = [tuple({"family": family} | config for config in CONFIGS) for family in "ab"]
    space = RecordedSpace(named[0] + named[1], HERE.times * 2)
    [row] = replay(space, trials=1, priors=[replace(THERE, candidates=named[1])]).rows
    assert row == len(CONFIGS) + np.argmin(THERE.times)


def test_replay_takes_priors_and_passes_over_an_unrelated_one(cltune, tmp_path):
    for name, space in (("here", HERE), ("there", THERE)):
        rows = (",".join(map(str, (*config.values(), time))) for config, time in zip(CONFIGS, space.times, strict=True))
        (tmp_path / f"{name}.csv").write_text("\n".join(("X,Y,Z,time_ms", *rows)))
    (tmp_path / "other.csv").write_text("unroll,time_ms\n1,2\n2,1")
    done = cltune("replay", "here.csv", "--trials", 1, "--prior", "other.csv", "--prior", "there.csv", "--json")
    assert json.loads(done.stdout)["runs"][0]["rows"] == [np.argmin(THERE.times)]
    assert "other.csv is passed over" in done.stderr
    assert "there.csv" not in done.stderr
