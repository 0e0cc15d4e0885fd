"""The preset "brain". A model holds the "tissues", or a network on each voxel's "context".

Either is "guided" if structures guided its tissues, and otherwise rests on intensities alone, as
those of format 1 do. The ``SHIPPED_KINDS`` are the networks that come with the preset.
"""

from collections.abc import Sequence

import numpy as np

from vqseg.core.image import Image
from vqseg.core.model import (
    Model,
    require,
    require_array,
    require_classes,
    require_features,
    require_grbf,
    require_number,
)
from vqseg.networks.models import require_network
from vqseg.presets.declaration import Abilities, Kind

MOST_CLASSES = 128
TISSUE_NAMES = {1: "CSF", 2: "grey matter", 3: "white matter"}
ABNORMAL = 4  # the label of a tumour, infarct or cavity
CLASS_NAMES = {**TISSUE_NAMES, ABNORMAL: "abnormal"}
CSF, GREY, WHITE = range(3)  # rows in arrays of the tissues
GUIDED_KINDS = ("guided tissues", "guided context")
CLASSIFIER_KINDS = ("context", "guided context")
SHIPPED_KINDS = ("finder", "skull", "labeller", "refiner", "abnormal", "contrasts", "parcels")

# Guided features: the probability of any of these structures, by the left's number.
STRUCTURE_FEATURES = {
    "outer CSF": (0, 24), "cortex": (3,), "cerebral white matter": (2,),
    "ventricle": (4, 5, 14, 15), "cerebellar cortex": (8,), "cerebellar white matter": (7,),
    "brainstem": (16, 28), "thalamus": (10,), "striatum": (11, 12, 26), "pallidum": (13,),
    "medial temporal": (17, 18),
}  # fmt: skip
LESION_FEATURE = "lesion"

SIGNAL_SCALE = 1.0  # mm, as are the next two
TISSUE_SCALES = (1.5, 3.0, 6.0)
DEPTH_SCALES = (1.5, 10.0)
PLACES = ("superior", "anterior", "right", "lateral")


def within(name: str, scale: float) -> str:
    """Name the local mean of a feature."""
    return f"{name} within {scale:g} mm"


def feature_names(channels: Sequence[str], guided: bool = False) -> tuple[str, ...]:
    """List a voxel's features, for channels with these names."""
    return (
        *channels,
        *(within(name, SIGNAL_SCALE) for name in channels),
        *((*STRUCTURE_FEATURES, LESION_FEATURE) if guided else ()),
        "CSF fraction",
        "white matter fraction",
        *(within(name, scale) for name in ("CSF", "white matter") for scale in TISSUE_SCALES),
        *(within("brain", scale) for scale in DEPTH_SCALES),
        *PLACES,
    )


def _check_tissues(model: Model) -> None:
    require(model.classes == tuple(TISSUE_NAMES), "its classes are not the three tissues")
    require(len(model.features) == model.channels, "its features are not its channels")
    require_array(model, "tissues", [3, model.channels])


def _check_context(model: Model) -> None:
    require_array(model, "tissues", [3, model.channels])
    require_features(
        model, feature_names(model.features[: model.channels], model.kind in GUIDED_KINDS)
    )
    require_classes(model, MOST_CLASSES + 1)  # one more may stand for all that is unpainted
    require_grbf(model)
    require(model.settings.get("lesions") in (None, *model.classes), "its lesions are no class")
    abnormal = model.settings.get("abnormal", [])
    is_known = isinstance(abnormal, list) and all(value in model.classes for value in abnormal)
    require(is_known, "its abnormal tissue is no class")
    if "lesion_prior" in model.settings:
        require_number(model.settings["lesion_prior"], "lesion_prior", 0, 1)
        require(model.kind in GUIDED_KINDS and model.settings.get("lesions"), "it has no lesions")
    require(model.settings.get("places") in ("own", "known", "none"), "it lacks its 'places'")


def _check_finder(model: Model) -> None:
    require_network(model, 3, ["signal"], 2, 4)


def _check_skull(model: Model) -> None:
    require_network(model, 3, ["signal"], 2, 5)


def _check_labeller(model: Model) -> None:
    require_network(model, 3, ["signal", "depth", "right", "front", "top"], 1, 21)


def _check_refiner(model: Model) -> None:
    require_network(model, 3, ["signal", "hippocampus", "amygdala", "thalamus", "clefts"], 2, 5)


def _check_abnormal(model: Model) -> None:
    contrasts = ["T1w", "T2w", "FLAIR"]
    inputs = [*contrasts, *(f"mirrored {name}" for name in contrasts), "lateral", "front", "top"]
    require_network(model, 3, inputs, 2, 2)


def _check_contrasts(model: Model) -> None:
    require_array(model, "offsets", [len(model.classes)])


def _check_parcels(model: Model) -> None:
    inputs = ["cortex", "white", "deep", "tissue", "lateral", "front", "top"]
    require_network(model, 3, inputs, 2, 49)


def _shows_a_brain(image: Image) -> bool:
    from vqseg.presets.brain.extraction import Signal, can_show_a_head, find_brain

    first = image.stack[0][0]
    if not can_show_a_head(image.grid) or first.min() == first.max():
        return False
    return find_brain(Signal.of(np.nan_to_num(first, posinf=0, neginf=0), image.grid)) is not None


ABILITIES = Abilities(
    {
        "tissues": Kind(_check_tissues),
        "context": Kind(_check_context),
        "guided tissues": Kind(_check_tissues),
        "guided context": Kind(_check_context),
        "finder": Kind(_check_finder),
        "skull": Kind(_check_skull),
        "labeller": Kind(_check_labeller),
        "refiner": Kind(_check_refiner),
        "abnormal": Kind(_check_abnormal),
        "contrasts": Kind(_check_contrasts),
        "parcels": Kind(_check_parcels),
    },
    own_classes=CLASS_NAMES,
    recognises=_shows_a_brain,
    takes_contrasts=True,
    registers_channels=True,
)
