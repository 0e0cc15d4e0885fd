"""Wismüller's method for multispectral MRI: every voxel is classified by its channels alone.

An annealed ``codebook`` has its prototypes merged or assigned; or labels train a GRBF ``network``.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.model import Model
from vqseg.presets import supervised
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.multispectral import MOST_CLASSES, codebook
from vqseg.presets.multispectral.spectra import Spectra, extract_spectra
from vqseg.presets.supervised import Examples, pack_model, sample_voxels
from vqseg.prototypes.annealing import anneal
from vqseg.prototypes.grbf import GRBF, fit_grbf, standardisation

_PER_CLASS = 8  # prototypes for each class, however rare it is
_EXAMPLES, _LEAST_EXAMPLES = 100_000, 256  # voxels from one scan, and from each of its classes

Sample = tuple[Examples, Spectra]

_HOW_TO_ASSIGN = (
    "The labels number {} prototypes. For classes, give --classes N or scribbles; or save the "
    "codebook with --table F.csv, fill in its class column and apply it with --assign F.csv."
)


def segment(task: Task) -> Outcome:
    if task.classes and task.classes > MOST_CLASSES:
        raise InputError(f"Asked for {task.classes} classes; the limit is {MOST_CLASSES}.")
    spectra, voxels, table = task.cached("spectra", lambda: extract_spectra(task.image, task.mask))
    strokes = voxels.transform(task.merged_strokes()) if task.scribbles else None

    notes: tuple[str, ...] = ()
    if model := task.model:
        spectra.require_like(model.features, task.image.name)
        spectra.require_scale(table, _prototypes_as_features(model), task.image.name)
    elif strokes is not None:
        task.require_two_scribbled_classes()
        model = learn([draw_sample(table, strokes, spectra, task.seed)], task.seed)
    else:
        model = codebook.anneal_codebook(task, table, spectra)
        notes = () if task.classes else (_HOW_TO_ASSIGN.format(len(model.prototypes)),)

    if model.kind == "codebook":
        if task.classes:
            model = codebook.merge_prototypes(model, task.classes, task.image.name)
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


def sample(task: Task, truth: Stack) -> Sample:
    spectra, voxels, table = extract_spectra(task.image, task.mask)
    return draw_sample(table, voxels.transform(task.training_labels(truth[0])), spectra, task.seed)


def draw_sample(table: np.ndarray, labels: np.ndarray, spectra: Spectra, seed: int) -> Sample:
    rows, weights = sample_voxels(labels, _EXAMPLES, _LEAST_EXAMPLES, np.random.default_rng(seed))
    return Examples(table[rows], labels[rows], weights).by_class(), spectra


def learn(samples: Sequence[Sample], seed: int) -> Model:
    """Train a GRBF network, starting from an annealed codebook of each class."""
    spectra = samples[0][1]
    for _, other in samples:
        other.require_like(spectra.names, "One scan")
    examples = Examples.joined([part for part, _ in samples])
    table = examples.features
    classes, targets = examples.classes(MOST_CLASSES)
    if not np.ptp(table, axis=0).any():
        raise InputError("The image is constant under the labels, so they cannot be told apart.")
    progress.announce("Training the network")
    centre, scale = standardisation(table)
    standard = codebook.standardise(table, centre, scale)
    codebooks = [anneal(standard[targets == k], _PER_CLASS, seed=seed) for k in range(len(classes))]
    prototypes = np.concatenate([part.prototypes for part in codebooks]) * scale + centre
    # A class that is rare among the labels still gets a few samples in every batch.
    weights = np.maximum(1, 0.02 * len(targets) / np.bincount(targets))[targets]
    network = fit_grbf(table, targets, codebook=prototypes, weights=weights, seed=seed)
    return pack_model(
        network, classes.tolist(), spectra.in_input_units(network.prototypes),
        preset="multispectral", kind="network", channels=spectra.channels,
        features=tuple(spectra.names),
    )  # fmt: skip
