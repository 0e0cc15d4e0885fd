"""Morphology, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage

from vqseg.imaging import morphology

SHAPES = [(23, 31), (9, 14, 11)]


def random_mask(shape, density, seed=0):
    """Make a mask that is not in C order, as those of NIfTI files are not."""
    return (np.random.default_rng(seed).random(shape[::-1]) < density).T


def structure(ndim, diagonal):
    return ndimage.generate_binary_structure(ndim, ndim if diagonal else 1)


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_components(shape, diagonal):
    mask, seeds = random_mask(shape, 0.5 / len(shape) ** 1.3), random_mask(shape, 0.1, seed=1)
    expected, count = ndimage.label(mask, structure(len(shape), diagonal))
    labels, found = morphology.components(mask, diagonal=diagonal)
    assert found == count == len(set(zip(labels[mask], expected[mask], strict=True)))

    largest = morphology.largest_component(mask, diagonal=diagonal)
    assert largest.sum() == np.bincount(expected[mask]).max()
    assert len(np.unique(expected[largest])) == 1

    seeded = morphology.seeded_components(mask, seeds, diagonal=diagonal)
    np.testing.assert_array_equal(seeded, mask & np.isin(expected, expected[seeds]))


@pytest.mark.parametrize("shape", SHAPES)
def test_holes_are_filled(shape):
    mask = random_mask(shape, 0.7)
    np.testing.assert_array_equal(morphology.fill_holes(mask), ndimage.binary_fill_holes(mask))


@pytest.mark.parametrize("radius", [0, 1, 4, (2, 0, 1)])
@pytest.mark.parametrize("shape", SHAPES)
def test_dilation_and_erosion(shape, radius):
    radii = np.resize(radius, len(shape))
    mask, box = random_mask(shape, 0.005), np.ones(2 * radii + 1)
    expected = ndimage.binary_dilation(mask, box)
    np.testing.assert_array_equal(morphology.dilate(mask, radii), expected)
    np.testing.assert_array_equal(morphology.erode(~mask, radii), ~expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_bounding_box(shape):
    mask = random_mask(shape, 0.004)
    assert morphology.bounding_box(mask) == ndimage.find_objects(mask.view(np.uint8))[0]
    wider = morphology.dilate(mask, 3).view(np.uint8)
    assert morphology.bounding_box(mask, 3) == ndimage.find_objects(wider)[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_distances(shape):
    mask, spacing = random_mask(shape, 0.01), (0.5, 2, 1)[: len(shape)]
    exact = ndimage.distance_transform_edt(~mask)
    np.testing.assert_allclose(morphology.distance_to(mask), exact, rtol=0.02)
    in_mm = ndimage.distance_transform_edt(~mask, spacing)
    np.testing.assert_allclose(morphology.distance_to(mask, spacing), in_mm, rtol=1e-6)


def test_the_signed_distance_is_zero_between_pixels():
    mask = np.arange(6) >= np.full((3, 1), 2)
    assert morphology.signed_distance(mask)[1].tolist() == [1.5, 0.5, -0.5, -1.5, -2.5, -3.5]


@pytest.mark.parametrize("shape", SHAPES)
def test_an_empty_mask(shape):
    empty = np.zeros(shape, bool)
    assert not morphology.largest_component(empty).any()
    assert not morphology.seeded_components(empty, ~empty).any()
    assert morphology.bounding_box(empty, 2) == (slice(0, 0),) * len(shape)
    assert morphology.distance_to(empty).min() == 1e4
