"""Building, verifying and timing plans in worker processes."""
