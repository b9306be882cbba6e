"""A candidate that misbehaves costs one trial, is recorded as what it is, and never wins."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from tuner import MatMul, Table, TuningError, tune
from tuner.measure.outcome import Outcome
from tuner.measure.pool import Pool
from tuner.ops.core.config import Parameter
from tuner.ops.core.family import Family
from tuner.ops.gemm.cases import tolerance
from tuner.ops.gemm.integers import for_register_tile
from tuner.ops.matmul.families.direct import DIRECT
from tuner.plan.plan import Launch, Memory, Program, Scalar
from tuner.search.journal import Journal
from tuner.tuning.finals import Finals
from tuner.tuning.progress import Listener

pytestmark = pytest.mark.usefixtures("cpu_only")

# What each fault does after a correct product.
AFTERWARDS = {
    "no_build": "this is not C",
    "hang": "for (volatile global int *flag = (global int *)out; *flag != 12345;) {}",
    "crash": "*(volatile global int *)(ulong)(count - count) = 1;",
    "overrun": "out[count] = 1;",
    "scribble": "lhs[0] += 1;",
}
# Verification poisons the output before each run, and timing does not.
LATE_HANG = "kernel void fault(volatile global float *out) { while (!isnan(*out)) {} }"
FAULTS = ("none", *AFTERWARDS, "late_hang", "short_sum", "idle", "ignores_bias")


class Faulty(Family):
    """The sound config is the slowest, so any fault that went unseen would win."""

    sources = DIRECT.sources
    parameters = {"fault": Parameter(FAULTS, "none")}

    def shortlist(self, problem, device):
        return [self.config()]

    def estimate(self, config, problem, device):
        return 1.0

    def add_launches(self, config, call, builder):
        gemm, fault = for_register_tile(call.problem.open_gemm(call, builder), builder), config.fault
        if fault == "short_sum":
            gemm = replace(gemm, shape=replace(gemm.shape, k=gemm.shape.k - 1))
        if fault == "ignores_bias":
            gemm = replace(gemm, epilogue=replace(gemm.epilogue, bias=False))
        items = (1, 1, 1) if fault == "idle" else (gemm.shape.n, gemm.shape.m, 1)
        if fault == "late_hang":
            builder.add(Launch(Program(LATE_HANG), "fault", (1,), (1,), (Memory("out"),)))
        for _ in range(20 if fault == "none" else 1):
            gemm.launch(
                builder, self.sources[0], {"M0": 1, "N0": 1, "K0": 1, "WHOLE_M": 0, "WHOLE_N": 0}, items, (1, 1, 1)
            )
        if fault in AFTERWARDS:
            source = f"kernel void fault(global short *out, global short *lhs, int count) {{ {AFTERWARDS[fault]} }}"
            args = (Memory("out"), Memory("lhs"), Scalar("int32", call["out"].nbytes // 2))
            builder.add(Launch(Program(source), "fault", (1,), (1,), args))


FAMILIES = {"faulty": Faulty("faulty")}


@dataclass(frozen=True)
class FaultyMatMul(MatMul):
    def families(self):
        return FAMILIES


def trials_of(problem, rt, table):
    with Journal(table.with_suffix(".journal.sqlite")) as journal:
        return {trial.config.fault: trial.measurement for trial in journal.trials(rt.device, problem)}


def test_each_fault_is_recorded_as_what_it_is_and_the_sound_config_wins(rt, tmp_path):
    problem, table = FaultyMatMul(16, 16, 512), tmp_path / "t.json"
    [result] = tune(problem, listener=Listener(), set={"fault": FAULTS}, exhaustive=True, timeout=20, table=table)

    assert result.config.fault == "none"
    assert [entry.config["fault"] for entry in Table.load(table)] == ["none"]
    trials = trials_of(problem, rt, table)
    assert {fault: trial.outcome.value for fault, trial in trials.items()} == {
        "none": "ok",
        "no_build": "build_error",
        "hang": "timeout",
        "late_hang": "timeout",
        "crash": "crash",
        **dict.fromkeys(("overrun", "scribble", "short_sum", "idle", "ignores_bias"), "wrong_result"),
    }
    assert "'time'" in trials["late_hang"].message
    assert "outside the output" in trials["overrun"].message
    assert "changed the input" in trials["scribble"].message
    assert "is nan" in trials["idle"].message
    assert "with bias" in trials["ignores_bias"].message
    assert result.trials[Outcome.WRONG_RESULT] == 5


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_a_dropped_step_is_caught_where_rounding_would_hide_it(tmp_path, dtype):
    problem, table = FaultyMatMul(8, 8, 60_000 if dtype == "float16" else 3000, dtype=dtype), tmp_path / "t.json"
    if dtype == "float16":  # no product is larger than 1, so the random inputs alone would let it pass
        assert problem.cases(np.random.default_rng(0))[0].outputs["out"].absolute > 0.5
    with pytest.raises(TuningError, match="wrong_result"):
        tune(problem, listener=Listener(), set={"fault": "short_sum"}, table=table)
    assert not table.exists()


def test_the_tolerance_never_exceeds_its_limits():
    assert tolerance(MatMul(1, 1, 2**30).gemm_shape) == 1e-4
    assert tolerance(MatMul(1, 1, 2**30, dtype="float16").gemm_shape) == 2e-3


def test_spare_workers_begin_the_finals_early_and_their_findings_count(rt, tmp_path, monkeypatch):
    steps, decide = [], Finals.decide
    for name in ("measure", "verify"):
        spied = getattr(Pool, name)
        monkeypatch.setattr(Pool, name, lambda *a, name=name, spied=spied, **k: steps.append(name) or spied(*a, **k))
    monkeypatch.setattr(Finals, "decide", lambda finals: steps.append("finals") or decide(finals))
    problem, table = FaultyMatMul(16, 16, 512), tmp_path / "t.json"
    # The last trial ends only at its deadline, long after the other.
    with pytest.raises(TuningError, match="no candidate was correct"):
        tune(problem, listener=Listener(), set={"fault": ["ignores_bias", "hang"]}, workers=8, timeout=20, table=table)

    assert steps == ["measure"] * 3 + ["verify"] * 2 + ["finals"]  # with extreme inputs, and with a bias
    trials = trials_of(problem, rt, table)
    assert "with bias" in trials["ignores_bias"].message
    assert trials["none"].outcome is Outcome.OK  # the default, which lies outside the space
