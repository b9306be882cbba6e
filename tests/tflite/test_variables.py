"""The operators that keep a state between runs, beside LiteRT."""

import numpy as np
import pytest
from tflite import ActivationFunctionType as Fused

from tests.graph.interpreter import interpreted
from tests.graph.models import invoke
from tests.tflite.files import File, Value, assert_agree, random
from tuner import Session
from tuner.frontends.opening import open_model

BATCH, DEPTH, HIDDEN = 2, 3, 4


def weights(file, *shape):
    return file.constant(random(shape, seed=len(file.tensors)) / 4)


def variable(file, width=HIDDEN):
    return file.tensor(Value((BATCH, width)), IsVariable=True)


def lstm(file, kind, options, shape, *, coupled=False, peepholes=False, **fields):
    def gates(*shape, count=4):
        return [-1 if coupled and not gate else weights(file, HIDDEN, *shape) for gate in range(count)]

    inputs = [file.input(Value(shape)), *gates(DEPTH), *gates(HIDDEN), *(gates(count=3) if peepholes else [-1] * 3)]
    inputs += [*gates(), -1, -1, variable(file), variable(file), *[-1] * 4]
    return file.add(kind, inputs, Value(), options, **{"FusedActivationFunction": Fused.TANH, **fields})


def rnn(file, kind, options, shape):
    given = [weights(file, HIDDEN, *rest) for rest in ((DEPTH,), (HIDDEN,), ())]
    inputs = [file.input(Value(shape)), *given, variable(file)]
    return file.add(kind, inputs, Value(), options, FusedActivationFunction=Fused.RELU)


def svdf(file):
    inputs = [file.input(Value((BATCH, DEPTH))), weights(file, 6, DEPTH), weights(file, 6, 5), weights(file, 3)]
    return file.add("SVDF", [*inputs, variable(file, 30)], Value(), "SVDF", Rank=2, FusedActivationFunction=Fused.RELU)


SEQUENCE = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
LAYERS = {
    "lstm": lambda file: lstm(file, *SEQUENCE, (BATCH, 5, DEPTH), CellClip=0.3),
    "coupled": lambda file: lstm(file, *SEQUENCE, (5, BATCH, DEPTH), coupled=True, peepholes=True, TimeMajor=True),
    "one step": lambda file: lstm(
        file, "LSTM", "LSTM", (BATCH, DEPTH), peepholes=True, FusedActivationFunction=Fused.RELU6
    ),
    "rnn": lambda file: rnn(file, "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (BATCH, 5, DEPTH)),
    "one step of an rnn": lambda file: rnn(file, "RNN", "RNN", (BATCH, DEPTH)),
    "svdf": svdf,
}


def runs(tmp_path, layer):
    """The file, and the inputs and LiteRT's outputs of three runs in a row."""
    path = (file := File()).save(tmp_path / "m.tflite", LAYERS[layer](file))
    (interpreter := pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))).allocate_tensors()
    [given], [made], pairs = interpreter.get_input_details(), interpreter.get_output_details(), []
    for run in range(3):
        interpreter.set_tensor(given["index"], x := random(tuple(given["shape"]), seed=run))
        interpreter.invoke()
        pairs.append(({given["name"]: x}, {made["name"]: interpreter.get_tensor(made["index"])}))
    return path, pairs


@pytest.mark.parametrize("layer", LAYERS)
def test_each_run_goes_on_from_the_last(tmp_path, layer):
    path, pairs = runs(tmp_path, layer)
    model = open_model(path)
    state = {name: np.zeros(model.inputs[name].dims, "float32") for name in model.variables}
    for inputs, wanted in pairs:
        found = interpreted(path, inputs | state)[1]
        state = {name: found.pop(output) for name, output in model.variables.items()}
        assert_agree(found, wanted)


def test_a_session_carries_the_variables_until_it_is_reset(tmp_path, rt):
    path, pairs = runs(tmp_path, "svdf")
    session = Session(path, queue=rt.queue)
    assert (list(session.inputs), list(session.outputs)) == tuple(map(list, pairs[0]))
    for _ in range(2):
        for inputs, wanted in pairs:
            assert_agree(session.run(inputs), wanted)
        session.reset()
    invoke("bench", path)
