"""Train a GRBF network on labelled voxels, starting from an annealed codebook of each class."""

from collections.abc import Sequence

import numpy as np

from vqseg import progress
from vqseg.codebooks.annealing import anneal
from vqseg.codebooks.grbf import fit_grbf, standardisation
from vqseg.errors import InputError
from vqseg.features.spectra import Spectra, spectra_of
from vqseg.frames import Stack
from vqseg.model import Model
from vqseg.presets.contract import Task
from vqseg.presets.declarations.multispectral import MOST_CLASSES
from vqseg.presets.multispectral.codebook import scaled
from vqseg.presets.supervised import Examples, draw, pack

_PER_CLASS = 8  # prototypes for each class, however rare it is
_EXAMPLES, _LEAST_EXAMPLES = 100_000, 256  # voxels from one scan, and from each of its classes

Sample = tuple[Examples, Spectra]


def sample(task: Task, truth: Stack) -> Sample:
    spectra, voxels, table = spectra_of(task.image, task.mask)
    return draw_sample(table, voxels.gather(task.training_labels(truth[0])), spectra, task.seed)


def draw_sample(table: np.ndarray, labels: np.ndarray, spectra: Spectra, seed: int) -> Sample:
    rows, weights = draw(labels, _EXAMPLES, _LEAST_EXAMPLES, np.random.default_rng(seed))
    return Examples(table[rows], labels[rows], weights).by_class(), spectra


def learn(samples: Sequence[Sample], seed: int) -> Model:
    spectra = samples[0][1]
    for _, other in samples:
        other.require_like(spectra.names, "One scan")
    examples = Examples.joined([part for part, _ in samples])
    table, (classes, targets) = examples.features, examples.classes(MOST_CLASSES)
    if not np.ptp(table, axis=0).any():
        raise InputError("The image is constant under the labels, so they cannot be told apart.")
    progress.announce("Training the network")
    centre, scale = standardisation(table)
    standard = scaled(table, centre, scale)
    codebooks = [anneal(standard[targets == k], _PER_CLASS, seed=seed) for k in range(len(classes))]
    codebook = np.concatenate([each.prototypes for each in codebooks]) * scale + centre
    # A class that is rare among the labels still gets a few samples in every batch.
    weights = np.maximum(1, 0.02 * len(targets) / np.bincount(targets))[targets]
    network = fit_grbf(table, targets, codebook=codebook, weights=weights, seed=seed)
    return pack(
        network, classes.tolist(), spectra.in_input_units(network.prototypes),
        preset="multispectral", kind="network", channels=spectra.channels,
        features=tuple(spectra.names),
    )  # fmt: skip
