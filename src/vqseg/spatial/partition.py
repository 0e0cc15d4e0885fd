"""The partition with the least cost plus border length: Potts's model, relaxed to be convex.

Unlike mean field it has no local minima, so it finds regions whose evidence is far too weak to
show in any one neighbourhood.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.kernels.total_variation import descend


class Partition:
    """Each class's share of each cell, in one or more separate pictures of one shape.

    Costs and shares are (classes, pictures, *cells). ``steps`` are a cell's sides; a border costs
    1 for the largest face of a cell. Each ``improve`` starts where the last one ended.
    """

    def __init__(self, costs: np.ndarray, steps: Sequence[float] | np.ndarray) -> None:
        classes, *shape = costs.shape
        self.shares = np.full(costs.shape, 1 / classes, np.float32)
        self._links = np.empty((len(steps), *shape), np.float32)
        for axis, step in enumerate(steps):
            self._links[axis] = min(steps) / step
            self._links[axis].swapaxes(0, axis + 1)[-1] = 0
        self._strides = np.cumprod([1, *shape[:1:-1]])[::-1].copy()
        self._flows = np.zeros((classes, len(steps), costs[0].size), np.float32)

    def improve(self, costs: np.ndarray, iterations: int) -> None:
        # A border is in the gradients of two classes. Vast costs would only cost precision.
        excess = np.minimum(2 * (costs - costs.min(axis=0)), 100, dtype=np.float32, order="C")
        descend(
            excess.reshape(len(costs), -1), self._links.reshape(len(self._links), -1),
            self._strides, iterations, self.shares.reshape(len(costs), -1), self._flows,
        )  # fmt: skip

    def energy(self, costs: np.ndarray) -> float:
        """The total of ``costs`` and the borders' length."""
        squares = np.zeros_like(self.shares)
        for axis, links in enumerate(self._links, 2):
            squares += np.square(links * (np.roll(self.shares, -1, axis) - self.shares))
        return float((costs * self.shares + np.sqrt(squares) / 2).sum(dtype=float))
