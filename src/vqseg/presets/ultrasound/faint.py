"""Objects that are faint against raw speckle are easier to outline on a map of the echo level."""

import numpy as np

from vqseg.kernels.resample import resample
from vqseg.presets.ultrasound.outline import Scene, first_window
from vqseg.presets.ultrasound.volume import fullest_slice, slice_of

_BLOCKS = 8  # along each side
_FAINT = 0.45  # the blocks' spread over the pixels'; about 5 dB in speckle, and rare in anatomy


def clearest_picture(scene: Scene) -> np.ndarray:
    """The scene's own image, or its echo level if little but speckle shows around the strokes."""
    plane = scene if scene.grey.ndim == 2 else slice_of(scene, *fullest_slice(scene))
    window = first_window(plane)
    pixels = plane.grey[
        tuple(map(slice, window.origin.astype(int), window.end.astype(int), (2, 2)))
    ]
    blocks = resample(pixels, (0, 0), np.divide(pixels.shape, _BLOCKS).tolist(), (_BLOCKS,) * 2)
    spread = pixels[::2, ::2].std()
    is_faint = blocks.std() < _FAINT * spread and np.abs(blocks - blocks.mean()).max() < spread
    if min(pixels.shape) < 2 * _BLOCKS or not is_faint:
        return scene.grey

    from vqseg.features.echo_level import EchoMeter
    from vqseg.features.speckle_statistics import describe_speckle

    grey, everywhere = np.ascontiguousarray(scene.grey), np.ones(scene.grey.shape, bool)
    speckle = describe_speckle(grey, everywhere)
    if speckle.display.kind == "processed":
        return scene.grey
    meter = EchoMeter(grey, everywhere, tuple(scene.spacing), speckle)
    levels, measured = meter.levels(grey), meter.weights > 0
    levels[~measured] = np.median(levels[measured])  # the stencils do not reach the edge
    return resample(levels, (0,) * grey.ndim, [1 / side for side in meter.cell], grey.shape)
