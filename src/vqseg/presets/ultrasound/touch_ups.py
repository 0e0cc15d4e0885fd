"""Object strokes that only touch up an outline.

The networks expect strokes to lie well inside an object, and would push the border away from one
that runs along it. Such a stroke takes in its own cells, and moves nothing else.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.features.morphology import components
from vqseg.kernels.contours import distance_to
from vqseg.presets.ultrasound.outline import Estimate, Scene, View, first_window, outline_plane

_NEAR = 3  # cells, on either side of the outline


def touched_up(scene: Scene, stages: Sequence[GRBF]) -> list[Estimate] | None:
    """The largest stroke's outline, if there are other object strokes and all are on its border."""
    window = first_window(scene)
    strokes, count = components(window.mark(scene.inside))
    if count == 1:
        return None
    owners = strokes.ravel()[window.cells_of(scene.inside)]
    is_main = owners == np.bincount(owners).argmax()
    found = outline_plane(replace(scene, inside=scene.inside[:, is_main]), stages)[0]
    window, region = found.window, found.odds > 0
    near = np.maximum(distance_to(region, _NEAR + 1), distance_to(~region, _NEAR + 1)) <= _NEAR
    cells = window.cells_of(scene.inside[:, ~is_main])
    if not ((cells >= 0) & near.ravel()[cells]).all():
        return None
    seeds = window.mark(scene.inside), window.mark(scene.outside)
    return View(window, window.view(scene.grey), scene.inside, seeds, None).objects(found.odds)
