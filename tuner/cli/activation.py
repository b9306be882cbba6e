"""`cltune activation`."""

from tuner.cli.tuning import operator_command

command = operator_command(
    "activation",
    """Tune an activation function.

    \b
    Examples:
      cltune activation --shape 32x56x56x64 --function gelu
      cltune activation --shape 1048576 --function logistic --dtype uint8
    """,
)
