"""The places of the largest or smallest elements, in order. With k as the whole length, it is a stable sort."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "top_k",
        "TopK",
        "Tune the search for the k largest elements, or a sort.",
        examples=("--shape 1x8400 --k 300",),
        options=(Shape("shape", "OUTERxLENGTH[xINNER]", ("outer", "length", "inner")), "k"),
    ),
)
