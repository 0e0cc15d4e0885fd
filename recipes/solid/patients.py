"""MR volumes of simulated patients, with a lesion or a structure as the object."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recipes.brain import disease, scanner
from recipes.brain.contrasts import Contrast, draw_contrast
from recipes.brain.fields import ramp
from recipes.brain.heads import Head
from recipes.brain.patch import CORTEX, HIPPOCAMPUS, LESION, TISSUE_CLASSES, WHITE, Patch
from recipes.brain.placing import Deformation, draw_rotation
from recipes.outline.slices import CLASSES
from recipes.solid.solids import SMALLEST, Solid, crop_solid
from vqseg.imaging.morphology import components, dilate, distance_to, largest_component

_FIRST = {"FLAIR": 0.52, "T2w": 0.2, "enhanced": 0.16, "T1w": 0.12}
_SECOND = {"FLAIR": 0.25, "T2w": 0.5, "enhanced": 0.15, "T1w": 0.1}
_SCANNER = (
    (0.7, scanner.Sharpness((-0.2, 0.25))),
    (0.8, scanner.Texture()),
    (0.8, scanner.BiasField((0, 0.25), knots=3)),
    (1.0, scanner.Noise()),
)
_THICK_SLICES = (0.3, scanner.ThickSlices((1.2, 3)))
_RAGGED = disease.Blob((WHITE, CORTEX, 10, HIPPOCAMPUS), (12, 34), 0.35, (0.1, 0.35))
# Each object's structures, and how often it is chosen.
_STRUCTURES = {(4,): 2, (10,): 0.5, (11,): 1, (12,): 1, (17,): 9, (18,): 0.5, (16,): 0.5}
_ORGANS = {(4,): 3, (10,): 1, (11,): 2, (12,): 1, (17,): 2, (16,): 1, (7, 8): 1.5, CLASSES[1:]: 1.5}
_ONE_SIDED = ((4,), (10,), (11,))  # which touch their twins
_PLAQUES = (
    (0.7, disease.WhiteMatterLesions()),
    (0.8, disease.Plaques()),
    (0.4, disease.BrightLining()),
)
_AGEING = ((0.3, disease.WhiteMatterLesions()), (0.4, disease.BrightLining()))


@dataclass(frozen=True)
class _Tumour(disease.Tumour):
    """A tumour whose oedema may be faint, or no part of the object."""

    is_core: bool = False

    def _add_oedema(self, part: Patch, depth, spread, core, rng: np.random.Generator) -> None:
        before = part.images.copy()
        super()._add_oedema(part, depth, spread, core, rng)
        part.images[:] += np.clip(rng.uniform(-0.9, 0.75), 0, 1) * (before - part.images)
        part.abnormal[:] *= not self.is_core


def _add_compartment(patch: Patch, rng: np.random.Generator) -> None:
    """Make an inner part of a lesion brighter or darker, so that it may outshine the rest."""
    lesion = patch.abnormal > 0.5
    if lesion.sum() > SMALLEST:
        depth = patch.blur(distance_to(~lesion), 3)
        depth += depth.max() * rng.uniform(0.05, 0.2) * patch.noise(rng.uniform(5, 14), rng)
        inner = ramp(depth - np.quantile(depth[lesion], rng.uniform(0.45, 0.9)), 0.7)
        gains = rng.uniform(-0.3, 0.7, (len(patch.images), 1, 1, 1))
        patch.images[:] *= 1 + gains * inner * patch.abnormal


def simulate_lesion(
    head: Head, infarcts: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[Solid]:
    """Give a head a tumour, an infarct or a cavity. With contrast agent, a click means the core."""
    kinds = [rng.choice(list(own), p=list(own.values())) for own in (_FIRST, _SECOND)]
    contrasts, voxel = [draw_contrast(head, kind, rng) for kind in kinds], rng.uniform(1.7, 2.1)
    patch = _sample(head, contrasts, TISSUE_CLASSES, voxel, (80, 96, 80), np.zeros(3), rng)
    is_enhanced = kinds[0] == "enhanced"
    is_core = rng.random() < (0.9 if is_enhanced else 0.07)
    focal = [(6, _Tumour()), (7, _Tumour(_RAGGED, oedema=(0, 28), texture=(0.03, 0.2)))]
    focal += [(2, disease.Infarct(infarcts)), (0.5, disease.Resection())]
    lesion = _Tumour(is_core=True) if is_core else disease.OneOf(focal)
    disease.apply_in_turn([(1, lesion), (0.4, _add_compartment), *_AGEING], patch, rng)
    images = _scan(patch, (*_SCANNER, _THICK_SLICES), rng)
    if (piece := largest_component(patch.abnormal > 0.5)).sum() > SMALLEST:
        shares = patch.abnormal * dilate(piece, 1)
        yield crop_solid(rng, images, shares, is_clickable=is_enhanced or not is_core)


def simulate_plaques(head: Head, rng: np.random.Generator) -> Iterator[Solid]:
    """Show small lesions of white matter, each among others."""
    contrasts = [
        draw_contrast(head, rng.choice(list(own), p=list(own.values())), rng)
        for own in (_FIRST, _SECOND)
    ]
    offset = rng.normal((0, 0, 20), (15, 25, 8))
    patch = _sample(
        head, contrasts, TISSUE_CLASSES, rng.uniform(0.8, 1.3), (64, 64, 64), offset, rng
    )
    disease.apply_in_turn(_PLAQUES, patch, rng)
    images, shares = _scan(patch, (*_SCANNER, _THICK_SLICES), rng), patch.fraction([LESION])
    parts = components(shares > 0.5)[0]
    large = 1 + np.flatnonzero(np.bincount(parts.ravel())[1:] > SMALLEST)
    for number in rng.permutation(large)[:3]:
        yield crop_solid(rng, images, shares * dilate(parts == number, 1))


def simulate_structures(head: Head, rng: np.random.Generator) -> Iterator[Solid]:
    """Show some of one side's deep structures closely."""
    offset = rng.normal((rng.choice([-22, 22]), 0, -12), 4)
    contrasts = _draw_anatomical_contrasts(head, rng, own=0.2)
    patch = _sample(head, contrasts, CLASSES, rng.uniform(0.9, 1.3), (64, 88, 72), offset, rng)
    return _choose_objects(patch, _STRUCTURES, 2, rng)


