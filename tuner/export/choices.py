"""Which configs of a table go into an export."""

from collections.abc import Container, Iterable, Iterator

from tuner.device.capabilities import Capabilities
from tuner.errors import warn
from tuner.ops.core.config import Config
from tuner.ops.core.family import make_plan, shortlist, why_illegal
from tuner.ops.core.problem import Problem
from tuner.ops.matmul.families.direct import DIRECT
from tuner.ops.matmul.problem import MatMul
from tuner.plan.dtypes import DTYPES
from tuner.table.entry import Entry
from tuner.table.finding import find_tables
from tuner.table.lookup import Lookup
from tuner.table.table import Table

_NEIGHBOURS = 32


def runtime_lookup(table: Table) -> Lookup:
    """Chooses as a `Runtime` with this table does, so the shipped table takes part."""
    return Lookup(find_tables(table, table.device), table.device)


def exported_problems(table: Table, further: Iterable[Problem]) -> list[Problem]:
    """The table's in the order of its file, and then the others."""
    return list(dict.fromkeys((*(entry.problem for entry in table), *further)))


def ranked(entry: Entry) -> list[Config]:
    """The winner, then the runners-up by their times."""
    runners_up = sorted(entry.runners_up, key=lambda measured: measured.time_us)
    return list(dict.fromkeys((entry.config, *(runner_up.config for runner_up in runners_up))))


def best_direct(entry: Entry, *, images: bool) -> Config | None:
    """Of a matmul. With `images`, one that uses an image may be the best."""
    configs = (
        config for config in ranked(entry) if config.family == DIRECT.name and not DIRECT.why_value_illegal(config)
    )
    return next((config for config in configs if images or not config.uses_images), None)


def _why_source_illegal(config: Config, problem: Problem, device: Capabilities) -> str | None:
    if reason := why_illegal(config, problem, device):
        return reason
    images = make_plan(config, problem.dense_call(), device).images if config.uses_images else ()
    if not all(image.height and DTYPES[image.dtype].is_float for image in images):
        return "a header's images are 2-D and hold floats"
    return f"{config.family} cannot be built from source alone" if _needs_ptx_edit(config, problem, device) else None


def _needs_ptx_edit(config: Config, problem: Problem, device: Capabilities) -> bool:
    return any(launch.program.ptx_target for launch in make_plan(config, problem.dense_call(), device).launches)


def _candidates(problem: Problem, table: Table, lookup: Lookup) -> Iterator[Config]:
    if problem in table.entries:
        yield from ranked(table.entries[problem])
    else:
        yield lookup.choose(problem).config
        for entry in lookup.neighbours(problem, _NEIGHBOURS):
            yield from ranked(entry)
    yield from shortlist(problem, table.device)


def edited_configs(table: Table, further: Iterable[Problem] = ()) -> dict[Problem, Config]:
    """The runtime's choices whose PTX is edited after the build, which in C only cltune.c does."""
    device, lookup = table.device, runtime_lookup(table)
    found = {}
    for problem in exported_problems(table, further):
        candidates = _candidates(problem, table, lookup) if problem.families() else ()
        best = next((config for config in candidates if not why_illegal(config, problem, device)), None)
        if best and _needs_ptx_edit(best, problem, device):
            found[problem] = best
    return found


def exportable_configs(
    table: Table, further: Iterable[Problem] = (), *, edited: Container[Problem] = ()
) -> list[tuple[Problem, Config]]:
    """For each entry and each further problem, the runtime's choice, or the next best that builds from source.

    The problems in `edited` have their winners exported too, so their runners-up get no notice.
    """
    lookup = runtime_lookup(table)
    pairs = []
    if table.foreign:
        warn(f"entries of unknown operators, dtypes or options are passed over: {len(table.foreign)}")
    for problem in exported_problems(table, further):
        if not problem.families():
            warn(f"{problem} is passed over: give its kernel's spec with --spec")
            continue
        first_reason = None
        for config in _candidates(problem, table, lookup):
            reason = _why_source_illegal(config, problem, table.device)
            first_reason = first_reason or reason
            if reason is None:
                pairs.append((problem, config))
                if first_reason and problem not in edited:
                    warn(f"{problem} is exported with the runner-up {config}: {first_reason}")
                break
        else:
            warn(f"{problem} is passed over: {first_reason}")
    return pairs


def direct_configs(table: Table) -> list[tuple[MatMul, Config | None]]:
    """Each matmul entry with its best `direct` config without an image, if it has one."""
    matmuls = ((entry.problem, entry) for entry in table.one_for_each_problem() if isinstance(entry.problem, MatMul))
    return [(problem, best_direct(entry, images=False)) for problem, entry in matmuls if not problem.weights]
