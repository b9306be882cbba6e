"""`cltune select`."""

from tuner.cli.tuning import operator_command

command = operator_command(
    "select",
    """Tune select.

    \b
    Examples:
      cltune select --shape 1024x1024
      cltune select --shape 64x4096 --first-axis --dtype int8
    """,
)
