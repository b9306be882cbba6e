"""Reasons to take another config than the first: its launches, its work-groups or its spills."""
