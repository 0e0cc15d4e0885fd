"""Phantoms as folders of files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core import progress
from vqseg.core.files import protect_edits
from vqseg.core.image import Image, Labels
from vqseg.io.write import write
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.head import head_phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.phantoms.strokes import Sketcher, dabs


def write_lesion(folder: Path, seed: int = 0, **options: Any) -> dict[str, Path]:
    """Write image.png, truth.png and, if there is a lesion, scribbles.png."""
    phantom = lesion_phantom(seed, **options)
    items: dict[str, Image | Labels] = {"image": phantom.image, "truth": phantom.truth}
    if (lesion := phantom.truth.array == 2).any():
        strokes = Sketcher(lesion).draw(np.random.default_rng(seed), "line", "arcs")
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
    painted = replace(phantom.truth, stack=dabs(phantom.truth.array, seed)[np.newaxis])
    items |= {"mask": phantom.mask, "truth": phantom.truth, "scribbles": painted}
    if phantom.structures:
        items["structures"] = phantom.structures
    return _write_all(items, folder, ".nii.gz")


def _write_all(
    items: Mapping[str, Image | Labels], folder: Path, extension: str
) -> dict[str, Path]:
    paths = {name: folder / f"{name}{extension}" for name in items}
    with protect_edits():
        for name, item in items.items():
            write(item, paths[name])
    return paths
