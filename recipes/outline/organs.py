"""Random anatomies that are no compact masses: layers, walls, organs with parts, and crowds."""

import cv2
import numpy as np

from recipes.outline.anatomies import (
    SHAPE,
    Anatomy,
    add_mass,
    draw_log_uniform,
    draw_noise,
    draw_place,
    draw_rim,
    draw_tissue,
)
from recipes.shapes import blob_outline, polygon, random_mask, random_mass, tube, wiggle
from vqseg.imaging.morphology import signed_distance
from vqseg.presets.outline.trained.augment import blur_quickly, smooth_noise

_ROWS, _COLUMNS = np.indices(SHAPE, np.float32)


def layers(rng: np.random.Generator) -> Anatomy:
    """Stack muscles, fat and vessels, with bright sheets between them. Some thin out and end."""
    across = np.linspace(-0.5, 0.5, SHAPE[1])
    count, tilt, bow = int(rng.integers(3, 8)), rng.normal(0, 22), rng.normal(0, 35)
    shares = rng.lognormal(0, 0.7, count)
    thicknesses = 4 + shares / shares.sum() * SHAPE[0] * rng.uniform(0.6, 1.1)
    waviness, level = draw_log_uniform(rng, 1, 12), rng.uniform(-10, 20) + tilt * across
    level = level + bow * across**2
    echo = draw_tissue(rng, 25) * rng.uniform(0.3, 1) + rng.normal(3, 4)
    beds, sheets = [], []
    for thickness in thicknesses:
        wave = wiggle(rng, 3 * SHAPE[1], rng.choice([3, 6, 14]), 1.3)[: SHAPE[1]]
        slope = rng.normal(0, 0.45 if rng.random() < 0.8 else 1.5)
        top = level
        level = top + (thickness * (1 + slope * across) + waviness * wave).clip(0)
        bed = (top <= _ROWS) & (level > _ROWS)
        echo = np.where(top <= _ROWS, _draw_bed(rng), echo)
        beds.append((bed, top))
    echo = np.where(level <= _ROWS, draw_tissue(rng, 25) + rng.normal(-3, 5), echo)
    echo = blur_quickly(echo, rng.uniform(0.4, 1.2))
    for middle in [top for _, top in beds[1:]] + [level]:
        if rng.random() < 0.88:
            swelling = np.exp(0.3 * wiggle(rng, 2 * SHAPE[1], 6)[: SHAPE[1]])
            offsets = (_ROWS - middle) / (draw_log_uniform(rng, 1.3, 7) * swelling)
            echo = _add_sheet(rng, echo, offsets.astype(np.float32))
            sheets.append(abs(offsets) < rng.uniform(0.85, 1.25))
    for _ in range(rng.poisson(0.4)):
        vessel = polygon(SHAPE, draw_place(rng, 0, 1) + blob_outline(rng, rng.uniform(3, 14)))
        echo += blur_quickly(vessel, 1) * rng.uniform(-22, 6)
    any_sheet = np.any([np.zeros(SHAPE, bool), *sheets], axis=0)
    pair = int(rng.integers(count - 1))
    whole = blur_quickly(beds[pair][0] | beds[pair + 1][0], 1) > 0.5
    plain = [bed & ~any_sheet for bed, _ in beds]
    plain = [bed for bed in plain if np.count_nonzero(bed) > 5 * SHAPE[1]]
    thick = [sheet for sheet in sheets if np.count_nonzero(sheet) > 4 * SHAPE[1]]
    return Anatomy(echo, [*plain * 3, *thick * 3, whole], least_shown=0.3, sector_share=0.2)


