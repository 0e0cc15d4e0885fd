"""Further random changes to a labelled image, for training the shipped outline network."""

import cv2
import numpy as np

from recipes.shapes import polyline
from vqseg.presets.outline.trained.augment import blur_quickly, random_grain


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


def random_screen(
    rng: np.random.Generator, grey: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask amid a screen's black or grey margins."""
    margins = (rng.uniform(-0.05, 0.22, (2, 2)).clip(0) * np.array(grey.shape)[:, None]).astype(int)
    level = rng.choice([0, rng.integers(70)])
    return np.pad(grey, margins, constant_values=level), np.pad(mask, margins)


def random_echogenicity(rng: np.random.Generator, grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An image in bytes whose object keeps its texture, but is fainter or of the other sign."""
    radius = np.sqrt(np.count_nonzero(mask) / np.pi)
    share = blur_quickly(mask, radius * rng.uniform(0.04, 0.12))
    around = (blur_quickly(mask, 0.3 * radius) > 0.02) & ~mask
    contrast = grey[around].mean() - grey[mask].mean() if around.any() else 0
    grain = random_grain(rng, grey.shape)
    change = contrast * rng.choice([rng.uniform(0.3, 0.8), rng.uniform(1.2, 2)])
    return (grey + share * change * (1 + rng.uniform(0, 0.2) * grain)).clip(0, 255).astype(np.uint8)


def random_speckle(rng: np.random.Generator, grey: np.ndarray) -> np.ndarray:
    """An image in bytes as a coarser scanner would show it: blurred, hazy and with new speckle."""
    values = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), rng.uniform(1, 2.5), sigmaY=1)
    values += rng.uniform(0, 0.5) * (blur_quickly(values, 20) - values).clip(0) * (grey > 0)
    grain = random_grain(rng, grey.shape, 2.8)
    return (values + rng.uniform(0.4, 1.5) * np.sqrt(values) * grain).clip(0, 255).astype(np.uint8)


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
