"""Make a session from the image layers that the user has selected in napari."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer

from vqseg.core.errors import InputError
from vqseg.core.image import Image, SpacingNote
from vqseg.io.formats import find_format
from vqseg.io.inputs import as_image
from vqseg.viewer.session import Session

_NO_UNITS = "The layer's scale has no units, so sizes are in pixels. Set its units, or calibrate."


def session_from_layers(layers: Sequence[ImageLayer]) -> Session:
    """Take the layers as channels. Their files are read again, as napari keeps no orientation."""
    first = layers[0]
    paths = list(dict.fromkeys(Path(layer.source.path) for layer in layers if layer.source.path))
    has_files = all(layer.source.path for layer in layers) and all(map(find_format, paths))
    image = as_image(paths) if has_files else _wrap_arrays(layers)
    axes = slice(-min(image.grid.ndim, first.ndim), None)
    scale = np.abs(first.scale[axes])
    sizes = [convert_unit(unit, "mm") for unit in first.units[axes]]
    if any(sizes) and not all(sizes):
        raise InputError(
            f"The layer {first.name!r} has the units {', '.join(map(str, first.units))}; expected "
            "a length for every axis of space, or for none."
        )
    if not any(sizes):
        notes = (SpacingNote(_NO_UNITS),) if (scale != 1).any() else ()
        return Session(replace(image, notes=image.notes + notes))
    spacing, own = scale * sizes, image.grid.spacing
    if own and len(own) == len(spacing) and np.allclose(sorted(own), sorted(spacing), rtol=1e-3):
        return Session(image)  # a reader has copied the file's own
    return Session(image, spacing=_order_spacing(spacing, first, image, has_files))


def convert_unit(unit: Any, measure: str) -> float:
    """Express one of napari's units in ``measure``; 0 if it measures something else."""
    return float((1 * unit).to(measure).magnitude) if unit.is_compatible_with(measure) else 0


def _wrap_arrays(layers: Sequence[ImageLayer]) -> Image:
    first = layers[0]
    arrays = [np.asarray(layer.data[0] if layer.multiscale else layer.data) for layer in layers]
    seconds = convert_unit(first.units[0], "s") * abs(float(first.scale[0]))
    frame_axis = 0 if seconds or first.ndim == 4 else None
    if first.rgb:
        image = Image.from_array(arrays[0][..., :3], channel_axis=-1, frame_axis=frame_axis)
    elif len({array.shape for array in arrays}) > 1:
        raise InputError(
            "The selected layers differ in shape, so they are no channels of one scan."
        )
    else:
        stack = np.stack(arrays, 1) if len(arrays) > 1 else arrays[0][:, np.newaxis]
        image = Image.from_array(stack, channel_axis=1, frame_axis=frame_axis)
    return replace(image, colour=first.rgb, frame_interval=seconds or None)


def _order_spacing(
    spacing: np.ndarray, layer: ImageLayer, image: Image, has_files: bool
) -> list[float]:
    """Match the spacing to our axes, which napari's reader may list in the opposite order."""
    if np.allclose(spacing, spacing[0]):
        return [float(spacing[0])]
    shape = tuple(layer.level_shapes[0][: layer.ndim][-image.grid.ndim :].tolist())
    orders = [step for step in (1, -1) if shape[::step] == image.grid.shape]
    if has_files and (not orders or (len(orders) > 1 and image.grid.order == "xyz")):
        raise InputError(
            f"It is not clear which of the file's axes have which scale in {layer.name!r}. Open "
            "the file with 'vqseg label --spacing'."
        )
    return spacing[:: orders[0]].tolist()
