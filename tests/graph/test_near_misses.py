"""Whether a pass takes a graph or leaves it, the result is ONNX Runtime's with its optimisations off, NaNs included."""

import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from tests.graph.interpreter import interpreted
from tests.graph.models import expected
from tests.graph.near_misses import PATTERNS, near_miss
from tests.graph.symbolic_graphs import symbolic_model
from tests.graph.test_symbolic_graphs import traced
from tests.native.tools import STRESS
from tuner import InputError, Session
from tuner.frontends.opening import open_model
from tuner.graph import passes
from tuner.graph.passes.fusion import Fusion

FIRST = int(os.environ.get("CLTUNE_SEED", "0"))
SEEDS = range(FIRST, FIRST + (-(-20_000 // len(PATTERNS)) if STRESS else 60))


def assert_same(results, model, inputs):
    """A sum may cancel, so the error is a part of the output's ordinary values, and of 1 at least."""
    for name, wanted in expected(model, inputs).items():
        result, where = results[name], f"{name} of {model.graph.name}"
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), where
        if wanted.dtype.kind != "f":  # a value that is halfway but for rounding may go either way
            steps = np.abs(result.astype(int) - wanted)
            assert steps.max() <= (wanted.dtype != bool), where
            assert steps.sum() <= 1 + steps.size // 50, where
            continue
        finite = np.abs(wanted[np.isfinite(wanted)])
        typical = max(1, np.median(finite.astype(float)) if finite.size else 0, finite[finite < 100].max(initial=0))
        np.testing.assert_allclose(result, wanted, 2e-3, 2e-3 * min(typical, 1e12), err_msg=where)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_and_its_near_misses_agree(pattern):
    for seed in SEEDS:
        model, inputs = near_miss(pattern, seed)
        assert_same(interpreted(model, inputs)[1], model, inputs)


@pytest.mark.parametrize("pattern", PATTERNS if STRESS else ["masks", "attention"])
def test_they_agree_on_the_device(pattern, rt):
    for seed in SEEDS[: 40 if STRESS else 2]:
        model, inputs = near_miss(pattern, seed)
        assert_same(Session(model, queue=rt.queue).run(inputs), model, inputs)


def test_the_graphs_meet_every_fusion(monkeypatch):
    """So a new fusion needs near misses of its own."""
    kinds = {kind for kind in vars(passes).values() if isinstance(kind, type) and issubclass(kind, Fusion)}
    applied = Counter()
    for kind, rewrite in [(kind, kind.rewrite) for kind in kinds]:
        monkeypatch.setattr(kind, "rewrite", lambda self, own=rewrite: (applied.update([type(self)]), own(self))[1])
    for seed in range(60):
        for pattern in PATTERNS:
            interpreted(*near_miss(pattern, seed))
        with suppress(InputError):
            traced(open_model(symbolic_model(seed)), {"height": 5, "width": 7, "length": 1})
        if kinds <= applied.keys():
            break
    assert kinds <= applied.keys()