def walls(rng: np.random.Generator) -> Anatomy:
    """Draw a hollow organ, across or along it, whose wall has one to five layers."""
    radius, centre = draw_log_uniform(rng, 10, 65), draw_place(rng, 0.35, 0.65)
    if rng.random() < 0.3:
        lumen = tube(rng, SHAPE, 0.7 * radius, centre)
    else:
        lumen = polygon(SHAPE, centre + blob_outline(rng, radius, 2))
    distance = signed_distance(lumen)
    thickness = 4 + radius * draw_log_uniform(rng, 0.08, 0.7)
    swelling = np.exp(rng.uniform(0, 0.3) * draw_noise(rng, 1.5 * radius + 20))
    depth = distance / (thickness * swelling)  # 0 to 1 through the wall
    echo = rng.uniform(0.3, 1.1) * draw_tissue(rng, rng.uniform(15, 45)) + rng.normal(0, 3)
    for _ in range(rng.poisson(0.7)):  # other loops, or vessels
        other = polygon(SHAPE, draw_place(rng, 0, 1) + blob_outline(rng, 0.7 * radius))
        echo = add_mass(rng, echo, other, 0.5) if other.any() else echo
    count, sign = rng.choice([1, 1, 1, 2, 3, 5]), rng.choice([-1, 1])
    ends = np.cumsum(rng.uniform(0.5, 1.5, count))
    contrast = draw_log_uniform(rng, 3, 11)
    levels = rng.normal(-1, 2) + sign * contrast * (-1) ** np.arange(count)
    own = levels[np.searchsorted(ends[:-1] / ends[-1], depth)] + draw_noise(rng, radius)
    facing = np.gradient(blur_quickly(distance, 2), axis=0) ** 2
    shown = 1 - rng.uniform(0, 0.75) * (1 - facing.clip(0, 1))  # less, where the beam runs along
    echo += blur_quickly(depth < 1, rng.uniform(0.6, 2)) * (shown * blur_quickly(own, 0.7) - echo)
    if rng.random() < 0.65:  # fluid
        content = -rng.uniform(10, 28) + rng.uniform(0, 3) * draw_noise(rng, 0.6 * radius)
    else:
        content = rng.normal(2, 7) + rng.uniform(1, 6) * draw_noise(rng, 0.25 * radius + 2)
    folds = rng.uniform(0, 0.25) * thickness * draw_noise(rng, thickness + 3)
    echo += blur_quickly(distance + folds < 0, rng.uniform(0.6, 2)) * (content - echo)
    if rng.random() < 0.4:
        echo += draw_rim(rng, (depth - 1) * thickness, 35, 1) * rng.random()
    if rng.random() < 0.4:  # a shadow or enhancement behind it
        crossed = np.cumsum(lumen, axis=0, dtype=np.float32)
        echo += blur_quickly(crossed / (crossed.max() + 1), 3) * rng.normal(0, 7)
    wall = (depth < 1) & ~lumen
    side = (_ROWS - centre.imag) * rng.choice([-1, 1]) + (_COLUMNS - centre.real) * rng.normal(
        0, 0.4
    )
    part = wall & (side > radius * rng.uniform(-0.6, 0.2))
    return Anatomy(echo, [*[wall] * 5, *[lumen] * 5, *[depth < 1] * 5, part], least_shown=0.5)


