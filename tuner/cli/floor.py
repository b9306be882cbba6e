"""`cltune floor`."""

from tuner.cli.tuning import operator_command

command = operator_command(
    "floor",
    """Tune floor.

    \b
    Examples:
      cltune floor --shape 1024x1024
      cltune floor --shape 1024x1024 --dtype fp16 --exhaustive
    """,
)
