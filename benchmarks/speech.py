"""Text to speech with a new sentence at each call, beside ONNX Runtime on this computer's CPU.

    python benchmarks/speech.py en_US-ljspeech-medium.onnx [--table TABLE]

The model is a Piper voice, whose noise is set to 0, or Kokoro, with a random style. A sentence is 20 to 100 random
phonemes. The first few are not timed, so that the session has plans for ranges of sizes. Any that it makes later count.
Only Piper's waveforms are compared: Kokoro's take the care of `tests.stress.whole_models`.
"""

import json
import time
from pathlib import Path

import click
import numpy as np
import onnxruntime
from errors import largest_error
from speech_inputs import sentence

from tuner import Session
from tuner.plan.dims import parse_dims

UNTIMED, PAUSE = 6, 0.2


@click.command(help=__doc__)
@click.argument("model", type=Path)
@click.option("--table", type=Path)
@click.option("--count", default=30, show_default=True)
@click.option("--dim", "dims", multiple=True, help="As the model was tuned. All its plans are then made at the start.")
@click.option("--device")
def main(model: Path, table: Path | None, count: int, dims: tuple[str, ...], device: str | None) -> None:
    session, rng = Session(model, table, dims=parse_dims(dims), device=device), np.random.default_rng(0)
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    runs = {
        "cltune": session.run,
        "onnxruntime": lambda feed: dict(zip(session.outputs, reference.run(None, feed), strict=True)),
    }
    times: dict[str, list[float]] = {name: [] for name in runs}
    is_piper, errors = "scales" in session.inputs, []
    for _ in range(UNTIMED + count):
        feed, results = sentence(rng, rng.integers(20, 101), is_piper=is_piper), []
        for name, run in runs.items():
            time.sleep(PAUSE)  # for the other's threads to stop spinning
            started = time.perf_counter()
            results.append(run(feed))
            times[name].append(time.perf_counter() - started)
        errors += [largest_error(*results)] if is_piper else []
    ours, theirs = (np.array(own[UNTIMED:]) for own in times.values())
    report = {
        "device": session.runtime.device.name,
        "seconds": {"cltune": ours.sum(), "onnxruntime": theirs.sum(), "untimed": sum(times["cltune"][:UNTIMED])},
        "speed": {"in all": theirs.sum() / ours.sum(), "median": np.median(theirs / ours)},
        "largest_error": max(errors, default=None),
    }
    click.echo(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
