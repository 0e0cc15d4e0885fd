"""Random anatomies, as maps of echo in dB with the objects that someone might outline in them."""

from dataclasses import dataclass

import numpy as np

from recipes.shapes import (
    blob_outline,
    depth_in,
    polygon,
    polyline,
    random_mask,
    random_mass,
    wiggle,
)
from vqseg.imaging.morphology import signed_distance
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise

SHAPE = (240, 272)


@dataclass(frozen=True)
class Anatomy:
    """``objects`` may overlap, and the likelier ones are listed several times.

    ``apex`` is where a sector scan's probe would sit, if that matters: column + i × row.
    ``least_shown`` is the share of an object that must lie in the imaging field, and
    ``sector_share`` how often that is a sector.
    """

    decibels: np.ndarray
    objects: list[np.ndarray]
    apex: complex | None = None
    least_shown: float = 0.8
    sector_share: float = 0.5


def masses(rng: np.random.Generator, clutter: float | None = None) -> Anatomy:
    """Dark, bright, mixed or only rimmed objects in an organ, among vessels and look-alikes."""
    clutter = rng.uniform(0.1, 1.1) ** 1.5 if clutter is None else clutter
    radius = draw_log_uniform(rng, 9, 72)
    echo = clutter * draw_tissue(rng, radius) + draw_noise(rng, rng.uniform(50, 150), 2)
    objects: list[np.ndarray] = []
    first, organ = draw_place(rng, 0.3, 0.7), None
    if clutter and rng.random() < 0.65:  # an organ that is far plainer to see than its masses
        size = radius * rng.uniform(1.15, 2) + rng.uniform(5, 50)
        middle = first + (size - radius) * rng.uniform(0, 1) * np.exp(1j * rng.uniform(0, 7))
        organ = polygon(SHAPE, middle + blob_outline(rng, size, 2))
        beyond = rng.normal(3, 6) + rng.uniform(0.6, 1.5) * draw_tissue(rng, rng.uniform(15, 45))
        echo = 0.6 * echo + blur_quickly(~organ, rng.uniform(1, 5)) * beyond
        echo += draw_rim(rng, signed_distance(organ), 45, 1) * rng.random()
    for _ in range(rng.poisson(0.5)):  # another organ's border
        other = polygon(SHAPE, draw_place(rng, -0.3, 1.3) + blob_outline(rng, rng.uniform(60, 160)))
        echo += blur_quickly(other, 2) * rng.normal(0, 5) + draw_rim(
            rng, signed_distance(other), 45, 1
        )
    for _ in range(rng.poisson(2)):
        vessel = polygon(SHAPE, draw_place(rng, 0, 1) + blob_outline(rng, rng.uniform(2, 10), 9))
        echo += blur_quickly(vessel, 1) * rng.uniform(-22, 6) + blur_quickly(
            vessel, 3
        ) * rng.uniform(0, 10)
    for number in range(rng.choice([1, 2, 3], p=[0.45, 0.35, 0.2])):
        size = radius * (rng.uniform(0.4, 1.2) if number else 1) + 2
        centre = draw_place(rng, 0.1, 0.9) if number else first
        is_round = rng.random() < 0.5
        mask = (
            polygon(SHAPE, centre + blob_outline(rng, size, 1.2))
            if is_round
            else random_mass(rng, SHAPE, size, centre)
        )
        if organ is not None and (mask & organ).sum() > 0.7 * mask.sum():
            mask &= organ
        if mask.any() and not any((mask & other).sum() > 0.1 * other.sum() for other in objects):
            echo = add_mass(rng, echo, mask, clutter, 1 if is_round else 0.5)
            if is_round and rng.random() < 0.6:  # people draw around a mass, smoothly
                mask = blur_quickly(mask, 0.2 * size) > rng.uniform(0.25, 0.45)
            objects = [*(other & ~mask for other in objects), mask]
    return Anatomy(echo, objects if organ is None else [*objects * 12, organ])


