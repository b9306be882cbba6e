"""Operators that several formats have, spelled in the graph's nodes."""
