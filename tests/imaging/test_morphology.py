import numpy as np
import pytest
from scipy import ndimage

from vqseg.imaging.morphology import components, dilate


@pytest.mark.parametrize("shape", [(30, 41), (9, 12, 11)])
@pytest.mark.parametrize("radius", [0, 1, 2, 5])
def test_dilation_is_by_a_box(rng, shape, radius):
    region = rng.random(shape) < 0.005
    assert np.array_equal(dilate(region, radius), ndimage.maximum_filter(region, 2 * radius + 1))


@pytest.mark.parametrize(("shape", "share"), [((30, 41), 0.35), ((9, 12, 11), 0.08), ((4, 4), 0)])
def test_components_are_scipys(rng, shape, share):
    region = rng.random(shape) < share
    expected, count = ndimage.label(region, np.ones((3,) * len(shape)))
    numbers, found = components(region)
    assert found == count == numbers.max()
    assert np.array_equal(numbers > 0, region)
    assert len(set(zip(numbers[region], expected[region], strict=True))) == count
