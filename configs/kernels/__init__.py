"""Worked examples of a spec for a kernel of your own."""
