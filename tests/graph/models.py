"""Small models from ONNX's text form, and their results by ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
from click.testing import CliRunner
from onnx import helper, numpy_helper

from tuner.cli.main import main


def random_input(rng, value, sizes=None):
    described = value.type.tensor_type
    shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in described.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(described.elem_type)
    return np.asarray(
        rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2 if dtype.kind == "b" else 4, shape),
        dtype,
    )


def model_of(text, weights="", opset=20):
    """The inputs that `weights` names become random initializers. Those that start with `var` are positive."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1]> {text}')
    rng = np.random.default_rng(1)
    for value in [name for name in model.graph.input if name.name in weights.split()]:
        array = random_input(rng, value)
        model.graph.initializer.append(
            numpy_helper.from_array(abs(array) if value.name.startswith("var") else array, value.name)
        )
        model.graph.input.remove(value)
    return model


def inputs_of(model, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    return {value.name: random_input(rng, value, sizes) for value in model.graph.input}


def reference_session(model, *, signed_weights=False):
    """On x86 without VNNI its sums of uint8 by int8 saturate, unless an optimisation makes the weights unsigned."""
    options = onnxruntime.SessionOptions()
    if signed_weights:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def expected(model, inputs, **options):
    session = reference_session(model, **options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_agree(results, wanted, error=1e-4):
    """Within a part of each output's largest value."""
    assert list(results) == list(wanted)
    for name, values in wanted.items():
        assert (results[name].shape, results[name].dtype) == (values.shape, values.dtype), name
        allowed = error * np.abs(values.astype(float)).max(initial=0)
        np.testing.assert_allclose(
            results[name].astype(float), values.astype(float), rtol=0, atol=allowed, err_msg=name
        )


def invoke(*arguments, status=0):
    """The command line, in this process."""
    done = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done
