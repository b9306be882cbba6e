"""Running whole models."""
