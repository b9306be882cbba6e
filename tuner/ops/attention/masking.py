"""How a model's own nodes mask attention, where that differs from the plain operator in its NaNs and its empty rows."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from tuner.plan.sources import Defines

ZeroRows = Literal["empty", "no", "nan", "unkept"]


@dataclass(frozen=True)
class Masking:
    """The `variant` of a call. The call may also have the booleans `kept`, which broadcast as the mask does: where one
    is false, the score is 0 before the mask is added.

    Attributes:
        zero_rows: Those whose weights are zeros: the rows that see no key, none, all whose softmax is NaN, or those
            for which `kept` is false.
        future: For a causal problem, what is added to the score of a later key. Without it, that key is never read.
        future_kept: False replaces that score by 0 first.
    """

    zero_rows: ZeroRows = "empty"
    future: float | None = None
    future_kept: bool = True

    def to_json(self) -> dict[str, Any]:
        """`future` is a text, as JSON has no infinity."""
        return vars(self) | {"future": None if self.future is None else repr(self.future)}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        zero_rows, future = document["zero_rows"], document["future"]
        if zero_rows not in get_args(ZeroRows):
            raise ValueError(zero_rows)
        return cls(zero_rows, None if future is None else float(future), bool(document["future_kept"]))

    @property
    def defines(self) -> Defines:
        rows = {"ZERO_ROWS": f"{self.zero_rows.upper()}_ROWS"}
        if self.future is None:
            return rows
        future = "-INFINITY" if math.isinf(self.future) else f"{self.future.hex()}f"
        return {**rows, "FUTURE": future, "FUTURE_KEPT": self.future_kept}
