"""Another machine's devices: starting its agent, describing them, and finding it again after it was lost."""

import secrets
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

from tuner.device.backend import DeviceCrashError, DeviceError, LinkLostError
from tuner.device.capabilities import Capabilities
from tuner.device.hiding import hidden_by_environment, hide
from tuner.device.probes import probe
from tuner.device.queries import Answers, DeviceInfo, PlatformInfo, capabilities, preference, require_usable
from tuner.errors import InputError, TuningError
from tuner.plan.plan import Launch, Plan
from tuner.remote.backend import RemoteBackend
from tuner.remote.connection import Connection
from tuner.remote.installing import agent_command, agents_for, examine, push
from tuner.remote.protocol import Request
from tuner.remote.transports import Transport

_CL_DEVICE_AVAILABLE = 0x1027


def _query_devices(connection: Connection) -> list[Answers]:
    """It takes two round trips, however many devices there are."""
    queries = {False: (*DeviceInfo, _CL_DEVICE_AVAILABLE), True: tuple(PlatformInfo)}
    pending = [
        [{query: connection.send(Request.QUERY, index, kind, query) for query in own} for kind, own in queries.items()]
        for index in range(connection.send(Request.DEVICES)().number())
    ]
    return [
        Answers(*({query: reply().optional() or b"" for query, reply in replies.items()} for replies in device))
        for device in pending
    ]


def _open_backend(
    command: list[str], index: int, device: Capabilities, debug: Path | None, keep: bool
) -> RemoteBackend:
    connection = Connection(command)
    if [capabilities(device).name for device in _query_devices(connection)[index : index + 1]] != [device.model_name]:
        raise TuningError(f"{device.name} is no longer listed")
    return RemoteBackend(connection, index, device, debug, keep=keep)


class _Prober:
    def __init__(self, command: list[str], index: int, known: Capabilities) -> None:
        self._command, self._index, self._known = command, index, known
        self._connection: Connection | None = None

    @cached_property
    def _backend(self) -> RemoteBackend:
        self._connection = Connection(self._command)
        return RemoteBackend(self._connection, self._index, self._known)

    def output(self, plan: Plan, nbytes: int) -> bytes:
        backend, out = self._backend, self._backend.allocate(nbytes)
        backend.run(backend.bind(backend.build_unchecked(plan), {"passed": out}, {}))
        return backend.read(out)()

    def group_limit(self, launch: Launch) -> int:
        return self._backend.build_unchecked(Plan((launch,))).group_limits[0]

    def private_bytes(self, launch: Launch) -> int:
        return self._backend.build_unchecked(Plan((launch,))).private_bytes[0]

    def times(self, plan: Plan, rounds: int) -> list[float]:
        backend = self._backend
        bound = backend.bind(backend.build_unchecked(plan), {"passed": backend.allocate(4)}, {})
        return [elapsed().host_us for elapsed in [backend.time(bound, 1) for _ in range(rounds)]]

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class RemoteMachine:
    """Making one installs the agent and describes the devices, the best first. It leaves nothing running."""

    def __init__(self, transport: Transport, agent: Path | None) -> None:
        self.transport, hidden = transport, hidden_by_environment()
        try:
            self.host = examine(transport)
            owner = self._start_first_agent(agent)
            with closing(owner):
                found = sorted(self._describe(owner).items(), key=lambda item: preference(item[1]))
        except LinkLostError as error:
            raise InputError(transport.unreachable(str(error))) from None
        except DeviceCrashError as error:
            raise InputError(
                f"the OpenCL driver of {transport} crashed when it was asked for its devices: {error}"
            ) from None
        self.devices = [hide(device, hidden) for _, device in found]
        self.indexes = [index for index, _ in found]
        """The agent's own, for each of `devices`."""

    def _start_first_agent(self, given: Path | None) -> Connection:
        for agent in agents_for(self.transport, self.host, given):
            self.agent, self._name = agent, push(self.transport, self.host, agent)
            try:
                return Connection(self.standalone_command(awake=True))
            except LinkLostError as error:
                cause = error
        raise InputError(
            f"the agent does not start on {self.transport}: {cause}\nIt must be built for {self.host.target} and "
            "that machine's C library. Install cc there, or give --agent a file from `cltune agent --compiler`"
        )

    def _describe(self, owner: Connection) -> dict[int, Capabilities]:
        try:
            answers = _query_devices(owner)
        except DeviceError as error:
            android = self.host.target.startswith("android")
            way_out = "Not every phone has OpenCL" if android else "Install its GPU's driver and ocl-icd-libopencl1"
            raise InputError(
                f"on {self.transport}, {error}. {way_out}; if it is in an unusual place, set CLTUNE_OPENCL_LIBRARY to "
                "its path on that machine"
            ) from None
        described = {}
        for index, answer in enumerate(answers):
            if any(answer.device[_CL_DEVICE_AVAILABLE] or b"\1"):
                known = capabilities(answer)
                with closing(_Prober(self.standalone_command(), index, known)) as prober:
                    described[index] = probe(known, answer.text(DeviceInfo.EXTENSIONS), prober)
        if not described:
            raise InputError(f"no OpenCL device of {self.transport} is available. Restart it, and try again")
        return described

    def command(self, run: str, *, owner: bool, awake: bool = False) -> list[str]:
        """With `awake`, a phone does not suspend while this agent runs."""
        awake = awake and self.host.target.startswith("android")
        return agent_command(self.transport, self._name, run, owner=owner, awake=awake)

    def standalone_command(self, *, awake: bool = False) -> list[str]:
        """Starts an agent that belongs to no run, with a directory of its own."""
        return self.command(secrets.token_hex(8), owner=True, awake=awake)

    def require_toolchain(self, device: Capabilities) -> None:
        require_usable(device)
        if device.needs_linker and not self.host.has_linker:
            raise InputError(
                f"PoCL links each kernel with ld and gcc's development files, and {self.transport} lacks them. "
                "Install them there (Debian and Ubuntu: apt install gcc libc6-dev)"
            )


class RemoteLink:
    """Keeps one agent running for a whole run. It owns the directory in which the others cache binaries and inputs."""

    def __init__(self, machine: RemoteMachine) -> None:
        self.name, self._run = str(machine.transport), secrets.token_hex(8)
        self._machine, self._boot = machine, machine.host.boot
        self._owner: Connection | None = None

    def opener(self, index: int, device: Capabilities, debug: Path | None) -> Callable[[], RemoteBackend]:
        """A picklable function that starts one more agent of the run, for the machine's device at this index."""
        machine, command = self._machine, self._machine.command(self._run, owner=False)
        return partial(_open_backend, command, machine.indexes[index], device, debug, machine.transport.kind != "local")

    def open(self) -> None:
        """The new owner starts before the old one ends, which keeps the directory."""
        earlier, self._owner = self._owner, Connection(self._machine.command(self._run, owner=True, awake=True))
        if earlier:
            earlier.close()

    def reconnect(self) -> bool:
        """True if the machine has rebooted. Raises a `LinkLostError` until it and its driver are back."""
        host = examine(self._machine.transport)
        push(self._machine.transport, host, self._machine.agent)
        self.open()
        try:
            assert self._owner is not None
            self._owner.send(Request.DEVICES)()
        except (DeviceError, DeviceCrashError) as error:
            raise LinkLostError(str(error)) from None
        earlier, self._boot = self._boot, host.boot
        return host.boot != earlier

    def close(self) -> None:
        if self._owner:
            self._owner.close()
