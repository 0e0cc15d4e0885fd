"""What every run gives beside its labels: the mask, the structures, lesions and checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from vqseg.model import Model
from vqseg.prepare.head import STRUCTURE_NAMES
from vqseg.presets.brain.anatomy import Anatomy
from vqseg.presets.brain.checks import checks_of
from vqseg.presets.brain.structures import structures_of
from vqseg.presets.contract import FlatMaps, LabelMap, Outcome

_UNGUIDED = (
    "intensities alone labelled it. They do where no human brain is recognised, which takes a "
    "volume with most of one and a header that says how it lies, and for a model fitted that way."
)


def outcome_of(
    anatomy: Anatomy, labels: np.ndarray, classes: Sequence[int], model: Model, maps: FlatMaps
) -> Outcome:
    region, recognition = anatomy.region, anatomy.recognition
    maps = {**maps, "corrected": anatomy.corrected}
    flat: dict[str, tuple[Callable[[], np.ndarray], Mapping[int, str]]]
    flat = {"mask": (lambda: np.ones(len(labels), np.uint8), {1: "brain"})}
    absent = dict.fromkeys(["structures", "lesions"], _UNGUIDED)
    if recognition:
        flat["structures"] = (
            cache(lambda: structures_of(anatomy, recognition.atlas)),
            STRUCTURE_NAMES,
        )
        absent = {"lesions": "none of the channels is a FLAIR. Add one."}
    if (lesions := anatomy.lesions) is not None:
        own = model.settings.get("lesions")  # the user's class for them
        flat["lesions"] = (
            lambda: (labels == own if own else lesions).astype(np.uint8),
            {1: "lesion"},
        )
        absent = {}
    label_maps = {
        name: LabelMap(lambda values=values: region.on_grid(values()), names)  # type: ignore[misc]
        for name, (values, names) in flat.items()
    }
    outcome = Outcome.of_voxels(region, labels, classes, model, maps, anatomy.notes)
    return replace(outcome, checks=checks_of(anatomy), label_maps=label_maps, absent=absent)
