"""A function for each supported TFLite operator, which adds its nodes to a graph. Importing this registers them."""

from tuner.frontends.tflite.readers import (
    axes,
    elementwise,
    images,
    indexing,
    landmarks,
    mediapipe,
    products,
    recurrent,
    selection,
    shapes,
)

__all__ = [
    "axes",
    "elementwise",
    "images",
    "indexing",
    "landmarks",
    "mediapipe",
    "products",
    "recurrent",
    "selection",
    "shapes",
]
