"""What the last round measured of a whole model."""

from dataclasses import dataclass, field
from typing import Any

from tuner.graph.joining import ModelPlan
from tuner.table.entry import rounded
from tuner.table.models import ModelTimes


@dataclass(frozen=True)
class ModelResult:
    """The two times were taken in turns, after the configs were chosen."""

    name: str
    time_us: float
    default_time_us: float
    spread: float
    """The larger of the two timings', as a part of its time."""
    plan: ModelPlan = field(repr=False)
    """With the table."""
    changed: int = 0
    """The calls for which another config did better in the model than their own winner."""
    reverted: bool = False
    """The winners did not make the model faster, so its entries hold the defaults."""

    @property
    def times(self) -> ModelTimes:
        return ModelTimes(self.time_us, self.default_time_us, self.spread)

    def to_json(self) -> dict[str, Any]:
        times = {name: rounded(getattr(self, name)) for name in ("time_us", "default_time_us", "spread")}
        return {"name": self.name, **times, "changed": self.changed, "reverted": self.reverted}
