"""Random outlines, from which simulated scans are made."""

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to, signed_distance
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise

Shape = tuple[int, ...]


def depth_in(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one that is not in ``mask``."""
    return distance_to(~mask)


def polygon(shape: Shape, corners: np.ndarray) -> np.ndarray:
    """The pixels within ``corners``, which are complex: column + i × row."""
    mask = np.zeros(shape, np.uint8)
    cv2.fillPoly(mask, [_fixed_point(corners)], 1, shift=4)
    return mask.view(bool)


def polyline(shape: Shape, lines: list[np.ndarray], width: float) -> np.ndarray:
    """The pixels under a pen that is drawn along each of ``lines`` of complex points."""
    mask = np.zeros(shape, np.uint8)
    paths = [_fixed_point(np.append(line, line[-1])) for line in lines if len(line)]
    cv2.polylines(mask, paths, False, 1, max(round(width), 1), shift=4)
    return mask.view(bool)


def wiggle(rng: np.random.Generator, count: int, orders: int, decay: float = 1) -> np.ndarray:
    """A periodic random curve of ``count`` values, with harmonics from the second on."""
    order = np.arange(2, orders + 2)
    phases = np.outer(np.linspace(0, 2 * np.pi, count), order) + rng.uniform(0, 7, orders)
    return np.cos(phases) @ (rng.normal(size=orders) / order**decay)


def blob_outline(rng: np.random.Generator, radius: float, longest: float = 3) -> np.ndarray:
    """A closed curve around 0: round, square, tapered, bent, lobed or spiky."""
    turn = np.exp(1j * np.linspace(0, 2 * np.pi, 120))
    power = rng.choice([2, 2, 2, 2, 2.5, 1.5, 3.5])
    curve = turn / (abs(turn.real) ** power + abs(turn.imag) ** power) ** (1 / power)
    roughness = rng.choice([0, 0.06, 0.12, 0.2, 0.3])
    curve *= np.exp(roughness * wiggle(rng, 120, rng.choice([3, 5, 9, 18]), rng.uniform(0.9, 1.4)))
    stretch = np.sqrt(min(1 + rng.exponential(0.22 * longest), 2 * longest))
    along, across = curve.real, curve.imag
    across = across * np.exp(along * rng.normal(0, 0.2)) / stretch
    across += (rng.random() < 0.25) * rng.normal(0, 0.3 * stretch) * (along**2 - 0.3)
    angle = rng.normal(0, 0.4) if rng.random() < 0.5 else rng.uniform(0, 7)
    return radius * (along * stretch + 1j * across) * np.exp(1j * angle)


def random_mask(
    rng: np.random.Generator, shape: Shape, radius: float, centre: complex
) -> np.ndarray:
    """One object of any form, in one piece and with no holes."""
    forms = [_blob, _cluster, _crescent, tube, _layer, _angular, _ragged]
    form = forms[rng.choice(len(forms), p=[0.6, 0.08, 0.06, 0.1, 0.05, 0.06, 0.05])]
    return largest_part(form(rng, shape, radius, centre) | polyline(shape, [np.array([centre])], 3))


def random_mass(
    rng: np.random.Generator, shape: Shape, radius: float, centre: complex
) -> np.ndarray:
    """One mass of any form, and most often with an irregular margin."""
    forms = [random_mask, _spiculated, _cluster, _ragged]
    form = forms[rng.choice(len(forms), p=[0.4, 0.25, 0.15, 0.2])]
    return largest_part(form(rng, shape, radius, centre) | polyline(shape, [np.array([centre])], 3))


def largest_part(mask: np.ndarray) -> np.ndarray:
    """The largest piece of a mask that is not empty, with its holes filled."""
    outlines = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    part = np.zeros(mask.shape, np.uint8)
    cv2.drawContours(part, [max(outlines, key=cv2.contourArea)], 0, 1, cv2.FILLED)
    return part.view(bool)


def _fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(16 * np.column_stack([points.real, points.imag])).astype(np.int32)


def _blob(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    return polygon(shape, centre + blob_outline(rng, radius))


def _cluster(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    places = centre + 0.45 * radius * rng.normal(size=(rng.integers(2, 6), 2)) @ [1, 1j]
    lobes = sum(_blob(rng, shape, radius * rng.uniform(0.4, 0.8), place) for place in places)
    return blur_quickly(np.asarray(lobes) > 0, 0.08 * radius) > 0.5


def _spiculated(
    rng: np.random.Generator, shape: Shape, radius: float, centre: complex
) -> np.ndarray:
    outline = blob_outline(rng, 0.85 * radius, 1.5)
    steps = np.arange(len(outline))
    for tip in rng.uniform(0, len(outline), rng.integers(3, 13)):
        width, length = rng.uniform(2.5, 8), rng.choice([1, 1, -0.6]) * rng.uniform(0.15, 0.55)
        outline *= 1 + length * (1 - abs((steps - tip + 60) % 120 - 60) / width).clip(0)
    return blur_quickly(polygon(shape, centre + outline), 0.025 * radius) > 0.5


def _crescent(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    bite = centre + radius * rng.uniform(0.5, 1.1) * np.exp(1j * rng.uniform(0, 7))
    rest = _blob(rng, shape, 1.2 * radius, centre) & ~_blob(rng, shape, 0.85 * radius, bite)
    return blur_quickly(rest, 0.06 * radius) > 0.5


def tube(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    angles = rng.normal(0, 0.9) + rng.uniform(0, 0.7) * wiggle(rng, 200, 3)[:60]
    path = np.cumsum(np.exp(1j * angles)) * rng.uniform(1.2 * radius + 40, 380) / 60
    half = (2.5 + radius * rng.uniform(0.08, 0.55)) * np.exp(0.3 * wiggle(rng, 150, 4)[:60])
    sides = 1j * half * np.exp(1j * angles)
    band = polygon(shape, centre - path[30] + np.concatenate([path + sides, (path - sides)[::-1]]))
    return blur_quickly(band, 0.4 * half.min()) > 0.5


def _layer(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    across = np.linspace(-1, shape[1], 40)
    middle = (
        centre.imag + rng.normal(0, 0.2) * (across - centre.real) + 9 * wiggle(rng, 150, 4)[:40]
    )
    top, bottom = (middle + s * (3 + 0.6 * radius) + 4 * wiggle(rng, 99, 4)[:40] for s in (-1, 1))
    bottom += shape[0] * (rng.random() < 0.25)
    return polygon(shape, np.concatenate([across + 1j * top, (across + 1j * bottom)[::-1]]))


def _angular(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    count = rng.integers(3, 7)
    turns = (np.arange(count) + rng.normal(0, 0.15, count)) / count + rng.random()
    corners = radius * rng.uniform(0.9, 1.6, count) * np.exp(2j * np.pi * turns)
    return blur_quickly(polygon(shape, centre + corners), radius * rng.uniform(0.02, 0.2)) > 0.5


def _ragged(rng: np.random.Generator, shape: Shape, radius: float, centre: complex) -> np.ndarray:
    noise = smooth_noise(rng, shape, radius * rng.uniform(0.4, 0.9))
    return signed_distance(_blob(rng, shape, radius, centre)) < 0.3 * radius * noise
