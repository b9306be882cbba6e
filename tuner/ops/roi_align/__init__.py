"""Pooling regions of images to one size, from interpolated samples."""

from tuner.ops.core.declaration import Declaration, Shape

OPERATORS = (
    Declaration(
        "roi_align",
        "RoiAlign",
        "Tune the pooling of a detector's regions.",
        examples=("--input 1x100x136x256 --output 300x7x7",),
        options=(
            Shape("input", "NxHxWxC", ("n", "h", "w", "c")),
            Shape("output", "REGIONSxHxW", ("regions", "out_h", "out_w")),
        ),
    ),
)
