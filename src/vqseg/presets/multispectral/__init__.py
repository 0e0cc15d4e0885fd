"""The preset "multispectral". A model is an annealed "codebook", or a GRBF "network"."""

from vqseg.core.model import (
    SMALLEST,
    Model,
    require,
    require_array,
    require_classes,
    require_grbf,
    require_number,
)
from vqseg.presets.declaration import Abilities, Kind

MOST_CLASSES = 64


def _check_codebook(model: Model) -> None:
    features = len(model.features)
    count = len(require_array(model, "prototypes", [range(2, 2 * MOST_CLASSES + 1), features]))
    require_classes(model, count)
    require(set(model.classes) <= set(model.prototype_classes), "a class has no prototype")
    require_array(model, "codebook", [count, features], -1e15, 1e15)
    require_array(model, "masses", [count], 0, 1.001)
    require_array(model, "centre", [features])
    require_array(model, "scale", [features], SMALLEST)
    splits = require_array(model, "splits", [count - 1, 2], 0, count - 1, whole=True).tolist()
    grown = {splits[0][0]}
    for parent, child in splits:
        require(parent in grown and child not in grown, "its prototypes do not form a tree")
        grown.add(child)
    require_array(model, "split_widths", [count - 1], 0)
    require_number(model.settings.get("width"), "width", 1e-15, 1e15)


def _check_network(model: Model) -> None:
    require_classes(model, MOST_CLASSES)
    require_grbf(model)


# An MR header does not say whether a brain is in the image, so this preset is its default.
ABILITIES = Abilities(
    {"codebook": Kind(_check_codebook, assignable=True), "network": Kind(_check_network)},
    modality="MR",
)
