"""Other projects' test models beside their reference runtime, on example inputs.

    python -m tests.stress.collected FOLDER...

takes every ONNX and TFLite file in the folders. One that its reference does not run is not counted. It fails if a
model gives other results, or anything but a refusal stops it.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.graph.models import random_input, reference_session
from tests.tflite.files import random
from tuner import InputError, Session
from tuner.check.agreement import output_error
from tuner.frontends.onnx.nodes import is_random

FREE_SIZE = 2
ALLOWED = {"float16": 1e-2}


def onnx_case(path):
    """The inputs are those that are stored beside it, if any are. Of random results only the shapes count."""
    graph, session, rng = onnx.load(path).graph, reference_session(path), np.random.default_rng(0)
    needed = [value for value in graph.input if value.name in {given.name for given in session.get_inputs()}]
    for dim in (dim for value in needed for dim in value.type.tensor_type.shape.dim if not dim.HasField("dim_value")):
        dim.dim_value = FREE_SIZE
    stored = [numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(path.parent.glob("*_0/input_*.pb"))]
    arrays = stored or [random_input(rng, value) for value in needed]
    inputs = {value.name: array for value, array in zip(needed, arrays, strict=True)}
    wanted = dict(zip((value.name for value in session.get_outputs()), session.run(None, inputs), strict=True))
    return [(inputs, wanted)], any(map(is_random, graph.node))


def tflite_case(path):
    """Three runs in a row, as it may have variables."""
    from ai_edge_litert.interpreter import Interpreter

    (reference := Interpreter(str(path))).allocate_tensors()
    runs = []
    for seed in range(3):
        inputs = {}
        for given in reference.get_input_details():
            inputs[given["name"]] = random(tuple(given["shape"]), np.dtype(given["dtype"]).name, seed)
            reference.set_tensor(given["index"], inputs[given["name"]])
        reference.invoke()
        made = reference.get_output_details()
        runs.append((inputs, {tensor["name"]: reference.get_tensor(tensor["index"]) for tensor in made}))
    return runs, False


def difference(found, wanted, *, is_drawn):
    """In words, or nothing. 8 bits may be one step apart."""
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"{found.dtype}{found.shape} in place of {wanted.dtype}{wanted.shape}"
    if is_drawn:
        return ""
    if wanted.dtype.kind in "biu":
        steps = np.abs(found.astype(object) - wanted.astype(object)) if wanted.size else 0
        return f"{np.max(steps)} steps" * int(np.max(steps) > (wanted.dtype.name in ("int8", "uint8")))
    error = output_error(found, wanted)
    return f"{error:.1e}" * (error > ALLOWED.get(wanted.dtype.name, 1e-3))


def outcome(path, session_of=Session):
    try:
        runs, is_drawn = (tflite_case if path.suffix == ".tflite" else onnx_case)(path)
    except Exception:  # the references' errors have no common base
        return "no reference", ""
    try:
        session = session_of(path)
        for inputs, wanted in runs:
            found = session.run(inputs)
            for name, values in wanted.items():
                if words := difference(found[name], values, is_drawn=is_drawn):
                    return "DIFFERS", f"{name}: {words}"
    except InputError as reason:
        return "refused", " ".join(str(reason).split())
    except Exception as error:
        return "FAILED", repr(error)
    return "agrees", ""


def main(*folders):
    counts = Counter()
    for path in sorted(path for at in folders for path in Path(at).rglob("*") if path.suffix in (".onnx", ".tflite")):
        result, detail = outcome(path)
        counts[result] += 1
        if detail:
            print(f"{result} {path}: {detail[:300]}", flush=True)
    print(", ".join(f"{count} {result}" for result, count in counts.most_common()))
    return not counts["agrees"] or counts["DIFFERS"] + counts["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
