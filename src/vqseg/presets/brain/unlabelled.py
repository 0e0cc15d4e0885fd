"""The three tissues as a result, where there are no strokes and no network."""

from dataclasses import replace

import numpy as np

from vqseg.kernels.likeliest import likeliest
from vqseg.model import Model
from vqseg.presets.brain.anatomy import Anatomy, ranges_of
from vqseg.presets.brain.contrasts import describe
from vqseg.presets.brain.outcome import outcome_of
from vqseg.presets.brain.partial_volume import MIXTURES, SIGNALS
from vqseg.presets.contract import Outcome
from vqseg.presets.declarations.brain import TISSUE_NAMES, kind_name

_SMALL = 70.0  # mm


def label_tissues(anatomy: Anatomy) -> Outcome:
    model = _tissue_model(anatomy)
    labels = likeliest(anatomy.probabilities, model.classes)
    maps = {"probabilities": lambda: anatomy.probabilities, "fractions": lambda: anatomy.fractions}
    outcome = outcome_of(anatomy, labels, model.classes, model, maps)
    return replace(outcome, notes=outcome.notes + _doubts(anatomy))


def _doubts(anatomy: Anatomy) -> tuple[str, ...]:
    """A note if the mask is too small for anatomy to show, or no brain has such proportions."""
    if anatomy.recognition:
        return ()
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
    # At each border, a channel weighs by the square of how many of its widths lie across it.
    weights = (np.diff(anatomy.tissues, axis=0) / ranges_of(anatomy.tissues) / anatomy.widths) ** 2
    weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)
    settings = {
        "contrasts": [describe(signals) for signals in anatomy.tissues.T],
        "weights": weights.round(4).tolist(),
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
        kind=kind_name("tissues", anatomy.recognition is not None),
        features=anatomy.names,
    )
