"""The preset "ultrasound": the preset "outline", and what is particular to ultrasound.

It has two further kinds of model. "regions" finds regions of speckle with no labels. "outline-v1"
is how format 1 outlined from strokes.
"""

from dataclasses import replace

from vqseg.compat.models import check_outline_v1
from vqseg.core.model import (
    SMALLEST,
    Model,
    require,
    require_classes,
    require_features,
    require_number,
)
from vqseg.presets import outline
from vqseg.presets.declaration import Kind

DISPLAY_KINDS = ("envelope", "power", "log", "processed")  # how echoes became grey levels
MOST_REGIONS = 16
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


ABILITIES = replace(
    outline.ABILITIES,
    kinds={
        "regions": Kind(_check_regions),
        **outline.ABILITIES.kinds,
        "outline-v1": Kind(check_outline_v1, needs_prompt=True),
    },
    modality="US",
)
