"""Objects that are faint against raw speckle are easier to outline on a map of the echo level."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.kernels.resample import resample
from vqseg.presets.ultrasound.outline import Estimate, Scene, first_window
from vqseg.presets.ultrasound.volume import fullest_slice, outline, slice_of

_DOUBTFUL = 0.11  # the share of an object's cells that the network expects to be wrong
_BLOCKS = 8  # along each side
_FAINT = 0.45  # the blocks' spread over the pixels'; about 5 dB in speckle, and rare in anatomy


def outline_clearest(scene: Scene, stages: Sequence[GRBF]) -> list[Estimate]:
    """Outline on the image itself; and if that leaves doubt in raw speckle, on its echo level."""
    found = outline(scene, stages)
    chances = np.concatenate([1 / (1 + np.exp(-estimate.odds.ravel())) for estimate in found])
    is_doubtful = (chances * (1 - chances)).sum() > _DOUBTFUL * chances.sum()
    levels = _echo_levels(scene) if is_doubtful else None
    return found if levels is None else outline(replace(scene, grey=levels), stages)


def _echo_levels(scene: Scene) -> np.ndarray | None:
    """None unless little but fully developed speckle shows around the strokes."""
    plane = scene if scene.grey.ndim == 2 else slice_of(scene, *fullest_slice(scene))
    window = first_window(plane)
    pixels = plane.grey[
        tuple(map(slice, window.origin.astype(int), window.end.astype(int), (2, 2)))
    ]
    blocks = resample(pixels, (0, 0), np.divide(pixels.shape, _BLOCKS).tolist(), (_BLOCKS,) * 2)
    if min(pixels.shape) < 2 * _BLOCKS or blocks.std() >= _FAINT * pixels[::2, ::2].std():
        return None

    from vqseg.features.echo_level import EchoMeter
    from vqseg.features.speckle_statistics import describe_speckle

    grey, everywhere = np.ascontiguousarray(scene.grey), np.ones(scene.grey.shape, bool)
    speckle = describe_speckle(grey, everywhere)
    if speckle.display.kind == "processed":
        return None
    meter = EchoMeter(grey, everywhere, tuple(scene.spacing), speckle)
    levels, measured = meter.levels(grey), meter.weights > 0
    levels[~measured] = np.median(levels[measured])  # the stencils do not reach the edge
    return resample(levels, (0,) * grey.ndim, [1 / side for side in meter.cell], grey.shape)
