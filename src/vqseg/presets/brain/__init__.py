"""Brain MRI in any set of contrasts: 1 CSF, 2 grey matter, 3 white matter, or the user's classes.

``anatomy`` finds the three tissues without labels. Strokes and labelled scans then train a network
on the ``context`` that those tissues give each voxel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.errors import InputError
from vqseg.features.region import Region
from vqseg.kernels.likeliest import likeliest
from vqseg.model import Model
from vqseg.presets.brain import network
from vqseg.presets.brain.anatomy import Anatomy, anatomy_of
from vqseg.presets.brain.context import context_of, has_places
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.partial_volume import MIXTURES, SIGNALS
from vqseg.presets.brain.strokes import learn_strokes
from vqseg.presets.brain.training import learn, sample
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.declarations.brain import PLACES, TISSUE_NAMES, feature_names
from vqseg.progress import announce

__all__ = ["learn", "sample", "segment"]

_SMALL = 70.0  # mm


def segment(task: Task) -> Outcome:
    has_network = task.model is not None and task.model.kind == "context"
    if task.classes not in (None, 3) and not (task.scribbles or has_network):
        raise InputError(
            f"Asked for {task.classes} classes, but the preset 'brain' finds three tissues. "
            "Paint scribbles for other classes, or use the preset 'multispectral'."
        )
    anatomy = anatomy_of(task)
    if task.model is not None:
        require_like(task.model.arrays["tissues"], anatomy.tissues, task.image.name, "the model")
    if has_network or task.scribbles:
        return _by_network(task, anatomy, task.model if has_network else None)
    labels = likeliest(anatomy.probabilities, list(TISSUE_NAMES))
    maps = {"probabilities": lambda: anatomy.probabilities, "fractions": lambda: anatomy.fractions}
    outcome = _outcome(anatomy, labels, tuple(TISSUE_NAMES), _tissue_model(anatomy), maps)
    return replace(outcome, notes=outcome.notes + _doubts(anatomy))


def _doubts(anatomy: Anatomy) -> tuple[str, ...]:
    """A note if the mask is too small for anatomy to show, or no brain has such proportions."""
    if anatomy.region.extents.max() < _SMALL:
        return (
            "The mask is much smaller than a brain, so the tissues may be misnamed. Segment the "
            "whole brain and cut the labels afterwards, or paint scribbles.",
        )
    csf, grey, white = anatomy.fractions[:, ::8].mean(axis=1)
    if anatomy.region.is_slab or (csf < 0.4 and 0.2 < white < 0.6 and grey > 0.25):
        return ()
    return (
        f"The labels are {csf:.0%} CSF, {grey:.0%} grey and {white:.0%} white matter, which is "
        "unusual for a brain. Look at them; check the mask, add a T1-weighted channel or paint "
        "scribbles.",
    )


def _tissue_model(anatomy: Anatomy) -> Model:
    """Applied to another scan, it checks the contrasts and is then fitted to that scan afresh."""
    arrays = {
        "prototypes": SIGNALS @ anatomy.tissues,
        "prototype_classes": 1 + MIXTURES.argmax(axis=1),
        "prototype_fractions": MIXTURES,
        "tissues": anatomy.tissues,
    }
    settings = {
        "widths": anatomy.widths.tolist(),
        "smoothing": anatomy.smoothing,
    }
    return Model(
        "brain",
        tuple(TISSUE_NAMES),
        len(anatomy.names),
        arrays,
        settings,
        TISSUE_NAMES,
        kind="tissues",
        features=anatomy.names,
    )


def _by_network(task: Task, anatomy: Anatomy, model: Model | None) -> Outcome:
    if "brain.context" not in task.cache:
        task.cache["brain.context"] = context_of(anatomy)
    features, region = task.cache["brain.context"], anatomy.region
    if model is None:
        announce("Learning from the strokes")
        strokes = region.gather(task.merged_strokes())
        if not strokes.any():
            raise InputError(f"{task.image.name}: no stroke lies on the brain. Paint inside it.")
        fitted, classes = learn_strokes(features, anatomy.probabilities, strokes, task.seed)
        names = feature_names(anatomy.names)
        model = network.as_model(fitted, classes, names, anatomy.tissues, {"places": "own"})
        classes = tuple(sorted({*classes, *task.scribbled_classes}))  # some may lie off the brain
    else:
        classes, places = model.classes, model.settings["places"]
        if places == "none" or (places == "known" and not has_places(region)):
            features = features.copy()
            features[-len(PLACES) :] = np.array(network.NOWHERE)[:, None]

    announce("Labelling")
    fitted = GRBF.from_arrays(model.arrays)
    wanted = slice(None) if task.plane is None else region.voxels_in_plane(*task.plane)
    found = network.classify(fitted, features[:, wanted], model.classes)
    labels = np.zeros(features.shape[1], found.dtype)
    labels[wanted] = found

    def probabilities() -> np.ndarray:
        rows = np.zeros((len(classes), len(labels)), np.float32)
        rows[np.searchsorted(classes, model.classes)] = fitted.probabilities(features.T)
        return rows

    return _outcome(anatomy, labels, classes, model, {"probabilities": probabilities})


def _outcome(
    anatomy: Anatomy,
    labels: np.ndarray,
    classes: Sequence[int],
    model: Model,
    maps: dict[str, Callable[[], np.ndarray]],
) -> Outcome:
    region = anatomy.region
    images = {
        name: lambda rows=rows: _frame(region, rows())
        for name, rows in {**maps, "corrected": anatomy.corrected}.items()
    }
    return Outcome(region.on_grid(labels)[np.newaxis], tuple(classes), model, images, anatomy.notes)


def _frame(region: Region, rows: np.ndarray) -> np.ndarray:
    return np.stack([region.on_grid(row) for row in rows])[np.newaxis]
