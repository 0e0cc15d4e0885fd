"""The second source on the brain phantom: its two routes to classes."""

from dataclasses import dataclass

import numpy as np

from vqseg.analysis.overlap import Contingency, dice
from vqseg.image import Labels
from vqseg.phantoms.phantom import Phantom
from vqseg.pipeline.assign import assign
from vqseg.pipeline.segment import segment

TISSUES = {1: "CSF", 2: "Grey matter", 3: "White matter"}


@dataclass(frozen=True)
class Routes:
    """``labels`` and ``dice`` are by route. ``agreement`` has the assignment's classes in rows."""

    prototypes: int
    strokes: np.ndarray
    labels: dict[str, Labels]
    dice: dict[str, list[float]]
    agreement: np.ndarray


def compare_routes(phantom: Phantom, seed: int) -> Routes:
    image, mask, truth = phantom.image, phantom.mask, phantom.truth.array
    codebook = segment(image, "multispectral", mask=mask, seed=seed)
    # In place of a person, each prototype gets the tissue that most of its voxels have.
    cells = Contingency.of([(codebook.labels.array, truth)])
    tissues = dict(zip(cells.labels, np.take(cells.truth, cells.counts.argmax(0)), strict=True))
    model = assign(codebook.model, {cell: int(tissues[cell]) for cell in tissues if cell})
    strokes = _small_regions(truth)
    labels = {
        "Assignment": segment(image, model=model, mask=mask).labels,
        "GRBF": segment(image, "multispectral", mask=mask, scribbles=strokes, seed=seed).labels,
    }
    scores = {
        route: [dice(found.array == value, truth == value) for value in TISSUES]
        for route, found in labels.items()
    }
    both = Contingency.of([(labels["GRBF"].array, labels["Assignment"].array)])
    return Routes(len(model.prototypes), strokes, labels, scores, both.counts[1:, 1:])


def coronal(volume: np.ndarray) -> np.ndarray:
    """A view of the middle coronal slice, upright."""
    return volume[:, volume.shape[1] // 2, ::-1].T


def _small_regions(truth: np.ndarray) -> np.ndarray:
    """The truth in a lattice of 4×4 squares, on one slice."""
    strokes = np.zeros_like(truth)
    rows, columns = np.indices(coronal(truth).shape)
    coronal(strokes)[:] = coronal(truth) * (rows % 8 < 4) * (columns % 8 < 4)
    return strokes
