"""What a table remembers of the models that were tuned into it."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from tuner.errors import InputError, printable
from tuner.ops.core.dtypes import dtype_name
from tuner.plan.dims import Dims, DimValues
from tuner.plan.dtypes import DTYPES
from tuner.table.entry import member, rounded

_KEYS = ("digest", "name", "float32", "tunings")
_LEAST_NOISE = 0.01
"""Loading a model again moves its time by this much, however steady the runs of one loading are."""


@dataclass(frozen=True)
class ModelTimes:
    """Of a whole model, measured in turns."""

    time_us: float
    default_time_us: float
    spread: float
    floor_us: float | None = None
    """At the device's peaks."""
    reference_time_us: float | None = None

    @classmethod
    def from_json(cls, document: Any) -> Self | None:
        time_us, default_time_us, spread, *others = (member(document, own.name, int | float, 0) for own in fields(cls))
        if not (
            time_us and default_time_us and all(0 <= x < 1e30 for x in (time_us, default_time_us, spread, *others))
        ):
            return None
        return cls(time_us, default_time_us, spread, *(figure or None for figure in others))

    @property
    def is_within_noise(self) -> bool:
        return abs(self.default_time_us / self.time_us - 1) <= max(2 * self.spread, _LEAST_NOISE)


@dataclass(frozen=True)
class Tuning:
    """The options with which a model was tuned. None is an option that was not given."""

    dims: Dims = field(default_factory=dict)
    dtype: str | None = None
    precision: str | None = None
    times: ModelTimes | None = field(default=None, compare=False)
    """At its largest sizes, when the tuning ended."""

    @classmethod
    def from_json(cls, document: Any) -> Self:
        texts = member(document, "dims", dict, {})
        dims = {name: DimValues.parse(name, member(texts, name, str)) for name in texts}
        dtype, precision = (member(document, key, str, "") or None for key in ("dtype", "precision"))
        return cls(dims, dtype, precision, ModelTimes.from_json(document))

    def to_json(self) -> dict[str, Any]:
        dims = {name: str(values) for name, values in self.dims.items()}
        options = {"dims": dims, "dtype": self.dtype, "precision": self.precision}
        times = {key: rounded(figure) for key, figure in asdict(self.times).items() if figure} if self.times else {}
        return {key: value for key, value in options.items() if value} | times

    def __str__(self) -> str:
        """As on the command line."""
        words = [("--dim", f"{name}={values}") for name, values in self.dims.items()]
        words += [("--dtype", self.dtype or ""), ("--precision", self.precision or "")]
        return " ".join(f"{option} {shlex.quote(printable(value))}" for option, value in words if value)

    def differences(self, asked: "Tuning") -> list[str]:
        """Each option that was given, and whose value was not tuned."""
        dtype = asked.dtype and dtype_name(asked.dtype, tuple(DTYPES), "cltune")
        pairs = {
            "dtype": (self.dtype or "float32", dtype),
            "precision": (self.precision or "default", asked.precision),
        }
        found = [f"{name} {own}, not {other}" for name, (own, other) in pairs.items() if other and own != other]
        for name, values in asked.dims.items():
            if name in self.dims and not self.dims[name].covers(values):
                found.append(f"{name}={self.dims[name]}, not {values}")
        return [printable(difference) for difference in found]


@dataclass(frozen=True)
class ModelRecord:
    digest: str
    """Of the model's nodes and weights, so a copy under another name is the same model."""
    name: str = ""
    """Of its file, for people."""
    float32: frozenset[str] = frozenset()
    """By their ONNX names, the tensors that a sample showed to be too large for float16."""
    later: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a later release, which stay in the file."""
    tunings: tuple[Tuning, ...] = ()
    """The latest is last."""

    def closest(self, asked: Tuning) -> Tuning | None:
        """The latest of those that differ least."""
        return min(reversed(self.tunings), key=lambda tuning: len(tuning.differences(asked)), default=None)

    @classmethod
    def from_json(cls, document: Any) -> Self:
        digest, tensors = member(document, "digest", str), member(document, "float32", list, [])
        if not re.fullmatch("[0-9a-f]+", digest):
            raise InputError(f"'digest' cannot be {digest!r:.60}")
        if not all(isinstance(name, str) for name in tensors):
            raise InputError("'float32' must list the names of tensors")
        later = {key: value for key, value in document.items() if key not in _KEYS}
        tunings = tuple(map(Tuning.from_json, member(document, "tunings", list, [])))
        return cls(digest, member(document, "name", str, ""), frozenset(tensors), later, tunings)

    def to_json(self) -> dict[str, Any]:
        tunings = {"tunings": [tuning.to_json() for tuning in self.tunings]} if self.tunings else {}
        return {"digest": self.digest, "name": self.name, "float32": sorted(self.float32), **tunings, **self.later}


ModelRecords = Mapping[str, ModelRecord]
"""By their digests."""


def joined_records(records: Iterable[ModelRecord]) -> dict[str, ModelRecord]:
    """One for each model. A tensor that overflowed on any sample stays in float32."""
    joined: dict[str, ModelRecord] = {}
    for record in records:
        other = joined.get(record.digest, record)
        name = min(filter(None, (record.name, other.name)), default="")
        later = {**other.later, **record.later}
        tunings = (*(tuning for tuning in other.tunings if tuning not in record.tunings), *record.tunings)
        joined[record.digest] = ModelRecord(record.digest, name, other.float32 | record.float32, later, tunings)
    return joined


def untuned_notice(records: ModelRecords, digest: Callable[[], str], running: Tuning) -> str | None:
    """What to tell someone who runs a model with options that it was never tuned with.

    A digest reads all the weights, so it is only asked for where some record would differ.
    """
    running = replace(running, dtype=running.dtype or "float32", precision=running.precision or "default")
    closest = {key: tuning for key, record in records.items() if (tuning := record.closest(running))}
    differing = {key: found for key, tuning in closest.items() if (found := tuning.differences(running))}
    if not (differing and (found := differing.get(digest(), []))):
        return None
    return f"the table has this model tuned with {'; '.join(found)}, so its steps may get untuned configs"