def chambers(rng: np.random.Generator) -> Anatomy:
    """A cavity in a thick wall, which opens on one side into another, with more beside it."""
    length = rng.uniform(38, 88)
    width = length / rng.uniform(1.3, 3.2)
    angle, is_end_on = rng.normal(0, 0.2), rng.random() < 0.75
    angle = angle if is_end_on else rng.uniform(0, 7)
    centre = complex(SHAPE[1] * rng.uniform(0.4, 0.6), SHAPE[0] * rng.uniform(0.36, 0.55))
    base, tilt, bend = rng.uniform(0.25, 0.85), rng.normal(0, 0.18), rng.normal(0, 0.12)

    def placed(points: np.ndarray) -> np.ndarray:
        """From half-widths across and half-lengths along, to pixels."""
        across = width * points.real + bend * length * points.imag**2
        along = length * (points.imag + (1 - base) / 2) + tilt * width * points.real
        return centre + (across + 1j * along) * np.exp(1j * angle)

    def oval(middle: complex, across: float, along: float, end: float = np.inf) -> np.ndarray:
        turn = np.exp(1j * np.linspace(0, 2 * np.pi, 90)) * np.exp(0.1 * wiggle(rng, 90, 4, 1.3))
        points = middle + across * turn.real + 1j * along * turn.imag
        return polygon(SHAPE, placed(points.real + 1j * np.minimum(points.imag, end)))

    cavity = blur_quickly(oval(0, 1, 1, base), 0.08 * width) > 0.5
    along = rng.uniform(0.8, 1.7) * width / length
    beyond = oval(rng.normal(0, 0.15) + 1j * (base + 0.65 * along), rng.uniform(0.75, 1.25), along)
    beyond &= ~cavity
    distance, thickness = signed_distance(cavity), 4 + width * rng.uniform(0.25, 0.7)
    drawn = thickness * rng.uniform(1, 1.35)  # people draw a wall up to the bright sac around it
    wall = (distance > 0) & (distance < drawn) & oval(0, 3, 3, base) & ~beyond
    blood = cavity | beyond
    for side in (-1, 1):
        if rng.random() < 0.4:
            across = rng.uniform(0.5, 1)
            at = side * (0.8 + thickness / width + across)
            other = oval(at + 0.15j, across, rng.uniform(0.5, 0.8))
            other |= oval(0.9 * at + 1j * (base + 0.7 * along), across, along)
            blood |= other & (depth_in(~(cavity | beyond)) > thickness * rng.uniform(0.5, 1))

    # The dark pool is smaller and rougher than the outline that a person draws around it.
    rough = width * rng.uniform(0.01, 0.1) * draw_noise(rng, width * rng.uniform(0.2, 0.7))
    pool = signed_distance(blood) + rough < -width * rng.uniform(-0.04, 0.08)
    for _ in range(rng.poisson(0.9)):  # muscles that stand in the cavity
        root = complex(rng.choice([-1, 1]) * rng.uniform(0.2, 0.95), rng.uniform(-0.4, 0.5))
        pool &= ~oval(root, rng.uniform(0.1, 0.3), rng.uniform(0.08, 0.25))
    outer = rng.uniform(-12, 2) + rng.uniform(0.3, 1.1) * draw_tissue(rng, width)
    muscle = blur_quickly(depth_in(~blood) < thickness, 3)
    echo = outer + muscle * (rng.uniform(1, 4) * draw_noise(rng, 0.6 * width) - outer)
    rows, columns = np.indices(SHAPE, np.float32)
    along_beam = (columns - centre.real) / width * rng.normal() - (rows - centre.imag) / length
    echo -= muscle * rng.uniform(2, 15) * (0.5 + 0.5 * np.tanh(along_beam))
    sac = np.exp(-(((distance - 1.2 * thickness) / (0.3 * thickness)) ** 2))
    echo += sac * (rng.uniform(0, 10) + 6 * draw_noise(rng, 2 * length)).clip(0)
    echo -= rng.uniform(0, 12) * (draw_noise(rng, rng.uniform(0.7, 1.6) * length) - 0.2).clip(
        0, 1.4
    )
    depth = draw_log_uniform(rng, 10, 30)
    haze = -depth + depth * rng.uniform(0.05, 0.22) * draw_noise(rng, width * rng.uniform(0.4, 1.5))
    echo += blur_quickly(pool, width * rng.uniform(0.03, 0.2)) * np.minimum(haze - echo, -1.5)
    # Reverberation from the body wall veils blood and muscle alike.
    veil = rng.uniform(-12, 4) - rows * rng.uniform(0.12, 0.35) + 2.5 * draw_noise(rng, 25, 3)
    echo = 4.34 * np.logaddexp(echo / 4.34, veil / 4.34)

    opening, span = rng.choice([0, 1], p=[0.7, 0.3]) * rng.random(), np.sqrt(1 - base**2)
    t = np.linspace(0, 1, 8)
    for side in (-1, 1):  # a valve's leaflets, and their roots
        tip = side * span * (1 - t * (1 - 0.7 * opening) * rng.uniform(0.6, 1.1))
        leaflet = tip + 1j * (base - t * (rng.uniform(-0.02, 0.18) + opening * 0.3))
        for part, pen in ((leaflet, 0.12), (leaflet[:2], 0.25)):
            share = blur_quickly(
                polyline(SHAPE, [placed(part)], pen * width * rng.uniform(0.6, 1.5)), 2
            )
            echo += share * (rng.uniform(-10, 7) - echo).clip(0)
    objects = [cavity] * 22 + [beyond] * 4 + [wall] * 8 + [cavity | wall]
    apex = complex(placed(np.array(-1j))) - 1j * (thickness + rng.uniform(5, 45))
    return Anatomy(echo, objects, apex + rng.normal(0, 6) if is_end_on else None)


