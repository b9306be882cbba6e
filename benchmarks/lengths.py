"""A model over random lengths, first calls included, beside ONNX Runtime on this computer's CPU.

    python benchmarks/lengths.py minilm.onnx sequence_length=1..512 [--table TABLE]

Other symbolic sizes are 1. `prepared` is a session that was given the range and the table. `unprepared` has neither,
so its time includes making its plans and loading its weights; run it twice, to have its programs in the cache. The
contestants take turns of a few lengths, with a pause for the other's threads to stop spinning.
"""

import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime
import pyopencl as cl
import pyopencl.array as cl_array
from errors import largest_error

from tuner import Session, Table
from tuner.plan.dims import parse_dims

Inputs = Mapping[str, Any]
TURN, PAUSE = 20, 0.2


def inputs_of(session: Session, sizes: Mapping[str, int], rng: np.random.Generator) -> Inputs:
    def values(name: str, dtype: str, shape: list[int]) -> Any:
        if "float" in dtype:
            return rng.standard_normal(shape)
        return np.ones(shape) if "mask" in name else rng.integers(2 if "type" in name else 999, size=shape)

    shapes = {
        name: [sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in described.dims or ()]
        for name, described in session.inputs.items()
    }
    return {name: values(name, own.dtype, shapes[name]).astype(own.dtype) for name, own in session.inputs.items()}


def host_seconds(session: Session, arrays: Inputs) -> float:
    """The run waits behind an event, so that the device does not compete for the host."""
    cl.enqueue_barrier(session.queue, wait_for=[gate := cl.UserEvent(session.queue.context)])
    started = time.perf_counter()
    session.run(arrays)
    elapsed = time.perf_counter() - started
    gate.set_status(cl.command_execution_status.COMPLETE)
    session.queue.finish()
    return elapsed


def extra_host_us(session: Session, feed: Inputs) -> float:
    """Of the first call, over the quickest of the next four."""
    arrays = {name: cl_array.to_device(session.queue, array) for name, array in feed.items()}
    first, *later = (host_seconds(session, arrays) for _ in range(5))
    return 1e6 * (first - min(later))


@click.command(help=__doc__)
@click.argument("model", type=Path)
@click.argument("ranges", nargs=-1, required=True)
@click.option("--table", type=Path, help="From `cltune run MODEL --dim RANGE`.")
@click.option("--count", default=200, show_default=True)
@click.option("--device")
def main(model: Path, ranges: tuple[str, ...], table: Path | None, count: int, device: str | None) -> None:
    dims, rng, started = parse_dims(ranges), np.random.default_rng(0), time.perf_counter()
    prepared = Session(model, table, dims=dims, device=device)
    preparing = time.perf_counter() - started
    unprepared = Session(model, Table(prepared.runtime.device), queue=prepared.queue)
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    drawn = [{name: int(rng.integers(own.low, own.high + 1)) for name, own in dims.items()} for _ in range(count + 20)]
    feeds = [inputs_of(prepared, sizes, rng) for sizes in drawn]
    runs: dict[str, Callable[[Inputs], Any]] = {
        "onnxruntime": lambda feed: dict(zip(prepared.outputs, reference.run(None, feed), strict=True)),
        "prepared": prepared.run,
        "unprepared": unprepared.run,
    }
    totals, error = dict.fromkeys(runs, 0.0), 0.0
    for first in range(0, count, TURN):
        results = {}
        for name, run in runs.items():
            time.sleep(PAUSE)
            started = time.perf_counter()
            results[name] = [run(feed) for feed in feeds[first : min(first + TURN, count)]]
            totals[name] += time.perf_counter() - started
            error = max(error, *map(largest_error, results[name], results["onnxruntime"]))
    unseen = [feed for number, feed in enumerate(feeds) if number >= count and drawn[number] not in drawn[:number]]
    extras = [extra_host_us(prepared, feed) for feed in unseen] or [0]
    largest = Session(model, table, queue=prepared.queue)
    largest.run(inputs_of(prepared, {name: own.high for name, own in dims.items()}, rng))
    report = {
        "device": prepared.runtime.device.name,
        "seconds": totals,
        "speed": {name: totals["onnxruntime"] / totals[name] for name in ("prepared", "unprepared")},
        "preparing_seconds": preparing,
        "first_call_extra_us": {"median": statistics.median(extras), "most": max(extras)},
        "memory": {"prepared": prepared.nbytes / largest.nbytes, "unprepared": unprepared.nbytes / largest.nbytes},
        "largest_error": error,
    }
    click.echo(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
