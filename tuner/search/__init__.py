"""Choosing the next config to try, and remembering those that were."""
