import numpy as np
import pytest
from scipy import ndimage

from vqseg import InputError
from vqseg.phantoms.speckle import OUTLINES, lesion_phantom, region_phantom, speckle


def pooled(seeds=12, **options):
    phantoms = [lesion_phantom(seed, **options) for seed in range(seeds)]
    return np.array([p.image.array for p in phantoms], float), phantoms[0].truth.array == 2


def test_the_default_reproduces_the_papers_baselines():
    images, lesion = pooled(60)
    l2_mean = ndimage.uniform_filter(images**2, (1, 7, 7))
    detected = l2_mean[:, lesion] > np.quantile(l2_mean[:, ~lesion], 1 - 0.1506)
    assert detected.mean() == pytest.approx(0.4239, abs=0.025)
    assert np.sqrt(np.mean(images[:, ~lesion] ** 2) / 2) == pytest.approx(12.1, rel=0.02)
    assert lesion.sum() == pytest.approx(np.pi * 64**2, rel=0.01)


@pytest.mark.parametrize(("contrast", "ratio"), [("bright", 1.66), ("dark", 1 / 1.66), (-6, 0.251)])
def test_contrast_is_a_ratio_of_powers(contrast, ratio):
    images, lesion = pooled(contrast=contrast)
    measured = np.mean(images[:, lesion] ** 2) / np.mean(images[:, ~lesion] ** 2)
    assert measured == pytest.approx(ratio, rel=0.1)


def test_no_contrast_means_no_lesion():
    assert (lesion_phantom(contrast="none").truth.array == 1).all()


def test_speckle_is_as_strong_at_the_border_as_inside(rng):
    envelope = speckle(np.full((8, 20000), 3.0), rng)
    assert np.mean(envelope[0] ** 2) == pytest.approx(2 * 3**2, rel=0.06)


def test_log_compression_has_the_spread_of_log_rayleigh():
    images, _ = pooled(3, contrast="none", display="log")
    assert images.std() * 50 / 255 == pytest.approx(5.57, rel=0.04)


def test_signal_dependent_noise_has_a_variance_in_proportion_to_the_mean():
    truth = np.repeat([[1], [2]], 200, axis=0).repeat(400, axis=1)
    grey = region_phantom(truth, [0, 6], blur=0.5, display="signal-dependent").image.array
    for half in np.split(grey.astype(float), 2):
        assert half.var() / half.mean() == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("outline", OUTLINES)
def test_each_outline_works_in_a_volume(outline):
    phantom = lesion_phantom(outline=outline, shape=(24, 32, 40), blur=1)
    assert phantom.image.array.shape == (24, 32, 40)
    assert phantom.truth.array[12, 16, 20] == 2
    assert phantom.truth.array[0, 0, 0] == 1


def test_the_seed_fixes_the_image():
    first, again, other = (lesion_phantom(seed).image.array for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("option", ["contrast", "outline", "display"])
def test_an_unknown_choice_is_named(option):
    with pytest.raises(InputError, match=f"{option} 'odd'"):
        lesion_phantom(**{option: "odd"})
