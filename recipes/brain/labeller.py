"""Examples for the labeller: patches of a left hemisphere, or of a mirrored right one."""

from collections.abc import Sequence

import numpy as np

from recipes.brain import scanner
from recipes.brain.heads import COARSE, REGIONS, RIM, Head
from recipes.brain.placing import coarse_indices, placed, random_turn
from vqseg.imaging.filters import gaussian
from vqseg.presets.brain.network_inputs import (
    LABELLER_CELL,
    LABELLER_CLASSES,
    OPPOSITE,
    Pose,
    labeller_signal,
)
from vqseg.presets.brain.structure_names import LESIONS, PAIRED, SINGLE

_KINDS = {"own": 0.4, "t1": 0.24, "t2": 0.14, "pd": 0.05, "flair": 0.17}
_SHAPE = (32, 32, 32)
_WHITE, _CORTEX, _FLUID, _LESION = map(LABELLER_CLASSES.index, (2, 3, 24, LESIONS[0]))
_DEEP = np.array([-0.6, 0.4, -0.1])  # the middle of the deep nuclei, in a pose's coordinates
_MOST_MEDIAL = -0.35  # of a patch's middle


def _class_indices(side: int) -> np.ndarray:
    """For each region, its index among the ``LABELLER_CLASSES``."""
    table = np.zeros(REGIONS, np.intp)
    table[list(SINGLE)] = [LABELLER_CLASSES.index(number) for number in SINGLE]
    for pair in (*PAIRED, LESIONS):
        table[pair[side]], table[pair[1 - side]] = (
            LABELLER_CLASSES.index(pair[0]),
            LABELLER_CLASSES.index(OPPOSITE),
        )
    return table


