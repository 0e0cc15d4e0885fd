"""The preset "ultrasound".

A model finds "regions" of speckle, outlines a "prompted" object, or finds its own classes, which is
"automatic". Format 1 outlined from strokes by other features: "outline-v1".
"""

from vqseg.compat.models import check_outline_v1
from vqseg.core.model import (
    SMALLEST,
    Model,
    require,
    require_array,
    require_classes,
    require_features,
    require_number,
)
from vqseg.core.prompts import PROMPT_KINDS
from vqseg.networks.models import require_network
from vqseg.presets.declaration import Abilities, Kind
from vqseg.presets.outline.inputs import AUTOMATIC_INPUTS, INPUTS

DISPLAY_KINDS = ("envelope", "power", "log", "processed")  # how echoes became grey levels
MOST_REGIONS = 16
MOST_CLASSES = 32
MOST_PARTS = 16  # separate objects that a trained model finds in a picture
REGION_FEATURES = ("L2 mean",)


def _check_regions(model: Model) -> None:
    require_features(model, REGION_FEATURES)
    require_classes(model, MOST_REGIONS)
    numbers = list(range(1, len(model.classes) + 1))
    require(
        list(model.classes) == model.prototype_classes.tolist() == numbers,
        "its prototypes are not one grey level for each class",
    )
    display = model.settings.get("display")
    require(
        isinstance(display, dict) and display.get("kind") in DISPLAY_KINDS,
        "it has no known display",
    )
    assert isinstance(display, dict)
    require_number(display.get("offset"), "offset")
    require_number(display.get("gain"), "gain", SMALLEST)
    require_number(model.settings.get("caution"), "caution", 0.01, 100)


def _check_prompted(model: Model) -> None:
    require(model.classes == (1, 2), "its classes are not a background and an object")
    require_network(model, 2, INPUTS, stride=2, outputs=3)


def _check_automatic(model: Model) -> None:
    count, settings = len(model.classes), model.settings
    require(2 <= count <= MOST_CLASSES, f"it has {count} classes; expected 2 to {MOST_CLASSES}")
    require_network(model, 2, AUTOMATIC_INPUTS, stride=2, outputs=count)
    require_number(settings.get("background"), "background", whole=True)
    require(settings["background"] in model.classes, "its background is none of its classes")
    require_number(settings.get("parts"), "parts", 1, MOST_PARTS, whole=True)
    for name in ("mirror", "may_be_absent"):
        require(isinstance(settings.get(name), bool), f"its setting {name!r} is not true or false")
    size = 2 * len(model.features)
    require_array(model, "novelty_mean", [size])
    require_array(model, "novelty_whitening", [size, size])


ABILITIES = Abilities(
    {
        "regions": Kind(_check_regions),
        "prompted": Kind(_check_prompted, needs_prompt=True),
        "automatic": Kind(_check_automatic),
        "outline-v1": Kind(check_outline_v1, needs_prompt=True),
    },
    modality="US",
    finds_objects=True,
    labels_each_frame=True,
    prompts=PROMPT_KINDS,
    validates_itself=True,
)
