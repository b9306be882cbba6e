"""`LanguageModel`: from tokens to logits and further tokens, with the keys and values kept on the device."""

import math
import threading
import warnings
from collections.abc import Iterable, Iterator
from itertools import count
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from tuner.device.capabilities import Capabilities
from tuner.errors import CltuneWarning, InputError
from tuner.frontends.opening import open_language_model
from tuner.graph.joining import ModelPlan
from tuner.graph.language import CHUNK, StepModel
from tuner.graph.scheduling import float_type
from tuner.graph.tensor import Array
from tuner.ops.core.dtypes import itemsize
from tuner.ops.core.fields import whole_number
from tuner.plan.dims import DimValues
from tuner.runtime.forks import refuse_forked
from tuner.runtime.models.model_plans import ModelPlanner
from tuner.runtime.models.sampling import Sampler
from tuner.runtime.models.step_plans import StepPlans
from tuner.runtime.runtime import Runtime
from tuner.table.table import PathLike, Table


def _require_room(model: StepModel, device: Capabilities) -> None:
    weights, context = model.weight_bytes, model.context
    cache = sum(map(math.prod, model.shapes({"sequence": context}).values())) * itemsize(model.dtype)
    if weights + cache > device.global_memory:
        raise InputError(
            f"{model.label} is too large for {device.name}, which has {device.global_memory:,} bytes: "
            f"its weights take {weights:,}, and a context of {context:,} tokens {cache:,}"
        )


