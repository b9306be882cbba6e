"""`bench`, `build` and `generate` on a language model, here and through the agent."""

import json
import subprocess
import sys

import pytest

from tests.graph.conftest import where  # noqa: F401
from tests.graph.models import invoke
from tests.language.bundles import CONTEXT, TINY, greedy, through_the_agent
from tests.language.folders import write_folder
from tests.language.models import MODELS, TOKENS, Tiny
from tests.native.tools import STRESS
from tuner import InputError, LanguageModel, Session

slow = pytest.mark.skipif(not STRESS, reason="it tunes, or measures the device")


@pytest.fixture
def path(tmp_path):
    return TINY.write(tmp_path / "m.gguf")


def test_the_agent_generates_the_references_tokens(path):
    with through_the_agent() as options:
        printed = invoke("generate", path, "--tokens", ",".join(map(str, TOKENS[:9])), *options).stdout
    assert printed.split() == [*map(str, greedy(TOKENS[:9], CONTEXT - 9))]


def test_a_fresh_process_reads_bfloat16_weights(tmp_path):
    """NumPy knows that type by name only once `ml_dtypes` is imported, as it long is in the tests' own process."""
    path = MODELS["qwen3"].write(tmp_path / "m.gguf")
    code = f"import tuner; print(*tuner.LanguageModel({str(path)!r}, context=8).generate([1], max_tokens=3))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    expected = LanguageModel(path, context=8).generate([1], max_tokens=3)
    assert (done.returncode, done.stdout.split()) == (0, [*map(str, expected)]), done.stderr


@slow
def test_bench_gives_both_rates_and_checks_decoding_against_a_prompt(path, where):  # noqa: F811
    done = json.loads(invoke("bench", path, "--prompt-length", 9, "--context", 16, "--json", *where).stdout)
    assert (done["prompt_length"], done["generated"], done["agrees"]) == (9, 7, True)
    assert min(done["prompt_tokens_per_s"], done["tokens_per_s"], done["time_us"]) > 0


@slow
def test_build_tunes_a_folder_and_the_table_remembers_its_context(tmp_path):
    folder, app = write_folder(tmp_path / "folder", Tiny("qwen2", layers=1)), tmp_path / "app"
    done = json.loads(invoke("build", folder, "--context", 4, "--trials", 1, "-o", app, "--json").stdout)
    assert (done["agrees"], done["has_table"], (app / "model.cltune").is_file()) == (True, True, True)
    said = invoke("export", app / "table.json", "--format", "bundle", "--for", folder, "-o", app).stderr
    assert "Using --dim sequence=2..4" in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--dim", "batch=2"), "batch"),
        (("--output", "logits"), "do not go with a language model"),
        (("--context", 8, "--prompt-length", 9), "does not fit a context of 8"),
        (("--context", 2**30 // 64), "too large for"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*was trained for")
def test_bench_refuses_before_it_builds(tmp_path, options, cause):
    assert cause in invoke("bench", Tiny(layers=40).write(tmp_path / "m.gguf"), *options, status=2).stderr


def test_a_session_names_what_runs_a_language_model(path):
    with pytest.raises(InputError, match="LanguageModel and `cltune generate`"):
        Session(path)
