"""Anneal a codebook of voxels, give its prototypes classes, and label by the nearest."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.presets.contract import FlatMaps, Task
from vqseg.presets.multispectral.spectra import Spectra
from vqseg.prototypes import lloyd
from vqseg.prototypes.annealing import anneal, memberships
from vqseg.prototypes.kernels.nearest import nearest

PROTOTYPES = 32
_ROWS = 1 << 14  # at a time, to stay in the cache


def assign_classes(
    model: Model, classes: Mapping[int, int], names: Mapping[int, str] = {}
) -> Model:
    """Give ``classes`` to a codebook's prototypes, which are numbered from 1.

    A prototype that is left out takes the class of the nearest one that is not.
    """
    count = len(model.prototypes)
    if model.kind != "codebook":
        raise InputError(
            "Only the codebook of the preset 'multispectral', fitted without scribbles, can be "
            "assigned to classes."
        )
    if not classes or not all(1 <= key <= count and value > 0 for key, value in classes.items()):
        raise InputError(
            f"Found the assignment {dict(classes)}; expected prototypes from 1 to {count}, and "
            "classes from 1."
        )
    codebook = model.arrays["codebook"]
    values = np.array(list(classes.values()), np.min_scalar_type(max(classes.values())))
    values = values[nearest(codebook, codebook[np.array(list(classes)) - 1])]
    return replace(
        model,
        classes=tuple(np.unique(values).tolist()),
        arrays={**model.arrays, "prototype_classes": values},
        class_names=dict(names),
    )


def anneal_codebook(task: Task, table: np.ndarray, spectra: Spectra) -> Model:
    """Anneal a codebook. Each prototype is a class, numbered in order of the first feature."""
    count = max(PROTOTYPES, 2 * (task.classes or 0))
    return task.cached(
        f"codebook {count} {task.seed}", lambda: _anneal(task, table, spectra, count)
    )


def _anneal(task: Task, table: np.ndarray, spectra: Spectra, count: int) -> Model:
    progress.announce("Annealing the codebook")
    rng = np.random.default_rng(task.seed)
    centre, scale = spectra.scaling(table[lloyd.draw(len(table), None, _ROWS, rng)])
    annealing = anneal(standardise(table, centre, scale), count, seed=task.seed)
    if len(annealing.prototypes) < 2:
        raise InputError(f"{task.image.name} is constant, so there is nothing to segment.")
    order = np.argsort(spectra.brightness(annealing.prototypes), kind="stable")
    codebook = annealing.prototypes[order]
    splits = np.array([split[:2] for split in annealing.splits])  # (parent, child), earliest first
    arrays = {
        "prototypes": spectra.in_input_units(codebook * scale + centre),
        "prototype_classes": np.arange(1, len(order) + 1, dtype=np.uint8),
        "codebook": codebook,
        "masses": annealing.masses[order],
        "centre": centre,
        "scale": scale,
        "splits": np.argsort(order)[splits],
        "split_widths": np.array([split.width for split in annealing.splits]),
    }
    settings = {"width": annealing.stages[-1].width}
    classes = tuple(range(1, len(order) + 1))
    return Model(
        "multispectral", classes, task.image.channels, arrays, settings,
        kind="codebook", features=tuple(spectra.names),
    )  # fmt: skip


def merge_prototypes(model: Model, count: int, name: str) -> Model:
    """Quantise the codebook itself. Classes are numbered in the order of their prototypes."""
    codebook, masses = model.arrays["codebook"], model.arrays["masses"]
    if count > len(codebook):
        raise InputError(
            f"Asked for {count} classes, but {name} gives only {len(codebook)} distinct "
            "prototypes. Ask for fewer."
        )
    groups = nearest(codebook, anneal(codebook, count, weights=masses + 1e-12).prototypes)
    places = np.bincount(groups, masses * np.arange(len(groups))) / np.bincount(groups, masses)
    numbers = 1 + np.argsort(np.argsort(places))
    return assign_classes(model, dict(enumerate(numbers[groups].tolist(), 1)))


def recall(model: Model, table: np.ndarray) -> tuple[np.ndarray, FlatMaps]:
    """Give each voxel the class of its nearest prototype."""
    codebook, centre, scale = (model.arrays[name] for name in ("codebook", "centre", "scale"))
    winners = nearest(standardise(table, centre, scale), codebook)

    def probabilities() -> np.ndarray:
        """Use each class's nearest prototype, so that the most probable class is the label."""
        out = np.empty((len(model.classes), len(table)), np.float32)
        for start in range(0, len(table), _ROWS):
            rows = slice(start, start + _ROWS)
            soft = memberships(
                standardise(table[rows], centre, scale), codebook, model.settings["width"]
            )
            for index, value in enumerate(model.classes):
                out[index, rows] = soft[:, model.prototype_classes == value].max(axis=1)
        return out / out.sum(axis=0)

    maps = {
        "probabilities": probabilities,
        "prototypes": lambda: (winners + 1).astype(np.uint8)[np.newaxis],
    }
    return model.prototype_classes[winners], maps


def standardise(table: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Centre and scale the features, into C order as the quantizers want them."""
    out = np.empty(table.shape, np.float32)
    for start in range(0, len(table), _ROWS):
        rows = slice(start, start + _ROWS)
        out[rows] = (table[rows] - centre.astype(np.float32)) / scale.astype(np.float32)
    return out
