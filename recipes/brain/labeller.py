"""Examples for the labeller: patches of a left hemisphere, or of a mirrored right one."""

from collections.abc import Sequence

import numpy as np

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast, window_ct
from recipes.brain.fields import draw_spline, interpolate
from recipes.brain.heads import COARSE, Head
from recipes.brain.patch import Patch
from recipes.brain.placing import Deformation, affine_points, draw_rotation, perturb_pose
from vqseg.presets.brain.network_inputs import LABELLER_CELL, LABELLER_CLASSES, labeller_signal
from vqseg.presets.brain.structure_names import SINGLE

_SHAPE = (32, 32, 32)
_CLASSES = LABELLER_CLASSES[:-1]
_PAIRED = slice(1, len(_CLASSES) - len(SINGLE))
_KINDS = {
    "own": 0.4, "T1w": 0.2, "enhanced": 0.05, "T2w": 0.13, "PDw": 0.04, "FLAIR": 0.15, "CT": 0.03,
}  # fmt: skip

# The middle of the deep nuclei, and the most medial middle of a patch, in a pose's coordinates.
_DEEP, _DEEP_SPREAD, _MOST_MEDIAL = np.array([-0.6, 0.4, -0.1]), (0.25, 0.4, 0.35), -0.35
_ON_DEEP = 0.4
_UNMOVED, _SMALL_HEAD, _SMALLEST_HEAD = 0.2, 0.08, 1.35
_DEFORMATION = Deformation(swollen=0.3, swelling=(0, 9))

_RESIZE = disease.OneOf([
    (4, disease.Resize((17,))),
    (2, disease.Resize((17, 18))),
    (1, disease.Resize((18,))),
    (4, disease.Resize((10,), shift=(-1.2, 2.2))),
    (1, disease.Resize((11, 26))),
    (1, disease.Resize((12,))),
    (1, disease.Resize((12, 13))),
    (2, disease.Resize((4, 5, 14), shift=(-2.5, 1.5))),
    (1, disease.Resize((7, 8))),
    (1, disease.Resize((16, 28))),
])  # fmt: skip
_LOSE_SURFACE = disease.OneOf([
    (6, disease.LoseSurface(17)),
    (1, disease.LoseSurface(18)),
    (3, disease.LoseSurface(10, beside_fluid=(-0.5, 2.5))),
    (1, disease.LoseSurface(11)),
    (1, disease.LoseSurface(8, loss=(0.02, 0.2))),
    (1, disease.LoseSurface(3, loss=(0.02, 0.25), beside_fluid=(0.5, 2))),
])  # fmt: skip
_ATROPHY = (
    (0.75, _RESIZE),
    (0.45, _RESIZE),
    (0.45, _LOSE_SURFACE),
    (0.1, _LOSE_SURFACE),
    (0.1, disease.WidenSulci()),
)
_ATROPHIED, _FOCAL, _MOVED_CORTEX = 0.25, 0.14, 0.5
_WITH_LESIONS, _FLAIR_WITH_LESIONS = 0.3, 0.7

# How often a scan is stripped: with its CSF, without it, or by a mask of any looseness.
_STRIPPING = {"no": 0.7, "brain": 0.15, "tissue": 0.07, "loose": 0.08}
_SHARPNESS, _BIAS, _GAMMA = scanner.Sharpness(), scanner.BiasField(), 0.15
_RADIAL_BIAS = 0.025  # shading from the middle outwards is the hardest to tell from anatomy
_NOISE = 0.25  # at most, of the gap between grey and white matter
_BLUR = ((0.22, scanner.ThickSlices((1.2, 4.5))), (0.17, scanner.Sharpness((-0.2, 0))))
_CUT_OFF = 0.07
_DEPTH_ERROR, _DEPTH_SHIFT = (0.06, 0.3), 0.15


