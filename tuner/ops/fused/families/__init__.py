"""A module per family. Each is found by its FAMILIES tuple, and serves the operator of its name."""
