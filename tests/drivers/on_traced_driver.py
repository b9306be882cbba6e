"""What reaches the driver when a model runs. Run under the Mali profile by test_profiles.py."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from tests.graph.models import assert_agree, expected, inputs_of, invoke, model_of
from tests.native.tools import compile_c
from tuner import CltuneWarning, Session, Table
from tuner.ops.core.family import complete
from tuner.table.entry import Entry

# With the table, the product reads its weights from an image, and a launch transforms those of the convolution.
MODEL = model_of(
    """g (int64[8] rows, float[4, 16] table, float[64, 16] w, float[64] b, float[8, 8, 3, 3] v) => (float[] y) {
        x = Gather(table, rows)
        product = Gemm<transB = 1>(x, w, b)
        shape = Constant<value_ints = [1, 8, 8, 8]>()
        planes = Reshape(product, shape)
        y = Conv<pads = [1, 1, 1, 1]>(planes, v)
    }""",
    "table w b v",
)
FROM_IMAGE = {"family": "direct", "n0": 4, "k0": 4, "group_m": 4, "group_n": 4, "export_rhs_to_cl_image": True}
WINOGRAD = {"family": "winograd_tiled", "tile_m": 16, "tile_n": 16}
INPUTS = inputs_of(MODEL)


@pytest.fixture
def traced(tmp_path_factory, monkeypatch):
    """Gives the lines of a block's trace, as lists of words. The cache is empty, so each program has its source."""
    loader = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))
    monkeypatch.setenv("CLTUNE_OPENCL_LIBRARY", str(loader))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(loader.parent))

    @contextmanager
    def block():
        directory, lines = tmp_path_factory.mktemp("trace"), []
        with monkeypatch.context() as patch:
            patch.setenv("CLTUNE_CACHE", str(directory))
            patch.setenv("FAKE_TRACE", str(directory / "trace"))
            yield lines
        lines += map(str.split, (directory / "trace").read_text().splitlines())

    return block


def launches(lines, last=0):
    """Each, or the last few, with its program, sizes and arguments.

    Buffers and images are numbered in the order of their first use.
    """
    memory, arguments, numbers, found = {}, {}, {}, []
    for line, (kind, handle, *rest) in enumerate(lines):
        if kind == "memory":
            memory[int(handle, 16).to_bytes(8, "little").hex()] = line
        elif kind == "argument":
            index, size, data = rest
            arguments[handle, int(index)] = memory.get(data, (size, data.replace("-", "00" * int(size))))
        elif rest[1] != "delay":  # the probe of a launch's cost
            passed = [arguments[handle, index] for index in range(int(rest[0]))]
            found.append((rest[: rest.index("-w")], passed))  # PyOpenCL adds a folder of headers after that
    return [
        (words, [numbers.setdefault(arg, len(numbers)) if isinstance(arg, int) else arg for arg in passed])
        for words, passed in found[-last:]
    ]


@pytest.fixture
def table(rt):
    problems = {step.problem.op: step.problem for step in Session(MODEL, queue=rt.queue).plan(INPUTS).steps}
    product, convolution = problems["matmul"], problems["conv2d"]
    configs = {product: complete(FROM_IMAGE, product), convolution: complete(WINOGRAD, convolution)}
    return Table(rt.device, {problem: Entry(problem, config, 1.0) for problem, config in configs.items()})


def test_a_session_bench_and_a_bundle_launch_the_same_programs_with_the_same_arguments(table, traced, tmp_path):
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    table.save(tmp_path / "t.json")
    with traced() as lines:
        session = Session(MODEL, table)
        assert_agree(session.run(INPUTS), expected(MODEL, INPUTS))
    wanted, plan = launches(lines), session.plan(INPUTS).plan
    assert plan.images
    assert len(wanted) == len(plan.launches) > len(plan.steps)
    assert all(words[2] != "0" for words, _ in wanted)

    invoke("export", tmp_path / "t.json", "--format", "bundle", "--for", model, "--no-binaries", "-o", tmp_path)
    program = compile_c(tmp_path / "run", *tmp_path.glob("*.c"))
    INPUTS["rows"].tofile(tmp_path / "rows")
    with traced() as lines:
        subprocess.run([program, "model.cltune", "rows", "y"], cwd=tmp_path, check=True)
    assert launches(lines, len(wanted)) == wanted  # it has tried each kernel before

    for where in ((), ("--remote", "local")):
        with traced() as lines:
            invoke("bench", model, "--table", tmp_path / "t.json", *where)
        assert launches(lines)[: len(wanted)] == wanted


def test_the_agent_measures_a_launchs_cost_once(traced):
    with traced() as lines:
        first, second = (json.loads(invoke("devices", "--remote", "local", "--json").stdout) for _ in range(2))
    assert first == second
    assert first["devices"][0]["launch_us"] > 0
    assert 0 < sum("delay" in words for words in lines) < 500


def test_a_later_run_of_a_session_sets_only_its_inputs_outputs_and_status(rt, traced):
    session, rows = Session(MODEL, queue=rt.queue), cl_array.to_device(rt.queue, INPUTS["rows"])
    first = session.run({"rows": rows})
    with traced() as lines:
        second = session.run({"rows": rows})
    np.testing.assert_array_equal(second["y"].get(), first["y"].get())
    changed = ["rows", "y", "the status buffer"]
    assert sum(kind == "argument" for kind, *_ in lines) == len(changed)


@pytest.mark.parametrize("kernel", ["winograd_weights", "winograd_output"], ids=["preparation", "step"])
def test_a_session_passes_over_a_config_whose_launch_is_refused(table, kernel, monkeypatch):
    monkeypatch.setenv("FAKE_NO_LAUNCH", kernel)
    with pytest.warns(CltuneWarning, match="cannot run the stored config"):
        results = (session := Session(MODEL, table)).run(INPUTS)
    assert_agree(results, expected(MODEL, INPUTS))
    assert [step.choice.source for step in session.plan(INPUTS).steps if step.problem.op == "conv2d"] == ["fallback"]


@pytest.mark.usefixtures("traced")
@pytest.mark.filterwarnings("ignore:.*cannot run the stored config")
@pytest.mark.parametrize(
    ("kernel", "where"),
    [("winograd_weights", ("--remote", "local")), ("winograd_output", ("--remote", "local")), ("winograd_output", ())],
    ids=["preparation through the agent", "step through the agent", "step"],
)
def test_bench_passes_over_a_config_whose_launch_is_refused(table, kernel, where, monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_NO_LAUNCH", kernel)
    onnx.save(MODEL, model := tmp_path / "m.onnx")
    table.save(tmp_path / "t.json")
    report = json.loads(invoke("bench", model, "--table", tmp_path / "t.json", "--json", *where).stdout)
    assert [step["source"] for step in report["steps"] if step["problem"]["op"] == "conv2d"] == ["fallback"]
