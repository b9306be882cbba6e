"""A winner is verified on inputs that random ones do not stand for."""

from dataclasses import dataclass

import pytest

from tuner import MatMul, TuningError, tune
from tuner.ops.core.config import Parameter
from tuner.ops.core.family import Family
from tuner.ops.matmul.families.direct import DIRECT
from tuner.plan.plan import Launch, Memory, Program
from tuner.tuning.progress import Listener

# What each does to column i of a correct 16 x 16 x 16 product.
FLAWS = {
    "none": "",
    "reads_on": "for (int at = 0; at < 256; at++) out[i] += 0 * lhs[at];",
    "hides_nan": "for (int at = i; at < 256; at += 16) if (isnan(out[at])) out[at] = 0;",
    "borrows": "for (int at = i; at < 240; at += 16) "
    "{ const float x = out[at + 16]; if (isfinite(x)) out[at] += x, out[at] -= x; }",
}


class Flawed(Family):
    sources = DIRECT.sources
    parameters = {"flaw": Parameter(tuple(FLAWS), "none")}

    def shortlist(self, problem, device):
        return [self.config()]

    def estimate(self, config, problem, device):
        return 1.0

    def add_launches(self, config, call, builder):
        call.problem.open_gemm(call, builder).launch(
            builder, self.sources[0], {"M0": 1, "N0": 1, "K0": 1, "WHOLE_M": 0, "WHOLE_N": 0}, (16, 16, 1), (1, 1, 1)
        )
        source = (
            "kernel void flaw(global float *out, global const float *lhs) {"
            f"const int i = get_global_id(0); {FLAWS[config.flaw]} }}"
        )
        builder.add(Launch(Program(source), "flaw", (16,), (1,), (Memory("out"), Memory("lhs"))))


FAMILIES = {"flawed": Flawed("flawed")}


@dataclass(frozen=True)
class FlawedMatMul(MatMul):
    def families(self):
        return FAMILIES


def winner(tmp_path, flaws, **fields):
    problem = FlawedMatMul(16, 16, 16, **fields)
    return tune(problem, listener=Listener(), set={"flaw": flaws}, workers=1, table=tmp_path / "t.json")[0].config


def test_a_config_that_misplaces_an_infinity_or_a_nan_never_wins(tmp_path):
    with pytest.raises(TuningError, match=r"2 of 2 ended as wrong_result\. The first: with extreme inputs"):
        winner(tmp_path, ["reads_on", "hides_nan"])


def test_errors_from_other_outputs_terms_pass_by_default_and_fail_under_strict_precision(tmp_path):
    assert winner(tmp_path, "borrows").flaw == "borrows"
    with pytest.raises(TuningError, match="with extreme inputs"):
        winner(tmp_path, "borrows", precision="strict")
    assert winner(tmp_path, "none", precision="strict").flaw == "none"
