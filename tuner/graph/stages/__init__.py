"""Running a model in stages. One ends where the host must read a size or a condition, or must compute a node."""
