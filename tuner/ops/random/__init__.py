"""Random bits from a counter, of which a map makes any distribution."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "random",
        "Random",
        "Tune the drawing of random bits.",
        examples=("--shape 1x192x1000",),
        options=(Shape("shape", "N[xN...]", ("elements",)),),
    ),
)
