"""Random graphs with symbolic sizes beside ONNX Runtime, each from one bundle for all its sizes.

    python -m tests.stress.bundles [--table FILE] [--profile mali] [--count N] [--seeds FROM UP_TO]

With another device's table, that tries the portable configs. Sizes that ONNX Runtime refuses are passed over.
"""

import argparse
import random
import tempfile
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from tests.drivers.profiles import PROFILES
from tests.graph.models import inputs_of, reference_session
from tests.graph.symbolic_graphs import symbolic_model
from tests.graph.test_symbolic_graphs import check
from tests.native.bundles import App, under
from tests.native.tools import HERE, NATIVE, compile_c
from tuner import Table
from tuner.plan.dims import parse_dims

DIMS = {"height": "1..9", "width": "1..20", "length": "1..20"}


def runs(model, dims):
    """At the ends of the ranges, and then at all other sizes in a random order."""
    first, *between, last = product(*(range(values.low, values.high + 1) for values in dims.values()))
    random.Random(0).shuffle(between)
    reference, names = reference_session(model), [output.name for output in model.graph.output]
    for size in (dict(zip(dims, numbers, strict=True)) for numbers in (first, last, *between)):
        inputs = inputs_of(model, **size)
        with suppress(Exception):  # ONNX Runtime's errors have no common base
            yield size, inputs, dict(zip(names, reference.run(None, inputs), strict=True))


def check_graph(app, seed, options):
    model = symbolic_model(seed, 3)
    names = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
    dims = [f"{name}={span}" for name, span in DIMS.items() if name in names]
    tables = [*map(Table.load, options.table)]
    bundle = app.export(model, *(f"--dim={text}" for text in dims), "--no-binaries", tables=tables)
    chosen = [*islice(runs(model, parse_dims(dims)), options.count)]
    assert chosen
    found = app.outputs(chosen, **under(PROFILES[options.profile]) if options.profile else {})
    for results, (size, _, wanted) in zip(found, chosen, strict=True):
        check(results, wanted.values(), f"{seed=}, {size}")
    print(f"seed {seed}: {len(bundle.targets[0].variants)} plans, right at {len(chosen)} sizes", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", default=[])
    parser.add_argument("--profile", choices=PROFILES)
    parser.add_argument("--count", type=int, default=64, help="Sizes for each model.")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 10), metavar=("FROM", "UP_TO"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        app = App(Path(name), Path(name))
        compile_c(app.programs / "run_model", "-O1", HERE / "run_model.c", NATIVE / "cltune.c", "-lOpenCL")
        for seed in range(*options.seeds):
            check_graph(app, seed, options)


if __name__ == "__main__":
    main()
