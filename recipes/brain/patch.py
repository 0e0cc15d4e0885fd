"""A block of a simulated head, which the transforms of ``disease`` and ``scanner`` then change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numba
import numpy as np

from recipes.brain.contrasts import Contrast
from recipes.brain.fields import Range, draw_noise
from recipes.brain.heads import REGIONS, Head
from vqseg.imaging.filters import gaussian
from vqseg.presets.brain.structure_names import LESIONS, PAIRED

OUTSIDE, WHITE, CORTEX, VENTRICLE, HIPPOCAMPUS, FLUID, LESION = 0, 2, 3, 4, 17, 24, LESIONS[0]
FLUIDS = (FLUID, VENTRICLE, 5, 14, 15)

# Where a patch lacks a structure's class, it takes the class of a structure of the same tissue.
_SIMILAR = {5: 4, 14: 4, 15: 4, 7: 2, 16: 2, 28: 2, 8: 3, 18: 17, 11: 10, 12: 10, 13: 10, 26: 11}
TISSUE_CLASSES = (OUTSIDE, FLUID, VENTRICLE, CORTEX, WHITE, 10, HIPPOCAMPUS, LESION)


@dataclass(frozen=True, eq=False)
class Patch:
    """Images and soft labels of one head. Both sides of a structure go by the left's number.

    Attributes
    ----------
    points
        (3, *shape): where each voxel lies in the head, in millimetres.
    matrix
        Its columns are one voxel's step in the head along each axis.
    images
        (contrasts, *shape), with white matter at 1.
    fractions
        (classes, *shape): the soft labels.
    sides
        (2, *shape): how much of each voxel came from a left, and from a right structure.
    abnormal
        The fraction of each voxel that is tumour, oedema, infarct or cavity.
    """

    head: Head
    contrasts: Sequence[Contrast]
    classes: tuple[int, ...]
    matrix: np.ndarray
    points: np.ndarray
    images: np.ndarray
    fractions: np.ndarray
    sides: np.ndarray
    abnormal: np.ndarray

    @classmethod
    def sample(
        cls,
        head: Head,
        contrasts: Sequence[Contrast],
        classes: tuple[int, ...],
        matrix: np.ndarray,
        points: np.ndarray,
    ) -> "Patch":
        """Interpolate the head at ``points``."""
        images, fractions, sides, abnormal = (
            np.zeros((count, *points.shape[1:]), np.float32)
            for count in (len(contrasts), len(classes), 2, 1)
        )
        patch = cls(head, contrasts, classes, matrix, points, images, fractions, sides, abnormal[0])
        patch.resample()
        return patch

    @property
    def shape(self) -> tuple[int, ...]:
        return self.abnormal.shape

    @property
    def voxel(self) -> float:
        """A voxel's mean side in the head, in millimetres."""
        return float(abs(np.linalg.det(self.matrix)) ** (1 / 3))

    @property
    def brain(self) -> np.ndarray:
        return 1 - self.fractions[0]

    def fraction(self, numbers: Iterable[int]) -> np.ndarray:
        """Sum the fractions of those of these structures that are among the classes."""
        rows = [self.fractions[self.classes.index(n)] for n in numbers if n in self.classes]
        return sum(rows, np.zeros(self.shape, np.float32))

    def crop(self, box: tuple[slice, ...]) -> "Patch":
        """Return a view. Changing it changes this patch."""
        names = ("points", "images", "fractions", "sides", "abnormal")
        return replace(self, **{name: getattr(self, name)[..., *box] for name in names})

    def blur(self, volume: np.ndarray, sigma: float) -> np.ndarray:
        """Smooth with a Gaussian of ``sigma`` millimetres."""
        return gaussian(volume, sigma / self.voxel)

    def noise(self, sigma: float, rng: np.random.Generator) -> np.ndarray:
        """Draw a field of unit variance that is smooth over about ``sigma`` millimetres."""
        return draw_noise(self.shape, sigma / self.voxel, rng)

    def signals(self, tissue: str, rng: np.random.Generator, texture: Range = (0, 0)) -> np.ndarray:
        """Draw a tissue's signal in each contrast, with a texture of this relative strength."""
        levels = np.float32([contrast.draw_signal(tissue, rng) for contrast in self.contrasts])
        if not texture[1]:
            return levels[:, None, None, None]
        grain = self.noise(2, rng) + self.noise(5, rng)
        strengths = np.float32(rng.uniform(*texture, len(levels)) * rng.choice([-1, 1]))
        return levels[:, None, None, None] * (1 + np.multiply.outer(strengths, grain))

    def warp(self, shifts: np.ndarray) -> None:
        """Sample the head again, ``shifts`` (3, *shape) voxels away. This undoes all painting."""
        self.points[:] += np.tensordot(self.matrix.astype(np.float32), shifts, 1)
        self.resample()

    def paint(self, opacity: np.ndarray, signals: np.ndarray, number: int | None = None) -> None:
        """Blend ``signals`` into the images, and the class ``number`` into the labels."""
        self.images[:] += opacity * (signals - self.images)
        if number is not None:
            inside = self.fractions[1:]
            moved = inside * opacity
            inside -= moved
            self.fractions[self.classes.index(number)] += moved.sum(axis=0)

    def convert(self, moved: np.ndarray, giver: int, taker: int, change: np.ndarray) -> None:
        """Move fractions from one class to another, whose signals are ``change`` higher."""
        self.fractions[self.classes.index(giver)] -= moved
        self.fractions[self.classes.index(taker)] += moved
        self.images[:] = np.maximum(self.images + moved * change, np.minimum(self.images, 0))

    def blank_beyond_head(self) -> None:
        """Put air beyond the head's own field, where sampling repeats its last voxels."""
        half = np.float32(self.head.codes.shape)[:, None, None, None] * (self.head.voxel / 2)
        is_beyond = (np.abs(self.points + self.head.voxel / 2 - half) > half).any(axis=0)
        self.images[:, is_beyond] = [[min(contrast.table.min(), 0)] for contrast in self.contrasts]

    def mark_abnormal(self, fraction: np.ndarray) -> None:
        np.maximum(self.abnormal, fraction, out=self.abnormal)

    def resample(self) -> None:
        """Interpolate the head at the patch's points, which undoes all painting."""
        tables = np.stack([contrast.table.ravel() for contrast in self.contrasts], axis=1)
        class_indices, side_indices = _index_regions(self.classes)
        _interpolate(
            self.head.codes, np.float32(1 / self.head.voxel), tables, class_indices, side_indices,
            self.points, self.images, self.fractions, self.sides,
        )  # fmt: skip