def organ(rng: np.random.Generator) -> Anatomy:
    """Draw an organ or a gland among others, perhaps with a core, pyramids, ducts and nodules."""
    radius = draw_log_uniform(rng, 28, 120)
    centre = draw_place(rng, 0.3, 0.7)
    mask = _draw_organ_shape(rng, radius, centre)
    echo = rng.uniform(0.5, 1.2) * draw_tissue(rng, rng.uniform(15, 50)) + rng.normal(2, 3)
    for _ in range(rng.integers(4)):  # neighbours, which touch it
        size = radius * rng.uniform(0.25, 1.3)
        place = centre + (radius + 0.6 * size) * np.exp(1j * rng.uniform(0, 7))
        other = polygon(SHAPE, place + blob_outline(rng, size))
        level = rng.choice([rng.normal(-3, 4), rng.uniform(-25, -10)], p=[0.7, 0.3])
        echo += blur_quickly(other, 1.5) * (level + draw_noise(rng, 20) - echo) * 0.9
        echo += draw_rim(rng, signed_distance(other), 35, 1) * rng.random()
    distance = signed_distance(mask)
    depth = distance / distance.min(initial=-1)  # 1 at the deepest point
    own = rng.normal(-3, 4.5) + rng.uniform(0, 1.5) * draw_noise(rng, radius * rng.uniform(0.1, 1))
    parts = []
    if rng.random() < 0.5:  # a core, as a kidney's sinus
        ragged = depth + rng.uniform(0.04, 0.16) * draw_noise(rng, radius * rng.uniform(0.15, 0.4))
        core = (ragged > rng.uniform(0.4, 0.65)) & mask
        contrast = rng.choice([1, -1], p=[0.75, 0.25]) * rng.uniform(4, 13)
        own += blur_quickly(core, 2) * (contrast + 3 * draw_noise(rng, 0.1 * radius + 2))
        if rng.random() < 0.6:
            pyramids = (draw_noise(rng, 0.22 * radius) > 0.6) & (depth > 0.18) & ~core
            own -= blur_quickly(pyramids, 2) * rng.uniform(2, 7)
        parts.append(blur_quickly(core, 2) > 0.5)
    vagueness = draw_log_uniform(rng, 0.7, 4) * np.exp(0.5 * draw_noise(rng, radius))
    echo += (0.5 - 0.5 * np.tanh(distance / vagueness)) * (own - echo) * rng.uniform(0.8, 1)
    echo += draw_rim(rng, distance, 35, 1) * rng.uniform(0, 0.9)
    for _ in range(rng.poisson(1.2)):  # ducts and vessels
        duct = polygon(SHAPE, draw_place(rng, 0.2, 0.8) + blob_outline(rng, rng.uniform(2, 7), 12))
        echo += mask * (blur_quickly(duct, 1) * -rng.uniform(8, 22) + 6 * blur_quickly(duct, 3))
    for _ in range(rng.poisson(0.6)):
        place = centre + 0.45 * radius * complex(*rng.normal(size=2))
        nodule = polygon(SHAPE, place + blob_outline(rng, radius * rng.uniform(0.12, 0.4), 1.5))
        if (nodule := nodule & mask).any():
            echo = add_mass(rng, echo, nodule, 0.6)
            parts += [nodule] * 3
    return Anatomy(echo, [*[mask] * 5, *parts], least_shown=0.4)


def nested(rng: np.random.Generator) -> Anatomy:
    """Draw two or three objects, each within the last, as a cyst in a tumour in its oedema."""
    radius, centre = draw_log_uniform(rng, 35, 105), draw_place(rng, 0.4, 0.6)
    echo = rng.random() ** 2 * draw_tissue(rng, 30) + draw_noise(rng, 90)
    masks, around, level = [], np.ones(SHAPE, bool), 0.0
    for _ in range(rng.choice([2, 3])):
        around = around & random_mass(rng, SHAPE, radius, centre)
        level += rng.choice([-1, 1]) * draw_log_uniform(rng, 3, 13)
        own = level + 2 * rng.random() * draw_noise(rng, 0.4 * radius + 2)
        echo += blur_quickly(around, rng.uniform(0.6, 2)) * (own - echo)
        masks.append(around)
        centre += 0.1 * radius * complex(*rng.normal(size=2))
        radius *= rng.uniform(0.3, 0.65)
    return Anatomy(echo, masks)


def crowd(rng: np.random.Generator) -> Anatomy:
    """Scatter many small objects of one kind, as follicles, nodes or cells."""
    radius = draw_log_uniform(rng, 3.2, 16)
    echo = rng.random() ** 2 * draw_tissue(rng, 30) + draw_noise(rng, 90)
    owners, taken = np.zeros(SHAPE, np.uint8), np.zeros(0, complex)
    spread, apart = rng.uniform(0, 0.35), rng.uniform(1.9, 4.5) * radius
    for _ in range(int(draw_log_uniform(rng, 2, 250))):
        place = draw_place(rng, 0, 1)
        if abs(taken - place).min(initial=np.inf) > apart:
            taken = np.append(taken, place)
            turn = np.exp(1j * np.linspace(0, 2 * np.pi, 20))
            outline = turn + spread * 0.4 * complex(*rng.normal(size=2)) * turn.conj()
            points = 16 * (place + radius * rng.lognormal(0, spread) * outline)
            corners = np.column_stack([points.real, points.imag]).astype(np.int32)
            cv2.fillPoly(owners, [corners], len(taken), shift=4)
    contrast = rng.choice([-1, 1], p=[0.6, 0.4]) * draw_log_uniform(rng, 6, 25)
    echo += blur_quickly(owners > 0, rng.uniform(0.4, 1.2)) * (contrast - echo)
    return Anatomy(echo, [owners == n + 1 for n in range(min(len(taken), 6))])


