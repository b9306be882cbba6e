"""A language model's sequence of tokens, on whichever device runs its steps. In C: `native/model/language.c`."""

import math
import threading
from collections.abc import Iterable, Iterator, Set
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from tuner.device.backend import Pending
from tuner.errors import InputError
from tuner.graph.language import StepModel
from tuner.graph.tensor import Array
from tuner.ops.core.fields import whole_number
from tuner.plan.expressions import Dims as Sizes
from tuner.runtime.models.sampling import Sampler

OVERFLOWED = -1
"""In the place of a step's token, as where the model itself finds its logits not finite."""


class Steps(Protocol):
    """A `StepModel` on a device, with its state."""

    def start(self, ids: Array | None, sequence: int) -> Pending[int]:
        """Enqueues a step, which gives the likeliest token. Without `ids` it takes that of the step before."""

    def logits(self) -> Array:
        """Of the last step."""


def no_plan(sizes: Sizes) -> InputError:
    return InputError(f"the model cannot run with {' and '.join(f'{name}={size}' for name, size in sizes.items())}")


class TokenSequence:
    """`logits` and `generate` append to it. A call that is refused leaves it as it was."""

    def __init__(self, model: StepModel, steps: Steps, chunk: int) -> None:
        self._model, self._steps, self._chunk = model, steps, chunk
        self.context, self.vocabulary = model.context, model.vocabulary
        self.end_tokens, self.dtype = model.end_tokens, model.dtype
        self._lock = threading.RLock()
        self._tokens: list[int] = []
        self._cached = 0
        """How many of the tokens have their keys and values in the cache."""
        self._under_way: Pending[int] | None = None
        """The step of the last token, where that began before the host knew the token."""

    @property
    def tokens(self) -> tuple[int, ...]:
        """The sequence so far."""
        return tuple(self._tokens)

    def reset(self, keep: int = 0) -> None:
        """Forgets all but the first `keep` tokens."""
        with self._lock:
            if (keep := whole_number("keep", keep, least=0)) > len(self._tokens):
                raise InputError(f"keep is {keep:,}, but the sequence has only {len(self._tokens):,} tokens")
            del self._tokens[keep:]
            self._cached, self._under_way = min(self._cached, keep), None

    def logits(self, tokens: Iterable[int]) -> Array:
        """Appends the tokens. Returns the float32 logits that follow the sequence's last."""
        with self._lock:
            self._advance(self._checked(tokens))
            return self._steps.logits()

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
        limit = math.inf if max_tokens is None else whole_number("max_tokens", max_tokens, least=0)
        ends = self.end_tokens if stop is None else self._ids([stop] if isinstance(stop, Integral) else stop)
        with self._lock:
            if ids := self._checked(tokens, room=max_tokens != 0):
                self._tokens, self._under_way = self._tokens + ids, None
        return self._generated(limit, sampler, frozenset(ends))

    def _generated(self, limit: float, sampler: Sampler, ends: Set[int]) -> Iterator[int]:
        while limit:
            limit -= 1
            with self._lock:
                self._checked((), room=True)
                goes_on = sampler.is_greedy and limit > 0 and len(self._tokens) + 1 < self.context
                token, following = self._advance([], goes_on=goes_on)
                token = token if sampler.is_greedy else sampler.draw(self._steps.logits())
                if token in ends:
                    return
                self._tokens.append(token)
                self._under_way = following
            yield token

    def _ids(self, tokens: Any) -> list[int]:
        if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
            raise InputError(f"tokens must be a list of ids, not {tokens!r:.40}")
        for token in (tokens := list(tokens)):
            if type(token) is not int and (not isinstance(token, Integral) or isinstance(token, bool)):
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

    def _start(self, ids: list[int]) -> list[Pending[int]]:
        """The steps of what the cache lacks of the sequence and these, or else of its last token again."""
        self._cached = cached = min(self._cached, len(self._tokens) + len(ids) - 1)
        waiting = np.array(self._tokens[cached:] + ids, np.int32)
        chunks = ((start, waiting[start : start + self._chunk]) for start in range(0, len(waiting), self._chunk))
        return [self._steps.start(chunk, cached + start + len(chunk)) for start, chunk in chunks]

    def _advance(self, ids: list[int], *, goes_on: bool = False) -> tuple[int, Pending[int] | None]:
        """Appends these, and gives the likeliest token. If it `goes_on`, that token's own step is under way too.

        So the device never waits for the host. A step that turns out not to be wanted writes only past the sequence.
        """
        under_way, self._under_way = self._under_way, None
        steps = [under_way] if under_way and not ids else self._start(ids)
        following = self._steps.start(None, len(self._tokens) + len(ids) + 1) if goes_on else None
        chosen = [step() for step in steps]
        if min(chosen) < 0:
            is_narrow = self.dtype == "float16"
            cause = "a value overflows float16, so use the dtype float32" if is_narrow else "its weights may be damaged"
            raise InputError(f"the logits of {self._model.label} are not finite: {cause}")
        self._tokens += ids
        self._cached = len(self._tokens)
        return chosen[-1], following
