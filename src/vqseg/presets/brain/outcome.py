"""A run's result: its labels and model, and the maps beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from vqseg.core.model import Model
from vqseg.core.result import Map
from vqseg.presets.brain import ABNORMAL, CLASS_NAMES, TISSUE_NAMES
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.contrasts import DESCRIPTIONS, ENHANCED, T1
from vqseg.presets.brain.intracranial import explain_no_intracranial, intracranial_map
from vqseg.presets.brain.morphometry import maps as morphometry
from vqseg.presets.brain.structure_names import STRUCTURE_NAMES
from vqseg.presets.brain.structures import refine_structures
from vqseg.presets.brain.tissues import MANY_VESSELS, MIXTURES, SIGNALS, tissue_ranges
from vqseg.presets.brain.volumetry import measure_structures, reconcile_structures
from vqseg.presets.contract import FlatMaps, Outcome
from vqseg.prototypes.softmax import argmax_labels

_SMALL = 70.0  # mm
_UNGUIDED = (
    "intensities alone labelled it. They do where no human brain is recognised, which takes a "
    "volume with most of one and a header that says how it lies, and for a model fitted that way."
)
_NOT_READ = "it is found in T1-weighted, T2-weighted and FLAIR scans. Add one."
_NO_FLAIR = "none of the channels is a FLAIR. Add one, or name it with contrasts."


def build_outcome(
    anatomy: Anatomy, labels: np.ndarray, classes: Sequence[int], model: Model, maps: FlatMaps
) -> Outcome:
    """Put flat labels and ``maps`` on the grid, with the maps that every run has."""
    masker = anatomy.masker
    maps = {**maps, "corrected": anatomy.channels.in_input_units}

    def label_map(values: Callable[[], np.ndarray], names: Mapping[int, str]) -> Map:
        return Map(lambda: masker.inverse_transform(values())[np.newaxis], names)

    label_maps = {"mask": label_map(lambda: np.ones(len(labels), np.uint8), {1: "brain"})}
    absent = dict.fromkeys(["structures", "lesions", "lesion_probability", "abnormal"], _UNGUIDED)
    absent |= dict.fromkeys(morphometry.NAMES, _UNGUIDED)
    if anatomy.recognition:
        posteriors = anatomy.recognition.posteriors

        @cache
        def structures() -> np.ndarray:
            found = refine_structures(
                masker, anatomy.tissues.fractions, posteriors, anatomy.lesions
            )
            return reconcile_structures(found, anatomy, posteriors)

        figures = cache(lambda: measure_structures(structures(), anatomy, posteriors))
        label_maps["structures"] = replace(label_map(structures, STRUCTURE_NAMES), figures=figures)
        absent = {"lesions": _NO_FLAIR, "lesion_probability": _NO_FLAIR, "abnormal": _NOT_READ}
        absent |= {"mni_lesions": _NO_FLAIR, "mni_abnormal": _NOT_READ}
        absent["thickness"] = morphometry.TOO_THICK
        label_maps |= morphometry.offer_cortex_maps(anatomy, structures)
    if (abnormal := anatomy.abnormal) is not None:
        label_maps["abnormal"] = label_map(lambda: abnormal, {1: "abnormal"})
    if (found := anatomy.lesion_probability) is not None:
        lesion_class = model.settings.get("lesions")  # if the user has one
        is_normal = True if abnormal is None else ~abnormal

        def lesion_probability() -> np.ndarray:
            row = found
            if lesion_class:
                row = maps["probabilities"]()[list(classes).index(lesion_class)]
            return (row * is_normal)[np.newaxis]

        def lesions() -> np.ndarray:
            return (labels == lesion_class if lesion_class else found > 0.5) & is_normal

        maps["lesion_probability"] = lesion_probability
        label_maps["lesions"] = label_map(lesions, {1: "lesion"})
    if anatomy.recognition:
        fractions = maps.get("fractions", maps["probabilities"])
        label_maps |= morphometry.offer_mni_maps(anatomy, fractions, label_maps)
    if why_not := explain_no_intracranial(anatomy.recognition):
        absent["intracranial"] = why_not
    elif anatomy.recognition:
        label_maps["intracranial"] = intracranial_map(anatomy.recognition, masker.grid)
    outcome = Outcome.of_voxels(masker, labels, classes, model, maps, anatomy.notes)
    every_map: dict[str, Callable[[], Any]] = {**outcome.maps, **label_maps}
    absent = {name: why for name, why in absent.items() if name not in every_map}
    return replace(outcome, maps=every_map, absent=absent)


def label_tissues(anatomy: Anatomy) -> Outcome:
    """Label the three tissues and, if there is any, abnormal tissue."""
    model, tissues, abnormal = _build_tissue_model(anatomy), anatomy.tissues, anatomy.abnormal
    labels, classes = argmax_labels(tissues.probabilities, model.classes), model.classes
    maps = {"probabilities": lambda: tissues.probabilities, "fractions": lambda: anatomy.fractions}
    if abnormal is not None and abnormal.any():
        labels[abnormal], classes = ABNORMAL, (*classes, ABNORMAL)
        model = replace(model, class_names=CLASS_NAMES)
        maps = {
            "probabilities": lambda: np.vstack([tissues.probabilities * ~abnormal, abnormal]),
            "fractions": lambda: np.vstack([anatomy.fractions, abnormal]),
        }
    outcome = build_outcome(anatomy, labels, classes, model, maps)
    notes = _warn_of_contrasts(anatomy) if anatomy.is_human else ()
    return replace(outcome, notes=outcome.notes + notes + _warn_if_implausible(anatomy))


def _warn_of_contrasts(anatomy: Anatomy) -> tuple[str, ...]:
    """Give a note if no channel can give the tissues well."""
    contrasts, vessels = anatomy.contrasts, anatomy.tissues.vessels
    if T1 in contrasts and vessels > MANY_VESSELS:
        return (
            f"In the T1-weighted channel, {vessels:.1%} of the mask is brighter than white matter "
            "and counts as CSF. If that is contrast agent, do not compare these volumes with those "
            "of plain scans.",
        )
    if T1 in contrasts:
        return ()
    if ENHANCED in contrasts:
        return (
            "The T1-weighted channel has contrast agent, which hides the CSF around vessels. Do "
            "not compare its volumes with those of plain scans.",
        )
    return (
        f"The tissues come from {', '.join(dict.fromkeys(contrasts))} with no T1-weighted channel, "
        "so their volumes are rough. The mask is not affected.",
    )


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
    pure = anatomy.channels.pure
    arrays = {
        "prototypes": SIGNALS @ pure,
        "prototype_classes": 1 + MIXTURES.argmax(axis=1),
        "prototype_fractions": MIXTURES,
        "tissues": pure,
    }
    # At each border, a channel weighs by the square of how many of its widths lie across it.
    weights = (np.diff(pure, axis=0) / tissue_ranges(pure) / anatomy.channels.widths) ** 2
    weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)
    settings = {
        "contrasts": [DESCRIPTIONS[name] for name in anatomy.contrasts],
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
