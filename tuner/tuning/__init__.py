"""The jobs that commands and Python callers start."""
