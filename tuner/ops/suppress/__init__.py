"""Non-maximum suppression of a detector's boxes."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "suppress",
        "Suppress",
        "Tune the non-maximum suppression of boxes.",
        examples=("--shape 1x80x8400 --picks 100",),
        options=(Shape("shape", "BATCHxCLASSESxBOXES", ("batch", "classes", "boxes")), "picks"),
    ),
)
