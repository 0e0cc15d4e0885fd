import numpy as np
import pytest

pytest.importorskip("torch")
from vqseg.presets.outline.trained.fine_tuning import _choose_elasticity
from vqseg.presets.outline.trained.learning import choose_model


def test_only_outlines_that_are_no_ellipses_are_bent():
    rows, columns = np.indices((120, 160)) - np.reshape([60, 80], (2, 1, 1))
    ellipse = np.hypot((rows + 0.4 * columns) / 25, columns / 60) < 1
    crescent = ellipse & (np.hypot(rows + 25, columns) > 30)
    amounts = [_choose_elasticity([(rows, 1 + mask)]) for mask in (ellipse, crescent, 0 * ellipse)]
    assert amounts == pytest.approx([0, 0.03, 0], abs=0.004)


@pytest.mark.parametrize(
    ("dices", "scans", "classes", "expected"),
    [
        ((0.80, 0.80, 0.80), 8, 2, "combined"),
        ((0.80, 0.81, 0.89), 8, 2, "quick"),
        ((0.80, 0.81, 0.91), 8, 2, "automatic"),
        ((0.80, 0.84, 0.00), 2, 3, "combined"),
        ((0.80, 0.84, 0.00), 8, 3, "quick"),
    ],
)
def test_a_model_on_its_own_must_be_clearly_better(dices, scans, classes, expected):
    kinds = "combined", "quick", "automatic"
    assert kinds[choose_model(kinds, dices, scans, classes)] == expected
