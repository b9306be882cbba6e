"""Real TFLite files beside LiteRT, from a session and from a bundle.

    python -m tests.stress.tflite_models FILE.tflite... [--picture FILE.npy] [--bundle] [--dtype float16]

A file that LiteRT itself cannot run is passed over. `make models` takes those of MediaPipe's wheel.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import zoom

from tests.graph.models import invoke
from tests.native.tools import compile_c
from tests.stress.sizes import from_bundle
from tuner import Session
from tuner.check.agreement import limit_of, output_error
from tuner.frontends.opening import open_model
from tuner.graph.samples import example_inputs, model_inputs
from tuner.graph.scheduling import schedule_model


def picture(path, shape):
    """From 0 to 1. On noise a mask may be so ill-conditioned that LiteRT's own kernels disagree."""
    if not path or shape[3:] != (3,):
        return np.random.default_rng(0).random(shape)
    photograph = np.load(path) / 255
    return zoom(photograph, np.divide(shape[1:], photograph.shape), order=1)[None]


def agrees(path, app, options):
    model = open_model(path)
    described = model_inputs(model, {}, {})
    pixels = {name: picture(options.picture, x.shape) for name, x in described.items() if x.dtype == "float32"}
    try:
        wanted = model.reference().run(inputs := example_inputs(described, pixels))
    except RuntimeError as error:
        print(f"{path.stem}: LiteRT does not run it: {str(error).splitlines()[0]}")
        return True
    schedule = schedule_model(model, described, options.dtype)
    results = {"Python": Session(path, dtype=options.dtype).run(inputs)}
    if options.bundle:
        invoke(
            "export", "--format", "bundle", "--for", path, "-o", app, *["--dtype", options.dtype] * bool(options.dtype)
        )
        if not (app / "run").exists():
            compile_c(app / "run", "-std=c99", *app.glob("*.c"))
        results["a bundle"] = from_bundle(app, {}, inputs, wanted)
    errors = {way: max(output_error(own[name], wanted[name]) for name in wanted) for way, own in results.items()}
    figures = ", ".join(f"{error:.1e} from {way}" for way, error in errors.items())
    print(f"{path.stem}: {len(model.operators)} operators in {len(schedule.steps)} steps; {figures}", flush=True)
    return max(errors.values()) <= limit_of(schedule, reference_quantizes=model.reference_quantizes).error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--picture", type=Path, help="An array of bytes, [height, width, 3]. By default it is noise.")
    parser.add_argument("--bundle", action="store_true")
    parser.add_argument("--dtype", choices=["float16"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit([agrees(path, Path(folder), options) for path in options.paths].count(False))
