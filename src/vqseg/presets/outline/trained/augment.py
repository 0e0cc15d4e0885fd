"""Random changes to a labelled image, after which its labels still hold."""

import cv2
import numpy as np

from vqseg.imaging.shapes import blurred, polyline, smooth_noise


def random_warp(
    rng: np.random.Generator,
    grey: np.ndarray,
    labels: np.ndarray,
    scale: float,
    angle: float,
    stretch: float,
    elastic: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Both, zoomed by ``scale`` and turned by ``angle``, with the rest drawn at random.

    ``stretch`` is the spread of the log aspect ratio and the shear, and ``elastic`` that of a
    smooth displacement, as a share of the image. What was not in the image is black.
    """
    cosine, sine = np.cos(angle), np.sin(angle)
    aspect = np.exp(rng.normal(0, stretch / 2))
    matrix = scale * np.array([[cosine, -sine], [sine, cosine]])
    matrix = matrix @ [[aspect, rng.normal(0, stretch / 2)], [0, 1 / aspect]]
    size = np.array(grey.shape[::-1])
    width, height = np.maximum(abs(matrix) @ size / (abs(cosine) + abs(sine)), 8).astype(int)
    knots = (np.indices((6, 6))[::-1].transpose(1, 2, 0) - 2.5) / 4 * [width, height]
    sources = knots @ np.linalg.inv(matrix).T + (size - 1) / 2
    sources += elastic * size.min() * rng.normal(size=sources.shape)
    # The outer knots lie beyond the image, where interpolation would flatten out.
    margin = np.array([width, height]) // 4
    places = cv2.resize(sources.astype(np.float32), [width, height] + 2 * margin)
    places = np.ascontiguousarray(places[margin[1] : -margin[1], margin[0] : -margin[0]])
    if scale < 0.7:
        grey = cv2.GaussianBlur(grey, (0, 0), 0.4 / scale)
    return (
        cv2.remap(grey, places, None, cv2.INTER_LINEAR),
        cv2.remap(labels, places, None, cv2.INTER_NEAREST),
    )


def random_sector(
    rng: np.random.Generator, grey: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A linear probe's image and labels, fanned out as by a curved probe on a black screen."""
    height, width = grey.shape
    near, spread = height * rng.uniform(0.15, 0.9), rng.uniform(0.45, 0.75)
    top, side, bottom = height * rng.uniform(-0.05, 0.25, 3)
    down = np.arange(near * np.cos(spread) - top, near + height + bottom, dtype=np.float32)
    half = (near + height) * np.sin(spread) * rng.uniform(0.75, 1) + side
    across, down = np.meshgrid(np.arange(-half, half, dtype=np.float32), down)
    radius, angle = cv2.cartToPolar(across, down)
    columns = (0.5 - (angle - np.float32(np.pi / 2)) / np.float32(2 * spread)) * width
    rows = radius - np.float32(near)
    return (
        cv2.remap(grey, columns, rows, cv2.INTER_LINEAR),
        cv2.remap(labels, columns, rows, cv2.INTER_NEAREST),
    )


def random_echogenicity(rng: np.random.Generator, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An image in bytes whose object keeps its texture, but is fainter or of the other sign."""
    radius = np.sqrt(np.count_nonzero(mask) / np.pi)
    share = blurred(mask, radius * rng.uniform(0.04, 0.12))
    around = (blurred(mask, 0.3 * radius) > 0.02) & ~mask
    contrast = grey[around].mean() - grey[mask].mean() if around.any() else 0
    grain = _grain(rng, grey.shape)
    change = contrast * rng.choice([rng.uniform(0.3, 0.8), rng.uniform(1.2, 2)])
    return (grey + share * change * (1 + rng.uniform(0, 0.2) * grain)).clip(0, 255).astype(np.uint8)


def random_speckle(rng: np.random.Generator, grey: np.ndarray) -> np.ndarray:
    """An image in bytes as a coarser scanner would show it: blurred, hazy and with new speckle."""
    values = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), rng.uniform(1, 2.5), sigmaY=1)
    values += rng.uniform(0, 0.5) * (blurred(values, 20) - values).clip(0) * (grey > 0)
    grain = _grain(rng, grey.shape, 2.8)
    return (values + rng.uniform(0.4, 1.5) * np.sqrt(values) * grain).clip(0, 255).astype(np.uint8)


def random_contrast(rng: np.random.Generator, grey: np.ndarray, strength: float = 1) -> np.ndarray:
    """An image in bytes, with another grey curve, gain field, sharpness and noise."""
    black = strength * rng.uniform(0, 0.12) * (rng.random() < 0.3)
    curve = (np.linspace(0, 1, 256) - black).clip(0) ** np.exp(strength * rng.normal(-0.05, 0.35))
    values = cv2.LUT(grey, (255 * curve / curve[-1]).astype(np.float32))
    if rng.random() < 0.5:
        values *= 1 + 0.15 * strength * smooth_noise(rng, grey.shape, max(grey.shape) / 2)
    if rng.random() < 0.3 * strength:
        values += rng.uniform(-1, 1) * (blurred(values, rng.uniform(0.7, 2)) - values)
    if rng.random() < 0.25 * strength:
        grain = _grain(rng, grey.shape)
        values += rng.uniform(0.2, 1.4) * np.sqrt(values.clip(0)) * grain
    return values.clip(0, 255)


def add_calipers(rng: np.random.Generator, grey: np.ndarray, mask: np.ndarray) -> None:
    """Draw a sonographer's crosses and dotted lines across an object, or anywhere."""
    points = cv2.findNonZero(mask.view(np.uint8)).reshape(-1, 2)[::3] @ [1, 1j]
    direction, arm = np.exp(1j * rng.uniform(0, 7)), rng.uniform(2, 5)
    offset = (rng.random() < 0.2) * complex(*rng.normal(0, 40, 2))
    lines: list[np.ndarray] = []
    for turn in (1, 1j)[: rng.integers(1, 3)]:
        along = (points * np.conj(direction * turn)).real
        ends = points[[along.argmin(), along.argmax()]] + offset + rng.normal(size=(2, 2)) @ [1, 1j]
        slant = arm * rng.choice([1, 0.7 + 0.7j])
        lines += [end + slant * bar * np.array([-1, 1]) for end in ends for bar in (1, 1j)]
        if rng.random() < 0.5:
            lines += list(
                np.linspace(ends[0], ends[1], 2 + int(abs(ends[0] - ends[1]) / 6))[:, np.newaxis]
            )
    grey[polyline(grey.shape, lines, 1)] = rng.uniform(150, 255)


def _grain(rng: np.random.Generator, shape: tuple[int, ...], coarsest: float = 3) -> np.ndarray:
    """Noise like speckle, in grains of up to ``coarsest`` pixels that are wider than deep."""
    return smooth_noise(rng, shape, rng.uniform(1.2, coarsest), rng.uniform(1, 2.5))
