"""Images of random anatomies: the variety that a few clinical data sets lack."""

from collections.abc import Sequence

import cv2
import numpy as np

from recipes.outline import anatomies, organs
from recipes.outline.anatomies import SHAPE, Anatomy
from vqseg.core.image import Image, Labels
from vqseg.phantoms.phantom import Phantom
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise

LabelledImage = tuple[np.ndarray, list[np.ndarray]]  # grey levels in bytes, and the objects' masks

_SMALLEST = 30  # pixels of an object
# Each anatomy's share, and the part of that which is shown as a tomogram, not in B-mode.
_ANATOMIES = {
    anatomies.masses: (0.3, 0.08),
    anatomies.chambers: (0.22, 0.03),
    anatomies.tomographic: (0.06, 0.75),
    organs.layers: (0.135, 0.05),
    organs.walls: (0.09, 0.2),
    organs.organ: (0.11, 0.15),
    organs.nested: (0.045, 0.45),
    organs.crowd: (0.03, 0.35),
}
_IMPLANTED, _FAINT = 0.09, 0.1


def object_phantom(seed: int = 0) -> Phantom:
    """A random image with one of its objects as truth 1, and the rest as 0."""
    grey, objects = random_image(np.random.default_rng(seed))
    return Phantom(Image.from_array(grey), Labels.from_array(objects[0]))


def random_image(rng: np.random.Generator, tissues: Sequence[np.ndarray] = ()) -> LabelledImage:
    """Draw any anatomy; in B-mode, as an envelope or as a tomogram.

    Parameters
    ----------
    tissues
        Real scans in bytes. Some masses are set into these, and they lend their grain to other
        images, so that a network cannot tell the simulated from the real by texture.
    """
    shares = np.array([share for share, _ in _ANATOMIES.values()])
    while True:
        draw = rng.random()
        if draw < _IMPLANTED and tissues:
            grey, objects = _implanted(rng, anatomies.masses(rng, 0), tissues)
        elif draw > 1 - _FAINT:
            anatomy = anatomies.faint(rng)
            grey, objects = _envelope(rng, anatomy), anatomy.objects
        else:
            make = list(_ANATOMIES)[rng.choice(len(shares), p=shares / shares.sum())]
            anatomy = make(rng)
            if rng.random() < _ANATOMIES[make][1]:
                grey, objects = _tomogram(rng, anatomy), anatomy.objects
            elif make is organs.crowd and rng.random() < 0.3:
                grey, objects = _envelope(rng, anatomy), anatomy.objects
            else:
                grey, objects = _b_mode(rng, anatomy, tissues)
        if objects := [mask for mask in objects if np.count_nonzero(mask) >= _SMALLEST]:
            return np.rint(grey).clip(0, 255).astype(np.uint8), objects


