"""MR and CT slices of simulated patients, with their tumours, infarcts and structures as objects.

The heads are made of label maps alone, so no real MR image goes into the outline network.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import nibabel
import numpy as np

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast
from recipes.brain.heads import Head, from_label_map, with_fine_voxels
from recipes.brain.patch import LESION, Patch
from recipes.brain.placing import Deformation, draw_rotation
from recipes.outline.objects import LabelledImage
from vqseg.imaging.morphology import bounding_box

CLASSES = (0, 24, 4, 3, 2, 10, 11, 12, 13, 17, 18, 16, 7, 8, LESION)
# Each object's structures, and how often it is listed.
_STRUCTURES = {(4,): 2, (10,): 1, (11,): 1, (12, 13): 1, (17,): 4, (18,): 1, (16,): 1, (7, 8): 1}
_KINDS = {"T1w": 0.22, "enhanced": 0.1, "T2w": 0.26, "FLAIR": 0.32, "CT": 0.1}
_SCANNER = (
    (0.7, scanner.Sharpness((-0.2, 0.25))),
    (0.8, scanner.Texture()),
    (0.8, scanner.BiasField((0, 0.15), knots=3)),
    (1.0, scanner.Noise()),
)
_SLAB, _SLICES = 20, (3, 10, 16)
_ZOOM = 2  # so that a slice is about as large as the other images
_SMALLEST = 60  # pixels of an object, after that


def read_heads(data: Path, rng: np.random.Generator) -> list[Head]:
    heads = []
    for path in sorted((data / "heads/label-maps").glob("*.nii.gz")):
        labels = np.asarray(nibabel.as_closest_canonical(nibabel.load(path)).dataobj)
        labels = np.pad(labels[bounding_box(labels > 0)], 4)
        heads.append(with_fine_voxels(from_label_map(labels, rng), labels, rng))
    return heads


def simulate_slices(
    heads: Sequence[Head], patients: int, rng: np.random.Generator
) -> list[LabelledImage]:
    """Simulate so many slabs of heads, and take some slices of each in two contrasts."""
    slabs = (_simulate_slab(heads[number % len(heads)], rng) for number in range(patients))
    return [labelled for slab in slabs for labelled in _cut_slices(slab, rng)]


def _simulate_slab(head: Head, rng: np.random.Generator) -> Patch:
    """Show a head with a lesion, or else the deep structures closely."""
    is_close = rng.random() < 0.3
    kinds = rng.choice(list(_KINDS), 2, p=list(_KINDS.values()))
    contrasts = [draw_contrast(head, "T1w" if is_close else kinds[0], rng)]
    contrasts.append(draw_contrast(head, kinds[1], rng))
    if rng.random() < 0.45:
        for contrast in contrasts:
            contrast.strip()
    voxel, side = (rng.uniform(0.8, 1.1), 80) if is_close else (rng.uniform(1.5, 2), 120)
    axes = head.pose.standard_axes() @ draw_rotation(rng, 8)
    matrix = axes[:, rng.permutation(3)] * voxel * rng.choice([-1, 1], 3)
    offset = rng.normal((rng.choice([-24, 24]), 0, -18), 6) if is_close else np.zeros(3)
    centre = head.pose.centre + axes @ offset
    centre += matrix[:, 2] / voxel * rng.normal(0, 2 if is_close else 22)
    points = Deformation()(head, centre, matrix, (side, side, _SLAB), rng)
    patch = Patch.sample(head, contrasts, CLASSES, matrix, points)
    if not is_close:
        focal = disease.OneOf([(12, disease.Tumour()), (1, disease.Resection())])
        disease.apply_in_turn([(0.9, focal), (0.2, disease.WhiteMatterLesions())], patch, rng)
    patch.blank_beyond_head()
    return patch


def _scan_patch(patch: Patch, rng: np.random.Generator) -> list[np.ndarray]:
    """Give each contrast a scanner's artefacts, and grey levels from 0 to 255."""
    images = []
    for contrast, image in zip(patch.contrasts, patch.images, strict=True):
        image = scanner.apply_in_turn(_SCANNER, image, rng)
        top = rng.uniform(2.5, 4) if contrast.kind == "CT" else np.quantile(image, 0.999)
        images.append((255 * image / max(top, 0.1)).clip(0, 255))
    return images


def _cut_slices(patch: Patch, rng: np.random.Generator) -> list[LabelledImage]:
    def enlarge(values: np.ndarray) -> np.ndarray:
        return cv2.resize(np.ascontiguousarray(values, np.float32), None, fx=_ZOOM, fy=_ZOOM)

    def pieces(fraction: np.ndarray) -> list[np.ndarray]:
        count, parts = cv2.connectedComponents((enlarge(fraction) > 0.5).view(np.uint8))
        sizes = np.bincount(parts.ravel())
        return [parts == n for n in range(1, count) if sizes[n] > _SMALLEST]

    images = _scan_patch(patch, rng)
    fractions = {numbers: patch.fraction(numbers) for numbers in _STRUCTURES}
    labelled = []
    for index in _SLICES:
        lesions = pieces(patch.abnormal[..., index])
        objects = [
            piece
            for numbers, count in _STRUCTURES.items()
            for piece in pieces(fractions[numbers][..., index]) * count
            if not any((piece & lesion).any() for lesion in lesions)
        ]
        objects += lesions * (2 * len(objects) + 4)
        if objects:
            labelled += [(enlarge(own[..., index]).astype(np.uint8), objects) for own in images]
    return labelled