def tomographic(rng: np.random.Generator) -> Anatomy:
    """Many objects that touch and overlap, some of one echo, as in a tomographic slice."""
    radius, texture = draw_log_uniform(rng, 12, 60), rng.uniform(0, 1) ** 2
    levels = rng.normal(0, 9, 5)
    echo = texture * draw_tissue(rng, radius) + rng.normal(0, 5)
    owners = np.zeros(SHAPE, np.uint8)
    masks = []
    for number in range(count := int(rng.integers(4, 11))):
        is_on_top = number >= count - 3
        size = radius * (rng.uniform(0.5, 1.2) if is_on_top else draw_log_uniform(rng, 0.3, 3))
        mask = random_mask(
            rng, SHAPE, size, draw_place(rng, *((0.25, 0.75) if is_on_top else (0, 1)))
        )
        if rng.random() < 0.5:  # a plane of fat, or a cortex
            coat = depth_in(~mask) < rng.uniform(1.5, 2 + 0.15 * size)
            echo += blur_quickly(coat, 0.8) * (rng.choice(levels[:2]) - echo)
        own = rng.choice(levels) + rng.normal(0, 2.5)
        own += texture * rng.uniform(0, 5) * draw_noise(rng, size * rng.uniform(0.1, 1))
        echo += blur_quickly(mask, rng.uniform(0.5, 1.5)) * (own - echo)
        owners[mask] = number
        masks.append(mask)
    whole = [(owners == n) for n in range(1, count) if (owners == n).sum() > 0.75 * masks[n].sum()]
    return Anatomy(echo, whole[-4:])


def faint(rng: np.random.Generator) -> Anatomy:
    """One object that differs from uniform tissue by a few decibels."""
    radius = rng.uniform(22, 75)
    centre = draw_place(rng, 0.35, 0.65)
    is_round = rng.random() < 0.5
    mask = (
        polygon(SHAPE, centre + blob_outline(rng, radius, 1.5))
        if is_round
        else random_mask(rng, SHAPE, radius, centre)
    )
    contrast = rng.choice([-1, 1]) * 1.8 * 6 ** (rng.random() ** 2) * max(50 / radius, 1) ** 0.7
    return Anatomy(contrast * blur_quickly(mask, 1), [mask])


