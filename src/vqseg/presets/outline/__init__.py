"""The preset "outline": objects in any modality, from prompts or by a model trained on them.

A "prompted" model outlines what the prompts mark. An "automatic" one finds its own classes.
"""

from vqseg.core.model import Model, require, require_array, require_number
from vqseg.core.prompts import PROMPT_KINDS
from vqseg.networks.models import require_network
from vqseg.presets.declaration import Abilities, Kind

MOST_CLASSES = 32
MOST_PARTS = 16  # separate objects that a trained model finds in a 2-D image

# The networks' input channels, as model files name them. ``inputs.encoder_inputs`` computes them.
INPUTS = ("grey", "texture", "inside", "outside", "between", "box", "guide", "last")
AUTOMATIC_INPUTS = ("grey", "texture", "depth", "off centre", "last")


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
    if settings.get("slice_axis") is not None:
        require_number(settings["slice_axis"], "slice_axis", 0, 2, whole=True)
    if (codes := settings.get("axis_codes")) is not None:
        is_code = isinstance(codes, str) and len(codes) == 3
        is_code = is_code and all(set(codes) & set(pair) for pair in ("RL", "AP", "SI"))
        require(is_code, "its axis codes are not three directions in a patient")
    size = 2 * len(model.features)
    require_array(model, "novelty_mean", [size])
    require_array(model, "novelty_whitening", [size, size])


ABILITIES = Abilities(
    {"prompted": Kind(_check_prompted, needs_prompt=True), "automatic": Kind(_check_automatic)},
    finds_objects=True,
    labels_each_frame=True,
    prompts=PROMPT_KINDS,
    validates_itself=True,
)
