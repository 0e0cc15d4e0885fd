"""Examples for the finder: whole scans of heads, and of things that it must not take for one."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from recipes.brain import scanner
from recipes.brain.heads import RIM, Head, halved
from recipes.brain.placing import coarse_indices, placed, random_turn
from vqseg.imaging.filters import gaussian
from vqseg.phantoms.brain import brain_phantom
from vqseg.presets.brain.network_inputs import FINDER_CELL, finder_signal

_KINDS = {"own": 0.2, "t1": 0.22, "t2": 0.24, "pd": 0.1, "flair": 0.24}
_SHAPES = ((48, 56, 48), (48, 56, 48), (48, 48, 48), (56, 64, 56))
_QUARTER_TURNS = [m for m in Rotation.create_group("O").as_matrix() if m.trace() < 2]


class FinderExamples:
    """The parts are marked beyond a cut-off field too, so that the pose is the whole brain's."""

    def __init__(self, heads: Sequence[Head], batch: int, rng: np.random.Generator) -> None:
        self.heads, self.size, self.rng = heads, batch, rng
        self.phantoms = [
            channel
            for seed, size in enumerate(np.linspace(110, 190, 8))
            for channel in brain_phantom(
                seed, size=size, spacing=FINDER_CELL, scalp=seed % 3 == 1
            ).image.stack[0]
        ]

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        shape = _SHAPES[self.rng.integers(len(_SHAPES))]
        pairs = [
            self.example(shape, n > 1 or self.rng.random() < (0.1, 0.6)[n])
            for n in range(self.size)
        ]
        inputs, shares = map(np.stack, zip(*pairs, strict=True))
        return inputs, shares

    def answered(self, probabilities: np.ndarray) -> None:
        pass

    def example(self, shape: tuple[int, ...], is_head: bool) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        if is_head:
            cells, parts = self._head(shape, random_turn(rng, 15), rng.uniform(0.92, 1.25))
        else:
            cells, parts = self._other(shape), np.zeros((3, *(n // 2 for n in shape)), np.float32)
        cells = scanner.sharpened(cells, rng.uniform(0, 0.18))
        cells *= np.exp(rng.uniform(0, 0.3) * scanner.smooth_noise(rng, (1, *shape), 3)[0])
        axis = rng.choice(3, p=[0.15, 0.15, 0.7])
        if rng.random() < 0.35:
            cells = scanner.in_slices(cells, axis, rng.uniform(1, 2.2), rng)
        noise = rng.uniform(0, 0.05) * rng.standard_normal(shape, np.float32)
        cells = np.abs(cells + noise * (cells > 0.01)) ** np.float32(rng.lognormal(0, 0.15))
        if rng.random() < 0.45:
            depth = rng.uniform(70, 170) / FINDER_CELL
            offsets = np.arange(shape[axis]) - shape[axis] / 2 - rng.normal(2, 4)
            np.moveaxis(cells, axis, 0)[np.abs(offsets) > depth / 2] = 0
        elif rng.random() < (0.25 if is_head else 0.7):  # cut off on one side, at any depth
            offsets = rng.choice([-1, 1], p=[0.3, 0.7]) * (np.arange(shape[axis]) - shape[axis] / 2)
            np.moveaxis(cells, axis, 0)[offsets < rng.uniform(-14, 3)] = 0
        shares = np.concatenate([np.maximum(1 - parts.sum(axis=0, keepdims=True), 0), parts])
        return finder_signal(cells)[None].astype(np.float32), shares

    def _head(
        self, shape: tuple[int, ...], turn: np.ndarray, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        head = self.heads[int(rng.integers(len(self.heads)))]
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        table = scanner.random_contrast(head, kind, rng).table.reshape(-1, 256)
        stripping = rng.random()
        if stripping < 0.17:
            table[0] = table[RIM:] = 0
        volume = halved(table.ravel().take(head.codes))
        if 0.17 < stripping < 0.25:
            volume *= np.clip((head.guides[0] + rng.uniform(0, 0.8)) * 4, 0, 1)
        elif stripping > 0.85:  # defaced
            _, front, top = np.ogrid[tuple(map(slice, volume.shape))]
            _, y, z = head.pose.centre / FINDER_CELL
            volume *= (head.guides[0] > -0.9) | ((front - y) - (top - z) < rng.uniform(15, 25))
        mirror = rng.choice([-1, 1])
        matrix = turn * (FINDER_CELL * scale * rng.lognormal(0, 0.05, 3) * (mirror, 1, 1))
        centre = head.pose.centre + rng.normal(0, rng.choice([6, 22]), 3)
        indices = coarse_indices(placed(head, centre, matrix, shape, 2.5, rng))
        cells = scanner.sampled(volume[None], indices)[0]
        if rng.random() < 0.3:  # a tumour, an infarct or a cavity
            middle = rng.normal(np.array(shape) / 2, 7)
            offsets = np.ogrid[tuple(map(slice, shape))]
            distance = np.sqrt(sum((o - m) ** 2 for o, m in zip(offsets, middle, strict=True)))
            share = np.float32(np.clip(rng.uniform(2, 8) - distance, 0, 1) * (cells > 0.1))
            cells += share * (np.float32(rng.uniform(0.2, 2)) - cells)
        parts = scanner.sampled(head.parts, np.stack([halved(each) for each in indices]))
        return cells, parts[[0, 1, 2] if mirror > 0 else [1, 0, 2]]

    def _other(self, shape: tuple[int, ...]) -> np.ndarray:
        rng, choice = self.rng, self.rng.random()
        if choice < 0.25:  # a head whose header is wrong, or one far too small
            if rng.random() < 0.3:
                return self._head(shape, random_turn(rng, 15), rng.uniform(1.8, 3))[0]
            turn = _QUARTER_TURNS[rng.integers(len(_QUARTER_TURNS))]
            return self._head(shape, turn if rng.random() < 0.6 else np.diag([-1, -1, 1]), 1.05)[0]
        offsets = (
            np.indices(shape, np.float32) - np.array(shape, np.float32)[:, None, None, None] / 2
        )
        if choice < 0.6:
            volume = self.phantoms[rng.integers(len(self.phantoms))]
            turned = np.tensordot(random_turn(rng, 15) * rng.uniform(0.85, 1.2, 3), offsets, 1)
            middle = rng.normal(np.array(volume.shape) / 2, 3)[:, None, None, None]
            return scanner.sampled(volume[None] / 700, turned + middle)[0]
        return self._body(offsets + rng.uniform(0, 3) * scanner.smooth_noise(rng, offsets.shape, 4))

    def _body(self, offsets: np.ndarray) -> np.ndarray:
        """A ball, limb or trunk with a rind, filled with organs, noise or a neck's tissues."""
        rng, shape = self.rng, offsets.shape[1:]

        def inside(radii: np.ndarray, centre: np.ndarray) -> np.ndarray:
            scaled = ((offsets.T - np.float32(centre)) / np.float32(radii)).T
            return (1 - np.sqrt(np.square(scaled).sum(axis=0))) * float(radii.min())

        if rng.random() < 0.4:
            head = self.heads[int(rng.integers(len(self.heads)))]
            top = max(int(head.pose.centre[2] / 2) - 25, 8)
            neck = halved(head.codes[15:-15, 25:-15, :top] % 256) / 100
            widths = [(0, max(n - m, 0)) for n, m in zip(shape, neck.shape, strict=True)]
            cells = np.pad(neck, widths, "reflect")[tuple(map(slice, shape))].copy()
        else:
            grain = gaussian(rng.standard_normal(shape, np.float32), rng.uniform(0.3, 3))
            grain = np.tanh(grain / grain.std() * rng.uniform(0.3, 3))
            cells = np.float32(rng.uniform(0.5, 1)) + np.float32(rng.uniform(0, 0.5)) * grain
        for _ in range(rng.integers(6)):
            organ = np.clip(inside(rng.uniform(3, 16, 3), rng.normal(0, 8, 3)), 0, 1)
            cells += organ * (np.float32(rng.uniform(0, 1.6)) - 0.8 * cells)
        radii = rng.uniform(12, 26, 3) * rng.choice([1, 1, 1, 2, 5], 3)
        depth = inside(radii, rng.normal(0, 3, 3))
        for thickness in sorted(rng.uniform(0, 4, rng.integers(3)), reverse=True):
            cells += np.clip(thickness - depth, 0, 1) * (np.float32(rng.uniform(0, 2)) - cells)
        return (cells * np.clip(depth, 0, 1)).astype(np.float32)
