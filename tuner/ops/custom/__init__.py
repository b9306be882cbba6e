"""A user's own kernel: its spec, and the problem and family that a spec makes."""
