"""Examples for brain extraction: whole scans of heads, and of things that are none."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast, window_ct
from recipes.brain.fields import draw_noise, draw_spline, interpolate, ramp
from recipes.brain.heads import BONE, Head
from recipes.brain.patch import TISSUE_CLASSES, Patch
from recipes.brain.placing import Deformation, draw_rotation
from vqseg.imaging.filters import block_means
from vqseg.networks.training.trainer import segmentation_loss
from vqseg.phantoms.brain import brain_phantom
from vqseg.presets.brain.network_inputs import FINDER_CELL, PARTS, finder_signal

_KINDS = {
    "own": 0.26, "T1w": 0.19, "enhanced": 0.05, "T2w": 0.19, "PDw": 0.07, "FLAIR": 0.19, "CT": 0.05,
}  # fmt: skip
_SHAPES = ((48, 56, 48), (48, 56, 48), (48, 48, 48), (56, 64, 56))
_QUARTER_TURNS = [m for m in Rotation.create_group("O").as_matrix() if m.trace() < 2]
_DEFORMATION = Deformation(bend=2.5)
_SCALES, _SMALL_HEAD, _SMALL_SCALES = (0.92, 1.2), 0.15, (1.2, 1.45)  # larger is a smaller head
_STRIPPING = {"no": 0.62, "brain": 0.16, "loose": 0.07, "defaced": 0.15}
_FOCAL, _SHRUNK, _SHRINKAGE = 0.35, 0.3, disease.ShrinkBrain()
_FLUID_IN_MASK = 0.6  # of the space that a shrunken brain leaves, as in the labelled scans' masks
_NO_HEAD = 0.7  # how often a batch's last example is none
_INSERT, _MOST_INSERTS = disease.Blob((2, 3), (4, 25), 0.4), 4
_SCANNER = (
    (1.0, scanner.Sharpness((-0.16, 0.03))),
    (1.0, scanner.BiasField((0, 0.3), knots=3)),
    (0.35, scanner.ThickSlices((1, 2.6))),
    (1.0, scanner.Noise(0.06, (0.2, 0.3))),
    (1.0, scanner.Gamma()),
)
_SLAB, _SLAB_DEPTH = 0.4, (70, 170)  # mm
_HEADS_CUT_OFF, _OTHERS_CUT_OFF = 0.25, 0.7


class SkullExamples:
    """The parts are marked beyond a cut-off field too, so that the pose is the whole brain's.

    Each batch begins with one head twice, before and after its brain shrinks within its skull.
    """

    def __init__(
        self, heads: Sequence[Head], infarcts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        self.heads, self.rng, self.focal = heads, rng, disease.focal_disease(infarcts)
        self.with_bone = [head for head in heads if head.has_bone]
        self.phantoms = [
            channel
            for seed, size in enumerate(np.linspace(110, 190, 8))
            for channel in brain_phantom(
                seed, size=size, spacing=FINDER_CELL, scalp=seed % 3 == 1
            ).image.stack[0]
        ]

    def draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        rng = self.rng
        shape = _SHAPES[rng.integers(len(_SHAPES))]
        seed, *others = rng.integers(1 << 62, size=count - 1)
        examples = [self._example(seed, shape, changes) for changes in ((), [(1, _SHRINKAGE)])]
        changes = [(_FOCAL, self.focal), (_SHRUNK, _SHRINKAGE)]
        examples += [self._example(seed, shape, changes) for seed in others[1:]]
        if rng.random() > _NO_HEAD:
            return [*examples, self._example(others[0], shape, changes)]
        fractions = np.zeros_like(examples[0][1])
        fractions[0] = 1
        return [*examples, (_scan(self._draw_other(shape), _OTHERS_CUT_OFF, rng), fractions)]

    def _example(self, seed: int, shape: tuple[int, ...], changes) -> tuple[np.ndarray, np.ndarray]:
        """All but the ``changes`` follows from the seed."""
        rng = np.random.default_rng(seed)
        scale = rng.uniform(*(_SMALL_SCALES if rng.random() < _SMALL_HEAD else _SCALES))
        image, parts = self._draw_head(shape, draw_rotation(rng, 15) * scale, changes, rng)
        fractions = np.concatenate([np.maximum(1 - parts.sum(axis=0, keepdims=True), 0), parts])
        assert len(fractions) == len(PARTS)
        return _scan(image, _HEADS_CUT_OFF, rng), fractions

    def _draw_head(
        self, shape: tuple[int, ...], rotation: np.ndarray, changes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give an image, and all ``PARTS`` but the first at half its resolution."""
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        heads = self.with_bone if kind == "CT" else self.heads
        head = heads[rng.integers(len(heads))]
        contrast = draw_contrast(head, kind, rng)
        stripping = "no" if kind == "CT" else rng.choice(list(_STRIPPING), p=[*_STRIPPING.values()])
        if stripping == "brain":
            contrast.strip()
        patch = _place(head, contrast, shape, rotation, rng)
        indices = np.stack([block_means(axis, 2) for axis in head.coarse_indices(patch.points)])
        before = block_means(patch.brain, 2)
        disease.apply_in_turn(changes, patch, self.rng)
        disease.apply_in_turn([(1, disease.EnhanceVessels())], patch, rng)

        image = window_ct(patch.images, rng)[0] if kind == "CT" else patch.images[0]
        if stripping == "loose":
            image *= np.clip((2 * patch.blur(patch.brain, 6) - rng.uniform(0.2, 1)) * 4, 0, 1)
        elif stripping == "defaced":
            _, front, top = patch.points - head.pose.centre[:, None, None, None]
            image *= (patch.blur(patch.brain, 6) > 0.05) | (front - top < rng.uniform(60, 100))
        *parts, intracranial = interpolate(np.stack([*head.parts, head.intracranial]), indices)
        if np.linalg.det(patch.matrix) < 0:
            parts[:2] = parts[1::-1]
        brain = sum(parts)
        lost = (1 - _FLUID_IN_MASK) * (before - block_means(patch.brain, 2))
        kept = np.clip(1 - lost / (brain + 1e-3), 0, 1)
        return image, np.stack([*(parts * kept), np.maximum(intracranial - brain * kept, 0)])

    def _draw_other(self, shape: tuple[int, ...]) -> np.ndarray:
        rng = self.rng
        makers = (self._draw_wrong_head, self._draw_skull, self._draw_phantom, self._draw_body)
        return makers[rng.choice(len(makers), p=[0.22, 0.25, 0.23, 0.3])](shape)

    def _draw_wrong_head(self, shape: tuple[int, ...]) -> np.ndarray:
        """Draw a head whose header is wrong, or one far too small."""
        rng = self.rng
        rotations = (
            draw_rotation(rng, 15) * rng.uniform(1.9, 3),
            _QUARTER_TURNS[rng.integers(len(_QUARTER_TURNS))] * 1.05,
            np.diag([-1.05, -1.05, 1.05]),
        )
        return self._draw_head(shape, rotations[rng.choice(3, p=[0.3, 0.42, 0.28])], (), rng)[0]

    def _draw_skull(self, shape: tuple[int, ...]) -> np.ndarray:
        """Draw a CT of a skull with no brain, bare or with its scalp, and perhaps with inserts."""
        rng = self.rng
        head = self.with_bone[rng.integers(len(self.with_bone))]
        contrast = draw_contrast(head, "CT", rng)
        contrast.table[int(rng.random() < 0.3) : BONE] = contrast.table.min()
        patch = _place(head, contrast, shape, draw_rotation(rng, 15) * rng.uniform(*_SCALES), rng)
        for _ in range(rng.integers(_MOST_INSERTS + 1)):
            if drawn := _INSERT.draw(patch, 0, rng):
                part, _, depth, _ = drawn
                part.paint(
                    ramp(depth, FINDER_CELL), np.float32(rng.uniform(0, contrast.table.max()))
                )
        return window_ct(patch.images, rng)[0]

    def _draw_phantom(self, shape: tuple[int, ...]) -> np.ndarray:
        rng = self.rng
        volume = self.phantoms[rng.integers(len(self.phantoms))]
        matrix = draw_rotation(rng, 15) * rng.uniform(0.85, 1.2, 3)
        middle = rng.normal(np.array(volume.shape) / 2, 3)[:, None, None, None]
        return interpolate(volume[None] / 700, np.tensordot(matrix, _offsets(shape), 1) + middle)[0]

    def _draw_body(self, shape: tuple[int, ...]) -> np.ndarray:
        """Draw a ball, limb or trunk with a rind, filled with organs, noise or a neck's tissues."""
        rng, bend = self.rng, self.rng.uniform(0, 3)
        offsets = np.stack([axis + bend * draw_spline(shape, 4, rng) for axis in _offsets(shape)])

        def depth_in_ellipsoid(radii: np.ndarray, centre: np.ndarray) -> np.ndarray:
            scaled = ((offsets.T - np.float32(centre)) / np.float32(radii)).T
            return (1 - np.sqrt(np.square(scaled).sum(axis=0))) * float(radii.min())

        if rng.random() < 0.4:
            head = self.heads[rng.integers(len(self.heads))]
            top = max(int(head.pose.centre[2] / 2) - 25, 8)
            neck = block_means(head.codes[15:-15, 25:-15, :top] % 256, 2) / 100
            widths = [(0, max(n - m, 0)) for n, m in zip(shape, neck.shape, strict=True)]
            image = np.pad(neck, widths, "reflect")[tuple(map(slice, shape))].copy()
        else:
            grain = np.tanh(draw_noise(shape, rng.uniform(0.3, 3), rng) * rng.uniform(0.3, 3))
            image = rng.uniform(0.5, 1) + rng.uniform(0, 0.5) * grain
        for _ in range(rng.integers(6)):
            organ = np.clip(depth_in_ellipsoid(rng.uniform(3, 16, 3), rng.normal(0, 8, 3)), 0, 1)
            image += organ * (rng.uniform(0, 1.6) - 0.8 * image)
        radii = rng.uniform(12, 26, 3) * rng.choice([1, 1, 1, 2, 5], 3)
        depth = depth_in_ellipsoid(radii, rng.normal(0, 3, 3))
        for thickness in sorted(rng.uniform(0, 4, rng.integers(3)).tolist(), reverse=True):
            image += np.clip(thickness - depth, 0, 1) * (rng.uniform(0, 2) - image)
        return image * np.clip(depth, 0, 1)


