"""Writing or accumulating slices or elements by index."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "scatter",
        "Scatter",
        "Tune a scatter, which replaces or accumulates rows by index.",
        examples=("--shape 1x2708x64 --picks 10000 --reduction add",),
        options=(Shape("shape", "OUTERxLENGTH[xINNER]", ("outer", "length", "inner")), "picks"),
    ),
)
