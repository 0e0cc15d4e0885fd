"""Phantoms as folders of files, with scribbles to try on them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from vqseg.core import progress
from vqseg.core.files import protect_edits
from vqseg.core.image import Image, Labels
from vqseg.io.write import write
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.speckle import lesion_phantom


def write_lesion(folder: Path, seed: int = 0, **options: Any) -> dict[str, Path]:
    """Write image.png, truth.png and, if there is a lesion, scribbles.png."""
    phantom = lesion_phantom(seed, **options)
    items: dict[str, Image | Labels] = {"image": phantom.image, "truth": phantom.truth}
    if (lesion := phantom.truth.array == 2).any():
        strokes = scribble_lesion(lesion)
        items["scribbles"] = replace(phantom.truth, stack=strokes[np.newaxis])
    return _write_all(items, folder, ".png")


def write_brain(folder: Path, seed: int = 0, head: bool = False, **options: Any) -> dict[str, Path]:
    """Write t1, t2, pd, ir, mask, truth, scribbles and a head's structures, each as .nii.gz."""
    progress.announce("Simulating a brain")
    phantom = (head_phantom if head else brain_phantom)(seed, **options)
    assert phantom.mask is not None
    image = phantom.image
    items: dict[str, Image | Labels] = {
        name: replace(image, stack=channel[np.newaxis, np.newaxis], channel_names=(name,))
        for name, channel in zip(image.channel_names, image.stack[0], strict=True)
    }
    painted = replace(phantom.truth, stack=scribble_tissues(phantom.truth.array, seed)[np.newaxis])
    items |= {"mask": phantom.mask, "truth": phantom.truth, "scribbles": painted}
    if phantom.structures:
        items["structures"] = phantom.structures
    return _write_all(items, folder, ".nii.gz")


def scribble_lesion(lesion: np.ndarray) -> np.ndarray:
    """Draw a stroke of 2 across a 2-D lesion's middle, and an arc of 1 on each side of it."""
    depth, distance = (ndimage.distance_transform_edt(side) for side in (lesion, ~lesion))
    rows = np.abs(np.arange(len(lesion)) - ndimage.center_of_mass(lesion)[0])[:, np.newaxis]
    stroke = (rows <= 2) & (depth > depth.max() / 2)
    arcs = (rows <= depth.max()) & (np.abs(distance - depth.max() / 2) <= 2)
    return (2 * stroke + arcs).astype(np.uint8)


def scribble_tissues(truth: np.ndarray, seed: int = 0) -> np.ndarray:
    """Draw six short scribbles for each class on three axial slices, away from borders."""
    rng = np.random.default_rng(seed)
    painted = np.zeros_like(truth)
    occupied = np.flatnonzero(truth.any(axis=(0, 1)))
    for index in np.quantile(occupied, np.linspace(0.35, 0.7, 3)).astype(int):
        plane = truth[:, :, index]
        for value in np.unique(plane[plane != 0]):
            core = ndimage.binary_erosion(plane == value)
            if core.any():
                centres = np.zeros_like(core)
                centres.flat[rng.choice(np.flatnonzero(core), 6)] = True
                painted[:, :, index][ndimage.binary_dilation(centres, iterations=2) & core] = value
    return painted


def _write_all(
    items: Mapping[str, Image | Labels], folder: Path, extension: str
) -> dict[str, Path]:
    paths = {name: folder / f"{name}{extension}" for name in items}
    with protect_edits():
        for name, item in items.items():
            write(item, paths[name])
    return paths
