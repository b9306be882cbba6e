"""Tables for other consumers."""
