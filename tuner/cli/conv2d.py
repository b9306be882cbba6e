"""`cltune conv2d`."""

from tuner.cli.tuning import operator_command

command = operator_command(
    "conv2d",
    """Tune a convolution in NHWC.

    \b
    Examples:
      cltune conv2d --input 1x56x56x64 --filter 64x3x3 --pad 1
      cltune conv2d --input 1x112x112x32 --filter 32x3x3 --pad same --groups 32
    """,
)
