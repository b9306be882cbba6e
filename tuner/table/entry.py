"""A problem's winner and its runners-up, and their form in a table's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context, call_member
from tuner.ops.core.family import complete
from tuner.ops.core.problem import Problem
from tuner.ops.core.registry import problem_from_json
from tuner.table.fingerprint import fingerprint, is_current

_SHARED: WeakValueDictionary[tuple[str, str], Config] = WeakValueDictionary()
"""A large table repeats a few configs, and one object for each saves most of its memory and loading time."""


@dataclass(frozen=True)
class RunnerUp:
    config: Config
    time_us: float
    close: bool = False
    """For a call: it was verified like the winner, and is so little slower that a model tries it in place."""


class Phase(NamedTuple):
    """A config for a part of a persistent launch with work-groups of that size. With 0 the call is no such part."""

    config: Config
    threads: int


@dataclass(frozen=True)
class Entry:
    problem: Problem
    config: Config
    time_us: float
    default_time_us: float | None = None
    """None where the default config failed."""
    fingerprint: str = ""
    """Of the winner's plan, when it was measured."""
    driver: str = ""
    runners_up: tuple[RunnerUp, ...] = ()
    """The best config of each family, with and without images, and some winners of other problems. Fastest first."""
    narrowed: bool = False
    """The winner comes from a space that the user narrowed, so the default may be faster."""
    trials: str = ""
    """A digest of the trials that this entry reflects."""
    slowdowns: tuple[float, ...] = ()
    """Earlier releases stored each time over its estimate. Nothing uses these."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Keys that this version does not know. They stay in the file."""
    device: Capabilities | None = field(default=None, compare=False, repr=False)
    """That of the table from which it was read."""
    energy_j: float | None = None
    """For one run, where it was tuned for energy."""
    sensor: str = ""
    """What measured that."""
    frugal: "Entry | None" = None
    """The config that takes the least energy, with its own time, fingerprint and runners-up."""
    verified: bool = True
    """False for a user's kernel that was tuned with `--no-verify`."""
    context: Context | None = None
    """Where it was tuned as a model calls it. Its times are then of that call."""
    phase: Phase | None = None
    """How the call ran best in that model, if that was tried."""

    @property
    def key(self) -> CallKey:
        return CallKey(self.problem, self.context)

    @property
    def is_frugal(self) -> bool:
        """It won by its energy, not by its time."""
        return bool(self.energy_j and not self.frugal)

    @property
    def timed(self) -> list[tuple[Config, float]]:
        """The winner and then the runners-up, each with its microseconds."""
        return [(self.config, self.time_us), *((other.config, other.time_us) for other in self.runners_up)]

    def won_by(self, config: Config, device: Capabilities) -> Self:
        """With a runner-up or the default in the place of its winner."""
        others = [RunnerUp(self.config, self.time_us, close=True), *(o for o in self.runners_up if o.config != config)]
        return replace(
            self,
            config=config,
            time_us=dict(self.timed).get(config) or self.default_time_us or self.time_us,
            fingerprint=fingerprint(config, self.problem, device, self.context),
            runners_up=tuple(sorted(others, key=lambda other: other.time_us)),
            energy_j=None,
        )

    def staleness(self, driver: str, device: Capabilities | None = None) -> str | None:
        """Why the entry's times may no longer hold. A stale entry still runs, and tuning replaces it.

        Its plan is made for `device`, by default its own. Without either, only its family's kernels are compared.
        """
        config, known = self.config, self.config.family in self.problem.families()
        if self.driver != driver:
            return f"it was tuned with the driver {self.driver or '(unknown)'}, not {driver}"
        if known and not is_current(self.fingerprint, config, self.problem, device or self.device, self.context):
            return f"the kernels or launches of {config.family} have changed since it was tuned"
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem.to_json(),
            **call_member(self.context),
            "config": dict(self.config),
            "time_us": rounded(self.time_us),
            "default_time_us": self.default_time_us and rounded(self.default_time_us),
            "fingerprint": self.fingerprint,
            "driver": self.driver,
            **({"narrowed": True} if self.narrowed else {}),
            **({} if self.verified else {"verified": False}),
            "trials": self.trials,
            **({"slowdowns": list(self.slowdowns)} if self.slowdowns else {}),
            **({"energy_j": rounded(self.energy_j), "sensor": self.sensor} if self.energy_j else {}),
            **(
                {"frugal": {k: v for k, v in self.frugal.to_json().items() if k not in _SUBJECT}} if self.frugal else {}
            ),
            **({"phase": {"config": dict(self.phase.config), "threads": self.phase.threads}} if self.phase else {}),
            **self.extra,
            "runners_up": [
                {
                    "config": dict(other.config),
                    "time_us": rounded(other.time_us),
                    **({"close": True} if other.close else {}),
                }
                for other in self.runners_up
            ],
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any], driver: str, device: Capabilities | None = None) -> Self:
        """`driver` is the table's, for an entry that names none."""
        problem = problem_from_json(member(document, "problem", dict))
        frugal, phase = None, member(document, "phase", dict | None) or None
        if document.get("frugal") is not None:
            own = {key: document[key] for key in _SUBJECT if key in document} | {"frugal": None}
            frugal = cls.from_json(member(document, "frugal", dict) | own, driver, device)
        runners_up = tuple(
            RunnerUp(
                config_from_json(runner_up, problem),
                _time(runner_up, "time_us"),
                member(runner_up, "close", bool, False),
            )
            for runner_up in member(document, "runners_up", list, [])
        )
        return cls(
            problem,
            config_from_json(document, problem),
            _time(document, "time_us"),
            None if document.get("default_time_us") is None else _time(document, "default_time_us"),
            member(document, "fingerprint", str, ""),
            member(document, "driver", str, driver),
            runners_up,
            member(document, "narrowed", bool, False),
            member(document, "trials", str, ""),
            tuple(_time({"slowdowns": slowdown}, "slowdowns") for slowdown in member(document, "slowdowns", list, [])),
            {key: value for key, value in document.items() if key not in _KEYS},
            device,
            energy_j=None if document.get("energy_j") is None else _time(document, "energy_j"),
            sensor=member(document, "sensor", str, ""),
            frugal=frugal,
            phase=phase and Phase(config_from_json(phase, problem), member(phase, "threads", int)),
            verified=member(document, "verified", bool, True),
            context=Context.from_json(document["call"], problem) if "call" in document else None,
        )


