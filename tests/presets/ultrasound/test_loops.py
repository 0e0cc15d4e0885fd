"""Objects followed through loops."""


import numpy as np
import pytest

import vqseg
from vqseg.analysis.overlap import dice
from vqseg.phantoms.loop import loop_phantom
from vqseg.phantoms.speckle import speckle
from vqseg.phantoms.strokes import Sketcher

SHAPE = (240, 320)


def oval(row, column, height, width=None):
    rows, columns = np.indices(SHAPE)
    return ((rows - row) / height) ** 2 + ((columns - column) / (width or height)) ** 2 < 1


def ring(row, column, radius):
    return oval(row, column, radius + 2) & ~oval(row, column, radius)


def scan(decibels, seed=0):
    return 40 * speckle(10 ** (decibels / 20), np.random.default_rng(seed), (1, 1.5))


def painted(*strokes):
    """From (value, region) pairs."""
    scribbles = np.zeros(SHAPE, np.uint16)
    for value, region in strokes:
        scribbles[region] = value
    return scribbles


def labels_of(image, scribbles, **options):
    return vqseg.segment(image, "ultrasound", scribbles=scribbles, **options).labels.array


LESION, LINE, AROUND = oval(120, 150, 40, 55), oval(120, 150, 2, 25), ring(120, 150, 85)
IMAGE, STROKES = scan(-8.0 * LESION), painted((2, LINE), (1, AROUND))


def followed(frames, strokes):
    scribbles = np.zeros((len(frames), *SHAPE), np.uint16)
    for frame, scribble in strokes.items():
        scribbles[frame] = scribble
    image = vqseg.Image.from_array(np.stack(frames), frame_axis=0)
    return vqseg.segment(image, "ultrasound", scribbles=scribbles)


@pytest.mark.parametrize("key", [0, 12])
def test_a_moving_lesion_is_followed_both_ways(rng, key):
    phantom = loop_phantom(frames=24, shape=SHAPE, contrast=-10)
    truth = phantom.truth.array == 2
    result = followed(phantom.image.array, {key: Sketcher(truth[key]).draw(rng, "line", "arcs")})
    assert np.mean(list(map(dice, result.labels.array == 2, truth))) > 0.9
    assert dice(result.probabilities.stack[5][1] > 0.5, result.labels.stack[5] == 2) > 0.99


def test_a_still_lesion_does_not_flicker():
    labels = followed([scan(-8.0 * LESION, seed) for seed in range(10)], {0: STROKES}).labels.array
    assert min(map(dice, labels[1:] == 2, labels[:-1] == 2)) > 0.96
    labels = followed([IMAGE] * 10, {0: STROKES}).labels.array
    assert dice(labels[0] == 2, labels[-1] == 2) > 0.998


def test_a_later_stroke_corrects_its_frame_and_those_after():
    cut = oval(120, 190, 22, 3)
    frames = [scan(-8.0 * LESION, seed) for seed in range(8)]
    labels = followed(frames, {0: STROKES, 3: painted((1, cut))}).labels.array
    assert (labels[2][cut] == 2).mean() > 0.9
    assert (labels[7][cut] == 1).mean() > 0.8
    assert dice(labels[7][:, :170] == 2, LESION[:, :170]) > 0.93


def test_a_lost_object_is_reported_and_new_strokes_replace_it():
    before, after = oval(60, 60, 25), oval(170, 250, 35)
    frames = [scan(-10.0 * (before if n < 3 else after), n) for n in range(8)]
    strokes = {
        0: painted((2, oval(60, 60, 2, 12)), (1, ring(60, 60, 45))),
        5: painted((2, oval(170, 250, 2, 15)), (1, ring(170, 250, 55))),
    }
    result = followed(frames, strokes)
    assert "first in frame 3" in result.notes[0]
    assert dice(result.labels.array[7] == 2, after) > 0.92
