"""A real model beside ONNX Runtime at every size of some ranges, from one session and from one bundle.

    python -m tests.stress.sizes FILE.onnx NAME=LOW..HIGH... [--step N] [--bundle-step N] [--dtype float16]

`benchmarks/free_sizes.py` writes such files. Other symbolic sizes are 1. Where ONNX Runtime refuses a size, so must
cltune. The sizes come in a random order, and the first and the last are in every sample.
"""

import argparse
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.errors import largest_error
from tests.graph.models import invoke, reference_session
from tests.native.bundles import App
from tests.native.tools import compile_c
from tests.stress.models import ALLOWED, inputs_for
from tuner import InputError, Session
from tuner.plan.dims import parse_dims


def from_session(session, inputs):
    try:
        return session.run(inputs)
    except InputError:
        return None


def from_bundle(app, sizes, inputs, like):
    files = [f"tensor{number}" for number in range(len(inputs) + len(like))]
    for file, array in zip(files, inputs.values(), strict=False):
        array.tofile(app / file)
    dims = [f"--dim {name}={size}" for name, size in sizes.items()]
    if App(app, app).start("run", " ".join((*dims, *files))).returncode:
        return None
    outputs = zip(files[len(inputs) :], like.items(), strict=True)
    return {name: np.fromfile(app / file, array.dtype).reshape(array.shape) for file, (name, array) in outputs}


def error_of(results, wanted):
    if results is None or wanted is None:
        return 0 if results is wanted else np.inf
    return largest_error(results, wanted) if all(results[n].shape == wanted[n].shape for n in wanted) else np.inf


def main(app):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("ranges", nargs="+")
    parser.add_argument("--step", type=int, default=1, help="Takes only one in so many sizes.")
    parser.add_argument("--bundle-step", type=int, default=1, help="Of those, for the bundle. 0 makes none.")
    parser.add_argument("--dtype", choices=["float16"])
    options = parser.parse_args()
    dims, reference = parse_dims(options.ranges), reference_session(options.path)
    session = Session(options.path, dims=dims, dtype=options.dtype)
    others = {name: 1 for tensor in session.inputs.values() for name in tensor.symbols if name not in dims}
    if options.bundle_step:
        given = [f"--dim={name}={values}" for name, values in (dims | others).items()]
        given += ["--dtype", options.dtype] if options.dtype else []
        invoke("export", "--format", "bundle", "--for", options.path, "-o", app, *given)
        compile_c(app / "run", "-std=c99", *app.glob("*.c"))
    first, *between, last = product(*(range(values.low, values.high + 1) for values in dims.values()))
    random.Random(0).shuffle(between)
    errors, refused = {"Python": {}, "a bundle": {}}, 0
    for number, size in enumerate((first, last, *between[:: options.step])):
        inputs = inputs_for(session, (sizes := dict(zip(dims, size, strict=True))) | others)
        try:
            wanted = dict(zip(session.outputs, reference.run(None, inputs), strict=True))
        except Exception:  # ONNX Runtime's errors have no common base
            wanted, refused = None, refused + 1
        errors["Python"][size] = error_of(from_session(session, inputs), wanted)
        if options.bundle_step and (number < 2 or not number % options.bundle_step):
            like = wanted or dict.fromkeys(session.outputs, np.empty(0))
            errors["a bundle"][size] = error_of(from_bundle(app, sizes, inputs, like), wanted)
    worst = {way: max(own, key=own.get) for way, own in errors.items() if own}
    figures = (f"{len(errors[way])} sizes from {way}, {errors[way][at]:.1e} at {at}" for way, at in worst.items())
    print(f"{options.path.stem}: {'; '.join(figures)}; {refused} refused; {session.nbytes / 1e6:.1f} MB")
    return not all(error <= ALLOWED[options.dtype] for own in errors.values() for error in own.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
