"""Activation, floor and select."""
