"""Convert models of format 1, and check the kind that only that format had."""

import math
from dataclasses import replace

import numpy as np

from vqseg.core.model import (
    Model,
    require,
    require_array,
    require_features,
    require_grbf,
    require_number,
)

# The first of these arrays or settings that a preset's model has tells its kind.
_KINDS = {
    "l2lvq": {"window": "windows"},
    "multispectral": {"splits": "codebook", "grbf_centres": "network"},
    "ultrasound": {"stages": "outline-v1", "display": "regions"},
    "brain": {"grbf_centres": "context", "tissues": "tissues"},
}
OUTLINE_V1_FEATURES = (
    "stiff walker", "soft walker", "earlier log-odds", "earlier chance nearby",
    "earlier chance around", "distance to outline", "nearness to outline", "distance to ellipse",
    "misfit of ellipse", "radius", "doubt", "distance to object strokes",
    "distance to other strokes", "share of the way between strokes",
    "outline's distance to object strokes", "depth of object strokes", "clearance of other strokes",
    "amount of object strokes", "towards the strokes' centre", "grey against the strokes'", "grey",
    "grey around", "grey above the darkest", "side of grey", "side of grey around",
    "side of grey far around", "side of local grey", "likeness", "likeness around",
    "local contrast", "contrast", "spread within", "noise", "darkest", "flood",
    "side of typical grey", "flood's overflow", "distinctness", "pooled grey", "edge",
    "grey at -6.0", "grey at -4.0", "grey at -2.5", "grey at -1.3", "grey at +1.3", "grey at +2.5",
    "grey at +4.0", "grey at +6.0", "pooled grey at -6.0", "pooled grey at -4.0",
    "pooled grey at -2.5", "pooled grey at -1.3", "pooled grey at +1.3", "pooled grey at +2.5",
    "pooled grey at +4.0", "pooled grey at +6.0", "brightest inward", "darkest inward",
    "brightest outward", "darkest outward",
)  # fmt: skip


def upgrade_model(model: Model) -> Model:
    """Convert a model of format 1, which states no kind and has its features among its settings."""
    signs = _KINDS.get(model.preset, {})
    kind = next((signs[n] for n in signs if n in model.arrays or n in model.settings), "")
    settings = dict(model.settings)
    features = settings.pop("features", [])
    if kind == "windows":
        features = _name_window_pixels(model)
    require(isinstance(features, list), "its features have no names")
    return replace(model, kind=kind, features=tuple(features), settings=settings)


def check_outline_v1(model: Model) -> None:
    """Check that a model has all that ``outline_v1`` reads."""
    require_features(model, OUTLINE_V1_FEATURES)
    require(model.classes == (1, 2), "its classes are not a background and an object")
    require_number(model.settings.get("stages"), "stages", 0, 3, whole=True)
    for stage in range(model.settings["stages"]):
        require_grbf(model, f"stage{stage}_")


def _name_window_pixels(model: Model) -> list[str]:
    window = model.settings.get("window")
    require(isinstance(window, list) and len(window) in (3, 4), "it has no window")
    assert isinstance(window, list)
    for size in window:
        require_number(size, "window", 1, 1 << 16, whole=True)
    require_array(model, "prototypes", [range(1, 257), math.prod(window)])
    return [
        f"channel {channel + 1} at "
        + ", ".join(str(index - size // 2) for index, size in zip(at, window[1:], strict=True))
        for channel, *at in np.ndindex(*window)
    ]
