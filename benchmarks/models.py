"""Times whole models through a Session, verifies each result, and times the peers in the same run.

    python benchmarks/models.py resnet50 mobilenetv2 bert --batch 1 --batch 32 --dtype float32 --dtype float16
    python benchmarks/models.py convnext efficientnet unet detector llama swin --tune 40s --table t.json
    python benchmarks/models.py resnet50.onnx minilm.onnx --device cpu --tune 4m --table t.json

A model is a name from architectures.py, which needs PyTorch, or an ONNX or TFLite file. On a GPU the peer of a named
model is its module replayed as a CUDA graph, in its faster layout and with TF32 off. On a CPU the peer is ONNX Runtime,
or LiteRT with XNNPACK, on all cores. A speed is the peer's time over ours. Each time is the median of single runs by
the host's clock, from the call until the device is done, with the inputs already there. Contestants take turns.
"""

import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnxruntime
import pyopencl.array as cl_array
from errors import largest_error

from tuner import Conv2d, MatMul, Runtime, Session
from tuner.frontends.opening import open_model
from tuner.ops.core.dtypes import EIGHT_BIT
from tuner.table.table import identity

TURNS = 5
TURN_SECONDS = {"gpu": 0.03, "cpu": 0.5}
SEQUENCE = 128
"""Any symbolic size but the batch."""
ALLOWED = {"float32": 1e-3, "float16": 5e-2, "8 bits": 1e-1}
"""Of the largest output, against the reference runtime. They are the limits of `cltune bench`."""
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Contestant:
    name: str
    run: Callable[[], Any]
    """It waits for the device, and gives the first output."""
    to_host: Callable[[Any], np.ndarray] = np.asarray


def median_us(run: Callable[[], Any], seconds: float) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def as_dtype(inputs: Arrays, dtype: str) -> Arrays:
    return {name: tensor.astype(dtype) if tensor.dtype.kind == "f" else tensor for name, tensor in inputs.items()}


def ours(session: Session, inputs: Arrays) -> Contestant:
    arrays = {name: cl_array.to_device(session.queue, tensor) for name, tensor in inputs.items()}

    def run() -> Any:
        outputs = session.run(arrays)
        session.queue.finish()
        return outputs[session.outputs[0]]

    return Contestant("cltune", run, lambda output: output.get())


def reference_runtime(path: Path, inputs: Arrays) -> Contestant:
    if path.suffix == ".tflite":
        interpreter = open_model(path).reference()
        return Contestant("LiteRT", lambda: next(iter(interpreter.run(inputs).values())))
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return Contestant("ONNX Runtime", lambda: session.run(None, inputs)[0])


def as_cuda_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # autotuning and compiling cannot be captured
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        output = call()

    def run(keeps_its_tensors: object = call) -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return output

    return run


def through_torch(module: Any, inputs: Arrays, dtype: str, *, compiled: bool = False) -> Contestant:
    """Without CUDA it is the plain module, on the CPU."""
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def in_layout(layout: Any) -> Callable[[], Any]:
        own = copy.deepcopy(module).to(device, getattr(torch, dtype), memory_format=layout)
        tensors = (torch.from_numpy(array).to(device) for array in as_dtype(inputs, dtype).values())
        arguments = [tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor for tensor in tensors]
        call = partial(torch.compile(own, dynamic=False) if compiled else own, *arguments)
        return as_cuda_graph(call) if device == "cuda" else call

    if compiled:
        from torch._inductor import config

        config.freezing = True  # weights are constants, as for us, so batch norms are folded
        torch.compiler.reset()  # past a few shapes it would silently stop compiling
    chooses = not compiled and any(tensor.ndim == 4 for tensor in inputs.values())  # the compiler makes its own choice
    runs = map(in_layout, (torch.contiguous_format, *[torch.channels_last] * chooses))
    fastest = min(runs, key=partial(median_us, seconds=0.03))
    return Contestant("torch.compile" if compiled else "PyTorch", fastest, lambda output: output.float().cpu().numpy())


def fold_constants(path: Path, target: Path) -> Path:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = onnx.load(target)
    for unused in [opset for opset in model.opset_import if opset.domain]:  # it lists every domain that it knows
        model.opset_import.remove(unused)
    onnx.save(model, target)
    return target


def through_tinygrad(path: Path, inputs: Arrays, folder: Path) -> Contestant:
    """On OpenCL, in float32, without its search. It gets constants folded, as its Gather fails on those of BERT."""
    os.environ.setdefault("DEV", "CL")
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    folded = fold_constants(path, folder / f"{path.stem}-folded.onnx")
    runner, tensors = OnnxRunner(folded).to(Device.DEFAULT), {name: Tensor(x).realize() for name, x in inputs.items()}
    call = TinyJit(lambda **given: next(iter(runner(given).values())).realize())

    def run() -> Any:
        output = call(**tensors)
        Device[Device.DEFAULT].synchronize()
        return output

    for _ in range(2):  # the second run is captured
        run()
    return Contestant("tinygrad", run, lambda output: output.numpy())


def random_inputs(path: Path, batch: int) -> Arrays:
    rng, inputs = np.random.default_rng(0), {}
    for name, tensor in open_model(path).inputs.items():
        shape = [dim if isinstance(dim, int) else batch if "batch" in dim else SEQUENCE for dim in tensor.dims or ()]
        values = rng.standard_normal(shape, np.float32) if "float" in tensor.dtype else np.ones(shape)
        inputs[name] = (rng.integers(1000, size=shape) if name == "input_ids" else values).astype(tensor.dtype)
    return inputs


