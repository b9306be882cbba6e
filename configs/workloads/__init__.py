"""Ready-made problem lists."""
