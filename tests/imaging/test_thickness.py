import numpy as np
import pytest

from vqseg.imaging.filters import block_means
from vqseg.imaging.thickness import project_thickness

FINE = 3
X, Y, Z = (np.indices((40 * FINE,) * 3, np.float32, sparse=True)[n] / FINE - 19.7 for n in range(3))


def measure(distance, thickness):
    """Measure the layer within ``thickness`` of the surface where ``distance`` is 0."""
    distance = np.broadcast_to(distance, (40 * FINE,) * 3)
    white, tissue = (
        block_means(np.clip(0.5 + FINE * (level - distance), 0, 1), FINE)
        for level in (0, thickness)
    )
    middle = (slice(6, -6),) * 3
    found, layer = project_thickness(white, tissue)[middle], (tissue - white)[middle]
    return layer.sum() / (layer / found.clip(0.5)).sum(), found[layer > 0.5]


def gyri(thickness, gap):
    """Give the distance from tilted white blades with round crowns, across sulci of this gap."""
    period, across, along = 3 + 2 * thickness + gap, 0.94 * X + 0.34 * Y + 0.1 * Z, Z - 0.1 * X
    across = np.abs(across / 1.005 % period - period / 2)
    return np.hypot(across, np.maximum(along - 6, 0)) - 1.5


@pytest.mark.parametrize("thickness", [1.5, 2.3, 2.5, 4.0])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_shell_around_or_within_a_ball(thickness, sign):
    mean, each = measure(sign * (np.sqrt(X**2 + Y**2 + Z**2) - 10), thickness)
    assert mean == pytest.approx(thickness, abs=0.08)
    assert each.std() < 0.08


@pytest.mark.parametrize("gap", [0, 0.4, 1, 3])
@pytest.mark.parametrize("thickness", [2, 3])
def test_closed_narrow_and_open_sulci_read_alike(thickness, gap):
    mean, each = measure(gyri(thickness, gap), thickness)
    assert mean == pytest.approx(thickness, abs=0.1)
    assert np.quantile(np.abs(each - thickness), 0.95) < 0.25


@pytest.mark.parametrize("gap", [0, 0.5, 2])
def test_thinning_is_read_at_its_size_even_where_it_hardly_opens_a_sulcus(gap):
    distance = gyri(2.6, gap)
    assert measure(distance, 2.6)[0] - measure(distance, 2.4)[0] == pytest.approx(0.2, abs=0.04)


def test_without_white_matter_there_is_no_thickness():
    assert not project_thickness(np.zeros((5, 5, 5)), np.ones((5, 5, 5))).any()


def test_a_bank_beyond_a_narrow_sulcus_is_not_counted_though_it_has_no_white_matter():
    depth = np.broadcast_to(0.94 * X + 0.34 * Y, (40 * FINE,) * 3)
    white, tissue = (block_means(part, FINE) for part in (depth < 0, np.abs(depth - 3) > 0.5))
    assert project_thickness(white, tissue)[10:30, 10:30].mean() == pytest.approx(2.5, abs=0.4)
