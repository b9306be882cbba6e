"""A bundle on devices that it was not made for, and on drivers that refuse its configs."""

import os
from dataclasses import replace
from importlib import resources
from pathlib import Path

import pyopencl as cl
import pytest

from tests.drivers.profiles import ADRENO, MALI
from tests.graph.models import model_of
from tests.native.bundles import App, first_plan, under
from tests.native.tools import system_driver
from tuner import MatMul, Table
from tuner.ops.core.family import complete
from tuner.table.entry import Entry

pytestmark = pytest.mark.filterwarnings("ignore::tuner.CltuneWarning")
MODEL = model_of("g (float[rows, 64] x, float[64, 64] w, float[64] b) => (float[] y) { y = Gemm(x, w, b) }", "w b")
PROBLEM = MatMul(24, 64, 64, const_rhs=True)
FROM_IMAGE = {"family": "direct", "n0": 4, "k0": 4, "group_m": 8, "group_n": 8, "export_rhs_to_cl_image": True}
ROWS = [{"rows": 24}]


def table_for(profile, config):
    return Table(profile.described(), {PROBLEM: Entry(PROBLEM, complete(config, PROBLEM), 1)})


def last_launch(app):
    return [name for kind, name in app.log() if kind == "launch"][-1]


@pytest.fixture(scope="module")
def for_h100(built, tmp_path_factory):
    app = App(built, tmp_path_factory.mktemp("h100"))
    table = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json")
    bundle = app.export(MODEL, "--dim", "rows=1..300", "--dtype", "float16", tables=[table])
    first = (layer.options[0] for variant in bundle.targets[0].variants for layer in variant.layers)
    assert any(need.capability == "ptx" for option in first for need in option.needs)
    return app


@pytest.mark.parametrize("profile", [None, MALI, ADRENO], ids=["pocl", "mali", "adreno"])
def test_a_bundle_for_the_h100_runs_elsewhere(for_h100, profile):
    sizes = [{"rows": rows} for rows in (300, 1, 2, 37)]
    for_h100.check_sizes(sizes, 4e-3, **under(profile) if profile else {})


@pytest.fixture(scope="module")
def for_mali(built, tmp_path_factory):
    app = App(built, tmp_path_factory.mktemp("mali"))
    plan = first_plan(app.export(MODEL, "--dim", "rows=24", tables=[table_for(MALI, FROM_IMAGE)]))
    assert plan.images
    assert plan.steps[-1].local_size[:2] == (8, 8)
    return app


def test_the_tuned_config_runs_where_it_can_even_if_it_spills(for_mali):
    for_mali.check_sizes(ROWS, **under(MALI.failing(SPILLS="matmul_direct")))
    assert {("image", "aliased"), ("launch", "matmul_direct")} <= set(for_mali.log())
    assert "fallback" not in for_mali.start("run", "in0-0 y --repeat 1", **under(MALI)).stdout


@pytest.mark.parametrize(
    ("profile", "env"),
    [
        (MALI.failing(NO_BUILD="void matmul_direct"), {}),
        (MALI.failing(NO_LAUNCH="matmul_direct"), {}),
        (MALI.failing(GROUP_LIMIT=16, LAUNCH_LIMIT=16), {}),
        (MALI.failing(LAUNCH_LIMIT=1), {}),
        (MALI.answering(IMAGE2D_MAX_HEIGHT=32, IMAGE2D_MAX_WIDTH=8, IMAGE_MAX_BUFFER_SIZE=8), {}),
        (MALI.answering(IMAGE_PITCH_ALIGNMENT=64, IMAGE_MAX_BUFFER_SIZE=8), {}),
        (MALI, {"CLTUNE_WITHOUT": "images"}),
    ],
    ids=["build", "launch", "group", "unreported group", "small images", "pitch", "no images"],
)
def test_a_refused_config_gives_way_with_its_form_of_the_weights(for_mali, profile, env):
    for_mali.check_sizes(ROWS, **under(profile) | env)
    assert "1 steps run a fallback" in for_mali.start("run", "in0-0 y --repeat 1", **under(profile) | env).stdout


