"""Whatever is painted, on whatever shape, the result keeps its promises."""

import numpy as np
import pytest

import vqseg


@pytest.mark.parametrize("seed", range(24))
def test_random_prompts_on_odd_shapes(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(
        rng.choice([5, 9, 30, 70], 3) if seed % 6 == 0 else rng.choice([2, 7, 40, 300], 2)
    )
    image = rng.choice(
        [rng.rayleigh(size=shape), rng.random(shape) > 0.98, 1e20 * rng.random(shape)]
    )
    image.flat[0], image.flat[-1] = 0, 1
    strokes = np.zeros(shape, np.uint16)
    for value in rng.choice([1, 2, 3, 900], rng.integers(1, 5)):
        low = rng.integers(0, shape)
        high = low + 1 + (rng.random(len(shape)) ** 3 * shape).astype(int)
        if len(shape) == 3:
            high[seed // 6 % 3] = low[seed // 6 % 3] + 1
        strokes[tuple(map(slice, low, high))] = value
    box = (0, 1, *rng.integers(2, 320, 2)) if seed % 3 == 1 else None
    result = vqseg.segment(image, "ultrasound", scribbles=strokes, box=box)
    labels, chances = result.labels.array, result.probabilities.array
    assert (labels == strokes)[strokes > 0].all()
    assert {*np.unique(labels), result.background} <= set(result.classes)
    np.testing.assert_allclose(chances.sum(axis=0), 1, atol=1e-4)
    assert 0 <= result.checks["doubt"] <= 1
