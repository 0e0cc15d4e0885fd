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


@pytest.mark.filterwarnings("ignore:Check this result", "error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_in_random_channels(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([2, 9, 40], 3) if seed % 3 == 0 else rng.choice([3, 12, 200], 2)
    channels = rng.random((rng.choice([1, 2, 8]), *shape)) ** rng.choice([1, 40])
    channels[1:2] = 7  # a constant one
    channels = rng.choice([1e-9, 1, 1e15]) * channels if seed % 2 else (255 * channels).astype("u1")
    low = rng.integers(0, shape)
    corners = np.tile(low, (3, 1))
    corners[:, -2:] += [[-5, 0], [4, 30], [9, -3]]
    shapes = [
        {"click": rng.integers(0, shape, (rng.integers(1, 4), len(shape)))},
        {"box": (*(low - 2), *(low + rng.integers(1, 50, len(shape))))},
        {"polygon": corners},
    ]
    prompts = shapes[seed // 3 % 3] | shapes[rng.integers(3)]
    image = vqseg.Image.from_array(channels, channel_axis=0, spacing=rng.choice([1, 5], len(shape)))
    result = vqseg.segment(image, "outline", **prompts)
    assert set(np.unique(result.labels.array)) <= {1, 2}
    assert all(result.labels.array[tuple(click)] == 2 for click in prompts.get("click", ()))
    np.testing.assert_allclose(result.probabilities.array.sum(axis=0), 1, atol=1e-4)
    assert 0 <= result.checks["doubt"] <= 1