def add_mass(
    rng: np.random.Generator, echo: np.ndarray, mask: np.ndarray, clutter: float, blur: float = 1
) -> np.ndarray:
    """Give ``mask`` an echo of its own. ``blur`` scales how vague its border is."""
    distance = signed_distance(mask)
    radius = float(2 - distance.min())
    # The echo's border wanders around the outline, and is vague in places.
    distance += (
        blur * radius * rng.uniform(0, 0.07) * draw_noise(rng, radius * rng.uniform(0.2, 0.7))
    )
    vagueness = (
        radius * draw_log_uniform(rng, 0.012, 0.16) * np.exp(0.6 * draw_noise(rng, 1.3 * radius))
    )
    share = 0.5 - 0.5 * np.tanh(distance / (0.6 + blur * vagueness))
    polarity = rng.choice([-1, 1, 0], p=[0.42, 0.36, 0.22])
    contrast = polarity * (draw_log_uniform(rng, 1.5, 10) + clutter * rng.uniform(0, 7))
    if rng.random() < 0.1:
        contrast = -rng.uniform(15, 30)
    own = echo[mask].mean() + contrast + rng.uniform(0, 2.5) * draw_noise(rng, 0.2 * radius + 1)
    own += rng.uniform(0, 1) ** 2 * 5 * draw_noise(rng, radius * rng.uniform(0.4, 1.2))
    if rng.random() < 0.38:  # a core of another echo
        edge = -distance / radius + 0.15 * draw_noise(rng, 0.5 * radius) - rng.uniform(0.25, 0.7)
        own += rng.normal(0, 7) * (0.5 + 0.5 * np.tanh(8 * edge))
    echo = echo + share * (own - echo) * rng.uniform(0.8, 1)
    if not contrast or rng.random() < 0.3:
        echo += draw_rim(rng, distance, radius, rng.choice([-1, 1], p=[0.62, 0.38]))
    if rng.random() < 0.45:  # a shadow or enhancement behind it, and shadows from its sides
        crossed = np.cumsum(mask, axis=0, dtype=np.float32)
        crossed = blur_quickly(crossed / crossed.max(), 3)
        sides = np.abs(np.diff(np.minimum(crossed, 0.4), axis=1, prepend=0))
        echo += crossed * rng.normal(1, 5) - rng.uniform(0, 6) * sides / (sides.max() + 1e-6)
    return echo


def draw_rim(
    rng: np.random.Generator, distance: np.ndarray, radius: float, sign: int
) -> np.ndarray:
    """A bright capsule, which fades where the beam runs along it, or a dark halo."""
    strength = (1 + 0.45 * draw_noise(rng, 0.9 * radius)).clip(0)
    if sign < 0:
        width = max(radius * rng.uniform(0.04, 0.14), 1)
        return -rng.uniform(3, 11) * strength * np.exp(-((distance / width + 0.7) ** 2))
    width = max(radius * rng.uniform(0.025, 0.08), 1)
    facing = np.gradient(blur_quickly(distance, 2), axis=0) ** 2
    strength *= 1 - rng.uniform(0.2, 1) * (1 - facing.clip(0, 1))
    return rng.uniform(4, 18) * strength * np.exp(-((distance / width - rng.uniform(-1, 0.7)) ** 2))


def draw_tissue(rng: np.random.Generator, radius: float) -> np.ndarray:
    """Echo in dB: patches, fibres and bright sheets."""
    patches = rng.uniform(1, 4) * draw_noise(rng, radius * rng.uniform(0.6, 2), rng.uniform(1, 3))
    fibres = rng.uniform(0.5, 4) * draw_noise(
        rng, radius * rng.uniform(0.1, 0.3), rng.uniform(1, 4)
    )
    layers = draw_noise(rng, radius * rng.uniform(0.9, 2.5), rng.uniform(1.5, 5))
    sheets = np.exp(-((layers / 0.12) ** 2).clip(0, 30)) * (1 + draw_noise(rng, radius)).clip(
        0, 1.5
    )
    return patches + fibres + rng.uniform(0, 8) * sheets + rng.uniform(0, 3) * np.tanh(8 * layers)


def draw_noise(rng: np.random.Generator, size: float, stretch: float = 1) -> np.ndarray:
    return smooth_noise(rng, SHAPE, size, stretch)


def draw_place(rng: np.random.Generator, low: float, high: float) -> complex:
    return complex(*(rng.uniform(low, high, 2) * SHAPE[::-1]))


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
