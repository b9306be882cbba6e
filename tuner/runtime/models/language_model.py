"""`LanguageModel`: from tokens to logits and further tokens, with the keys and values kept on the device."""

from pathlib import Path
from typing import Any

import pyopencl as cl

from tuner.errors import InputError, warn
from tuner.frontends.opening import open_language_model
from tuner.graph.joining import ModelPlan
from tuner.graph.language import StepModel
from tuner.graph.scheduling import float_type
from tuner.ops.core.fields import whole_number
from tuner.plan.dims import Dims
from tuner.runtime.models.step_planner import StepPlanner, require_room, step_dims
from tuner.runtime.models.step_plans import StepPlans
from tuner.runtime.models.token_sequence import TokenSequence
from tuner.runtime.runtime import Runtime
from tuner.table.table import PathLike, Table


def open_steps(path: PathLike, context: int | None, dtype: Any) -> StepModel:
    """With a user's options."""
    context = None if context is None else whole_number("context", context)
    model = open_language_model(Path(path), context, float_type(dtype))
    if model.context > (trained := model.trained_context):
        warn(f"{path} was trained for a context of only {trained:,} tokens")
    return model


def local_steps(planner: StepPlanner, runtime: Runtime, dims: Dims) -> StepPlans:
    require_room(planner.model, runtime.device)
    try:
        return StepPlans(planner, runtime, dims)
    except cl.MemoryError:
        raise InputError(f"{planner.model.label} is too large for the free memory of {runtime.device.name}") from None


class LanguageModel(TokenSequence):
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
        dims = step_dims(opened := open_steps(model, context, dtype), chunk)
        self.runtime = Runtime(table, **runtime)
        self._plans = local_steps(StepPlanner(opened, precision=precision, progress=progress), self.runtime, dims)
        super().__init__(opened, self._plans, dims["tokens"].high)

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
