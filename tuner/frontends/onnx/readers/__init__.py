"""A function for each supported ONNX operator, which adds its nodes to a graph. Importing this registers them."""

from tuner.frontends.onnx.readers import (
    attention,
    axes,
    elementwise,
    images,
    indexing,
    products,
    quantized,
    random,
    recurrent,
    resizing,
    sampling,
    selection,
    shapes,
    spectra,
    transformers,
)

__all__ = [
    "attention",
    "axes",
    "elementwise",
    "images",
    "indexing",
    "products",
    "quantized",
    "random",
    "recurrent",
    "resizing",
    "sampling",
    "selection",
    "shapes",
    "spectra",
    "transformers",
]
