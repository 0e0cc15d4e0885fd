import numpy as np
import pytest

from vqseg.imaging.bias import BiasField
from vqseg.imaging.masker import Masker

POSITIONS = (slice(0, None, 2),) * 3


@pytest.fixture
def shaded():
    """A ball 160 mm wide, and a log-field whose mean over the ball's lattice is 0."""
    x, y, z = np.ix_(*[np.linspace(-1, 1, 60)] * 3)
    mask, field = x**2 + y**2 + z**2 < 1, 0.2 * x - 0.15 * y * z + 0.1 * np.cos(2 * z)
    lattice = Masker.of_volume(mask[POSITIONS], np.full(3, 5.3))
    field -= field[POSITIONS][lattice.mask].mean()
    return BiasField(mask.shape, lattice, POSITIONS), mask, field


def test_a_fitted_field_is_divided_out_between_the_lattice_too(shaded):
    bias, mask, field = shaded
    logs = field[POSITIONS][mask[POSITIONS]]
    volume = (100 * np.exp(field)).astype(np.float32)
    bias.remove(volume, bias.fit(logs + 5, np.ones(len(logs)), 1e-6))
    np.testing.assert_allclose(volume[mask], 100, rtol=0.01)


def test_pairs_tell_a_large_area_of_another_tissue_from_shading(shaded, rng):
    bias, mask, field = shaded
    tissue = np.log(np.where(np.arange(60) < 20, 0.7, 1))
    logs = (field + tissue + rng.normal(0, 0.01, mask.shape))[POSITIONS][mask[POSITIONS]]
    found = bias.at_lattice(bias.from_pairs(logs, np.ones(len(logs))))
    assert np.std(found - field[POSITIONS][mask[POSITIONS]]) < 0.01