def test_where_no_config_runs_the_error_has_the_step_and_the_first_cause(for_mali):
    done = for_mali.start("run", "x y", **under(MALI.failing(NO_LAUNCH="matmul")))
    assert done.returncode == 1
    assert "no config of its step y runs here: clEnqueueNDRangeKernel failed: OUT_OF_RESOURCES" in done.stderr


def test_a_default_that_spills_gives_way(app):
    probed = replace(MALI.described(), max_group_size=64)
    default = first_plan(app.export(MODEL, "--dim", "rows=24", tables=[Table(probed)])).steps[-1].kernel
    app.check_sizes(ROWS, **under(MALI.failing(PRIVATE=200)))
    assert last_launch(app) == default
    app.check_sizes(ROWS, **under(MALI.failing(PRIVATE=200, SPILLS=default)))
    assert last_launch(app) != default


def test_each_device_takes_the_table_that_is_most_like_it(app):
    older = ADRENO.answering(VERSION="OpenCL 2.0 Adreno(TM) 640")
    small = {"group_m": 4, "group_n": 4}
    tables = [
        table_for(older, {"family": "direct"} | small),
        table_for(MALI, {"family": "tiled", "tile_m": 16, "tile_n": 16}),
        table_for(ADRENO, {"family": "reshaped"} | small),
    ]
    bundle = app.export(MODEL, "--dim", "rows=24", tables=tables)
    assert len(bundle.weights) == 2
    kin = MALI.answering(NAME="Mali-G710 r0p0")
    for profile, kernel in ((older, "direct"), (MALI, "tiled"), (ADRENO, "reshaped"), (kin, "tiled")):
        app.check_sizes(ROWS, **under(profile))
        assert last_launch(app) == f"matmul_{kernel}"


@pytest.mark.parametrize("where", [(), ("--remote", "local")], ids=["here", "remote"])
def test_on_its_own_driver_a_bundle_compiles_nothing_at_any_size(app, monkeypatch, where):
    """PoCL needs the system's linker for whatever it compiles, and ends the process without it."""
    loader = next(Path(cl.__file__).parent.glob(".libs/libOpenCL*"))
    own = {"CLTUNE_OPENCL_LIBRARY": str(loader), "LD_LIBRARY_PATH": str(loader.parent)}
    if where:
        monkeypatch.setenv("OCL_ICD_VENDORS", system_driver()["OCL_ICD_VENDORS"])
    else:
        own["OCL_ICD_VENDORS"] = os.environ["OCL_ICD_VENDORS"]
    [target] = app.export(MODEL, "--dim", "rows=1..40", *where, tables=[]).targets
    assert target.binaries
    bare = {"POCL_CACHE_DIR": str(app.directory / "empty"), "PATH": ""}
    app.check_sizes([{"rows": rows} for rows in (40, 1, 9)], **bare | ({} if where else own))


def test_binaries_go_to_no_other_release_of_their_driver(app, monkeypatch):
    for name, value in under(MALI).items():
        monkeypatch.setenv(name, value)
    assert app.export(MODEL, "--dim", "rows=24", "--remote", "local", tables=[]).targets[0].binaries
    later = MALI.answering(VERSION="OpenCL 3.0 v1.r40p0")
    for profile, kind in ((MALI, "binary"), (later, "source")):
        app.check_sizes(ROWS, **under(profile))
        assert {how for what, how in app.log() if what == "build"} == {kind}


def test_loading_reports_its_progress_and_can_be_cancelled_at_each_report(for_mali):
    def progress(limit):
        done = for_mali.start("run_model", "", CANCEL_AT=repr(limit), **under(MALI))
        return done, [*map(float, done.stdout.split())]

    done, reports = progress(2)
    assert (done.returncode, reports[0], reports[-1], sorted(reports)) == (0, 0, 1, reports)
    for limit in (0, 0.01, 0.7, 0.9):
        done, reports = progress(limit)
        assert (done.returncode, done.stderr) == (8, "loading the model was cancelled")
        assert sum(report >= limit for report in reports) == 1
