"""The second source: anneal a codebook of voxels, then assign its prototypes or train a GRBF."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vqseg import progress
from vqseg.codebooks import lloyd
from vqseg.codebooks.annealing import Annealing, anneal, memberships
from vqseg.codebooks.grbf import GRBF, fit_grbf, standardisation
from vqseg.errors import InputError
from vqseg.features.spectra import Spectra, spectra_of
from vqseg.frames import Stack
from vqseg.kernels.likeliest import likeliest
from vqseg.kernels.nearest import nearest
from vqseg.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.declarations.multispectral import MOST_CLASSES

PROTOTYPES = 32
_PER_CLASS = 8  # further prototypes for each labelled class, however rare it is
_ROWS = 1 << 14  # at a time, to stay in the cache
_EXAMPLES = 100_000  # voxels from one scan

Examples = tuple[np.ndarray, np.ndarray, Spectra]  # voxels × features; labels; the scan's units


def segment(task: Task) -> Outcome:
    if "spectra" not in task.cache:
        task.cache["spectra"] = spectra_of(task.image, task.mask)
    spectra, voxels, table = task.cache["spectra"]
    if task.classes and task.classes > MOST_CLASSES:
        raise InputError(f"Asked for {task.classes} classes; the limit is {MOST_CLASSES}.")
    strokes = None
    if task.scribbles:
        strokes = voxels.gather(task.merged_strokes())

    notes: tuple[str, ...] = ()
    if task.model:
        model = task.model
        spectra.require_like(model.features, task.image.name)
    elif strokes is not None:
        task.require_two_scribbled_classes()
        model = _train(_examples(table, strokes, spectra, task.seed), task.seed)
    else:
        model = _codebook(task, table, spectra)
        if not task.classes:
            notes = (_HOW_TO_ASSIGN.format(len(model.prototypes)),)
    if task.classes and model.kind == "codebook":
        model = _merged(model, task.classes, task.image.name)

    recall = _recall_codebook if model.kind == "codebook" else _recall_network
    labels, maps = recall(model, table)
    if strokes is not None:
        labels = np.where(strokes != 0, strokes, labels)
    images = {name: lambda f=f: voxels.scatter(f())[np.newaxis] for name, f in maps.items()}
    return Outcome(voxels.scatter(labels)[np.newaxis], model.classes, model, images, notes)


_HOW_TO_ASSIGN = (
    "The labels number {} prototypes. For classes, give --classes N or scribbles; or save the "
    "codebook with --table F.csv, fill in its class column and apply it with --assign F.csv."
)


def sample(task: Task, truth: Stack) -> Examples:
    spectra, voxels, table = spectra_of(task.image, task.mask)
    return _examples(table, voxels.gather(task.training_labels(truth[0])), spectra, task.seed)


def learn(samples: Sequence[Examples], seed: int) -> Model:
    spectra = samples[0][2]
    for _, _, other in samples:
        other.require_like(spectra.names, "One scan")
    table, labels = (np.concatenate([part[k] for part in samples]) for k in (0, 1))
    return _train((table, labels, spectra), seed)


def assigned(model: Model, classes: Mapping[int, int], names: Mapping[int, str] = {}) -> Model:
    """A codebook whose prototypes, numbered from 1, have ``classes``.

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


def _codebook(task: Task, table: np.ndarray, spectra: Spectra) -> Model:
    """Prototypes numbered by their first feature, each a class of its own."""
    count = max(PROTOTYPES, 2 * (task.classes or 0))
    if (key := f"codebook {count} {task.seed}") in task.cache:
        return task.cache[key]
    progress.announce("Annealing the codebook")
    rng = np.random.default_rng(task.seed)
    centre, scale = spectra.scaling(table[lloyd.draw(len(table), None, _ROWS, rng)])
    annealing = anneal(_scaled(table, centre, scale), count, seed=task.seed)
    if len(annealing.prototypes) < 2:
        raise InputError(f"{task.image.name} is constant, so there is nothing to segment.")
    order = np.argsort(spectra.brightness(annealing.prototypes), kind="stable")
    codebook = annealing.prototypes[order]
    arrays = {
        "prototypes": spectra.in_input_units(codebook * scale + centre),
        "prototype_classes": np.arange(1, len(order) + 1, dtype=np.uint8),
        "codebook": codebook,
        "masses": annealing.masses[order],
        "centre": centre,
        "scale": scale,
        **_tree(annealing, np.argsort(order)),
    }
    settings = {"width": annealing.stages[-1].width}
    classes = tuple(range(1, len(order) + 1))
    task.cache[key] = Model(
        "multispectral",
        classes,
        task.image.channels,
        arrays,
        settings,
        kind="codebook",
        features=tuple(spectra.names),
    )
    return task.cache[key]