class LabellerExamples:
    def __init__(
        self, heads: Sequence[Head], infarcts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> None:
        self.heads, self.rng, self.focal = heads, rng, disease.focal_disease(infarcts)
        self.with_bone = [head for head in heads if head.has_bone]

    def draw(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._example() for _ in range(count)]

    def _example(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        kind = rng.choice(list(_KINDS), p=list(_KINDS.values()))
        heads = self.with_bone if kind == "CT" else self.heads
        head, side = heads[rng.integers(len(heads))], int(rng.integers(2))
        mirror = np.array([1 - 2 * side, 1, 1])
        centre = _draw_centre(head, mirror, rng)
        matrix = np.diag(LABELLER_CELL * mirror)
        if is_unmoved := rng.random() < _UNMOVED:  # so that no interpolation blurs it
            centre = LABELLER_CELL * (np.floor(centre / LABELLER_CELL) + 0.5)
            points = affine_points(centre, matrix, _SHAPE)
        else:
            matrix = draw_rotation(rng, 11) @ matrix * rng.lognormal(0.02, 0.06, 3)
            matrix *= rng.uniform(1, _SMALLEST_HEAD) if rng.random() < _SMALL_HEAD else 1
            points = _DEFORMATION(head, centre, matrix, _SHAPE, rng)
        depth = interpolate(head.depth[None] + 1, head.coarse_indices(points))[0] - 1
        places = perturb_pose(head.pose, rng).coordinates(affine_points(centre, matrix, _SHAPE))
        places[0] *= mirror[0]

        contrast = draw_contrast(head, kind, rng)
        stripping = rng.choice(list(_STRIPPING), p=list(_STRIPPING.values()))
        if stripping in ("brain", "tissue"):
            contrast.strip(keep_fluid=stripping == "brain")
        patch = Patch.sample(head, [contrast], _CLASSES, matrix, points)
        if rng.random() < _FOCAL:
            self.focal(patch, rng)
        elif rng.random() < _ATROPHIED:
            disease.apply_in_turn(_ATROPHY, patch, rng)
        ageing = (
            (_MOVED_CORTEX, disease.MoveCortex()),
            (
                _FLAIR_WITH_LESIONS if kind == "FLAIR" else _WITH_LESIONS,
                disease.WhiteMatterLesions(),
            ),
            (0.5 * (kind == "FLAIR"), disease.BrightLining()),
            (1, disease.EnhanceVessels()),
        )
        disease.apply_in_turn(ageing, patch, rng)

        image = patch.images[0] if is_unmoved else _SHARPNESS(patch.images[0], rng)
        if stripping == "loose":
            image *= np.clip((depth + rng.uniform(0, 0.7)) * 5, 0, 1)
        image *= np.exp(rng.normal(0, _RADIAL_BIAS) * (np.square(places).sum(0).clip(0, 7) - 3))
        noise = scanner.Noise(_NOISE * max(abs(1 - contrast.grey), 0.15), (0.2, 0.3))
        image = scanner.apply_in_turn([(1, _BIAS), (1, noise), *_BLUR], image, rng)
        fractions = _split_sides(patch, side)
        if rng.random() < _CUT_OFF:  # what the field hides is unlabelled
            axis, edge = scanner.draw_slice_axis(rng), rng.integers(1, _SHAPE[0])
            hidden = slice(edge) if 2 * edge < _SHAPE[0] else slice(edge, None)
            np.moveaxis(image, axis, 0)[hidden] = np.moveaxis(fractions, axis + 1, 0)[hidden] = 0

        brain = contrast.table.ravel().take(head.sample)
        if kind == "CT":
            image, brain = window_ct([image, brain], rng)
        power = np.float32(rng.lognormal(0, _GAMMA))
        image, brain = np.abs(image) ** power, brain**power
        brain += (brain - np.median(brain)) * rng.normal(-0.03, 0.12)
        depth += rng.uniform(*_DEPTH_ERROR) * draw_spline(_SHAPE, 4, rng)
        depth += rng.normal(0, _DEPTH_SHIFT) * (1 - depth.clip(-1, 1) ** 2)
        return np.stack([labeller_signal(image, brain), depth, *places]), fractions


def _draw_centre(head: Head, mirror: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a patch's middle: among the deep nuclei, or near the brain's surface."""
    pose = head.pose
    if rng.random() < _ON_DEEP:
        place = _DEEP + rng.normal(0, _DEEP_SPREAD)
    else:
        voxel = rng.choice(np.flatnonzero(np.abs(head.depth - 0.2) < 0.7))
        place = pose.coordinates(COARSE * np.array(np.unravel_index(voxel, head.depth.shape)))
    place[0] = min(-abs(place[0]), _MOST_MEDIAL)
    return pose.centre + (place * mirror * pose.radii) @ pose.axes


def _split_sides(patch: Patch, side: int) -> np.ndarray:
    """Give the ``LABELLER_CLASSES``: the other side's paired structures become the last."""
    other = patch.sides[1 - side] / (patch.sides.sum(axis=0) + 1e-6)
    fractions = np.concatenate([patch.fractions, [other * patch.fractions[_PAIRED].sum(axis=0)]])
    fractions[_PAIRED] *= 1 - other
    return fractions
