"""Choosing a device, what it can do, and running plans on it."""
