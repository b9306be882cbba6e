"""One bundle for a range of sizes beside ONNX Runtime: of a real model, or of random graphs.

    python -m tests.stress.bundles [FILE.onnx --dim NAME=LOW..HIGH...] [--table FILE] [--profile mali] [--count N]

Sizes at which ONNX Runtime refuses the model are passed over.
"""

import argparse
import math
import random
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import onnx
from tests.graph.symbolic_graphs import symbolic_model

from tests.drivers.profiles import PROFILES
from tests.graph.models import inputs_of, reference_session
from tests.native.bundles import App, under
from tests.native.tools import HERE, NATIVE, compile_c
from tuner import Table
from tuner.plan.dims import parse_dims

RANDOM_DIMS = {"height": "1..9", "width": "1..20", "length": "1..20"}


def runs(model, dims):
    """At the ends of the ranges, and then at all other sizes in a random order."""
    reference, spans = reference_session(model), [range(values.low, values.high + 1) for values in dims.values()]
    total = math.prod(map(len, spans))
    for number in dict.fromkeys((0, total - 1, *random.Random(0).sample(range(total), min(total, 100_000)))):
        size = {}
        for name, span in zip(dims, spans, strict=True):
            number, place = divmod(number, len(span))
            size[name] = span[place]
        inputs = {name: x % 2 if "type" in name else x for name, x in inputs_of(model, **size).items()}
        with suppress(Exception):  # ONNX Runtime's errors have no common base
            outputs = reference.run(None, inputs)
            yield size, inputs, dict(zip((output.name for output in model.graph.output), outputs, strict=True))


def check(app, label, model, dim_texts, options):
    tables = [*map(Table.load, options.table)]
    bundle = app.export(model, *(f"--dim={text}" for text in dim_texts), "--no-binaries", tables=tables)
    chosen = [*islice(runs(model, parse_dims(dim_texts)), options.count)]
    assert chosen
    app.check_runs(chosen, 1e-3, **under(PROFILES[options.profile]) if options.profile else {})
    print(f"{label}: {len(bundle.targets[0].variants)} plans, right at {len(chosen)} sizes", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--dim", action="append", default=[])
    parser.add_argument("--table", action="append", default=[])
    parser.add_argument("--profile", choices=PROFILES)
    parser.add_argument("--count", type=int, default=64, help="Sizes for each model.")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 10), help="Of the random graphs: from, up to.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        app = App(Path(name), Path(name))
        compile_c(app.programs / "run_model", "-O1", HERE / "run_model.c", NATIVE / "cltune.c", "-lOpenCL")
        if options.path:
            check(app, options.path.stem, onnx.load(options.path), options.dim, options)
        for seed in () if options.path else range(*options.seeds):
            model = symbolic_model(seed, 3)
            names = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
            check(app, f"seed {seed}", model, [f"{n}={span}" for n, span in RANDOM_DIMS.items() if n in names], options)


if __name__ == "__main__":
    main()
