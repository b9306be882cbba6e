"""Where a job's devices are: on this machine, or on one that `--remote` names."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tuner.device import discovery
from tuner.device.backend import Backend
from tuner.device.capabilities import Capabilities
from tuner.device.discovery import DeviceChoice
from tuner.device.opencl import open_backend
from tuner.device.queries import choose, matches
from tuner.errors import InputError
from tuner.measure.energy.nvml import nvml_sensor
from tuner.measure.energy.power import Sensor
from tuner.measure.energy.sensors import find_sensor
from tuner.measure.energy.sysfs import LocalFiles
from tuner.measure.pool import Pool, default_workers
from tuner.remote.files import RemoteFiles
from tuner.remote.machine import RemoteLink, RemoteMachine
from tuner.remote.transports import one_transport

_REMOTE_WORKERS = 4
"""Each has a context in memory that the system shares, and its builds warm the chip."""


class Machine:
    """This machine, through PyOpenCL. An index is among its devices, the best first."""

    elsewhere = ""
    """The name of a machine that is not this one."""
    has_agent = False
    build_threads: int | None = None
    """How many threads may build through one backend. None stands for the count of cores."""

    def devices(self) -> list[Capabilities]:
        return [discovery.describe(device) for device in discovery.all_devices()]

    def describe(self, index: int) -> Capabilities:
        return discovery.describe(discovery.all_devices()[index])

    def matching(self, choice: str) -> list[int]:
        return discovery.matching_devices(choice)

    def choose(self, choice: DeviceChoice = None) -> int:
        return discovery.choose_device(choice)

    def require_toolchain(self, device: Capabilities) -> None:
        discovery.require_toolchain(device)

    def sensor(self, index: int, choice: str | None) -> Sensor:
        """Of the device's energy, for the option `--sensor`."""
        address = discovery.nvidia_pci_address(discovery.all_devices()[index])
        return find_sensor(choice, self.describe(index), LocalFiles(), lambda: nvml_sensor(address))

    def pool(
        self,
        index: int,
        device: Capabilities,
        workers: int | None = None,
        debug: Path | None = None,
        sensor: Sensor | None = None,
    ) -> Pool:
        return Pool(index, device, workers=workers, debug=debug, sensor=sensor)

    @contextmanager
    def backend(self, index: int) -> Iterator[Backend]:
        """For work in this process, which nothing guards against a hang or a crash."""
        yield open_backend(index, self.describe(index))


class _ThroughAgent(Machine):
    has_agent, build_threads = True, 1

    def __init__(self, remote: RemoteMachine) -> None:
        self._remote = remote
        self.elsewhere = "" if remote.transport.kind == "local" else str(remote.transport)

    def devices(self) -> list[Capabilities]:
        return self._remote.devices

    def describe(self, index: int) -> Capabilities:
        return self.devices()[index]

    def matching(self, choice: str) -> list[int]:
        return matches(choice, self.devices())

    def choose(self, choice: DeviceChoice = None) -> int:
        return choose(choice, self.devices())

    def require_toolchain(self, device: Capabilities) -> None:
        self._remote.require_toolchain(device)

    def sensor(self, index: int, choice: str | None) -> Sensor:
        def nvml() -> Sensor:
            if self.elsewhere:
                raise InputError(f"NVML is not read through an agent, so run cltune on {self.elsewhere} itself")
            return nvml_sensor(None)

        return find_sensor(choice, self.describe(index), RemoteFiles(self._remote), nvml)

    def pool(
        self,
        index: int,
        device: Capabilities,
        workers: int | None = None,
        debug: Path | None = None,
        sensor: Sensor | None = None,
    ) -> Pool:
        if self.elsewhere:
            workers = workers or min(_REMOTE_WORKERS, default_workers(device, self._remote.host.cores))
        link = RemoteLink(self._remote)
        return Pool(index, device, workers=workers, backend=link.opener(index, device, debug), link=link, sensor=sensor)

    @contextmanager
    def backend(self, index: int) -> Iterator[Backend]:
        with closing(RemoteLink(self._remote)) as link:
            link.open()
            with closing(link.opener(index, self.describe(index), None)()) as backend:
                yield backend


def chosen_remote(remote: str | None) -> str:
    """By default CLTUNE_REMOTE. Empty for this machine's own driver."""
    return (os.environ.get("CLTUNE_REMOTE", "") if remote is None else remote).strip()


def open_machine(remote: str | None = None, agent: str | os.PathLike[str] | None = None) -> Machine:
    """For the options `--remote` and `--agent`."""
    if remote := chosen_remote(remote):
        agent = agent or os.environ.get("CLTUNE_AGENT")
        return _ThroughAgent(RemoteMachine(one_transport(remote), Path(agent) if agent else None))
    if agent:
        raise InputError("--agent is what runs on a remote device, so it needs --remote")
    return Machine()
