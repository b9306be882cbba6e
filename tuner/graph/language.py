"""What a language model is to the code that runs, tunes and bundles it, whichever front end has opened it."""

from abc import abstractmethod
from collections.abc import Set

from tuner.graph.model import Inputs, Model

CHUNK = 512
"""The most tokens in a step, by default."""
USUAL_CONTEXT = 2048


class StepModel(Model):
    """Its graph is one step, which takes the last `tokens` of a `sequence`.

    Its inputs are the int32 `ids` of [tokens], and its state, which has a row for each token of the sequence. Its
    outputs are the last token's float32 `logits`, and the likeliest `token` to follow, which is negative where the
    largest logit is not finite.

    Attributes:
        context: The most tokens in the sequence.
        trained_context: The most that it was made for.
        vocabulary: The number of tokens that it knows.
        end_tokens: Those with which it ends a text or its turn.
        dtype: Of the activations and the state. It is part of the graph, and not the work of a pass.
    """

    outputs = ("logits", "token")
    context: int
    trained_context: int
    vocabulary: int
    end_tokens: Set[int]
    dtype: str

    def is_persistent(self, inputs: Inputs) -> bool:
        """A decoding step. That of a sequence's first token has a plan of its own, which is not worth a long build."""
        return bool(inputs["ids"].shape[0] == 1 and inputs[min(self.state)].shape[0] > 1)

    @property
    @abstractmethod
    def weight_bytes(self) -> int:
        """On a device."""