def _draw_bed(rng: np.random.Generator) -> np.ndarray:
    """Draw the echo of one layer: fluid, even tissue, lobules, or fibres at an angle."""
    kind = rng.choice(["fluid", "even", "lobules", "fibres"], p=[0.1, 0.22, 0.2, 0.48])
    if kind == "fluid":
        return -rng.uniform(15, 28) + 2 * draw_noise(rng, 40, 2)
    level = rng.normal(-4, 4.5) + rng.uniform(0, 2) * draw_noise(rng, 60, 2)
    if kind == "even":
        return level
    if kind == "lobules":
        return level + rng.uniform(0.4, 1) * draw_tissue(rng, rng.uniform(8, 25))
    fibres = smooth_noise(rng, SHAPE, rng.uniform(1.5, 5), draw_log_uniform(rng, 4, 45))
    shear = np.array([[1, 0, 0], [rng.normal(0, 0.38), 1, 0]])
    fibres = cv2.warpAffine(fibres, shear, SHAPE[::-1], borderMode=cv2.BORDER_WRAP)
    return level + rng.uniform(2, 10) * (fibres - rng.uniform(-1, 1)).clip(0)


def _add_sheet(rng: np.random.Generator, echo: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Add a bright sheet where ``offsets`` run from −1 to 1. It may be double, and fade."""
    profile = 0.5 - 0.5 * np.tanh((abs(offsets) - 1) * rng.uniform(2, 6))
    level = rng.uniform(5, 15) + rng.uniform(0.5, 3.5) * draw_noise(rng, 3, 10)
    if rng.random() < 0.35:
        level -= rng.uniform(3, 10) * np.exp(-8 * np.minimum(offsets**2, 4))
    strength = (1 + rng.uniform(0.1, 0.5) * (draw_noise(rng, 70) - 0.3)).clip(0.15, 1)
    return echo + profile * strength * (level - echo)


def _draw_organ_shape(rng: np.random.Generator, radius: float, centre: complex) -> np.ndarray:
    """Draw a bean, two lobes with a bridge, or any other form."""
    form = rng.random()
    if form < 0.4:
        turn = np.exp(1j * np.linspace(0, 2 * np.pi, 120))
        turn *= np.exp(0.08 * wiggle(rng, 120, 4, 1.2))
        stretch = np.sqrt(rng.uniform(1.2, 2.8))
        across = turn.imag / stretch + rng.uniform(-0.3, 0.3) * (turn.real**2 - 0.4)
        angle = rng.normal(0, 0.5)
        bean = radius * 0.8 * (turn.real * stretch + 1j * across) * np.exp(1j * angle)
        return polygon(SHAPE, centre + bean)
    if form < 0.6:
        apart, bridge = radius * rng.uniform(0.5, 1), radius * rng.uniform(0.08, 0.3)
        lobes = [centre + side * apart + blob_outline(rng, 0.55 * radius, 1.5) for side in (-1, 1)]
        arch = abs(_COLUMNS - centre.real + 1j * (_ROWS - centre.imag - 0.2 * apart))
        joined = (arch < 0.7 * apart + bridge) & (centre.imag > _ROWS)
        joined |= polygon(SHAPE, lobes[0]) | polygon(SHAPE, lobes[1])
        return blur_quickly(joined & (arch > 0.7 * apart - bridge), 0.05 * radius) > 0.5
    return random_mask(rng, SHAPE, radius, centre)
