"""Detectors, speech and optimised transformers beside ONNX Runtime, at several sizes, from Python and from a bundle.

    python -m tests.stress.whole_models DIR [NAME...]

`benchmarks/whole_models.py` writes the folder.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.speech_inputs import sentence
from tests.graph.models import invoke, reference_session
from tests.native.tools import compile_c
from tests.stress.models import ALLOWED, inputs_for
from tests.stress.sizes import error_of, from_bundle
from tuner import Session

SIDES = [{"height": height, "width": width} for height, width in ((320, 320), (256, 192), (128, 288))]
SIZES = {
    "top-k": SIDES,
    "suppression": SIDES,
    "minilm": [{"batch_size": 1, "sequence_length": 7}, {"batch_size": 2, "sequence_length": 128}],
    "whisper-encoder": [{}],
    "whisper-decoder": [{"sequence": 2}, {"sequence": 40}],
    "piper": [{"batch_size": 1, "phonemes": length} for length in (20, 57)],
    "kokoro": [{"sequence_length": length} for length in (20, 33)],
}
FOUND = {"piper": ["/ReduceMax_output_0:value"], "kokoro": ["/encoder/Cast_1_output_0:value"]}
"""The sizes that depend on data and have no bound: counts of frames."""
PHONEMES = {"piper": "phonemes", "kokoro": "sequence_length"}
SOURCE, SPECTRUM = "/decoder/decoder/generator/Reshape_3_output_0", "/decoder/decoder/generator/Concat_3_output_0"


def runner(session):
    return lambda inputs: dict(zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True))


class Kokoro:
    """Its vocoder hears the phases of its source's spectrum, some of which are those of rounding errors.

    So its source may differ from ONNX Runtime's by twice as much as that runtime's optimiser changes it, and its
    waveform is compared with what ONNX Runtime makes of our spectrum.
    """

    def __init__(self, path, folder):
        model, self.path = onnx.load(path), folder / path.name
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, (SOURCE, SPECTRUM)))
        onnx.save(model, self.path)
        self._optimised = runner(onnxruntime.InferenceSession(self.path))
        next(node for node in model.graph.node if SPECTRUM in node.output).output[0] = "unused"
        model.graph.input.append(onnx.helper.make_tensor_value_info(SPECTRUM, onnx.TensorProto.FLOAT, None))
        self._vocoder = runner(reference_session(model))

    def error(self, results, wanted, inputs):
        own, theirs = (np.linalg.norm(other[SOURCE] - wanted[SOURCE]) for other in (results, self._optimised(inputs)))
        print(f"kokoro's source differs by {own:.1e}, and ONNX Runtime's from itself by {theirs:.1e}")
        waveform = {"waveform": self._vocoder(inputs | {SPECTRUM: results[SPECTRUM]})["waveform"]}
        return error_of(results, waveform) if own <= 2 * theirs and np.isfinite(results["waveform"]).all() else np.inf


def agrees(name, path, sizes, app):
    kokoro = Kokoro(path, app) if name == "kokoro" else None
    path = kokoro.path if kokoro else path
    session, reference, rng = Session(path), runner(reference_session(path)), np.random.default_rng(0)
    ranges = [f"--dim={dim}={min(own := [size[dim] for size in sizes])}..{max(own)}" for dim in sizes[0]]
    ranges += [f"--dim={dim}=1..1000" for dim in FOUND.get(name, ())]
    invoke("export", "--format", "bundle", "--for", path, "-o", app, *ranges)
    compile_c(app / "run", "-std=c99", *app.glob("*.c"))
    errors = {"Python": 0, "a bundle": 0}
    for size in sizes:
        length = size.get(PHONEMES.get(name))
        inputs = sentence(rng, length, is_piper=not kokoro) if length else inputs_for(session, size)
        wanted = reference(inputs)
        for way, results in (("Python", session.run(inputs)), ("a bundle", from_bundle(app, size, inputs, wanted))):
            errors[way] = max(
                errors[way], kokoro.error(results, wanted, inputs) if kokoro else error_of(results, wanted)
            )
    figures = ", ".join(f"{error:.1e} from {way}" for way, error in errors.items())
    print(f"{name}: {len(sizes)} sizes; {figures}", flush=True)
    return max(errors.values()) <= ALLOWED[None]


def main(app):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*SIZES])
    options = parser.parse_args()
    return [agrees(name, options.folder / f"{name}.onnx", SIZES[name], app) for name in options.names].count(False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(main(Path(directory)))