def _b_mode(
    rng: np.random.Generator, anatomy: Anatomy, tissues: Sequence[np.ndarray]
) -> LabelledImage:
    """Log-compressed speckle, smoothed as scanners do, in a rectangle or a sector."""
    grain = rng.uniform(0.4, 1.3)
    noise = speckle(np.ones(SHAPE), rng, (grain, grain * rng.uniform(1, 3.2)))
    noise = blur_quickly(20 * np.log10(noise + 0.1), rng.uniform(0.1, 1.3)) * rng.uniform(0.25, 0.9)
    if tissues and rng.random() < 0.6:
        noise = rng.uniform(0.1, 0.6) * noise + rng.uniform(0.9, 2.8) * _real_grain(rng, tissues)
    apex, field = anatomy.apex, np.ones(SHAPE, bool)
    if apex is None and rng.random() < anatomy.sector_share:
        apex = complex(SHAPE[1] * rng.uniform(0.2, 0.8), -rng.uniform(0, 200))
    if apex is not None and rng.random() < 0.85:
        rows, columns = np.indices(SHAPE, np.float32)
        down, across = rows - apex.imag, columns - apex.real
        depth, angle = np.hypot(down, across), np.arctan2(across, down)
        beams = SHAPE[1] / 2 + angle * (rng.uniform(70, 140) - apex.imag)
        noise = cv2.remap(noise, beams, depth, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        field = (abs(angle) < rng.uniform(0.55, 0.85)) & (
            depth > -apex.imag * rng.uniform(0.9, 1.2)
        )
        field &= depth < SHAPE[0] * rng.uniform(0.9, 1.2) - apex.imag
        field |= not field[::4, ::4].any()  # a sector that misses the image shows it all
    level = _through_beam(rng, anatomy.decibels) if rng.random() < 0.7 else anatomy.decibels
    level = level + rng.normal(0, 3) * np.linspace(-1, 1, SHAPE[0])[:, np.newaxis]
    if rng.random() < 0.25:  # a rib's shadow
        place, width = rng.uniform(0, SHAPE[1]), rng.uniform(6, 30)
        level -= rng.uniform(4, 16) * np.exp(-(((np.arange(SHAPE[1]) - place) / width) ** 2))
    level = blur_quickly(level, grain) + noise - np.percentile(level[::4, ::4][field[::4, ::4]], 75)
    grey = (rng.uniform(75, 165) + level * 255 / rng.uniform(35, 70)).clip(0) / 255
    count, least = np.count_nonzero, anatomy.least_shown
    shown = [mask for mask in anatomy.objects if count(mask & field) > least * count(mask)]
    return 255 * grey ** rng.uniform(0.8, 1.6) * field, [mask & field for mask in shown]


def _through_beam(rng: np.random.Generator, decibels: np.ndarray) -> np.ndarray:
    """Echoes spread sideways by a beam's width, and faintly much further by its side lobes."""
    power = (10 ** (decibels / 10)).astype(np.float32)
    main = cv2.GaussianBlur(power, (0, 0), rng.uniform(0.5, 3), sigmaY=0.7)
    lobes = cv2.stackBlur(power, (2 * int(rng.integers(15, 50)) + 1, 15))
    lobes *= 10 ** (rng.uniform(-2.5, -1) + 0.25 * smooth_noise(rng, SHAPE, rng.uniform(10, 40), 2))
    return 10 * np.log10(main + lobes.clip(0))


def _real_grain(rng: np.random.Generator, tissues: Sequence[np.ndarray]) -> np.ndarray:
    """The speckle and fibres of some real scan, evened out to about unit variance."""
    patch = _patch(rng, tissues[int(rng.integers(len(tissues)))])
    detail = patch - blur_quickly(patch, rng.uniform(2, 9))
    return (detail / (1.25 * blur_quickly(abs(detail), 12) + 1)).clip(-2.5, 2.5)


def _implanted(
    rng: np.random.Generator, anatomy: Anatomy, tissues: Sequence[np.ndarray]
) -> LabelledImage:
    """A real scan, with the anatomy's echo added and some other scan's grain in its objects."""
    host, donor = (_patch(rng, tissues[index]) for index in rng.integers(len(tissues), size=2))
    grain = donor - blur_quickly(donor, rng.uniform(2, 6))
    host += rng.uniform(0, 0.7) * (np.median(host[::4, ::4]) - blur_quickly(host, 12)) * (host > 3)
    shown = [mask for mask in anatomy.objects if (host[mask] > 12).sum() > 0.9 * mask.sum()]
    grey, objects = host, shown
    for mask in objects:
        own = host[mask].mean() + grain * rng.uniform(0.6, 1.3)
        grey = grey + rng.uniform(0.5, 1) * blur_quickly(mask, 1.5) * (own - grey)
    return (grey + 8) * np.exp(anatomy.decibels * rng.uniform(0.05, 0.09)) - 8, objects


def _patch(rng: np.random.Generator, scan: np.ndarray) -> np.ndarray:
    size = (rng.uniform(0.45, 0.9) * np.array(scan.shape)).astype(int)
    top, left = rng.integers(0, scan.shape - size)
    part = scan[top : top + size[0], left : left + size[1]].astype(np.float32)
    return cv2.resize(part, SHAPE[::-1], interpolation=cv2.INTER_CUBIC)


def _tomogram(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    """Additive noise and a smooth bias, as in MR or CT."""
    noise = blur_quickly(rng.standard_normal(SHAPE, np.float32), rng.uniform(0.1, 1.2))
    level = (
        blur_quickly(anatomy.decibels, rng.uniform(0.3, 1.8))
        + noise * rng.uniform(0, 2) / noise.std()
    )
    level += rng.uniform(0, 2) * smooth_noise(rng, SHAPE, 120)
    return rng.uniform(80, 150) + (level - level.mean()) * rng.uniform(3, 7)


def _envelope(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    """Speckle with no smoothing, compressed or not."""
    grain = rng.uniform(0.7, 2.4)
    envelope = speckle(10 ** (anatomy.decibels / 20), rng, (grain, grain * rng.uniform(1, 1.8)))
    if rng.random() < 0.3:
        return 140 + 20 * np.log10(envelope + 1e-3) * 255 / 50
    return envelope * rng.uniform(50, 255) / np.percentile(envelope[::3, ::3], 99.9)
