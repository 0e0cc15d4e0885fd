"""Store a trained U-Net as a model, and check and run a model that holds one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from vqseg.core.model import Model, require, require_array, require_features, require_number
from vqseg.networks.unet import Layout

if TYPE_CHECKING:
    from vqseg.networks.inference import Encoder

_LARGEST_WEIGHT = 1e6
_encoders: WeakKeyDictionary[Model, "Encoder"] = WeakKeyDictionary()


def network_model(
    preset: str,
    kind: str,
    classes: Sequence[int],
    layout: Layout,
    arrays: Mapping[str, np.ndarray],
    settings: Mapping[str, Any],
) -> Model:
    """Make a model of ``Network.to_arrays``. ``classes`` has each output's label value."""
    owners = np.array(classes)[arrays["outputs"].argmax(axis=1)]
    return Model(
        preset,
        tuple(sorted(set(classes))),
        1,
        {**arrays, "prototype_classes": owners},
        {**settings, "network": asdict(layout)},
        kind=kind,
        features=layout.features,
    )


def layout_of(model: Model) -> Layout:
    stored = model.settings["network"].items()
    return Layout(**{name: tuple(v) if isinstance(v, list) else v for name, v in stored})  # type: ignore[arg-type]


def encoder_of(model: Model) -> "Encoder":
    """Give the network of a checked model, made once for as long as the model lives."""
    from vqseg.networks.inference import Encoder

    if model not in _encoders:
        _encoders[model] = Encoder(layout_of(model), model.arrays)
    return _encoders[model]


def require_network(
    model: Model, ndim: int, inputs: Sequence[str], stride: int, outputs: int
) -> None:
    """Check that a model holds a whole U-Net for these inputs, of bounded time and memory."""
    stored = model.settings.get("network")
    names = Layout.__annotations__.keys()
    require(isinstance(stored, dict) and stored.keys() == names, "it describes no network")
    layout = layout_of(model)
    require(layout.inputs == tuple(inputs), f"its inputs are not {', '.join(inputs)}")
    for name, wanted in (("ndim", ndim), ("stride", stride), ("classes", outputs)):
        require_number(getattr(layout, name), name, wanted, wanted, whole=True)
    require_number(layout.prototypes, "prototypes", 1, 256, whole=True)
    are_lists = isinstance(layout.widths, tuple) and isinstance(layout.depths, tuple)
    require(are_lists and 1 <= len(layout.widths) == len(layout.depths) <= 5, "its levels are odd")
    for level, (width, depth) in enumerate(zip(layout.widths, layout.depths, strict=True)):
        require_number(width, "widths", 1, 64 << level, whole=True)
        require_number(depth, "depths", 0, 8, whole=True)
    require_features(model, layout.features)
    for name, shape in layout.shapes().items():
        least = 0 if name == "outputs" else -_LARGEST_WEIGHT
        require_array(model, name, shape, least, _LARGEST_WEIGHT)
    if "peaks" in model.arrays:
        require_array(model, "peaks", [len(layout.layers())], 1e-6, _LARGEST_WEIGHT)
