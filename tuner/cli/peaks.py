"""A device's peaks, for a command that can do without them."""

from collections.abc import Sequence

import click

from tuner.errors import CltuneError
from tuner.measure.clocks.timing import Clock, events_keep_time
from tuner.measure.machines import Machine
from tuner.measure.peaks import Peaks, Timed, device_peaks, kept_peaks


def peaks_on(machine: Machine, index: int, timed: Sequence[Timed]) -> Peaks | None:
    if (kept := kept_peaks(machine.describe(index), timed)) and not kept.is_beaten(timed):
        return kept
    click.echo("Measuring the device's peak rate and bandwidth, which are then kept", err=True)
    try:
        with machine.backend(index) as backend:
            (clock := Clock(backend)).host_clock |= not events_keep_time(backend)
            return device_peaks(backend, clock, timed)
    except CltuneError as error:
        click.echo(f"They are not measured: {error}", err=True)
        return None
