"""Workloads: models, lists of shapes and miss logs, as counted problems."""

from tuner.workloads.sources import bundled_names, read_workloads
from tuner.workloads.workload import Workload

__all__ = ["Workload", "bundled_names", "read_workloads"]
