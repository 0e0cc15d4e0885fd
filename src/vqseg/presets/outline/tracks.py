"""Compare the solids that the 3-D network makes of several hints for one object.

The network is surest of large, plain objects, such as the whole brain around a clicked nucleus.
So a solid is also judged by the other solids, and by how well it fits the slices' sections.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqseg.presets.outline.readings import measure_overlap
from vqseg.presets.outline.solid_inputs import Section, SolidPrompt
from vqseg.presets.outline.window import LogitMap

_DISTRUST = 6  # how fast a section's weight falls with its doubt
_HINT_WEIGHT = 0.2  # of the doubt of a solid's own section, which decides between like solids


class Track(NamedTuple):
    """One solid, its prompt, and the passes that led to it."""

    found: LogitMap
    prompt: SolidPrompt
    passes: Sequence[LogitMap]


def choose_track(tracks: Sequence[Track]) -> Track:
    """Take the solid that is clearest, most like the others, and closest to the sections."""

    def merit(track: Track) -> float:
        found, section = track.found, track.prompt.section
        doubt = found.expected_error + (_HINT_WEIGHT * section.doubt if section else 0)
        return _agreements(found, tracks).mean() + _mean_fit(found, tracks) - doubt

    return max(tracks, key=merit)


def signs_of_solid_error(
    track: Track, tracks: Sequence[Track], shape: tuple[int, ...]
) -> np.ndarray:
    """Describe a solid by its prompt, its size, and how far all else agrees with it."""
    found, prompt, passes = track
    section, box, agreements = prompt.section, prompt.box, _agreements(found, tracks)
    errors = [
        found.expected_error,
        passes[0].expected_error,
        passes[-1].expected_error,
        *(1 - measure_overlap([found], [own]) for own in (passes[0], *passes[-2:])),
        1 - agreements.mean(),
        1 - agreements.min(),
        1 - _mean_fit(found, tracks),
        1 - _fit(found, section) if section else 0,
        section.doubt if section else 0,
        1 - (found.extent.size / box.size).min() if box else 0,
    ]
    signs = [
        box is not None,
        len(prompt.inside) > 0,
        len(prompt.outside) > 0,
        len(tracks) > 1,
        len(passes),
        np.log(found.area + 1),
        np.log(found.area / math.prod(shape) + 1e-4),
        np.log((found.area + 1) / (passes[0].area + 1)),
        found.area / found.extent.size.prod(),
    ]
    return np.concatenate([np.array(signs), np.log(np.clip(errors, 0, 1) + 0.01)], dtype=np.float32)


def _agreements(found: LogitMap, tracks: Sequence[Track]) -> np.ndarray:
    return np.array([measure_overlap([found], [own.found]) for own in tracks])


def _mean_fit(found: LogitMap, tracks: Sequence[Track]) -> float:
    """Average a solid's fit to the tracks' sections, of which the surer ones count more."""
    sections = [own.prompt.section for own in tracks if own.prompt.section]
    if not sections:
        return 1.0
    weights = [math.exp(-_DISTRUST * own.doubt) for own in sections]
    return float(np.average([_fit(found, own) for own in sections], weights=weights))


def _fit(found: LogitMap, section: Section) -> float:
    """Compute the Dice of a section with a solid's cut on the same slice."""
    shared = np.count_nonzero(found.at(section.voxels) > 0)
    return 2 * shared / (len(section.voxels) + found.cut(*section.plane).area)
