import numpy as np
import pytest

from vqseg.phantoms.speckle import lesion_phantom
from vqseg.presets.ultrasound.speckle import LevelEstimator, describe_speckle


def described(grey):
    return describe_speckle(grey, np.ones(grey.shape, bool))


@pytest.mark.parametrize("blur", [(1, 1.5), (2, 3), (4, 2)])
@pytest.mark.parametrize(
    ("display", "power", "kind"),
    [
        ("envelope", 1, "envelope"), ("envelope", 2, "power"), ("envelope", 0.5, "processed"),
        ("log", 1, "log"), ("signal-dependent", 1, "processed"),
    ],
)  # fmt: skip
def test_display_and_grain_are_recognised(display, power, kind, blur):
    grey = lesion_phantom(contrast=-9, display=display, blur=blur).image.array ** float(power)
    speckle = described(grey)
    assert speckle.display.kind == kind
    assert speckle.is_uniform
    np.testing.assert_allclose(speckle.grain, blur, rtol=0.2)


def test_log_compression_is_undone():
    display = described(lesion_phantom(display="log").image.array).display
    assert display.gain == pytest.approx(255 / 50 * 10 / np.log(10), rel=0.06)


def test_the_blend_is_steadier_than_the_l2_mean_and_as_true():
    grey = lesion_phantom(contrast=0, shape=(640, 640)).image.array
    speckle = described(grey)
    estimator = LevelEstimator(grey, np.ones(grey.shape, bool), (1, 1), speckle)
    assert estimator.cell == (4, 4)
    levels = estimator.levels(grey)[5:-5, 5:-5]
    blended = levels.reshape(15, 10, 15, 10).mean(axis=(1, 3))
    plain = np.log(np.square(grey[20:-20, 20:-20] * 1.0).reshape(15, 40, 15, 40).mean(axis=(1, 3)))
    assert blended.var() < 0.65 * plain.var()
    assert estimator.variance == pytest.approx(100 * blended.var(), rel=0.35)
    assert speckle.display.grey(levels.mean()) == pytest.approx(12.1 * np.sqrt(2), rel=0.04)
