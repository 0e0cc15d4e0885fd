"""The three tissues as a result, where there are no strokes and no network."""

from vqseg.kernels.likeliest import likeliest
from vqseg.model import Model
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.partial_volume import MIXTURES, SIGNALS
from vqseg.presets.contract import Outcome
from vqseg.presets.declarations.brain import TISSUE_NAMES

_SMALL = 70.0  # mm


def label_tissues(anatomy: Anatomy) -> Outcome:
    model, notes = _tissue_model(anatomy), anatomy.notes + _doubts(anatomy)
    labels = likeliest(anatomy.probabilities, model.classes)
    maps = {
        "probabilities": lambda: anatomy.probabilities,
        "fractions": lambda: anatomy.fractions,
        "corrected": anatomy.corrected,
    }
    return Outcome.of_voxels(anatomy.region, labels, model.classes, model, maps, notes)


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
