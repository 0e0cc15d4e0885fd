"""The partition with the least cost plus border length: Potts's model, relaxed to be convex.

Unlike mean field it has no local minima, so it finds regions whose evidence is far too weak to
show in any one neighbourhood.
"""

import numpy as np

from vqseg.features.morphology import components
from vqseg.kernels.likeliest import likeliest
from vqseg.kernels.total_variation import descend

_FORBIDDEN = 100  # a cost that no border can outweigh, in units of the mean penalty


class Partition:
    """Each class's share of each cell, in one or more separate pictures of one shape.

    Costs and shares are (classes, pictures, *cells), and ``steps`` are a cell's sides. Each class
    has a penalty for its border, per largest face of a cell; a border between two classes costs the
    sum of their penalties. Each ``improve`` starts where the last one ended.
    """

    def __init__(self, shape: tuple[int, ...], steps: np.ndarray) -> None:
        self.shares = np.full(shape, 1 / shape[0], np.float32)
        self._links = np.empty((len(steps), *shape[1:]), np.float32)
        for axis, step in enumerate(steps):
            self._links[axis] = min(steps) / step
            self._links[axis].swapaxes(0, axis + 1)[-1] = 0
        self._strides = np.cumprod([1, *shape[:2:-1]])[::-1].copy()
        self._flows = np.zeros((shape[0], len(steps), self.shares[0].size), np.float32)

    @property
    def labels(self) -> np.ndarray:
        return likeliest(self.shares, range(len(self.shares)))

    def improve(self, costs: np.ndarray, penalties: np.ndarray, iterations: int) -> None:
        unit = np.float32(penalties.mean())
        excess = np.minimum((costs - costs.min(axis=0)) / unit, _FORBIDDEN, dtype="f4", order="C")
        descend(
            excess.reshape(len(costs), -1), (penalties / unit).astype(np.float32),
            self._links.reshape(len(self._links), -1), self._strides, iterations,
            self.shares.reshape(len(costs), -1), self._flows,
        )  # fmt: skip

    def border(self, shares: np.ndarray) -> np.ndarray:
        """The length of one class's border in each cell."""
        squares = np.zeros_like(shares)
        for axis, links in enumerate(self._links, 1):
            squares += np.square(links * (np.roll(shares, -1, axis) - shares))
        return np.sqrt(squares)

    def without_specks(self, costs: np.ndarray, penalties: np.ndarray, least: float) -> np.ndarray:
        """``costs``, forbidding each connected part that saves less than ``least``.

        The part that saves most in its class is always allowed.
        """
        costs, labels = costs.copy(), self.labels
        for picture, frame in enumerate(labels if len(costs) > 1 else ()):
            for label, penalty in enumerate(penalties):
                own = frame == label
                numbers, count = components(own)
                if count < 2:
                    continue
                parts = numbers[own] - 1
                totals = np.array([np.bincount(parts, cost[own]) for cost in costs[:, picture]])
                # Counting faces overstates a round border by 4/π in a plane, and by 3/2 in space.
                length = np.bincount(parts, self._faces(own)[own]) / (1.27, 1.5)[own.ndim - 2]
                saving = np.delete(totals, label, 0).min(axis=0) - totals[label]
                saving -= length * (penalty + penalties.min())
                is_speck = np.append(False, saving < min(least, saving.max()))
                costs[label, picture][is_speck[numbers]] += _FORBIDDEN * penalties.mean()
        return costs

    def _faces(self, region: np.ndarray) -> np.ndarray:
        """How much of each cell's surface is on the region's border."""
        faces = np.zeros(region.shape, np.float32)
        for axis, links in enumerate(self._links[:, 0]):
            ahead = links * (region != np.roll(region, -1, axis))
            faces += ahead + np.roll(ahead, 1, axis)
        return faces
