"""The journal: one SQLite file with a row for each finished trial, so that no kill loses one."""

import json
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from tuner.device.capabilities import Capabilities
from tuner.errors import CltuneError, InputError, TuningError, UnsupportedError
from tuner.measure.outcome import Energy, Measurement, Outcome, Timing
from tuner.ops.core.config import Config
from tuner.ops.core.context import CallKey, Context
from tuner.ops.core.family import complete
from tuner.ops.core.problem import Problem
from tuner.table.entry import config_from_json
from tuner.table.fingerprint import is_current, version_of

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"CLTU")
_MAX_MESSAGE = 20_000
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS trials (
    id INTEGER PRIMARY KEY,
    vendor TEXT NOT NULL, device TEXT NOT NULL, driver TEXT NOT NULL,
    problem TEXT NOT NULL, fingerprint TEXT NOT NULL, config TEXT NOT NULL,
    outcome TEXT NOT NULL, time_us REAL, spread REAL, host_clock INTEGER,
    message TEXT NOT NULL, seconds REAL NOT NULL, finished REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS by_problem ON trials (problem, vendor, device, driver);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ENERGIES = "energies (trial INTEGER PRIMARY KEY, joules REAL NOT NULL, watts REAL NOT NULL, sensor TEXT NOT NULL)"
"""A table that is made with its first row. A release that does not know it still reads the trials."""


@dataclass(frozen=True)
class Trial:
    problem: Problem
    config: Config
    measurement: Measurement
    fingerprint: str
    """Of the config's plan, when it was measured."""
    finished: float = field(default_factory=time.time)
    context: Context | None = None

    def is_current(self, device: Capabilities) -> bool:
        known = self.config.family in self.problem.families()
        return known and is_current(self.fingerprint, self.config, self.problem, device, self.context)


def of_one_version(trials: Sequence[Trial], device: Capabilities, fingerprint: str | None = None) -> list[Trial]:
    """One problem's trials, with one version of each family's code: that of `fingerprint`, or else the latest."""
    chosen = {trial.config.family: trial for trial in trials}
    chosen |= {trial.config.family: trial for trial in trials if trial.fingerprint == fingerprint}
    latest = {trial.config: trial for trial in trials}
    repeated = {version_of(trial.fingerprint) for trial in trials if latest[trial.config] is not trial}

    def belongs(trial: Trial) -> bool:
        version, model = version_of(trial.fingerprint), chosen[trial.config.family]
        same = version == version_of(model.fingerprint)
        if same and version not in repeated:
            return True
        if trial.config.family not in trial.problem.families():
            # A user's kernel, without its spec. Tuning reused the version's trials if it measured none of them again.
            return same or (version not in repeated and trial.finished < model.finished)
        return trial.is_current(device) if model.is_current(device) else same

    kept = {trial.config: trial for trial in trials if belongs(trial)}
    return [trial for trial in trials if kept.get(trial.config) is trial]


def journal_beside(table: Path) -> Path:
    return table.with_suffix(".journal.sqlite")


def _problem_key(problem: Problem, context: Context | None) -> str:
    return json.dumps(CallKey(problem, context).to_json(), sort_keys=True)


class Journal:
    """Rows are only ever added. Of several for one config, the latest counts."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self.path, self._read_only = path, read_only
        with self._failing_as(InputError, "open"):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            try:
                self._adopt()
            except Exception:
                self._database.close()
                raise

    def _adopt(self) -> None:
        """Nothing is written before the file is known to be empty or a sound journal."""
        query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master), quick_check FROM "
        owner, version, objects, soundness = self._database.execute(
            query + "pragma_application_id, pragma_user_version, pragma_quick_check"
        ).fetchone()
        if soundness != "ok":
            raise sqlite3.DatabaseError("it is damaged")
        if objects and owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if version > FORMAT:
            raise InputError(f"the journal {self.path} has format {version}, and this cltune reads {FORMAT}; upgrade")
        if not objects and not self._read_only:
            self._database.executescript(_SCHEMA)

    @contextmanager
    def _failing_as(self, kind: type[CltuneError], verb: str) -> Iterator[None]:
        try:
            yield
        except CltuneError:
            raise
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            way_out = "It is left as it is; move it aside, or name another with " + (
                "--prior" if self._read_only else "--journal"
            )
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                way_out = "Its trials are safe; free some space on its disk, and run again"
            raise kind(f"cannot {verb} the journal {self.path}: {error}. {way_out}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def add(self, device: Capabilities, trial: Trial) -> None:
        """The row is committed when this returns."""
        measurement, timing, config = trial.measurement, trial.measurement.timing, json.dumps(dict(trial.config))
        row = (
            *(device.vendor, device.name, device.driver),
            *(_problem_key(trial.problem, trial.context), trial.fingerprint, config, measurement.outcome.value),
            *((timing.time_us, timing.spread, timing.host_clock) if timing else (None, None, None)),
            *(measurement.message[:_MAX_MESSAGE], measurement.seconds, trial.finished),
        )
        with self._failing_as(TuningError, "write to"):
            added = self._database.execute(f"INSERT INTO trials VALUES (NULL{', ?' * len(row)})", row)
            if energy := measurement.energy:
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {_ENERGIES}")
                values = (added.lastrowid, energy.joules, energy.watts, energy.sensor)
                self._database.execute("INSERT INTO energies VALUES (?, ?, ?, ?)", values)

    def add_all(self, device: Capabilities, trials: Iterable[Trial]) -> None:
        """In one commit, whose wait for the disk is most of what a row costs."""
        with self._failing_as(TuningError, "write to"), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            for trial in trials:
                self.add(device, trial)

    def _energies(self, key: str) -> dict[int, Energy]:
        """By the ids of their trials."""
        if not self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'energies'").fetchone():
            return {}
        query = "SELECT trial, joules, watts, sensor FROM trials JOIN energies ON trial = id WHERE problem = ?"
        return {trial: Energy(*values) for trial, *values in self._database.execute(query, (key,))}

    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(call.problem for call in self.calls()))

    def calls(self) -> list[CallKey]:
        """Of every device, in the order of their first trials. Those of a later release are left out."""
        found = []
        with self._failing_as(InputError, "read"):
            for (key,) in self._database.execute("SELECT problem FROM trials GROUP BY problem ORDER BY min(id)"):
                with suppress(UnsupportedError):
                    found.append(CallKey.from_json(json.loads(key)))
        return found

    def times_by_device(self) -> list[dict[CallKey, dict[Config, float | None]]]:
        """Each config's latest time, under any driver and however stale. None is a failure."""
        devices: dict[str, dict[CallKey, dict[Config, float | None]]] = defaultdict(lambda: defaultdict(dict))
        key_of = cache(lambda text: CallKey.from_json(json.loads(text)))
        with self._failing_as(InputError, "read"):
            rows = self._database.execute("SELECT device, problem, config, outcome, time_us FROM trials ORDER BY id")
            for device, text, values, outcome, time_us in rows:
                with suppress(UnsupportedError):
                    key, is_timed = key_of(text), outcome == Outcome.OK and 0 < (time_us or 0) < math.inf
                    config = config_from_json({"config": json.loads(values)}, key.problem)
                    devices[device][key][config] = time_us if is_timed else None
        return list(devices.values())

    def trials(self, device: Capabilities, problem: Problem, context: Context | None = None) -> list[Trial]:
        """The latest trial of each config and fingerprint under this driver, in the order in which they finished."""
        latest: dict[tuple[Config, str], Trial] = {}
        outcomes, key = set(Outcome), _problem_key(problem, context)
        with self._failing_as(InputError, "read"):
            energies = self._energies(key)
            rows = self._database.execute(
                "SELECT id, config, fingerprint, outcome, time_us, spread, host_clock, message, seconds, finished "
                "FROM trials WHERE problem = ? AND vendor = ? AND device IN (?, ?) AND driver = ? ORDER BY id",
                (key, device.vendor, device.name, device.as_reported.name, device.driver),
            )
            for row, values, fingerprint, outcome, time_us, spread, host_clock, message, seconds, finished in rows:
                if outcome not in outcomes:  # a later release's
                    continue
                config = complete(json.loads(values), problem)
                timing = None if time_us is None else Timing(time_us, spread, bool(host_clock))
                latest.pop((config, fingerprint), None)
                measurement = Measurement(Outcome(outcome), timing, message, seconds, energies.get(row))
                latest[config, fingerprint] = Trial(problem, config, measurement, fingerprint, finished, context)
        return list(latest.values())
