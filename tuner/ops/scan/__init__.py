"""Running sums, and the places of the true elements, which follow from those."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "scan",
        "Scan",
        "Tune running sums, or the listing of a mask's true places.",
        examples=("--shape 4x50000",),
        options=(Shape("shape", "OUTERxLENGTH[xINNER]", ("outer", "length", "inner")),),
    ),
)
