"""A tuning job for several devices and machines: one table for each device and driver among the workers."""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tuner.device.capabilities import Capabilities
from tuner.errors import InputError
from tuner.ops.core.context import CallKey
from tuner.table.finding import default_path
from tuner.tuning.cluster.dispatch import Dispatcher, Group, GroupKey, group_key
from tuner.tuning.cluster.protocol import Cluster, WorkerInfo
from tuner.tuning.job import Problems, count_problems, without_too_large
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener


def table_paths(directory: Path, devices: Collection[Capabilities]) -> list[Path]:
    """A name gains the driver where two would collide, and keeps it in later runs, so that those resume."""
    slugs, paths = Counter(device.slug for device in devices), []
    for device in devices:
        driver = re.sub(r"[^a-z0-9.]+", "-", device.driver.lower()).strip("-.")
        qualified = directory / f"{device.slug}-{driver}.json"
        paths.append(qualified if slugs[device.slug] > 1 or qualified.exists() else default_path(directory, device))
    # Several models may fit one table of the first release, and then each gets a new one.
    paths = [
        directory / f"{device.slug}.json" if paths.count(path) > 1 and path.stem == device.as_reported.slug else path
        for device, path in zip(devices, paths, strict=True)
    ]
    if shared := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"two kinds of device would share the table {shared[0]}; tune them into separate directories")
    return paths


def _directory(options: Options) -> Path:
    directory = Path(options.table or "results")
    if directory.is_file() or (directory.suffix == ".json" and not directory.is_dir()):
        raise InputError(f"a fleet writes a table for each device, so --table names a directory, not {directory}")
    return directory


def tune_with(
    cluster: Cluster,
    workers: Sequence[WorkerInfo],
    counts: Mapping[CallKey, int],
    options: Options,
    listener: Listener,
    ends_at: float,
) -> list[Group]:
    """The input of every group is checked before any file is touched."""
    members: dict[GroupKey, list[WorkerInfo]] = {}
    for worker in workers:
        members.setdefault(group_key(worker.device), []).append(worker)
    # What fits the smallest of a group fits them all.
    devices = [
        min((worker.device for worker in members[key]), key=lambda device: (device.global_memory, device.compute_units))
        for key in sorted(members)
    ]
    paths = table_paths(_directory(options), devices)
    groups = [
        Group(device, path, without_too_large(counts, options, device, listener), options)
        for device, path in zip(devices, paths, strict=True)
    ]
    with ExitStack() as stores:
        for group in groups:
            stores.enter_context(group.store)
            device, own = group.device, members[group_key(group.device)]
            listener.notice(
                f"{device.name}, a {device.kind.upper()}, driver {device.driver}: {', '.join(map(str, own))}"
            )
            if len({worker.device.compute_units for worker in own}) > 1:
                listener.notice(f"The workers with {device.name} differ in compute units, so their times will too.")
        Dispatcher(cluster, groups, options, listener).run(workers, ends_at)
    return groups


def tune_fleet(
    problems: Problems, options: Options, listener: Listener | None = None, *, scheduler: str | None = None
) -> list[Group]:
    """Tunes every problem on every kind of device, and returns each kind's `device`, `table_path` and `results`.

    Args:
        options: Its table is a directory, and its device picks among those of the workers.
        scheduler: The address of a Dask scheduler. Without one, all the devices of this machine are tuned, or of
            every machine that the options' `remote` names.

    Raises:
        InputError: Before any tuning, with existing files untouched.
        TuningError: The scheduler was lost, or every worker of a device. What was done by then is saved.
    """
    ends_at = time.monotonic() + (options.time_seconds or math.inf)
    counts, listener = count_problems(problems), listener or Listener()
    debug = _directory(options) / "programs.debug"
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler needs an address, such as tcp://10.0.0.1:8786")
    if scheduler is not None and (options.remote or options.agent):
        raise InputError("a scheduler's workers choose their own devices. Start them with CLTUNE_REMOTE set")
    try:
        from tuner.tuning.cluster.dask_cluster import DaskCluster, connect, local_scheduler
    except ModuleNotFoundError as error:
        raise InputError(f"a fleet needs Dask ({error}). Install it with: pip install 'cltune[fleet]'") from None

    choice = str(os.environ.get("CLTUNE_DEVICE", "") if options.device is None else options.device)
    with ExitStack() as stack:
        address = stack.enter_context(local_scheduler(choice, options)) if scheduler is None else scheduler
        client = stack.enter_context(connect(address))
        cluster = DaskCluster(
            client, address, replace(options, device=choice), debug if options.debug else None, listener
        )
        return tune_with(cluster, cluster.initial_workers(), counts, options, listener, ends_at)
