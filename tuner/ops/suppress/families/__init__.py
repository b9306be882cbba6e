"""A module per family. Each is found by its FAMILIES tuple."""
