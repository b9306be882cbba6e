"""Timing a language model's prompt and its decoding, and checking each against the other."""

import time
from typing import NamedTuple

import numpy as np

from tuner.check.agreement import output_error
from tuner.runtime.models.token_sequence import TokenSequence

PROMPT_LENGTH, GENERATED = 512, 128


class Rates(NamedTuple):
    prompt_length: int
    generated: int
    prompt_tokens_per_s: float
    tokens_per_s: float | None


def rates_and_error(sequence: TokenSequence, length: int, outlier: float) -> tuple[Rates, float]:
    """Of a random prompt of that length, and of the tokens that follow it, as far as the context holds them.

    The error is between the logits of the last decoding step and those of the same tokens as a prompt. Other kernels
    compute those, so a wrong one of either shows. The first prompt and step are not timed: a driver may compile then.
    """
    prompt = np.random.default_rng(0).integers(sequence.vocabulary, size=length).tolist()
    sequence.reset()
    sequence.logits(prompt)
    count = min(GENERATED, sequence.context - length)
    moments = [time.perf_counter() for _ in sequence.generate([], count, stop=())]
    decoded, tokens = sequence.logits([]), sequence.tokens
    sequence.reset()
    began = time.perf_counter()
    sequence.logits(prompt)
    prompt_rate = length / (time.perf_counter() - began)
    rate = (count - 1) / (moments[-1] - moments[0]) if count > 1 else None
    return Rates(length, count, prompt_rate, rate), output_error(decoded, sequence.logits(tokens[length:]), outlier)
