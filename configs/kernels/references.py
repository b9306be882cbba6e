"""The examples' references. Each takes those of its kernel's arguments that it names, and returns the output."""

import numpy as np


def reduction(x, total):
    return total + x.sum(dtype=np.uint32)


def stencil(grid, rate):
    grid = grid.astype(np.float64)
    centre = grid[1:-1, 1:-1]
    return centre + rate * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:] - 4 * centre)
