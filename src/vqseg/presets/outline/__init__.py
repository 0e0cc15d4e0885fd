"""The preset "outline": objects in any modality, from prompts or by a model trained on them.

A "prompted" model outlines what the prompts mark. The others are trained on a user's labels, and
find their own classes: a "quick" one by prototypes on a frozen transformer's features, an
"automatic" one by a fine-tuned U-Net, and a "combined" one by both.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from vqseg.core.model import Model, require, require_array, require_features, require_number
from vqseg.core.prompts import PROMPT_KINDS
from vqseg.networks.models import require_network
from vqseg.presets.declaration import Abilities, Kind

MOST_CLASSES = 32
MOST_PARTS = 16  # separate objects that a trained model finds in a 2-D image

# The networks' input channels, as model files name them. ``inputs.encoder_inputs`` computes them.
INPUTS = ("grey", "texture", "inside", "outside", "between", "box", "guide", "last")
AUTOMATIC_INPUTS = ("grey", "texture", "depth", "off centre", "last")
ERROR_SIGNS = 52  # the length of ``uncertainty.signs_of_error``

TRAINED_KINDS = ("automatic", "quick", "combined")

_UNET_PREFIX = "unet_"  # of the U-Net's arrays in a combined model
_unets: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()


def patch_features(count: int) -> tuple[str, ...]:
    """Name the columns of a quick model's prototypes."""
    return (*(f"pretrained {number}" for number in range(count)), "row", "column")


def combine_models(quick: Model, unet: Model, share: float) -> Model:
    """Join a quick model and an automatic one, which gives this share of the logits."""
    arrays = {_UNET_PREFIX + name: array for name, array in unet.arrays.items()}
    settings = {**unet.settings, **quick.settings, "unet_share": share}
    settings["unet_features"] = list(unet.features)
    return replace(quick, kind="combined", arrays={**quick.arrays, **arrays}, settings=settings)


def renew_prototypes(model: Model, quick: Model) -> Model:
    """Give a quick model the U-Net of an earlier one, if that has one for the same job."""
    shared = "background", "slice_axis", "axis_codes"
    is_same_job = (model.classes, model.channels) == (quick.classes, quick.channels)
    is_same_job &= all(model.settings.get(name) == quick.settings[name] for name in shared)
    if model.kind != "combined" or not is_same_job:
        return quick
    settings = {k: v for k, v in model.settings.items() if k != "cross_validation"}
    return combine_models(quick, replace(unet_of(model), settings=settings), settings["unet_share"])


def unet_of(model: Model) -> Model:
    """Return the automatic model within a combined one."""
    if model not in _unets:
        names = [name for name in model.arrays if name.startswith(_UNET_PREFIX)]
        arrays = {name.removeprefix(_UNET_PREFIX): model.arrays[name] for name in names}
        features = tuple(model.settings["unet_features"])
        _unets[model] = replace(model, kind="automatic", arrays=arrays, features=features)
    return _unets[model]


def _check_prompted(model: Model) -> None:
    require(model.classes == (1, 2), "its classes are not a background and an object")
    # Nine classes give three readings, and three give one.
    outputs = 9 if np.shape(model.arrays.get("outputs", 0))[1:] == (9,) else 3
    require_network(model, 2, INPUTS, stride=2, outputs=outputs)
    if "error_hidden" in model.arrays:
        require(outputs == 9, "it predicts errors from readings that it lacks")
        hidden = require_array(model, "error_hidden", [ERROR_SIGNS + 1, range(1, 1025)], -1e6, 1e6)
        require_array(model, "error_output", [hidden.shape[1] + 1], -1e6, 1e6)


def _check_trained(model: Model) -> None:
    count, settings = len(model.classes), model.settings
    require(2 <= count <= MOST_CLASSES, f"it has {count} classes; expected 2 to {MOST_CLASSES}")
    require_number(settings.get("background"), "background", whole=True)
    require(settings["background"] in model.classes, "its background is none of its classes")
    require_number(settings.get("parts"), "parts", 1, MOST_PARTS, whole=True)
    for name in ("mirror", "may_be_absent"):
        require(isinstance(settings.get(name), bool), f"its setting {name!r} is not true or false")
    weights = settings.get("channel_weights", [1])
    require(isinstance(weights, list) and len(weights) == model.channels, "its blend is odd")
    for weight in weights:
        require_number(weight, "channel_weights", -1, 1)
    if settings.get("slice_axis") is not None:
        require_number(settings["slice_axis"], "slice_axis", 0, 2, whole=True)
    if (codes := settings.get("axis_codes")) is not None:
        is_code = isinstance(codes, str) and len(codes) == 3
        is_code = is_code and all(set(codes) & set(pair) for pair in ("RL", "AP", "SI"))
        require(is_code, "its axis codes are not three directions in a patient")


def _check_automatic(model: Model) -> None:
    _check_trained(model)
    require_network(model, 2, AUTOMATIC_INPUTS, stride=2, outputs=len(model.classes))
    size = 2 * len(model.features)
    require_array(model, "novelty_mean", [size])
    require_array(model, "novelty_whitening", [size, size])


def _check_quick(model: Model) -> None:
    from vqseg.networks.transformer import require_transformer  # which loads OpenCV

    _check_trained(model)
    features, settings = require_transformer(model), model.settings
    require_features(model, patch_features(features))
    count = len(require_array(model, "prototypes", [range(2, 4097), features + 2], -100, 100))
    require_array(model, "outputs", [count, len(model.classes)], -1e6, 1e6)
    require_array(model, "novelty_mean", [features // 2], -100, 100)
    require_number(settings.get("whole_prototypes"), "whole_prototypes", 1, count - 1, whole=True)
    require(isinstance(settings.get("is_compact"), bool), "'is_compact' is not true or false")
    require_number(settings.get("novelty_limit"), "novelty_limit", 1e-6, 100)


def _check_combined(model: Model) -> None:
    _check_quick(model)
    require_number(model.settings.get("unet_share"), "unet_share", 0, 1)
    require(isinstance(model.settings.get("unet_features"), list), "its U-Net names no features")
    _check_automatic(unet_of(model))


ABILITIES = Abilities(
    {
        "prompted": Kind(_check_prompted, needs_prompt=True),
        "automatic": Kind(_check_automatic),
        "quick": Kind(_check_quick),
        "combined": Kind(_check_combined),
    },
    finds_objects=True,
    labels_each_frame=True,
    prompts=PROMPT_KINDS,
    validates_itself=True,
)
