"""The project's Optuna sampler: a Gaussian process over a list of legal candidates."""

import numpy as np

from tuner.search.grid import Floats, Grid, Indexes


def propose(grid: Grid, seen: Indexes, scores: Floats, free: Indexes, rng: np.random.Generator) -> tuple[float, int]:
    """The best upper confidence bound among a sample of the free rows, and its row."""
    rows = rng.permutation(free)[:2000]
    if len(seen) < 4:
        return 100.0 - len(seen), int(rows[0])
    sizes = np.array([len(p.values) for p in grid.parameters])

    def kernel(a: Indexes, b: Indexes) -> Floats:
        gap = np.abs(a[:, None] - b[None]) / sizes
        return np.asarray(np.exp(-2 * (gap + 0.5 * (gap > 0)).mean(axis=2)))

    inverse = np.linalg.inv(kernel(seen, seen) + 0.01 * np.eye(len(seen)))
    cross = kernel(grid.codes[rows], seen)
    spread = np.sqrt(np.maximum(1 - ((cross @ inverse) * cross).sum(axis=1), 0))
    bound = scores.mean() + cross @ inverse @ (scores - scores.mean()) + 0.4 * spread
    return float(bound.max()), int(rows[bound.argmax()])
