"""`LanguageModel`'s sequence, its choice of tokens, its tuning, and `cltune generate`."""

import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tests.language.models import MODELS, TOKENS, VOCABULARY, Tiny
from tuner import CltuneWarning, InputError, LanguageModel, MatMul
from tuner.cli.main import main
from tuner.ops.core.context import CallKey, context_of
from tuner.runtime.models.model_plans import ModelPlanner
from tuner.runtime.models.sampling import Sampler
from tuner.workloads import read_workloads

TINY, PROMPT, CONTEXT = MODELS["llama"], TOKENS[:6], 32


def greedy(tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(TINY.logits(tokens)[-1].argmax()))
    return tokens[-count:]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return TINY.write(tmp_path_factory.mktemp("language") / "m.gguf")


@pytest.fixture(scope="module")
def loaded(path):
    return LanguageModel(path, context=CONTEXT, chunk=4, precision="strict")


@pytest.fixture
def model(loaded):
    loaded.reset()
    return loaded


def test_greedy_tokens_are_the_references_and_join_the_sequence(model):
    first = list(model.generate(PROMPT, 5))
    assert first + list(model.generate([], 3)) == greedy(PROMPT, 8)
    np.testing.assert_allclose(model.logits([7]), TINY.logits([*PROMPT, *greedy(PROMPT, 8), 7])[-1], atol=1e-4)


def test_a_reset_keeps_a_prefix(model):
    list(model.generate(PROMPT, 5))
    model.reset(keep=3)
    assert model.tokens == tuple(PROMPT[:3])
    np.testing.assert_allclose(model.logits([]), TINY.logits(PROMPT)[2], atol=1e-4)
    assert list(model.generate([9, 8], 4)) == greedy([*PROMPT[:3], 9, 8], 4)


def test_a_stop_token_ends_it_and_is_not_kept(model):
    expected = greedy(PROMPT, 8)
    before = expected[: expected.index(expected[-1])]
    assert list(model.generate(PROMPT, stop=[expected[-1]])) == before
    assert model.tokens == (*PROMPT, *before)


def test_no_token_costs_a_plan_or_a_build(model, monkeypatch):
    monkeypatch.delattr(ModelPlanner, "plan_around")
    monkeypatch.setattr(model.runtime.executor, "program", None)
    for length in range(1, 10):
        model.reset()
        assert len(list(model.generate(TOKENS[:length], CONTEXT - length))) == CONTEXT - length


def test_the_cache_is_written_in_place_and_tied_weights_are_kept_once(model):
    plan = model.plan(3, 20)
    assert not [step.name for step in plan.steps if "copy" in step.name]
    assert Counter(step.name[:5] for step in plan.steps)["blk.1"] == 7
    gather, logits = (step.plan for step in plan.steps if step.name == "token_embd")
    assert [s for s in gather.scratch if s.constant] == [s for s in logits.scratch if s.constant] != []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.logits([1, VOCABULARY]), "token 101 is outside the vocabulary"),
        (lambda model: model.logits([-1]), "outside the vocabulary"),
        (lambda model: model.logits([1.5]), "whole number"),
        (lambda model: model.generate("hello"), "list of ids"),
        (lambda model: model.logits([1] * 27), "context is full: it holds 6 of 32"),
        (lambda model: model.generate([1] * 26), "context is full"),
        (lambda model: model.generate([1], temperature=-1), "temperature"),
        (lambda model: model.generate([1], top_p=0), "top_p"),
        (lambda model: model.generate([1], stop=[500]), "outside the vocabulary"),
        (lambda model: model.reset(keep=7), "only 6 tokens"),
    ],
)
def test_a_refused_call_loses_nothing(model, call, cause):
    model.logits(PROMPT)
    with pytest.raises(InputError, match=cause):
        call(model)
    assert list(model.generate([], 3)) == greedy(PROMPT, 3)


def test_generation_fills_the_context_and_then_says_so(model):
    with pytest.raises(InputError, match="sequence is empty"):
        model.generate([])
    with pytest.raises(InputError, match="context is full"):
        list(model.generate(TOKENS[:29]))
    assert model.tokens == (*TOKENS[:29], *greedy(TOKENS[:29], 3))


def test_a_model_that_the_device_cannot_hold_is_refused(tmp_path):
    path = Tiny(layers=40).write(tmp_path / "m.gguf", {"context_length": 2**30})
    with pytest.raises(InputError, match=r"too large for .* its weights take [\d,]+, and a context of 134,217,728"):
        LanguageModel(path, context=2**27)


def test_a_context_past_the_trained_one_is_warned_of(path):
    with pytest.warns(CltuneWarning, match="only 64 tokens"):
        LanguageModel(path, context=65, chunk=1)


def test_a_seed_repeats_its_draws(model):
    def drawn(seed):
        model.reset()
        return list(model.generate(PROMPT, 12, temperature=1.5, seed=seed))

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [(1, None, 1, [1, 4, 2, 3]), (0.5, None, 1, [1, 16, 4, 9]), (1, 3, 1, [0, 4, 2, 3]), (1, 3, 0.75, [0, 4, 0, 3])],
)
def test_draws_follow_the_chances(temperature, top_k, top_p, weights):
    sampler, logits = Sampler(temperature, top_k, top_p, 0), np.log(np.float32([1, 4, 2, 3]))
    shares = np.bincount([sampler.draw(logits) for _ in range(4000)], minlength=4) / 4000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), rtol=0.2)


def test_the_calls_that_are_tuned_are_those_that_run(path):
    tasks = read_workloads([path], dims={"sequence": 4, "generated": 3}).tasks
    model = LanguageModel(path, context=CONTEXT, chunk=4)
    steps = [*model.plan(4, 4).steps, *model.plan(1, 4).steps * 3]
    assert all(key.context for key in tasks)
    assert Counter(key.problem for key in tasks.elements()) == Counter(step.problem for step in steps)
    assert {CallKey(step.problem, context_of(step.call, cold=step.problem.is_cold)) for step in steps} == set(tasks)


def test_a_batch_and_a_file_that_cannot_run_give_their_products(path, tmp_path):
    assert (
        MatMul(10, 96, 64, weights="q4_0", activations="int8")
        in read_workloads([path], dims={"sequence": 5, "batch": 2}).counts
    )
    workload = read_workloads([TINY.write(tmp_path / "m.gguf", {"logit_scale": 2.0})], dims={"sequence": 5})
    assert MatMul(5, 96, 64, weights="q4_0", activations="int8") in workload.counts
    assert "llama.logit_scale" in workload.notices[0]


def generate(*args, status=0):
    done = CliRunner().invoke(main, ["generate", *map(str, args), "--context", "8"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_the_command_prints_ids_or_json_and_ends_at_the_files_end_token(path, tmp_path):
    expected = greedy([1, 2, 3], 5)
    document = json.loads(generate(path, "--tokens", "1,2,3", "--json").stdout)
    assert (document["tokens"], document["text"]) == (expected, None)
    assert min(document["prompt_tokens_per_s"], document["tokens_per_s"]) > 0
    ending = TINY.write(tmp_path / "m.gguf", general={"tokenizer.ggml.eos_token_id": expected[-1]})
    printed = generate(ending, "--tokens", "1,2,3").stdout
    assert printed == " ".join(map(str, expected[: expected.index(expected[-1])])) + "\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "either --prompt"),
        (("--tokens", "1,x"), "such as 1,2,3"),
        (("--tokens", "1", "--max-tokens", 8), "too small"),
    ],
)
def test_the_command_names_a_bad_option(path, args, cause):
    assert cause in generate(path, *args, status=2).stderr