@cache
def _index_regions(classes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Give each region the index of its class, and its side: 0 left, 1 right, −1 neither."""
    numbers, sides = np.arange(REGIONS), np.full(REGIONS, -1)
    for left, right in (*PAIRED, LESIONS):
        numbers[right], sides[left], sides[right] = left, 0, 1
    indices = np.zeros(REGIONS, np.intp)
    for region, number in enumerate(numbers.tolist()):
        while number not in classes:
            number = _SIMILAR.get(number, OUTSIDE)
        indices[region] = classes.index(number)
    return indices, sides


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _interpolate(codes, scale, tables, classes, side_of, points, images, fractions, sides):
    """Interpolate trilinearly. The labels' weights are raised to 1.5, to keep borders crisp."""
    images[:], fractions[:], sides[:] = 0, 0, 0
    weights, found = np.empty(8, np.float32), np.empty(8, np.uint16)
    for i in range(points.shape[1]):
        for j in range(points.shape[2]):
            for k in range(points.shape[3]):
                a, x = _locate(points[0, i, j, k] * scale, codes.shape[0])
                b, y = _locate(points[1, i, j, k] * scale, codes.shape[1])
                c, z = _locate(points[2, i, j, k] * scale, codes.shape[2])
                differences = 0
                for corner in range(8):
                    p, q, r = corner >> 2, corner >> 1 & 1, corner & 1
                    weights[corner] = x[p] * y[q] * z[r]
                    found[corner] = codes[a[p], b[q], c[r]]
                    differences |= found[corner] ^ found[0]
                for channel in range(len(images)):
                    total = np.float32(0)
                    for corner in range(8):
                        total += weights[corner] * tables[found[corner], channel]
                    images[channel, i, j, k] = total
                count, total = 8 if differences >> 8 else 1, np.float32(0)
                for corner in range(count):
                    weights[corner] = weights[corner] * np.sqrt(weights[corner]) + 1e-9
                    total += weights[corner]
                for corner in range(count):
                    region, weight = found[corner] >> 8, weights[corner] / total
                    fractions[classes[region], i, j, k] += weight
                    if side_of[region] >= 0:
                        sides[side_of[region], i, j, k] += weight


@numba.njit(inline="always")
def _locate(index, length):
    """Give the two voxels around a fractional index, and their weights."""
    index = min(max(index, np.float32(0)), np.float32(length - 1.001))
    first = np.uint32(index)
    beyond = index - np.float32(first)
    return (first, np.uint32(first + 1)), (np.float32(1) - beyond, beyond)