def _tree(annealing: Annealing, place: np.ndarray) -> dict[str, np.ndarray]:
    """Rows of (parent, child) as indices of prototypes, in the order that they split."""
    return {
        "splits": place[np.array([split[:2] for split in annealing.splits])],
        "split_widths": np.array([split.width for split in annealing.splits]),
    }


def _merged(model: Model, count: int, name: str) -> Model:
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
    return assigned(model, dict(enumerate(numbers[groups].tolist(), 1)))


def _examples(table: np.ndarray, labels: np.ndarray, spectra: Spectra, seed: int) -> Examples:
    """Labelled voxels in their own proportions, but with enough of even the rarest class."""
    rng = np.random.default_rng(seed)
    marked = np.flatnonzero(labels)
    values, counts = np.unique(labels[marked], return_counts=True)
    quotas = np.maximum(counts * _EXAMPLES // max(len(marked), 1), 256)
    parts = [
        lloyd.subsample(marked[labels[marked] == value], None, quota, rng)[0]
        for value, quota in zip(values, quotas, strict=True)
    ]
    rows = np.concatenate([marked[:0], *parts])
    return table[rows], labels[rows], spectra


def _train(examples: Examples, seed: int) -> Model:
    table, labels, spectra = examples
    classes, targets, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(f"The labels hold {len(classes)} class(es); expected 2 to {MOST_CLASSES}.")
    if not np.ptp(table, axis=0).any():
        raise InputError("The image is constant under the labels, so they cannot be told apart.")
    progress.announce("Training the network")
    centre, scale = standardisation(table)
    standard = _scaled(table, centre, scale)
    codebook = np.concatenate(
        [
            anneal(standard[targets == k], _PER_CLASS, seed=seed).prototypes
            for k in range(len(classes))
        ]
    )
    # A class that is rare among the labels still gets a few samples in every batch.
    weights = np.maximum(1, 0.02 * len(labels) / counts)[targets]
    network = fit_grbf(
        table, targets, codebook=codebook * scale + centre, weights=weights, seed=seed
    )
    arrays = {
        "prototypes": spectra.in_input_units(network.prototypes),
        "prototype_classes": classes[network.prototype_classes],
        **network.to_arrays(),
    }
    return Model(
        "multispectral",
        tuple(classes.tolist()),
        spectra.channels,
        arrays,
        kind="network",
        features=tuple(spectra.names),
    )


Recalled = tuple[np.ndarray, dict[str, Callable[[], np.ndarray]]]


def _recall_network(model: Model, table: np.ndarray) -> Recalled:
    probabilities = GRBF.from_arrays(model.arrays).probabilities(table)
    return likeliest(probabilities, model.classes), {"probabilities": lambda: probabilities}


def _recall_codebook(model: Model, table: np.ndarray) -> Recalled:
    codebook, centre, scale = (model.arrays[name] for name in ("codebook", "centre", "scale"))
    winners = nearest(_scaled(table, centre, scale), codebook)

    def probabilities() -> np.ndarray:
        """By each class's nearest prototype, so that the likeliest class is the label."""
        out = np.empty((len(model.classes), len(table)), np.float32)
        for start in range(0, len(table), _ROWS):
            rows = slice(start, start + _ROWS)
            soft = memberships(
                _scaled(table[rows], centre, scale), codebook, model.settings["width"]
            )
            for index, value in enumerate(model.classes):
                out[index, rows] = soft[:, model.prototype_classes == value].max(axis=1)
        return out / out.sum(axis=0)

    maps = {
        "probabilities": probabilities,
        "prototypes": lambda: (winners + 1).astype(np.uint8)[np.newaxis],
    }
    return model.prototype_classes[winners], maps


def _scaled(table: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """In C order, as the quantizers want it."""
    scaled = np.empty(table.shape, np.float32)
    for start in range(0, len(table), _ROWS):
        rows = slice(start, start + _ROWS)
        scaled[rows] = (table[rows] - centre.astype(np.float32)) / scale.astype(np.float32)
    return scaled