def tune(path: Path, inputs: Arrays, dtype: str, folder: Path, options: dict[str, Any]) -> None:
    command = [sys.executable, "-m", "tuner", "run", path, "--dtype", dtype, "--time", options["tune"]]
    command += (f"--{name}={options[name]}" for name in ("table", "device") if options[name])
    for index, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"{index}.npy", array)
        command += ("--sample", f"{name}={folder / f'{index}.npy'}")
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise click.ClickException(done.stderr[-2000:])


def race(contestants: list[Contestant], kind: str) -> dict[str, float]:
    times = defaultdict(list)
    for contestant in contestants * TURNS:
        times[contestant.name].append(median_us(contestant.run, TURN_SECONDS[kind]))
        time.sleep(0.25 * (kind == "cpu"))  # a pool's threads spin for a while, and would take the next one's cores
    return {name: round(statistics.median(own), 1) for name, own in times.items()}


def peers_of(makers: dict[str, Callable[[], Contestant]]) -> Iterator[Contestant]:
    for name, make in makers.items():
        try:
            yield make()
        except Exception as error:  # the other contestants' times are still of use
            click.echo(f"{name} fails: {error!r:.300}", err=True)


def rows_of(model: str, rt: Runtime, folder: Path, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    module, path = None, Path(model)
    if path.suffix not in (".onnx", ".tflite"):
        import architectures

        module, example = architectures.network(model)
    for batch in options["batches"]:
        if module is not None:
            architectures.export(module, example(batch), path := folder / f"{model}-{batch}.onnx")
        inputs = random_inputs(path, batch)
        reference = reference_runtime(path, inputs)
        wanted = {"": reference.run()}
        for dtype in options["dtypes"]:
            if options["tune"]:
                tune(path, inputs, dtype, folder, options)
            session = Session(path, options["table"], dtype=dtype, queue=rt.queue, record=options["record"])
            makers = {}
            if module is not None and rt.device.kind == "gpu":
                makers["PyTorch"] = partial(through_torch, module, inputs, dtype)
            if module is not None and options["compile"]:
                makers["torch.compile"] = partial(through_torch, module, inputs, dtype, compiled=True)
            if options["tinygrad"] and dtype == "float32":
                makers["tinygrad"] = partial(through_tinygrad, path, inputs, folder)
            contestants = [ours(session, inputs), *[reference] * (rt.device.kind == "cpu"), *peers_of(makers)]
            errors = {
                contestant.name: largest_error({"": contestant.to_host(contestant.run())}, wanted)
                for contestant in contestants
            }
            times, plan = race(contestants, rt.device.kind), session.plan(inputs)
            products = (step.problem for step in plan.steps if isinstance(step.problem, MatMul | Conv2d))
            kind = "8 bits" if any(problem.dtype in EIGHT_BIT for problem in products) else dtype
            row = {"name": Path(model).stem, "batch": batch, "dtype": kind, "time_us": times.pop("cltune")}
            yield row | {
                **{"peers": times, "errors": errors, "launches": plan.launches, "bytes": session.nbytes},
                **{"steps": len(plan.steps), "exact_steps": sum(step.choice.source == "exact" for step in plan.steps)},
            }


def line(row: dict[str, Any]) -> str:
    beside = "".join(f"  {peer} {us:9.0f} {us / row['time_us']:5.2f}x" for peer, us in row["peers"].items())
    wrong = "".join(f"  {name} IS WRONG" for name, error in row["errors"].items() if error > ALLOWED[row["dtype"]])
    return (
        f"{row['name']:14} {row['batch']:3} {row['dtype']} {row['time_us']:9.0f}{beside}  {row['launches']} launches, "
        f"{row['exact_steps']} of {row['steps']} steps exact, error {row['errors']['cltune']:.0e}{wrong}"
    )


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
@click.option("--batch", "batches", type=int, multiple=True, default=[1], help="Repeats.")
@click.option(
    "--dtype", "dtypes", type=click.Choice(list(ALLOWED)), multiple=True, default=["float32"], help="Repeats."
)
@click.option("--table", help="Default: the shipped table.")
@click.option("--tune", metavar="T", help="Tune each row for this long first, into --table.")
@click.option("--record", metavar="FILE", help="Note the problems that have no entry, for `cltune run`.")
@click.option("--keep", type=click.Path(exists=True, path_type=Path), help="A directory for the exported models.")
@click.option("--device")
@click.option("--compile", is_flag=True, help="Time torch.compile too, which takes about a minute a row.")
@click.option("--tinygrad", is_flag=True, help="Time tinygrad too, in the float32 rows.")
@click.option("--output", type=click.Path(path_type=Path), help="Write the rows as JSON, after each.")
def main(models: tuple[str, ...], output: Path | None, **options: Any) -> None:
    if options["tune"] and not options["table"]:
        raise click.UsageError("--tune needs --table")
    rt, rows = Runtime(device=options["device"]), []
    click.echo(f"On {rt.device.name}: microseconds, and our speed against each peer")
    with tempfile.TemporaryDirectory() as folder:
        for row in (row for model in models for row in rows_of(model, rt, options["keep"] or Path(folder), options)):
            rows.append(row)
            click.echo(line(row))
            if output:
                lines = ",\n".join(map(json.dumps, rows))
                output.write_text(f'{{"device": {json.dumps(identity(rt.device))}, "rows": [\n{lines}\n]}}\n')
    for peer in dict.fromkeys(peer for row in rows for peer in row["peers"]):
        speeds = [row["peers"][peer] / row["time_us"] for row in rows if peer in row["peers"]]
        click.echo(
            f"against {peer}: geometric mean {statistics.geometric_mean(speeds):.3f}x, lowest {min(speeds):.2f}x"
        )
    if any(row["errors"]["cltune"] > ALLOWED[row["dtype"]] for row in rows):
        raise click.ClickException("a result is wrong")


if __name__ == "__main__":
    main()
