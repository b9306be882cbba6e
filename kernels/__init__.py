"""OpenCL C sources, installed as tuner.kernels."""
