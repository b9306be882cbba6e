"""A table's entries in the terminal: choosing, sorting and printing them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tuner.errors import printable
from tuner.report.grid import aligned
from tuner.report.units import duration, energy, gain, rate
from tuner.table.entry import Entry
from tuner.table.table import Table

_ORDERS: Mapping[str, Callable[[Entry], float]] = {
    "problem": lambda entry: 0,
    "time": lambda entry: -entry.time_us,
    "gain": lambda entry: -(entry.default_time_us or 0) / entry.time_us,
    "rate": lambda entry: -(entry.problem.flops or entry.problem.nbytes) / entry.time_us,
}


def select_entries(
    entries: Iterable[Entry], *, op: str | None, dtype: str | None, family: str | None, match: str, order: str
) -> list[Entry]:
    """Those that pass every filter given, the largest value of `order` first."""
    kept = (
        entry
        for entry in entries
        if op in (None, entry.problem.op)
        and dtype in (None, getattr(entry.problem, "dtype", None))
        and family in (None, entry.config.family)
        and match.lower() in f"{entry.key} {entry.config}".lower()
    )
    return sorted(kept, key=_ORDERS[order])


def _line(text: object) -> str:
    return " ".join(map(printable, str(text).split()))


def staleness(entry: Entry, driver: str) -> str | None:
    """Of the winner, or else of the frugal config."""
    return entry.staleness(driver) or (entry.frugal.staleness(driver) if entry.frugal else None)


def entries_text(table: Table, entries: Sequence[Entry], *, runners_up: bool) -> str:
    rows = [("Problem", "Time", "Rate", "Gain", "Config")]
    stale = 0
    for entry in entries:
        is_stale = entry.staleness(table.device.driver) is not None
        stale += staleness(entry, table.device.driver) is not None
        marks = " *" * is_stale + " (unverified)" * (not entry.verified)
        timed = [(str(entry.key) + marks, entry.config, entry.time_us)]
        if frugal := entry.frugal:
            label = f"least energy: {energy(frugal.energy_j)}" + f", not {energy(entry.energy_j)}" * bool(
                entry.energy_j and frugal.config != entry.config
            )
            timed += [(label + " *" * bool(frugal.staleness(table.device.driver)), frugal.config, frugal.time_us)]
        timed += [
            ("", runner_up.config, runner_up.time_us)
            for runner_up in entry.runners_up
            if runners_up and runner_up.config != entry.config
        ]
        rows += [
            (_line(label), duration(us), rate(entry.problem, us), gain(entry.default_time_us, us), _line(config))
            for label, config, us in timed
        ]
    shown = f"{len(entries):,} of " if len(entries) < len(table) else ""
    lines = (
        _line(f"{table.device.name}, driver {table.device.driver or '(unknown)'}"),
        f"Entries: {shown}{len(table):,}",
        f"\n{aligned(rows, right={1, 2, 3})}" if entries else "",
        "\n* Stale: tuned with other code or another driver. It still runs; tuning replaces it." if stale else "",
        "" if all(entry.verified for entry in entries) else "\nUnverified: tuned with --no-verify, so it may be wrong.",
        f"\nEntries that need a later cltune, not shown: {len(table.foreign):,}" if table.foreign else "",
    )
    return "\n".join(filter(None, lines))
