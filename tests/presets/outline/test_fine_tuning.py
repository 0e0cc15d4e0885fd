import numpy as np
import pytest

pytest.importorskip("torch")
from vqseg.presets.outline.trained.fine_tuning import _choose_elasticity


def test_only_outlines_that_are_no_ellipses_are_bent():
    rows, columns = np.indices((120, 160)) - np.reshape([60, 80], (2, 1, 1))
    ellipse = np.hypot((rows + 0.4 * columns) / 25, columns / 60) < 1
    crescent = ellipse & (np.hypot(rows + 25, columns) > 30)
    amounts = [_choose_elasticity([(rows, 1 + mask)]) for mask in (ellipse, crescent, 0 * ellipse)]
    assert amounts == pytest.approx([0, 0.03, 0], abs=0.004)
