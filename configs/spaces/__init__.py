"""The values to search, a file per family."""
