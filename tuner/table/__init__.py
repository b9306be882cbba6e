"""A device's winners: the file format and lookup."""