_KEYS = {field.name for field in fields(Entry)} - {"extra", "device", "context"} | {"call"}
_SUBJECT = ("problem", "call")


def with_problem(entry: Entry, problem: Problem) -> Entry:
    """For an equal problem that can run: a user's kernel that was read from a table lacks its spec."""
    return replace(entry, problem=problem, config=complete(entry.config, problem))


def rounded(time_us: float) -> float:
    """Five significant digits: finer than any timing, and short in a diff."""
    return float(f"{time_us:.5g}")


def member(document: object, key: str, kind: Any, default: Any = None) -> Any:
    """The value under `key` of a JSON object, which must be of `kind`."""
    value = document.get(key, default) if isinstance(document, Mapping) else None
    if not isinstance(value, kind):
        raise InputError(f"{key!r} is missing" if value is None else f"{key!r} cannot be {value!r:.60}")
    return value


def _time(document: object, key: str) -> float:
    value = member(document, key, int | float)
    if not 0 < value < 1e30:
        raise InputError(f"{key!r} must be a positive number, not {value!r:.60}")
    return float(value)


def config_from_json(document: object, problem: Problem) -> Config:
    """Only its form is checked here. Whether its values are legal is asked before each use."""
    values = member(document, "config", dict)
    key = (problem.op, repr(values))
    if (config := _SHARED.get(key)) is None:
        member(values, "family", str)
        for name in values:
            member(values, name, bool | int | float | str)
        config = _SHARED[key] = complete(values, problem)
    return config
