"""Regions, strokes and speckle for the ultrasound tests."""

from dataclasses import dataclass

import numpy as np

from vqseg.phantoms.speckle import speckle


@dataclass(frozen=True)
class Drawing:
    """On pictures of one ``shape``, with speckle of one ``blur``."""

    shape: tuple[int, int]
    blur: tuple[float, float] = (1, 1.5)

    def oval(self, row, column, height, width=None):
        rows, columns = np.indices(self.shape)
        return np.hypot((rows - row) / height, (columns - column) / (width or height)) < 1

    def disc(self, row, column, radius):
        rows, columns = np.indices(self.shape)
        return np.hypot(rows - row, columns - column) < radius

    def ring(self, row, column, radius):
        return self.disc(row, column, radius + 2) & ~self.disc(row, column, radius)

    def scan(self, decibels, seed=0):
        return 40 * speckle(10 ** (decibels / 20), np.random.default_rng(seed), self.blur)

    def painted(self, *strokes):
        """Scribbles, from (value, region) pairs."""
        scribbles = np.zeros(self.shape, np.uint16)
        for value, region in strokes:
            scribbles[region] = value
        return scribbles
