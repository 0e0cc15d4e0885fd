"""The cortex's two borders, as fractions that follow the image in proportion.

The tissues' own fractions lean towards pure tissue, which exaggerates a change in a narrow sulcus.
The scanner's blur does the opposite, as it hides thin white blades and mixes the two borders. So
thickness is measured in a sharpened T1-weighted signal, with CSF at 0 and white matter at 1.
"""

import numpy as np
from scipy import ndimage

from vqseg.imaging.filters import gaussian
from vqseg.imaging.masker import Masker
from vqseg.imaging.resample import resample_array
from vqseg.presets.brain import GREY, WHITE
from vqseg.presets.brain.anatomy import Anatomy

_USUAL_GREY = 0.55  # for a scan with no T1-weighted channel
_OUTLIER = 0.25  # a signal so far from its tissues' is a vessel's, or fat's
_NOISE_BLUR = 0.5  # mm
_DETAIL = (0.8, 1.0)  # mm: the difference of these Gaussians is added
_NEIGHBOURHOOD = 2.5  # cells, over which white matter's signal is averaged
_FAINT = 0.01  # the weight of the whole brain's mean in that average


def find_borders(anatomy: Anatomy, is_white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each voxel's fraction within the white surface, and within the pial surface.

    ``is_white`` marks the cerebral white matter, roughly. All three are flat.
    """
    signal, grey = _denoise(anatomy)
    fine, coarse = (_blur_within(anatomy.masker, signal, sigma) for sigma in _DETAIL)
    signal += fine - coarse
    contrast = np.maximum(_average_white(anatomy, signal, is_white) - grey, (1 - grey) / 2)
    return np.clip((signal - grey) / contrast, 0, 1), np.clip(signal / grey, 0, 1)


def _denoise(anatomy: Anatomy) -> tuple[np.ndarray, float]:
    """Predict the signal from the tissues, and add the smoothed residual. Give grey's level too."""
    channels, fractions = anatomy.channels, anatomy.fractions
    if channels.t1 is None:
        return _USUAL_GREY * fractions[GREY] + fractions[WHITE], _USUAL_GREY
    fluid, grey, white = channels.pure[:, channels.t1].tolist()
    grey = (grey - fluid) / (white - fluid)
    predicted = grey * fractions[GREY] + fractions[WHITE]
    residual = channels.values[channels.t1] + 1 - predicted
    residual *= np.abs(residual) < _OUTLIER
    if anatomy.lesions is not None:
        residual[anatomy.lesions] = 0
    return predicted + _blur_within(anatomy.masker, residual, _NOISE_BLUR), grey


def _blur_within(masker: Masker, values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur by normalised convolution, so that the mask's own edge makes no border."""
    return masker.blur(masker.to_box(values), sigma)[masker.mask] / masker.depth(sigma)


def _average_white(anatomy: Anatomy, signal: np.ndarray, is_white: np.ndarray) -> np.ndarray:
    """Average the signal of nearby white matter, which is darker in the gyri than beneath them."""
    assert anatomy.recognition
    masker, cells = anatomy.masker, anatomy.recognition.posteriors.cells
    inner = ndimage.binary_erosion(masker.to_box(is_white))
    sums, counts = (
        gaussian(resample_array(part, masker.box_grid, cells), _NEIGHBOURHOOD)
        for part in (masker.to_box(signal) * inner, inner)
    )
    overall = sums.sum() / (counts.sum() + 1e-9)
    return masker.resample((sums + _FAINT * overall) / (counts + _FAINT), cells)
