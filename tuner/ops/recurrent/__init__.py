"""The recurrence of an RNN, a GRU or an LSTM, after the product of its inputs."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "recurrent",
        "Recurrent",
        "Tune the recurrence of an RNN, a GRU or an LSTM.",
        examples=("--shape 100x1x256 --direction bidirectional --const-weights", "--shape 50x8x128 --cell gru"),
        options=(Shape("shape", "STEPSxBATCHxHIDDEN", ("steps", "batch", "hidden")), "cell", "direction"),
    ),
)
