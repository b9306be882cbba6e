"""Search spaces and workloads, installed as tuner.configs."""
