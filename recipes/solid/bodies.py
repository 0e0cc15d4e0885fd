"""Simulated masses, tubes, walls and sheets among clutter, in speckle or in additive noise."""

from collections.abc import Iterator

import numpy as np

from recipes.brain.fields import draw_noise
from recipes.brain.placing import draw_rotation
from recipes.outline.anatomies import draw_log_uniform
from recipes.solid.solids import SMALLEST, Solid, crop_solid
from vqseg.imaging.morphology import dilate, largest_component
from vqseg.phantoms.speckle import speckle

SHAPE = (80, 80, 80)
OFFSETS = np.indices(SHAPE, np.float32) - np.float32(SHAPE[0] / 2)


def simulate_body(rng: np.random.Generator) -> Iterator[Solid]:
    angle = 90 if rng.random() < 0.7 else 4
    places = np.tensordot(np.float32(draw_rotation(rng, angle)), OFFSETS, 1)
    shapes = (_draw_mass, _draw_tube, _draw_wall, _draw_sheet)
    depth = shapes[rng.choice(len(shapes), p=[0.62, 0.18, 0.12, 0.08])](rng, places)
    mask = largest_component(depth > 0)
    if mask.sum() > SMALLEST:
        near = dilate(mask, 2)
        twin = np.roll(depth, rng.integers(-35, 36, 3), (0, 1, 2))
        has_twin = rng.random() < 0.6 and not (twin[near] > -1).any()
        shown = np.maximum(depth, twin) if has_twin else depth
        strengths = rng.permutation([1, rng.uniform(0, 1)]) if rng.random() < 0.15 else [1]
        scan = _scan_plainly if rng.random() < 0.4 else _scan
        images = np.array([scan(rng, shown, strength) for strength in strengths])
        yield crop_solid(rng, images, (depth + 0.5) * near)


# A shape is the depth of each voxel in it, in voxels and about right near its surface.


def _draw_mass(rng: np.random.Generator, places: np.ndarray) -> np.ndarray:
    """Round, blunt, long or bent, and smooth, rough or with lobes."""
    radius = rng.uniform(8, 30)
    places = places / radius
    places[0] += rng.normal(0, 0.4) * (rng.random() < 0.4) * (places[1] ** 2 - 0.3)
    stretch = np.exp(rng.normal(0, rng.choice([0.2, 0.5]), (3, 1, 1, 1)).clip(-0.9, 0.6)).astype(
        np.float32
    )
    order = 2 if rng.random() < 0.75 else rng.choice([4, np.inf])
    depth = 1 - np.float32(np.linalg.norm(places / stretch, order, axis=0))
    for _ in range(rng.integers(1, 5) * (rng.random() < 0.25)):
        centre = np.float32(rng.normal(0, 0.5, (3, 1, 1, 1)))
        depth = np.maximum(depth, rng.uniform(0.3, 0.7) - np.linalg.norm(places - centre, axis=0))
    depth += 0.25 * rng.random() ** 2 * draw_noise(SHAPE, radius * rng.uniform(0.15, 0.6), rng)
    return radius * depth


def _draw_tube(rng: np.random.Generator, places: np.ndarray) -> np.ndarray:
    """Straight or winding, with two ends or none."""
    along, radius = places[0], draw_log_uniform(rng, 3, 22)
    winding = rng.uniform(-3, 9, 2).clip(0)
    across = [
        places[n + 1] + float(winding[n]) * np.sin(along / rng.uniform(10, 30) + rng.uniform(0, 7))
        for n in range(2)
    ]
    beyond = (abs(along) - draw_log_uniform(rng, 10, 70)).clip(0)
    return radius - np.sqrt((across[0] * rng.uniform(0.7, 1.3)) ** 2 + across[1] ** 2 + beyond**2)


def _draw_wall(rng: np.random.Generator, places: np.ndarray) -> np.ndarray:
    """The wall of a chamber or a tube, which may be open on one side."""
    inner = (_draw_mass if rng.random() < 0.7 else _draw_tube)(rng, places)
    half = rng.uniform(1.5, 4) * (1 + 0.15 * draw_noise(SHAPE, 8, rng))
    return np.minimum(half - abs(inner + half), places[0] + rng.uniform(5, 50))


def _draw_sheet(rng: np.random.Generator, places: np.ndarray) -> np.ndarray:
    middle = places[0] + rng.normal(0, 0.005) * places[1] ** 2
    middle += rng.uniform(0, 3) * draw_noise(SHAPE, 14, rng)
    edge = rng.uniform(18, 70) - np.hypot(places[1], places[2])
    return np.minimum(draw_log_uniform(rng, 1.5, 10) - abs(middle), edge)


def _scan_plainly(rng: np.random.Generator, depth: np.ndarray, strength: float) -> np.ndarray:
    """Show a shape on an even ground. If it is bright, it must not be taken for a stripped head."""
    levels = np.tanh(depth / draw_log_uniform(rng, 0.15, 1.5)) * (1 if rng.random() < 0.8 else -1)
    noise = draw_log_uniform(rng, 0.01, 0.8) * draw_noise(SHAPE, rng.uniform(0.25, 0.7), rng)
    return strength * levels + noise


def _scan(rng: np.random.Generator, depth: np.ndarray, strength: float) -> np.ndarray:
    """Give a shape a contrast, and perhaps a core, a rim and a shadow. Levels are in decibels."""
    edge = rng.uniform(0.4, 2)

    def within(own: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(own / edge)

    def noise(smallest: float, largest: float) -> np.ndarray:
        return draw_noise(SHAPE, rng.uniform(smallest, largest), rng)

    clutter = rng.uniform(0, 3) * (rng.random() < 0.7)
    levels = clutter * (np.tanh(5 * (noise(6, 16) - 0.7)) + 0.5 * noise(1.5, 6))
    contrast = float(rng.choice([-1, 1], p=[0.6, 0.4]) * (draw_log_uniform(rng, 2, 13) + clutter))
    own = contrast + 0.5 * clutter * noise(2, 9)
    if rng.random() < 0.25:
        core = depth - float(depth.max()) * (rng.uniform(0.25, 0.7) + 0.12 * noise(3, 7))
        own += contrast * rng.uniform(-1.6, 1.2) * within(core)
    levels += strength * within(depth) * (own - levels)
    if rng.random() < 0.2:
        levels -= contrast * rng.uniform(0.2, 0.8) * np.exp(-((depth + 2) ** 2) / 4)
    if rng.random() < 0.3:
        return levels + 40 + rng.uniform(0.3, 2) * noise(0.3, 1)
    if rng.random() < 0.3:
        levels += rng.normal(0, 0.12) * np.cumsum(depth > 0, axis=0, dtype=np.float32)
    blur = rng.uniform(0.7, 2.3, 3)
    blur[2] = blur[2] if rng.random() < 0.9 else 0.1  # a stack of separate images
    image = speckle(10 ** (levels / 20), rng, blur)
    return image if rng.random() < 0.5 else (30 + 20 * np.log10(image + 1e-3)).clip(0)