class FinderExamples(SkullExamples):
    """The same, with the rest of the cranium as background."""

    def draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (inputs, np.stack([outside + rest, *brain]))
            for inputs, (outside, *brain, rest) in super().draw(count)
        ]


def paired_loss(probabilities, fractions, weight: float = 15):
    """Add to the usual loss the change of intracranial volume between the first two examples.

    It is squared: as an absolute value it outweighs the rest, and all heads get one volume.
    """
    found, true = (part[:2, 1:].flatten(1).sum(1) for part in (probabilities, fractions))
    change = (found - true).diff()[0] / true[0]
    return segmentation_loss(probabilities, fractions, speck=20) + weight * change**2


def _place(head, contrast, shape, rotation: np.ndarray, rng: np.random.Generator) -> Patch:
    matrix = rotation * (FINDER_CELL * rng.lognormal(0, 0.05, 3) * (rng.choice([-1, 1]), 1, 1))
    centre = head.pose.centre + rng.normal(0, rng.choice([6, 22]), 3)
    points = _DEFORMATION(head, centre, matrix, shape, rng)
    patch = Patch.sample(head, [contrast], TISSUE_CLASSES, matrix, points)
    patch.blank_beyond_head()
    return patch


def _offsets(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape, np.float32) - np.float32(shape)[:, None, None, None] / 2


def _scan(image: np.ndarray, cut_off: float, rng: np.random.Generator) -> np.ndarray:
    """Degrade an image, limit its field to a slab or on one side, and scale it as in use."""
    image = scanner.apply_in_turn(_SCANNER, image, rng)
    axis = scanner.draw_slice_axis(rng)
    planes, offsets = (
        np.moveaxis(image, axis, 0),
        np.arange(image.shape[axis]) - image.shape[axis] / 2,
    )
    if rng.random() < _SLAB:
        planes[np.abs(offsets - rng.normal(2, 4)) > rng.uniform(*_SLAB_DEPTH) / FINDER_CELL / 2] = 0
    elif rng.random() < cut_off:
        planes[rng.choice([-1, 1], p=[0.3, 0.7]) * offsets < rng.uniform(-14, 3)] = 0
    return finder_signal(image)[None]
