"""The random operators: their distributions, and how seeds repeat them."""

import numpy as np
import pytest
from scipy import stats

from tests.graph.interpreter import interpreted
from tests.graph.models import model_of
from tuner import InputError, Session
from tuner.ops.random.problem import philox

COUNT = 20_000
NOISE = model_of(
    """g (float[n] x) => (float[] own, float[] first, float[] second) {
    own = RandomNormalLike<seed = 3.0, mean = 2.0, scale = 0.5>(x)
    first = RandomUniformLike(x)
    second = RandomUniformLike(x) }"""
)


def drawn(node, x=0.0, **options):
    x = np.asarray(x, np.float32)
    model = model_of(f"g (float{list(x.shape) or ''} x) => (y) {{ y = {node} }}")
    return interpreted(model, {"x": x}, **options)[1]["y"]


def test_the_generator_gives_philoxs_published_answer():
    counter = np.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344])
    assert philox(counter, (0xA4093822, 0x299F31D0)).tolist() == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize(
    ("node", "law"),
    [
        ("RandomNormal<mean = -1.0, scale = 3.0", stats.norm(-1, 3)),
        ("RandomUniform<low = 2.0, high = 5.0", stats.uniform(2, 3)),
    ],
)
def test_the_numbers_follow_their_law(node, law, dtype):
    values = drawn(f"{node}, shape = [4, {COUNT // 4}]>()", dtype=dtype)
    assert (values.shape, values.dtype) == ((4, COUNT // 4), np.float32)
    assert stats.kstest(values.ravel(), law.cdf).pvalue > 1e-3


def test_a_uniform_half_never_rounds_up_to_its_limit():
    values = drawn(f"RandomUniform<dtype = 10, shape = [{COUNT}]>()")
    assert (values.dtype, values.max()) == (np.float16, 1 - 2**-11)


def test_trials_and_classes_come_as_often_as_their_chances_say():
    chances = np.array([0, 0.1, 0.3, 0.6, 1])
    trials = drawn("Bernoulli<dtype = 9>(x)", np.tile(chances, (COUNT, 1)))
    assert trials.dtype == bool
    np.testing.assert_allclose(trials.mean(0), chances, rtol=0.06)
    classes = drawn(f"Multinomial<sample_size = {COUNT}>(x)", [[-np.inf, *np.log(chances[1:]) + 7]])
    assert (classes.shape, classes.dtype) == ((1, COUNT), np.int32)
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, chances / 2, rtol=0.1)


def test_each_run_has_new_numbers_which_the_seeds_repeat_whatever_the_plans(rt):
    def runs(**options):
        session = Session(NOISE, queue=rt.queue, **options)
        return [session.run({"x": np.zeros(n, np.float32)}) for n in (COUNT + 1, COUNT + 1, 9)]

    plain, ranged, other, unseeded = runs(seed=5), runs(seed=5, dims={"n": (1, COUNT + 1)}), runs(seed=6), runs()
    for run in range(3):
        for name, values in plain[run].items():
            np.testing.assert_allclose(ranged[run][name], values, atol=1e-6)
            for session in (other, unseeded):
                assert np.array_equal(session[run][name], values) == (name == "own")
    assert stats.kstest(plain[0]["own"], stats.norm(2, 0.5).cdf).pvalue > 1e-3
    correlations = np.corrcoef([values for run in plain[:2] for values in run.values()])
    assert abs(correlations - np.eye(6)).max() < 0.03
    assert not np.array_equal(plain[2]["first"], plain[0]["first"][:9])


@pytest.mark.parametrize("seed", [-1, 2**32, 0.5])
def test_a_seed_is_a_word(seed):
    with pytest.raises(InputError, match="seed must be"):
        Session(NOISE, seed=seed)