class LabellerExamples:
    def __init__(self, heads: Sequence[Head], batch: int, rng: np.random.Generator) -> None:
        self.heads, self.size, self.rng = heads, batch, rng
        self.indices = [_class_indices(0), _class_indices(1)]
        fields = [gaussian(rng.standard_normal((96,) * 3), sigma) for sigma in (0.9, 1.6, 3)]
        self.fields = [field / field.std() for field in fields]

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        pairs = [self.example() for _ in range(self.size)]
        inputs, shares = map(np.stack, zip(*pairs, strict=True))
        return inputs, shares

    def answered(self, probabilities: np.ndarray) -> None:
        pass

    def example(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        head, side = self.heads[int(rng.integers(len(self.heads)))], int(rng.integers(2))
        mirror = np.array([1 - 2 * side, 1, 1])
        centre, matrix = self._centre(head, mirror), np.diag(LABELLER_CELL * mirror)
        if is_exact := rng.random() < 0.2:
            centre = LABELLER_CELL * (np.floor(centre / LABELLER_CELL) + 0.5)
        else:
            matrix = random_turn(rng, 11) @ matrix * rng.lognormal(0.02, 0.06, 3)
        points = placed(head, centre, matrix, _SHAPE, 0 if is_exact else 1.3, rng)
        depth, nearness = scanner.sampled(head.guides, coarse_indices(points))
        depth[np.equal(depth, 0)] = -1  # beyond the head's field

        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        contrast = scanner.random_contrast(head, kind, rng)
        table, stripping = contrast.table.reshape(-1, 256), rng.random()
        if stripping < 0.22:
            table[0] = table[RIM:] = 0
            table[24] *= stripping > 0.07
        codes, weights = _corners(head.codes, points / LABELLER_CELL)
        cells = (table.ravel().take(codes) * weights).sum(axis=0).reshape(_SHAPE)
        places = self.indices[side].take(codes >> 8) * cells.size + np.arange(cells.size)
        sums = np.bincount(
            places.ravel(), weights.ravel() ** 1.5, len(LABELLER_CLASSES) * cells.size
        )
        shares = sums.astype(np.float32).reshape(-1, *_SHAPE)
        shares /= shares.sum(axis=0)
        if rng.random() < 0.5:
            self._move_cortex(cells, shares, table[[24, 3, 2], head.anchors.astype(int)])
        if not is_exact:
            cells = np.maximum(scanner.sharpened(cells, rng.uniform(0.03, 0.2)), 0)
        if rng.random() < (0.7 if kind == "flair" else 0.33):
            self._add_lesions(cells, shares, nearness, contrast.lesion)
        if 0.22 < stripping < 0.3:
            cells *= np.clip((depth + rng.uniform(0, 0.7)) * 5, 0, 1)

        where = self._perturbed(head.pose).coordinates(placed(head, centre, matrix, _SHAPE, 0, rng))
        where[0] *= mirror[0]
        # Shading that runs from the middle outwards is the hardest to tell from anatomy.
        cells *= np.exp(rng.normal(0, 0.025) * (np.minimum(np.square(where).sum(axis=0), 7) - 3))
        power = np.float32(rng.lognormal(0, 0.15))
        cells = self._degraded(cells, shares, contrast.gap) ** power
        brain = table.ravel().take(head.sample) ** power
        brain += (brain - np.median(brain)) * rng.normal(-0.03, 0.12)
        depth += rng.uniform(0.06, 0.3) * scanner.smooth_noise(rng, (1, *_SHAPE), 4)[0]
        return np.stack([labeller_signal(cells, brain), depth, *where], dtype=np.float32), shares

    def _centre(self, head: Head, mirror: np.ndarray) -> np.ndarray:
        rng, pose = self.rng, head.pose
        if rng.random() < 0.35:
            place = _DEEP + rng.normal(0, (0.25, 0.4, 0.35))
        else:
            cell = rng.choice(np.flatnonzero(np.abs(head.guides[0] - 0.2) < 0.7))
            place = pose.coordinates(
                COARSE * np.array(np.unravel_index(cell, head.guides[0].shape))
            )
        place[0] = min(-abs(place[0]), _MOST_MEDIAL)
        return pose.centre + (place * mirror * pose.radii) @ pose.axes

    def _perturbed(self, pose: Pose) -> Pose:
        """With errors like the finder's."""
        rng, error = self.rng, self.rng.choice([1, 2.5], p=[0.8, 0.2])
        return Pose(
            pose.centre + error * rng.normal(0, (0.8, 1.2, 1.2)),
            pose.axes @ random_turn(rng, 2 * error),
            pose.radii * rng.lognormal(0, 0.02 * error, 3),
        )

    def _move_cortex(self, cells: np.ndarray, shares: np.ndarray, signals: np.ndarray) -> None:
        """Thicken or thin it from either side, so that volumes follow the scan and not the norm."""
        rng, (fluid, grey, white) = self.rng, signals.tolist()
        inner = (
            (_WHITE, _CORTEX, grey - white)
            if rng.random() < 0.7
            else (_CORTEX, _WHITE, white - grey)
        )
        for (giver, taker, change), most in (inner, 1.2), ((_CORTEX, _FLUID, fluid - grey), 1.0):
            reach = most * rng.random() ** 1.5 * scanner.sharpened(shares[taker], -0.25)
            moved = np.minimum(shares[giver], reach)
            shares[giver] -= moved
            shares[taker] += moved
            cells += change * moved

    def _add_lesions(
        self, cells: np.ndarray, shares: np.ndarray, nearness: np.ndarray, signal: float
    ) -> None:
        """From specks to confluent loads, most of them around the ventricles."""
        rng = self.rng
        crops = [
            f[tuple(slice(at, at + 32) for at in rng.integers(64, size=3))] for f in self.fields
        ]
        field = np.tensordot(np.sqrt(rng.dirichlet([1, 1.5, 1.5])).astype(np.float32), crops, 1)
        field += rng.uniform(0, 4) * np.sqrt(nearness) - rng.uniform(1.7, 3.5)
        white = shares[_WHITE] * np.clip(2 * gaussian(shares[_WHITE], 1) - 0.4, 0, 1)
        lesion = white * np.clip(0.5 + field * rng.uniform(1, 3), 0, 1)
        cells += lesion * (signal - 1) * np.clip(1 + 0.2 * crops[1][::-1], 0.6, 1.3)
        shares[_LESION] += lesion
        shares[_WHITE] -= lesion

    def _degraded(self, cells: np.ndarray, shares: np.ndarray, gap: float) -> np.ndarray:
        """Add shading, noise and thick slices. What a cut-off field hides becomes unlabelled."""
        rng, axis = self.rng, self.rng.choice(3, p=[0.15, 0.15, 0.7])
        cells *= np.exp(rng.uniform(0, 0.11) * scanner.smooth_noise(rng, (1, *_SHAPE), 2)[0])
        noise = 0.25 * gap * rng.random() ** 2 * rng.standard_normal(_SHAPE, np.float32)
        cells = cells + noise * (cells > 0.01)
        if rng.random() < 0.22:
            cells = scanner.in_slices(cells, axis, rng.uniform(1.2, rng.choice([2.5, 4])), rng)
        elif rng.random() < 0.22:
            cells = scanner.sharpened(cells, -rng.uniform(0, 0.2))
        if rng.random() < 0.07:
            hidden = (
                slice(rng.integers(1, 16))
                if rng.random() < 0.5
                else slice(rng.integers(16, 32), None)
            )
            np.moveaxis(cells, axis, 0)[hidden] = np.moveaxis(shares, axis + 1, 0)[hidden] = 0
        return np.abs(cells)


def _corners(volume: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eight voxels around each point, and their trilinear weights, as (8, points)."""
    flat, weights = np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32)
    for along, length in zip(indices.reshape(3, -1), volume.shape, strict=True):
        along = np.clip(along, 0, length - 1.001)
        first = np.floor(along)
        flat = np.concatenate([flat * length + (first.astype(np.int32) + n) for n in (0, 1)])
        weights = np.concatenate([weights * (1 + first - along), weights * (along - first)])
    return volume.ravel().take(flat), weights
