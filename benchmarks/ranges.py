"""A transformer's layer that is tuned for a range of lengths, against the same layer tuned for each of ten.

    python -m benchmarks.ranges --range-time 60s --alone-time 150s

The ten lengths are tuned in one job, so each also learns from the others. `speed` is the time of a length's own plan
over that of the range's, in one race. `memory` is what the range keeps on the device, over what the longest does.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx.parser
from onnx import numpy_helper

from tuner.frontends.opening import open_model
from tuner.graph.joining import ModelPlan
from tuner.measure.clocks.timing import Clock
from tuner.measure.machines import open_machine
from tuner.measure.models import DeviceModel
from tuner.plan.dims import parse_dims
from tuner.plan.joining import memory_of
from tuner.runtime.fallback import Fallback
from tuner.runtime.models.model_plans import model_plan, model_plans
from tuner.table.lookup import Lookup
from tuner.table.table import Table

LENGTHS = (1, 5, 13, 30, 50, 77, 128, 200, 333, 512)
LAYER = """<ir_version: 9, opset_import: ["" : 20]>
layer (float[1, length, {width}] x) => (float[1, length, {width}] y)
<int64[4] split = {{1, -1, 12, {depth}}}, int64[3] whole = {{1, -1, {width}}}, float scale = {{0.125}}> {{
    q0 = MatMul(x, wq) q1 = Reshape(q0, split) q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(x, wk) k1 = Reshape(k0, split) k = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(x, wv) v1 = Reshape(v0, split) v = Transpose<perm = [0, 2, 1, 3]>(v1)
    scores = MatMul(q, k) scaled = Mul(scores, scale) shares = Softmax(scaled) heads = MatMul(shares, v)
    rows = Transpose<perm = [0, 2, 1, 3]>(heads) joined = Reshape(rows, whole)
    mixed = MatMul(joined, wo) sum = Add(mixed, x) normed = LayerNormalization(sum, gain)
    up = MatMul(normed, wup) active = Gelu(up) down = MatMul(active, wdown) y = Add(down, normed)
}}"""


def save_layer(path: Path, width: int) -> None:
    model, rng = onnx.parser.parse_model(LAYER.format(width=width, depth=width // 12)), np.random.default_rng(0)
    shapes = {f"w{name}": (width, width) for name in "qkvo"}
    for name, shape in (shapes | {"gain": (width,), "wup": (width, 4 * width), "wdown": (4 * width, width)}).items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), name))
    onnx.save(model, path)


def kept_bytes(plans: list[ModelPlan], itemsize: int) -> int:
    """Weights as the steps read them, and the largest that each buffer gets."""
    sizes: dict[str, int] = {}
    for plan in plans:
        read = memory_of(plan.plan.steps, plan.plan.images)
        sizes |= {name: tensor.size * itemsize for name, tensor in plan.weights.items() if name in read}
        sizes |= {scratch.name: max(scratch.nbytes, sizes.get(scratch.name, 0)) for scratch in plan.plan.scratch}
    return sum(sizes.values())


@click.command(help=__doc__)
@click.option("--range-time", required=True)
@click.option("--alone-time", required=True)
@click.option("--width", default=384, help="A multiple of 12.")
@click.option("--dtype", default="float32")
@click.option("--folder", type=Path, help="Keeps the tables. One that is there is not tuned again.")
def main(range_time: str, alone_time: str, width: int, dtype: str, folder: Path | None) -> None:
    folder = folder or Path(tempfile.mkdtemp())
    folder.mkdir(exist_ok=True)
    save_layer(path := folder / "layer.onnx", width)
    ways = {"range": ("1..512", range_time), "alone": (",".join(map(str, LENGTHS)), alone_time)}
    for name, (lengths, time) in ways.items():
        if not (table := folder / f"{name}.json").exists():
            options = ("--dim", f"length={lengths}", "--dtype", dtype, "--time", time, "--table", str(table))
            subprocess.run([sys.executable, "-m", "tuner", "run", str(path), *options], check=True, stdout=sys.stderr)

    machine = open_machine(None, None)
    with machine.backend(machine.choose(None)) as backend:
        device, clock, plans, rows = backend.describe(), Clock(backend), {}, []
        for name, (lengths, _) in ways.items():
            fallback = Fallback(device, Lookup([Table.load(folder / f"{name}.json")], device), build=backend.build)
            dims = parse_dims([f"length={lengths}"])
            plans[name] = model_plans(open_model(path), dims, fallback, dtype=dtype, progress=False)
        for length in LENGTHS:
            size, inputs = {"length": length}, {"x": np.random.default_rng(0).standard_normal((1, length, width), "f")}
            own = [plan.at(size) for way in plans.values() if (plan := way.plan_for(size))]
            models = [DeviceModel(backend, plan, inputs, partial(model_plan, fallback=fallback), {}) for plan in own]
            ranged, alone = (timing.time_us for timing in clock.race([model.whole for model in models]))
            y, wanted = (model.unchecked_outputs()["y"].astype(float) for model in models)
            row = {"range_us": ranged, "alone_us": alone, "speed": alone / ranged, "difference": abs(y - wanted).max()}
            rows.append({"length": length} | {name: float(f"{value:.4g}") for name, value in row.items()})
    itemsize, largest = (
        np.dtype(dtype).itemsize,
        [plan for plan in [plans["alone"].plan_for({"length": LENGTHS[-1]})] if plan],
    )
    summary = {
        "device": device.name,
        "plans": len(plans["range"].plans),
        "speed": round(statistics.geometric_mean(row["speed"] for row in rows), 3),
        "memory": round(kept_bytes(list(plans["range"].plans), itemsize) / kept_bytes(largest, itemsize), 3),
    }
    click.echo(json.dumps(summary | {"lengths": rows}))


if __name__ == "__main__":
    main()