class LanguageModel:
    """One sequence of tokens, which `logits` and `generate` append to. A call that is refused leaves it as it was.

    Every plan is made and built here, so no token waits for one.

    Args:
        model: A GGUF file or the first part of one, or a folder with a genai_config.json.
        table: As for `Runtime`, whose other keywords it takes too.
        context: The most tokens in the sequence. By default 2,048, or the model's own if that is less.
        chunk: The most tokens of a prompt in one step. Fewer take less memory.
        dtype: Of the activations and the cache. By default float32, or the weights' type where most are floats.
        precision, progress: As for `Session`.

    Attributes:
        vocabulary: The number of tokens that the model knows.
        end_tokens: Those with which it ends a text or its turn.
    """

    def __init__(
        self,
        model: PathLike,
        table: Table | PathLike | None = None,
        *,
        context: int | None = None,
        chunk: int | None = None,
        dtype: Any = None,
        precision: str | None = None,
        progress: bool = True,
        **runtime: Any,
    ) -> None:
        context = None if context is None else whole_number("context", context)
        self._model = opened = open_language_model(path := Path(model), context, float_type(dtype))
        self.context, self.vocabulary = opened.context, opened.vocabulary
        self.end_tokens, self.dtype = opened.end_tokens, opened.dtype
        self._chunk = min(self.context, whole_number("chunk", CHUNK if chunk is None else chunk))
        self.runtime = Runtime(table, **runtime)
        _require_room(opened, self.runtime.device)
        if self.context > (trained := opened.trained_context):
            warnings.warn(f"{path} was trained for a context of only {trained:,} tokens", CltuneWarning, stacklevel=2)
        dims = {"tokens": DimValues.of([(1, self._chunk)]), "sequence": DimValues.of([(1, self.context)])}
        try:
            self._plans = StepPlans(ModelPlanner(opened, precision=precision, progress=progress), self.runtime, dims)
        except cl.MemoryError:
            raise InputError(f"{path} is too large for the free memory of {self.runtime.device.name}") from None
        self._lock = threading.RLock()
        self._tokens: list[int] = []
        self._cached = 0
        """How many of the tokens have their keys and values in the cache."""

    @property
    def tokens(self) -> tuple[int, ...]:
        """The sequence so far."""
        return tuple(self._tokens)

    @property
    def nbytes(self) -> int:
        """Its device memory, with the cache."""
        return self._plans.nbytes

    def plan(self, tokens: int, sequence: int) -> ModelPlan:
        """What runs for the last `tokens` of a sequence of that length, as `Session.plan` tells it."""
        if not 1 <= tokens <= min(self._chunk, sequence) or sequence > self.context:
            raise InputError(f"no step takes {tokens} tokens of a sequence of {sequence}")
        sizes = {"tokens": tokens, "sequence": sequence}
        return self._plans.plan_for(sizes).plan.at(sizes)

    def reset(self, keep: int = 0) -> None:
        """Forgets all but the first `keep` tokens."""
        with self._lock:
            if (keep := whole_number("keep", keep, least=0)) > len(self._tokens):
                raise InputError(f"keep is {keep:,}, but the sequence has only {len(self._tokens):,} tokens")
            del self._tokens[keep:]
            self._cached = min(self._cached, keep)

    def logits(self, tokens: Iterable[int]) -> Array:
        """Appends the tokens. Returns the float32 logits that follow the sequence's last."""
        with self._lock:
            self._advance(self._checked(tokens))
            return self._plans.output("logits")

    def generate(
        self,
        tokens: Iterable[int],
        max_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        stop: Iterable[int] | int | None = None,
    ) -> Iterator[int]:
        """Appends the tokens, and then each one that it yields. A full context raises `InputError`.

        At a temperature of 0 the device chooses the likeliest token. It ends at a token of `stop`, by default of
        `end_tokens`, and neither yields nor appends that one.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        turns = count() if max_tokens is None else range(whole_number("max_tokens", max_tokens, least=0))
        ends = self.end_tokens if stop is None else self._ids([stop] if isinstance(stop, Integral) else stop)
        with self._lock:
            self._tokens += self._checked(tokens, room=max_tokens != 0)
        return self._generated(turns, sampler, frozenset(ends))

    def _generated(self, turns: Iterable[int], sampler: Sampler, ends: frozenset[int]) -> Iterator[int]:
        for _ in turns:
            with self._lock:
                token = self._advance(self._checked((), room=True))
                token = token if sampler.is_greedy else sampler.draw(self._plans.output("logits"))
                if token in ends:
                    return
                self._tokens.append(token)
            yield token

    def _ids(self, tokens: Any) -> list[int]:
        if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
            raise InputError(f"tokens must be a list of ids, not {tokens!r:.40}")
        for token in (tokens := list(tokens)):
            if not isinstance(token, Integral) or isinstance(token, bool):
                raise InputError(f"a token must be a whole number, not {token!r:.40}")
            if not 0 <= int(token) < self.vocabulary:
                raise InputError(f"the token {token} is outside the vocabulary, which has 0 to {self.vocabulary - 1}")
        return [*map(int, tokens)]

    def _checked(self, tokens: Iterable[int], *, room: bool = False) -> list[int]:
        """With `room`, one more must fit after them."""
        ids, held = self._ids(tokens), len(self._tokens)
        if not ids and not held:
            raise InputError("the sequence is empty: give at least one token")
        if held + len(ids) + room > self.context:
            raise InputError(
                f"the context is full: it holds {held:,} of {self.context:,} tokens, "
                f"and has no room for {len(ids) + room:,} more"
            )
        return ids

    def _advance(self, ids: list[int]) -> int:
        """Runs what the cache lacks of the sequence and these, or else its last token again. Returns the likeliest."""
        refuse_forked()
        self._cached = min(self._cached, len(self._tokens) + len(ids) - 1)
        waiting, statuses = np.array(self._tokens[self._cached :] + ids, np.int32), []
        for start in range(0, len(waiting), self._chunk):
            chunk = waiting[start : start + self._chunk]
            sizes = {"tokens": len(chunk), "sequence": self._cached + start + len(chunk)}
            statuses.append(self._plans.run({"ids": chunk}, sizes))
        token, is_narrow = int(self._plans.output("token")), self.dtype == "float16"
        if token < 0 or (is_narrow and any(status.overflowed() for status in statuses if status)):
            cause = "a value overflows float16, so use the dtype float32" if is_narrow else "its weights may be damaged"
            raise InputError(f"the logits of {self._model.label} are not finite: {cause}")
        self._tokens += ids
        self._cached = len(self._tokens)
        return token
