"""Wismüller's method for multispectral MRI: every voxel is classified by its channels alone.

An annealed ``codebook`` has its prototypes merged or assigned; or labels train a GRBF ``network``.
"""

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.errors import InputError
from vqseg.features.spectra import spectra_of
from vqseg.model import Model
from vqseg.presets import supervised
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.declarations.multispectral import MOST_CLASSES
from vqseg.presets.multispectral import codebook
from vqseg.presets.multispectral.codebook import assigned
from vqseg.presets.multispectral.network import draw_sample, learn, sample

__all__ = ["assigned", "learn", "sample", "segment"]

_HOW_TO_ASSIGN = (
    "The labels number {} prototypes. For classes, give --classes N or scribbles; or save the "
    "codebook with --table F.csv, fill in its class column and apply it with --assign F.csv."
)


def segment(task: Task) -> Outcome:
    if task.classes and task.classes > MOST_CLASSES:
        raise InputError(f"Asked for {task.classes} classes; the limit is {MOST_CLASSES}.")
    spectra, voxels, table = task.cached("spectra", lambda: spectra_of(task.image, task.mask))
    strokes = voxels.gather(task.merged_strokes()) if task.scribbles else None

    notes: tuple[str, ...] = ()
    if model := task.model:
        spectra.require_like(model.features, task.image.name)
        spectra.require_scale(table, _prototypes_as_features(model), task.image.name)
    elif strokes is not None:
        task.require_two_scribbled_classes()
        model = learn([draw_sample(table, strokes, spectra, task.seed)], task.seed)
    else:
        model = codebook.annealed(task, table, spectra)
        notes = () if task.classes else (_HOW_TO_ASSIGN.format(len(model.prototypes)),)

    if model.kind == "codebook":
        model = codebook.merged(model, task.classes, task.image.name) if task.classes else model
        labels, maps = codebook.recall(model, table)
    else:
        labels = supervised.classify(model, table, voxels, task.plane)
        maps = {"probabilities": lambda: supervised.probabilities(model, table, model.classes)}
    if strokes is not None:  # those of any frame
        labels[strokes != 0] = strokes[strokes != 0]
    return Outcome.of_voxels(voxels, labels, model.classes, model, maps, notes)


def _prototypes_as_features(model: Model) -> np.ndarray:
    if model.kind == "codebook":
        return model.arrays["codebook"] * model.arrays["scale"] + model.arrays["centre"]
    return GRBF.from_arrays(model.arrays).prototypes