def simulate_organs(head: Head, rng: np.random.Generator) -> Iterator[Solid]:
    """Show a whole head in coarse voxels, with objects from a nucleus to the brain itself."""
    contrasts = _draw_anatomical_contrasts(head, rng, own=0.6)
    patch = _sample(head, contrasts, CLASSES, rng.uniform(1.9, 2.4), (80, 96, 88), np.zeros(3), rng)
    return _choose_objects(patch, _ORGANS, 3, rng)


def _draw_anatomical_contrasts(head: Head, rng: np.random.Generator, own: float) -> list[Contrast]:
    """Draw one that shows grey matter plainly, or with this chance the head's own, and a second."""
    kind = "own" if rng.random() < own else rng.choice(["T1w", "T2w"], p=[0.8, 0.2])
    drawn = [draw_contrast(head, kind, rng) for _ in range(4)]
    plainest = max(drawn, key=lambda contrast: abs(contrast.grey - 1))
    return [plainest, draw_contrast(head, rng.choice(["T2w", "FLAIR"]), rng)]


def _choose_objects(
    patch: Patch, choices: Mapping[tuple[int, ...], float], count: int, rng: np.random.Generator
) -> Iterator[Solid]:
    """Scan a patch, and take so many of ``choices`` for objects."""
    images, chances = _scan(patch, _SCANNER, rng), np.array(list(choices.values()))
    for index in rng.choice(len(chances), count, replace=False, p=chances / chances.sum()):
        structures = list(choices)[index]
        shares = patch.fraction(structures)
        if structures in _ONE_SIDED:
            shares = np.minimum(
                shares,
                max(patch.sides, key=lambda side: (side * shares).sum() * rng.uniform(0.7, 1)),
            )
        if (piece := largest_component(shares > 0.5)).sum() > SMALLEST:
            channels = images[: rng.choice([1, 1, 2])]
            yield crop_solid(rng, channels, shares * dilate(piece, 1), WHITE not in structures)


def _sample(head, contrasts, classes, voxel, shape, offset, rng) -> Patch:
    if rng.random() < 0.5:
        for contrast in contrasts:
            contrast.strip()
    axes = head.pose.standard_axes() @ draw_rotation(rng, 12)
    points = Deformation()(head, head.pose.centre + axes @ offset, axes * voxel, shape, rng)
    return Patch.sample(head, contrasts, classes, axes * voxel, points)


def _scan(patch: Patch, artefacts, rng: np.random.Generator) -> np.ndarray:
    patch.blank_beyond_head()
    return np.array([scanner.apply_in_turn(artefacts, image, rng) for image in patch.images])
