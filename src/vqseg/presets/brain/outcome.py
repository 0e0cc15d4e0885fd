"""A run's result: its labels and model, and the mask, structures and lesions beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from vqseg.core.model import Model
from vqseg.core.result import Map
from vqseg.presets.brain import TISSUE_NAMES
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.contrasts import describe
from vqseg.presets.brain.structure_names import STRUCTURE_NAMES
from vqseg.presets.brain.structures import refine_structures
from vqseg.presets.brain.tissues import MIXTURES, SIGNALS, tissue_ranges
from vqseg.presets.contract import FlatMaps, Outcome
from vqseg.prototypes.kernels.softmax import likeliest

_SMALL = 70.0  # mm
_UNGUIDED = (
    "intensities alone labelled it. They do where no human brain is recognised, which takes a "
    "volume with most of one and a header that says how it lies, and for a model fitted that way."
)


def build_outcome(
    anatomy: Anatomy, labels: np.ndarray, classes: Sequence[int], model: Model, maps: FlatMaps
) -> Outcome:
    masker, recognition = anatomy.masker, anatomy.recognition
    maps = {**maps, "corrected": anatomy.channels.in_input_units}

    def label_map(values: Callable[[], np.ndarray], names: Mapping[int, str]) -> Map:
        return Map(lambda: masker.inverse_transform(values())[np.newaxis], names)

    label_maps = {"mask": label_map(lambda: np.ones(len(labels), bool), {1: "brain"})}
    absent = dict.fromkeys(["structures", "lesions"], _UNGUIDED)
    if recognition:
        structures = cache(
            lambda: refine_structures(
                masker, anatomy.tissues.fractions, recognition.posteriors, anatomy.lesions
            )
        )
        label_maps["structures"] = label_map(structures, STRUCTURE_NAMES)
        absent = {"lesions": "none of the channels is a FLAIR. Add one."}
    if (lesions := anatomy.lesions) is not None:
        own = model.settings.get("lesions")  # the user's class for them
        label_maps["lesions"] = label_map(lambda: labels == own if own else lesions, {1: "lesion"})
        absent = {}
    outcome = Outcome.of_voxels(masker, labels, classes, model, maps, anatomy.notes)
    return replace(outcome, maps={**outcome.maps, **label_maps}, absent=absent)


def label_tissues(anatomy: Anatomy) -> Outcome:
    """Label the three tissues, where there are no strokes and no classifier."""
    model = _build_tissue_model(anatomy)
    labels = likeliest(anatomy.tissues.probabilities, model.classes)
    maps = {
        "probabilities": lambda: anatomy.tissues.probabilities,
        "fractions": lambda: anatomy.tissues.fractions,
    }
    outcome = build_outcome(anatomy, labels, model.classes, model, maps)
    return replace(outcome, notes=outcome.notes + _warn_if_implausible(anatomy))


def _warn_if_implausible(anatomy: Anatomy) -> tuple[str, ...]:
    """Give a note if the mask is too small for anatomy to show, or the proportions are odd."""
    if anatomy.recognition:
        return ()
    if anatomy.masker.extents.max() < _SMALL:
        return (
            "The mask is much smaller than a brain, so the tissues may be misnamed. Segment the "
            "whole brain and cut the labels afterwards, or paint scribbles.",
        )
    csf, grey, white = anatomy.tissues.fractions[:, ::8].mean(axis=1)
    if anatomy.masker.is_slab or (csf < 0.4 and 0.2 < white < 0.6 and grey > 0.25):
        return ()
    return (
        f"The labels are {csf:.0%} CSF, {grey:.0%} grey and {white:.0%} white matter, which is "
        "unusual for a brain. Look at them; check the mask, add a T1-weighted channel or paint "
        "scribbles.",
    )


def _build_tissue_model(anatomy: Anatomy) -> Model:
    """Pack the tissues as a model. On another scan, it checks the contrasts and is refitted."""
    arrays = {
        "prototypes": SIGNALS @ anatomy.channels.pure,
        "prototype_classes": 1 + MIXTURES.argmax(axis=1),
        "prototype_fractions": MIXTURES,
        "tissues": anatomy.channels.pure,
    }
    # At each border, a channel weighs by the square of how many of its widths lie across it.
    weights = (
        np.diff(anatomy.channels.pure, axis=0)
        / tissue_ranges(anatomy.channels.pure)
        / anatomy.channels.widths
    ) ** 2
    weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)
    settings = {
        "contrasts": [describe(signals) for signals in anatomy.channels.pure.T],
        "weights": weights.round(4).tolist(),
        "widths": anatomy.channels.widths.tolist(),
        "smoothing": anatomy.tissues.smoothing,
    }
    return Model(
        "brain",
        tuple(TISSUE_NAMES),
        len(anatomy.names),
        arrays,
        settings,
        TISSUE_NAMES,
        kind="guided tissues" if anatomy.is_guided else "tissues",
        features=anatomy.names,
    )
