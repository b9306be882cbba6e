"""`--dim` with several values, and with 0."""

import json

import onnx
import pytest

from tests.graph.models import model_of
from tuner import Floor, InputError
from tuner.plan.dims import parse_dims
from tuner.plan.ladder import first_sizes
from tuner.workloads import read_workloads

APPEND = (
    """g (float[n, 2] x, float[past, 2] cache) => (float[] y) { all = Concat<axis = 0>(cache, x) y = Floor(all) }"""
)


@pytest.fixture(autouse=True)
def _model(tmp_path):
    onnx.save(model_of(APPEND), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("dims", "elements"),
    [
        (["n=4", "past=0"], [8]),
        (["n=4", "n=16", "past=0"], [8, 32]),
        (["n=4,16", "n=4", "past=0, 1"], [8, 10, 32, 34]),
        (["n=1..512", "past=0"], [1024, 2, 16, 128]),
        (["n=3..4,100", "n=50", "past=0..0"], [8, 6, 100, 200]),
    ],
)
def test_every_combination_is_listed(cltune, dims, elements):
    options = (word for dim in dims for word in ("--dim", dim))
    problems = json.loads(cltune("run", "m.onnx", *options, "--list", "--json").stdout)["problems"]
    assert [(row["elements"], row["count"]) for row in problems if row["op"] == "floor"] == [(n, 1) for n in elements]


def test_a_source_counts_once_for_each_value_of_its_own_sizes(tmp_path):
    (tmp_path / "a.csv").write_text("op,elements\nfloor,7\n")
    (tmp_path / "b.toml").write_text('[dims]\nn = 1\n[[floor]]\nelements = "n * 100"\n')
    workload = read_workloads(
        [tmp_path / name for name in ("m.onnx", "a.csv", "b.toml")], dims={"n": [1, 2], "past": (0, 9)}
    )
    assert [workload.counts[Floor(size)] for size in (7, 100, 200, 2, 22)] == [1] * 5
    assert len(workload.models) == 4


def test_too_many_combinations_are_refused(tmp_path):
    with pytest.raises(InputError, match="10,000 combinations"):
        read_workloads([tmp_path / "m.onnx"], dims={"n": range(1, 101), "past": range(100)})


def test_bench_times_the_largest_of_several_sizes(cltune):
    done = cltune("bench", "m.onnx", "--dim", "n=4", "--dim", "n=2..16", "--dim", "past=0", "--json")
    assert (json.loads(done.stdout)["dims"], "largest size, n=16" in done.stderr) == ({"n": 16, "past": 0}, True)


@pytest.mark.parametrize("text", ["0..0", "0..1", "0..4096", "5..7", "100..129", "1..2147483647", "7,1..64,0"])
def test_the_tuned_sizes_of_a_range_lie_in_it_and_hold_its_ends(text):
    values = parse_dims([f"n={text}"])["n"]
    sizes = sorted(size["n"] for span in values.spans for size in first_sizes({"n": span}))
    assert all(size in values for size in sizes)
    assert (sizes[0], sizes[-1]) == (values.low, values.high)
    assert len(sizes) <= 4 * len(values.spans)
    assert parse_dims([f"n={values}"])["n"] == values


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "whole numbers") for text in ("n", "=4", "n=", "n=1..", "n=..4", "n=1...4", "n=1-4", "n=-1", "n=1,")),
        ("n=8..2", "write 2..8"),
        ("n=1..2147483648", "at most 2,147,483,647"),
    ],
)
def test_a_bad_dim_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_dims([text])
