"""Random graphs with symbolic sizes agree with ONNX Runtime at every size, by a few schedules each."""

import os
import random
from itertools import product

import numpy as np
import pytest

from tests.graph.interpreter import executed, recorded
from tests.graph.models import inputs_of, reference_session
from tests.graph.symbolic_graphs import symbolic_model
from tests.native.tools import STRESS
from tuner import InputError, Session
from tuner.frontends.opening import open_model
from tuner.ops.core.tensor import TensorInfo
from tuner.plan.sizes import Trace, at_size

FIRST = int(os.environ.get("CLTUNE_SEED", "0"))
TIMES = int(os.environ.get("CLTUNE_EXAMPLES", "20" if STRESS else "1"))
SIZES = (1, 2, 3, 4, 5, 8, 11, 70)


def cases(model, seed):
    """In a random order, each with ONNX Runtime's outputs, or None where that refuses the sizes."""
    reference, pairs = reference_session(model), [*product(SIZES[:-1], SIZES)]
    (order := random.Random(seed)).shuffle(pairs)
    for height, width in pairs:
        sizes = {"height": height, "width": width, "length": order.choice((1, 3, width, width))}
        inputs = inputs_of(model, seed, **sizes)
        try:
            yield sizes, inputs, reference.run(None, inputs)
        except Exception:  # ONNX Runtime's errors have no common base
            yield sizes, inputs, None


def check(results, wanted, label):
    for result, values in zip(results.values(), wanted, strict=True):
        allowed = 1e-3 * np.abs(values).max(initial=1)
        np.testing.assert_allclose(result, values, 0, allowed, err_msg=label, strict=True)


def traced(model, sizes):
    """Even sizes of 1 are symbolic here, unless a node needs plain numbers."""
    try:
        return scheduled(model, Trace(dict.fromkeys(sizes, (1, SIZES[-1])), sizes), sizes)
    except InputError:
        return scheduled(model, Trace({name: (size, size) for name, size in sizes.items()}, sizes), sizes)


def scheduled(model, trace, sizes):
    views = {name: TensorInfo(shape) for name, shape in model.shapes({name: trace[name] for name in sizes}).items()}
    schedule, steps = recorded(model, views)
    return trace.close(), schedule, steps


@pytest.mark.parametrize("first", range(FIRST, FIRST + 10 * TIMES, 10))
def test_a_schedule_is_right_at_every_size_that_meets_its_conditions(first):
    runs = schedules = 0
    for seed in range(first, first + 10):
        opened, made = open_model(model := symbolic_model(seed)), []
        for sizes, inputs, wanted in cases(model, seed):
            found = next((own for own in made if sizes in own[0]), None)
            if wanted is None:
                assert not found, (seed, sizes)
                continue
            made += [] if found else [found := traced(opened, sizes)]
            check(executed(*at_size(found[1:], sizes), inputs), wanted, f"{seed=}, {sizes}, {found[0]}")
            runs += 1
        schedules += len(made)
    assert schedules < runs / 4


@pytest.mark.skipif(TIMES == 1, reason="each graph takes many builds; `make stress` runs it")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + TIMES))
def test_they_agree_on_the_device(seed, rt):
    session = Session(model := symbolic_model(seed, 3), queue=rt.queue)
    for sizes, inputs, wanted in cases(model, seed):
        if wanted is None:
            with pytest.raises(InputError):
                session.run(inputs)
        else:
            check(session.run(inputs), wanted, f"{seed=}, {sizes}")
