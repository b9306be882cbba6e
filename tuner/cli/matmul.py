"""`cltune matmul`."""

from tuner.cli.tuning import operator_command

command = operator_command(
    "matmul",
    """Tune matrix products.

    \b
    Examples:
      cltune matmul --shape 1024x1024x1024
      cltune matmul --shape 384x384x64x96 --adj-rhs --dtype fp16 --time 2m
    """,
)
