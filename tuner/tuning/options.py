"""The options of every tuning job."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.errors import InputError
from tuner.ops.core.fields import whole_number
from tuner.search import SAMPLERS
from tuner.table import checked_objective

DEFAULT_TRIALS = 100
_UNITS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}

Duration = float | str


def seconds(name: str, duration: Duration | None) -> float | None:
    """A number of seconds, or a text such as `90`, `90s` or `10m`."""
    if duration is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", str(duration).strip().lower())
    value = float(match[1]) * _UNITS.get(match[2], 0) if match else 0
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive duration such as 90, 90s or 10m, not {duration!r}")
    return value


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the command line's option of the same name."""

    device: str | int | None = None
    trials: int | None = None
    time: Duration | None = None
    timeout: Duration | None = None
    exhaustive: bool = False
    set: Mapping[str, Any] | Iterable[str] = field(default_factory=dict)
    """Values by parameter, or texts such as `m0=4,8`."""
    space: str | os.PathLike[str] | None = None
    replace: bool = False
    seed: int = 0
    table: str | os.PathLike[str] | None = None
    journal: str | os.PathLike[str] | None = None
    fresh: bool = False
    prior: Sequence[str | os.PathLike[str]] = ()
    sampler: str = SAMPLERS[0]
    workers: int | None = None
    debug: bool = False
    skip_too_large: bool = False
    remote: str | None = None
    agent: str | os.PathLike[str] | None = None
    objective: str = "time"
    sensor: str | None = None

    def __post_init__(self) -> None:
        for name in ("trials", "workers"):
            if getattr(self, name) is not None:
                whole_number(f"--{name}", getattr(self, name))
        whole_number("--seed", self.seed, 0)
        seconds("--time", self.time)
        seconds("--timeout", self.timeout)
        if self.exhaustive and self.trials is not None:
            raise InputError("--exhaustive tries every legal config, so it cannot go with --trials")
        if checked_objective(self.objective) != "energy" and self.sensor is not None:
            raise InputError("--sensor measures energy, so it needs --objective energy")
        if self.sampler not in SAMPLERS:
            raise InputError(f"there is no sampler {self.sampler!r}; choose from {', '.join(SAMPLERS)}")

    @property
    def time_seconds(self) -> float | None:
        return seconds("--time", self.time)

    @property
    def timeout_seconds(self) -> float | None:
        return seconds("--timeout", self.timeout)

    @property
    def trial_limit(self) -> float:
        """Distinct configs for each problem."""
        return self.trials or (math.inf if self.exhaustive or self.time else DEFAULT_TRIALS)

    @property
    def may_end_early(self) -> bool:
        return self.trials is None and not self.exhaustive
