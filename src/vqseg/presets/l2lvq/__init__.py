"""The preset "l2lvq". Its one kind of model is a codebook of "windows"."""

import math
from functools import lru_cache

import numpy as np

from vqseg.core.model import (
    SMALLEST,
    Model,
    require,
    require_array,
    require_classes,
    require_features,
    require_number,
)
from vqseg.presets.declaration import Abilities, Kind
from vqseg.prototypes.windows import WINDOW

MOST_CLASSES = 64


@lru_cache(maxsize=8)
def feature_names(window: tuple[int, ...]) -> tuple[str, ...]:
    """Each pixel of a window, (channels, *space), by its channel and offset from the middle."""
    return tuple(
        f"channel {channel + 1} at "
        + ", ".join(str(index - size // 2) for index, size in zip(at, window[1:], strict=True))
        for channel, *at in np.ndindex(*window)
    )


def checked_window(model: Model) -> tuple[int, ...]:
    """The model's window, if it is one that the preset makes and that its prototypes fill."""
    window = model.settings.get("window")
    require(isinstance(window, list) and len(window) in (3, 4), "it has no window")
    assert isinstance(window, list)
    require_number(window[0], "window", model.channels, model.channels, whole=True)
    for size in window[1:]:
        require_number(size, "window", 1, WINDOW, whole=True)
        require(size % 2, "its window has no middle pixel")
    require_array(model, "prototypes", [range(1, 257), math.prod(window)], 0)
    return tuple(window)


def _check(model: Model) -> None:
    require_features(model, feature_names(checked_window(model)))
    require_classes(model, MOST_CLASSES)
    require(model.prototypes.max() > SMALLEST, "its prototypes are all 0")
    require(set(model.classes) <= set(model.prototype_classes), "a class has no prototype")
    require_number(model.settings.get("width"), "width", 1e-100, 1e100)


ABILITIES = Abilities({"windows": Kind(_check)}, finds_objects=True, labels_each_frame=True)
