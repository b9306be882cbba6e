"""The families of a problem with `weights`. Each is found by its FAMILIES tuple."""
