"""The problem of non-maximum suppression."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tuner.ops.core.cases import exactly
from tuner.ops.core.fields import Size, Switch
from tuner.ops.core.problem import Case, Problem
from tuner.ops.core.tensor import TensorInfo


def _greedy(boxes: NDArray[Any], scores: NDArray[Any], limits: NDArray[Any], picks: int) -> list[tuple[int, float]]:
    (most_overlap, least_score, decay), chosen = limits, list[tuple[int, float]]()
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, places = (high - low).prod(1), np.arange(len(boxes))
    while len(chosen) < picks and (live := (scores == scores) & ~(scores <= least_score)).any():
        places, scores = places[live], scores[live]
        chosen.append((best := places[scores.argmax()], scores.max()))
        shared = np.maximum(np.minimum(high[places], high[best]) - np.maximum(low[places], low[best]), 0).prod(1)
        overlap = np.divide(shared, areas[places] + areas[best] - shared, np.zeros_like(shared), where=shared > 0)
        scores = np.where((overlap > most_overlap) | (places == best), np.nan, scores * np.exp(decay * overlap**2))
    return chosen


def survivors(
    boxes: NDArray[Any], scores: NDArray[Any], limits: NDArray[Any], picks: int, *, gives_scores: bool = False
) -> NDArray[Any]:
    out = np.full((*scores.shape[:2], picks), 0 if gives_scores else -1, np.float32 if gives_scores else np.int32)
    for row in np.ndindex(scores.shape[:2]):
        chosen = [pair[gives_scores] for pair in _greedy(boxes[row[0]], scores[row], limits, picks)]
        out[row][: len(chosen)] = chosen
    return out


@dataclass(frozen=True)
class Suppress(Problem):
    """For each class, the places of the boxes that greedy suppression keeps, from the best on, and then -1.

    A box is two opposite corners. `limits` has the largest intersection over union that a box may have with one that is
    kept, the score that it must exceed or NaN, and a decay d: its score is multiplied by exp(d * overlap ** 2).
    """

    batch: Annotated[int, Size()]
    classes: Annotated[int, Size()]
    boxes: Annotated[int, Size()]
    picks: Annotated[int, Size(help="The most that are kept of a class. Default: 1.")] = 1
    gives_scores: Annotated[bool, Switch(help="Their decayed scores instead, and then 0.")] = False

    op = "suppress"

    def tensors(self) -> dict[str, TensorInfo]:
        return {
            "boxes": TensorInfo((self.batch, self.boxes, 4)),
            "scores": TensorInfo((self.batch, self.classes, self.boxes)),
            "limits": TensorInfo((3,)),
            "out": TensorInfo((self.batch, self.classes, self.picks), "float32" if self.gives_scores else "int32"),
        }

    def cases(self, rng: np.random.Generator) -> list[Case]:
        """Corners are whole numbers, so no overlap is within a rounding of the limit. Few boxes pass in a class."""
        boxes = rng.integers(0, 24, (self.batch, self.boxes, 4)).astype(np.float32)
        scores = rng.integers(0, 999, (self.batch, self.classes, self.boxes)).astype(np.float32)
        scores[:, 1:] -= 700 * (self.boxes > 100)
        limits = np.array([0.31313, 280, 0], np.float32)
        out = survivors(boxes, scores, limits, self.picks, gives_scores=self.gives_scores)
        return [Case({"boxes": boxes, "scores": scores, "limits": limits}, {"out": exactly(out)})]
