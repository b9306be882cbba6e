"""A language model's bundle, through its own program and the C API, under sanitizers."""

import numpy as np
import pytest

from tests.drivers.profiles import MALI
from tests.language.bundles import CONTEXT, END, TINY, exported, greedy, write_bundle
from tests.language.folders import write_folder
from tests.language.models import TOKENS, VOCABULARY, Tiny
from tests.native.apps import MODEL
from tests.native.bundles import OK, under
from tests.native.tools import STRESS

PROMPT = TOKENS[:9]


def listed(tokens):
    return ",".join(map(str, tokens))


def sequence(app, name="sequence"):
    return np.fromfile(app.directory / name, "int32").tolist()


@pytest.fixture
def model(app):
    write_bundle(app.directory)
    return app


def test_the_program_prints_the_references_tokens_up_to_a_stop_token(model):
    expected = greedy(PROMPT, CONTEXT - len(PROMPT))
    assert END not in expected
    assert model.start("run", f"--tokens {listed(PROMPT)}").stdout == " ".join(map(str, expected)) + "\n"
    assert model.start("run", f"--generate 2 --tokens {listed(PROMPT)}").stdout.split() == [*map(str, expected[:2])]
    stopped = model.start("run", f"--tokens {listed(PROMPT)} --stop 0,{expected[5]}").stdout
    assert stopped.split() == [*map(str, expected[: expected.index(expected[5])])]


def test_a_step_is_one_launch_and_without_it_gives_the_same_tokens(model):
    def run(**env):
        done = model.start("run", f"--generate 9 --tokens {listed(PROMPT)}", POCL_DEBUG="events", **env)
        assert done.stdout.split() == [*map(str, greedy(PROMPT, 9))]
        return done.stderr.count("Command ndrange_kernel")

    assert run(CLTUNE_WITHOUT="waits") - run() > 8 * 7 * TINY.layers


def test_a_sequence_grows_and_is_cut_back_and_a_refused_call_loses_nothing(model):
    wanted = [*PROMPT, *greedy(PROMPT, 6)]
    again = [*wanted[:5], 7, *greedy([*wanted[:5], 7], CONTEXT - 6)]
    model.check(
        ("logits:0:-", "7 the sequence is empty"),
        (f"logits:0:{listed(PROMPT[:2])} until:2:{listed(PROMPT[2:])}", OK),
        (f"logits:0:1,{VOCABULARY}", "7 the token 101 is outside the vocabulary, which has 0 to 100"),
        ("tokens:1:-1", "7 the token -1 is outside"),
        (f"logits:0:{listed([1] * 14)}", "7 the context is full: it holds 11 of 24 tokens, and has no room for 14"),
        (f"tokens:1:{listed([1] * 13)}", "7 the context is full"),
        ("keep:12:-", "1 12 tokens cannot be kept of a sequence of 11"),
        ("run", "1 a language model runs by cltune_logits"),
        ("tokens:4:- sequence:0:first logits:0:- finish", OK),
        ("keep:5:- tokens:0:7 tokens:99:-", "7 the context is full: it holds 24 of 24"),
        ("sequence:0:second reset sequence:0:none", OK),
    )
    assert (sequence(model, "first"), sequence(model, "second"), sequence(model, "none")) == (wanted, again, [])
    np.testing.assert_allclose(model.floats("logits"), TINY.logits(wanted)[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in out", "This is a language model"),
        ("--tokens 1,x", "takes ids such as 1,2,3"),
        ("--tokens 4294967297", "takes ids such as 1,2,3"),
        ("--tokens 1 --generate -1", "takes a whole number"),
        ("--tokens 1 --generate 24", "context of 24 tokens is too small"),
        ("--tokens 1 --stop 101", "outside the vocabulary"),
    ],
)
def test_the_program_names_a_bad_option(model, arguments, cause):
    done = model.start("run", arguments)
    assert (done.returncode > 0, done.stdout, cause in done.stderr) == (True, "", True), done.stderr


def test_another_model_takes_no_tokens(app):
    app.export(MODEL, "--dim", "length=1..9")
    app.check(("logits:0:1", "1 this is not a language model"))
    assert "This is no language model" in app.start("run", "--tokens 1").stderr


def test_a_cut_off_file_and_a_small_device_each_get_one_message(model):
    done = model.start("run", "--tokens 1", **under(MALI.answering(GLOBAL_MEM_SIZE=1 << 14)))
    assert done.stderr.startswith("Error: the model is too large for this device, which has 16384 bytes")
    (path := model.directory / "model.cltune").write_bytes(path.read_bytes()[:-100])
    assert model.start("run", "--tokens 1").stderr == "Error: the model is damaged: it ends early\n"


@pytest.mark.skipif(not STRESS, reason="it builds another model's programs")
def test_an_overflow_of_float16_leaves_the_sequence(app):
    tiny = Tiny(layers=1)
    tiny.stored["blk.0.ffn_down.weight"][0].view("float32")[:] *= 1e5
    path = tiny.write(app.directory / "m.gguf")
    (app.directory / "model.cltune").write_bytes(exported(path, "--dtype", "float16"))
    app.check(("logits:0:1,2", "7 the model's logits are not finite: a value overflows"), ("sequence:0:sequence", OK))
    assert sequence(app) == []


@pytest.mark.skipif(not STRESS, reason="it builds another model's programs")
def test_a_folder_of_onnxruntime_genai_is_bundled_too(app):
    tiny = Tiny("qwen2")
    folder = write_folder(app.directory / "folder", tiny)
    (app.directory / "model.cltune").write_bytes(exported(folder))
    app.check((f"logits:0:{listed(PROMPT)} logits:0:7", OK))
    np.testing.assert_allclose(app.floats("logits"), tiny.logits([*PROMPT, 7])[-1], atol=1e-3)
