"""ONNX's own back-end tests of single operators, through `tuner.onnx_backend`.

    python -m tests.stress.onnx_cases [PATTERN]

runs every case whose operators all have a reader. A case passes, or it is left out for one of the reasons below.
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tests.graph.models import expected
from tuner import InputError, onnx_backend
from tuner.frontends.onnx import readers as readers  # which fills READERS
from tuner.frontends.onnx.files import inner_nodes
from tuner.frontends.onnx.nodes import is_random, op_name
from tuner.frontends.onnx.reading import READERS

EXCLUSIONS = {
    "float64, strings, and types of under 8 bits or float8": r"float64|object|float[468]_|u?int[24]\b",
    "sequences and optionals": "is no tensor",
    "training": "training",
    "DeformConv in three dimensions": "only two dimensions",
    "Scan of opset 8": "before opset 9",
    "shapes that depend on data": "depends on data",
}
"""By a pattern in the message."""
BY_ONNX_RUNTIME = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",  # counts what lies past the padding
    "test_attention_4d_causal_fp16_expanded",  # rounds each step to float16
)
"""ONNX Runtime contradicts their own results, and is the reference."""
UNREACHABLE = {
    "LogSoftmax spelled out, whose own steps lose the expected digits": (
        r"logsoftmax_small_log_probability_float(16|32).*expanded"
    ),
    "an inverse DFT that expects NumPy's rounding error where the result is 0": r"dft_inverse(_opset19)?$",
}
"""By a pattern in the name."""


def cases():
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    for case in every:
        nodes = [inner for node in case.model.graph.node for inner in (node, *inner_nodes(node))]
        if all(op_name(node) in (*READERS, "If") for node in nodes):
            yield case


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case):
    if any(map(is_random, case.model.graph.node)):
        return "not run: random numbers, which are another generator's"
    for reason, pattern in UNREACHABLE.items():
        if re.search(pattern, case.name):
            return f"not run: {reason}"
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            if case.name in BY_ONNX_RUNTIME:
                names = (name.name for name in case.model.graph.input)
                outputs = expected(case.model, dict(zip(names, inputs, strict=True))).values()
            for result, wanted in zip(prepared.run([*map(_array, inputs)]), map(_array, outputs), strict=True):
                assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
                if wanted.dtype.kind in "biu":
                    np.testing.assert_array_equal(result, wanted)
                else:  # ONNX's own runner widens the tolerance for bfloat16 in the same way
                    rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
                    np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol, case.atol)
    except InputError as error:
        reasons = (f"refused: {reason}" for reason, pattern in EXCLUSIONS.items() if re.search(pattern, str(error)))
        return next(reasons, f"FAILED {case.name}: {error}")
    except Exception as error:
        return f"FAILED {case.name}: {type(error).__name__} {' '.join(str(error).split())[:300]}"
    return "passed" + " against ONNX Runtime" * (case.name in BY_ONNX_RUNTIME)


def main(pattern=""):
    counts = Counter()
    for case in (case for case in cases() if re.search(pattern, case.name)):
        counts[result := outcome(case)] += 1
        if result.startswith("FAILED"):
            print(result, flush=True)
    print(f"onnx {onnx.__version__}, {len(READERS)} operators")
    for result, count in counts.most_common():
        if not result.startswith("FAILED"):
            print(f"{count:5} {result}")
    return not counts or any(result.startswith("FAILED") for result in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
