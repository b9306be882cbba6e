"""Measured tables, one per device, installed as tuner.results."""
