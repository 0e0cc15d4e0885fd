import numpy as np
import pytest

from recipes.outline.objects import object_phantom
from recipes.outline.strokes import INSIDE_STYLES, OUTSIDE_STYLES, Sketcher
from vqseg.phantoms.loop import loop_phantom


@pytest.mark.parametrize("seed", range(6))
def test_every_style_stays_on_its_own_side(rng, seed):
    mask = object_phantom(seed).truth.array > 0
    sketcher = Sketcher(mask)
    for inside in INSIDE_STYLES:
        for outside in OUTSIDE_STYLES:
            strokes = sketcher.draw(rng, inside, outside)
            assert (strokes == 2).any()
            assert mask[strokes == 2].all()
            assert not mask[strokes == 1].any()
    assert (sketcher.draw(rng, "line", "ring") == 1).any()


def test_a_correction_lands_in_the_largest_error(rng):
    mask = np.pad(np.ones((40, 40), bool), 30)
    found = mask.copy()
    found[30:70, 70:85] = True
    found[30:33] = False
    added = Sketcher(mask).correct(np.zeros(mask.shape, np.uint8), found, rng)
    assert added.max() == 1
    assert (found & ~mask)[added == 1].all()


def test_the_loop_has_its_contrast_fresh_speckle_and_motion():
    phantom = loop_phantom(frames=14, shape=(300, 400))
    first, again, later = (phantom.image.grey(frame).astype(float) for frame in (0, 0, 1))
    lesion = phantom.truth.array == 2
    power = np.mean(first[lesion[0]] ** 2) / np.mean(first[~lesion[0]] ** 2)
    assert 10 * np.log10(power) == pytest.approx(-6, abs=1)
    assert (first == again).all()
    assert abs(np.corrcoef(first[:80].ravel(), later[:80].ravel())[0, 1]) < 0.15
    assert (lesion[0] & lesion[13]).sum() < 0.3 * lesion[0].sum()
