"""The terms in which a kind of model states what it needs. Each raises ``ModelError``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vqseg.core.model import Model, ModelError

LARGEST = float(np.finfo(np.float32).max)  # models are applied in float32
SMALLEST = float(np.finfo(np.float32).tiny)
_MOST_PROTOTYPES = 4096


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def require_array(
    model: Model,
    name: str,
    shape: Sequence[int | range],
    low: float = -LARGEST,
    high: float = LARGEST,
    *,
    whole: bool = False,
) -> np.ndarray:
    """The array ``name``. Each axis has the length given, or one in the range given."""
    require(name in model.arrays, f"it lacks the array {name!r}")
    array = model.arrays[name]
    fits = array.ndim == len(shape) and all(
        found in wanted if isinstance(wanted, range) else found == wanted
        for found, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits, f"its array {name!r} has the shape {array.shape}; expected {tuple(shape)}")
    require(array.dtype.kind in ("ui" if whole else "f"), f"its array {name!r} holds {array.dtype}")
    is_within = not array.size or (low <= float(array.min()) and float(array.max()) <= high)
    require(is_within, f"its array {name!r} has values beyond {low:g} to {high:g}")
    return array


def require_number(
    value: Any, name: str, low: float = -LARGEST, high: float = LARGEST, *, whole: bool = False
) -> None:
    """``value`` is the setting called ``name``, or None if the model lacks it."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    require(
        is_number and low <= value <= high,
        f"its setting {name!r} is not a {'whole ' * whole}number from {low:g} to {high:g}",
    )


def require_features(model: Model, names: Sequence[str]) -> None:
    """The model has exactly these features, in this order."""
    for place, (found, wanted) in enumerate(zip(model.features, names, strict=False), 1):
        require(found == wanted, f"its feature {place} is {found!r}; expected {wanted!r}")
    count = len(model.features)
    require(count == len(names), f"it has {count} features; expected {len(names)}")


def require_classes(model: Model, most: int) -> None:
    """The model has up to ``most`` classes, and leaves 0 for unlabelled voxels."""
    count = len(model.classes)
    require(count <= most, f"it has {count} classes; expected at most {most}")
    require(0 not in model.classes, "one of its classes is 0")


def require_grbf(model: Model, prefix: str = "") -> None:
    """The arrays of ``GRBF.to_arrays``, from the model's features to its classes."""
    features, name = len(model.features), f"{prefix}grbf_"
    count = len(require_array(model, f"{name}widths", [range(1, _MOST_PROTOTYPES + 1)], 1e-15))
    require_array(model, f"{name}centre", [features])
    require_array(model, f"{name}metric", [features, features])
    require_array(model, f"{name}centres", [count, features])
    require_array(model, f"{name}outputs", [len(model.classes), count])
    require_array(model, f"{name}gain", [], 0)
