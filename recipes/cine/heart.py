"""A simulated heart in an apical view, with what makes real ones hard to follow.

The wall thickens, so its inner border moves further than its speckle. Trabeculae merge into it.
Contraction is uneven, the base descends and the valve opens. Tissue passes through the plane,
while clutter, shadows and the sector stand still.
"""

import cv2
import numpy as np

from recipes.cine import scene
from recipes.cine.scene import (
    COLUMNS,
    PIXELS,
    ROWS,
    SHAPE,
    SIDE,
    ChangingNoise,
    Frame,
    log_uniform,
    noise,
    sigmoid,
    warp,
)
from recipes.shapes import polygon, polyline, wiggle
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.imaging.morphology import signed_distance
from vqseg.phantoms.phantom import Phantom
from vqseg.presets.outline.trained.augment import blur_quickly

CAVITY, WALL, ATRIUM, OTHER_VENTRICLE = 1, 2, 3, 4


class Heart:
    """A random heart. ``labels`` has its parts at end-diastole. Echo levels are in decibels.

    Parameters
    ----------
    strength
        From 0 for a heart that stands still, to 1 for an ejection fraction of about 75 %.
    scans
        Real scans of any organ in bytes, which lend their texture to the tissue.
    """

    def __init__(self, rng: np.random.Generator, strength: float, scans=()) -> None:
        self.rng = rng
        self._draw_anatomy()
        self._draw_motion(strength)
        self._draw_echoes(scans)
        self._draw_scanner()

    def frame(self, contraction: float, opening: float, drift: complex = 0) -> Frame:
        """Show the heart at a ``contraction`` and a valve's ``opening``, both from 0 to 1.

        ``drift`` is how far breathing has moved it, in pixels, which also changes the slice.
        """
        sources, speckle_sources = self._find_sources(contraction, drift)
        change = self.through_plane * (contraction + 0.3 * opening) + 0.1 * drift.real
        level = self._echo(sources, speckle_sources, contraction, opening, change)
        return Frame(self._scan(level, speckle_sources, change), sources)

    def truth(self, frame: Frame) -> np.ndarray:
        return warp(self.distance, frame.sources, cv2.BORDER_REPLICATE) < 0

    def _place(self, points: np.ndarray) -> np.ndarray:
        """Map half-widths across and lengths from the apex to pixels."""
        along = self.length * points.imag + self.tilt * self.width * points.real * points.imag
        across = self.width * points.real + self.bend * self.length * (points.imag - 0.5) ** 2
        return self.apex + (across + 1j * along) * self.axis

    def _fill_oval(self, centre: complex, across: float, along: float) -> np.ndarray:
        turn = np.exp(1j * np.linspace(0, 2 * np.pi, 40) + 0.1 * wiggle(self.rng, 40, 4, 1.3))
        return polygon(SHAPE, self._place(centre + across * turn.real + 1j * along * turn.imag))

    def _draw_anatomy(self) -> None:
        rng = self.rng
        self.length = rng.uniform(44, 84)
        self.width = width = self.length * rng.uniform(0.17, 0.35)
        self.thickness = thickness = 1.5 + self.length * rng.uniform(0.07, 0.15)
        self.apex = complex(SIDE / 2 + rng.normal(0, 4), rng.uniform(10, 26))
        self.axis = complex(np.exp(1j * rng.normal(0, 0.17)))
        self.tilt, self.bend = rng.normal(0, 0.2), rng.normal(0, 0.15)
        self.annulus = min(rng.uniform(0.62, 1.15), 1)
        along, widest = np.linspace(0, 1, 30) ** 1.5, rng.uniform(0.4, 0.75)
        dome = (1 - (1 - along / widest).clip(0) ** 2) ** rng.uniform(0.4, 0.7)
        half = dome - (1 - self.annulus) * ((along - widest).clip(0) / (1 - widest)) ** 2
        sides = [s * half * np.exp(0.1 * wiggle(rng, 60, 4)[:30]) + 1j * along for s in (-1, 1)]
        self.hinges = sides[0][-1], sides[1][-1]
        cavity = polygon(SHAPE, self._place(np.concatenate([sides[0], sides[1][::-1]])))
        self.distance = blur_quickly(signed_distance(cavity), 0.8)

        depth = rng.uniform(0.12, 0.38)
        atrium = self._fill_oval(
            rng.normal(0, 0.12) + 1j * (1 + 0.65 * depth), rng.uniform(0.8, 1.25), depth
        )
        above_base = polygon(SHAPE, self._place(np.array([-4 - 1j, 4 - 1j, 4 + 1j, -4 + 1j])))
        self.labels = np.zeros(SHAPE, np.uint8)
        self.labels[atrium & ~above_base] = ATRIUM
        self.labels[(self.distance < thickness) & above_base] = WALL
        self.labels[self.distance < 0] = CAVITY
        others = np.zeros(SHAPE, bool)
        if rng.random() < 0.75:  # four chambers
            across = rng.uniform(0.55, 1.1)
            centre = -(0.7 + thickness / width + across)
            ventricle = self._fill_oval(centre + 0.68j, across, rng.uniform(0.35, 0.55))
            others = self._fill_oval(centre + 1j * (1 + 0.7 * depth), across, depth) | ventricle
            others &= (self.distance > thickness) & (signed_distance(atrium) > 0.5 * thickness)
            self.labels[others & ventricle & above_base] = OTHER_VENTRICLE
        self.blood = signed_distance(cavity | (atrium & ~above_base) | others)
        self.above_base = blur_quickly(above_base, 1.5)

    def _draw_motion(self, strength: float) -> None:
        rng = self.rng
        self.strength = strength
        self.narrowing = 0.48 * strength * rng.uniform(0.75, 1.15)
        self.descent = self.length * (0.02 + 0.18 * strength) * rng.uniform(0.5, 1.25)
        self.apex_descent = self.length * strength * rng.normal(0.025, 0.03)
        # The narrowing of each side at the apex, the middle and the base, against the mean.
        self.segments = rng.normal([1.1, 1, 0.72], 0.22, (2, 3)).clip(0, 1.3)
        self.swing = rng.normal(0, 0.13, 2) * self.width
        self.rocking = rng.normal(0.1, 0.15)
        self.ripples = [scene.vector_noise(rng, 1.3 * self.width) for _ in range(2)]
        self.ripple = self.width * rng.uniform(0.01, 0.06)
        self.outer_motion = rng.uniform(0.15, 0.6)  # of the inner border's
        self.speckle_motion = rng.uniform(0.35, 1)
        self.through_plane = rng.uniform(0.2, 1)

    def _find_sources(self, contraction: float, drift: complex) -> tuple[np.ndarray, np.ndarray]:
        """Find where each pixel's anatomy, and its speckle, were at end-diastole."""
        pixels = PIXELS - drift
        local = (pixels - self.apex) / self.axis
        descent, top = contraction * self.descent, contraction * self.apex_descent
        base = self.length - descent
        along = (local.imag - top) / (base - top)
        swing = contraction * (self.swing[0] + (self.swing[1] - self.swing[0]) * along.clip(0, 1))
        across = local.real - swing - self.bend * self.length * (along.clip(0, 1) - 0.5) ** 2

        left, right = (
            np.interp(along, [0.1, 0.5, 1, 1.3], [*side, -0.25]).astype(np.float32)
            for side in self.segments
        )
        narrowing = contraction * (self.narrowing * np.where(across < 0, left, right)).clip(
            max=0.65
        )
        reach = self.width * np.sqrt((along / 0.45).clip(0.1, 1)) * (1 - narrowing)
        inner = across.clip(-reach, reach) * narrowing / (1 - narrowing)
        thickness = self.thickness + (1 - self.outer_motion) * abs(inner)
        beyond = (abs(across) - reach).clip(0) / thickness
        near = np.exp(-np.square(beyond / 4))
        inner *= near * (1 - (1 - self.outer_motion) * np.minimum(beyond, 1))

        lengthwise = np.interp(along, [-0.3, 0, 1, 1.8], [0, -top, descent, 0.15 * descent])
        rocking = 1 + self.rocking * (across / self.width).clip(-1.5, 1.5)
        shared = (1j * lengthwise.astype(np.float32) * rocking - swing) * self.axis
        shared += (
            self.ripple * contraction * (self.ripples[0] + 2 * (1 - contraction) * self.ripples[1])
        )
        moved, inner = pixels + near * shared, blur_quickly(inner, 1.2) * self.axis
        return (moved + inner).astype(np.complex64), moved + self.speckle_motion * inner

    def _draw_echoes(self, scans) -> None:
        rng, width = self.rng, self.width
        self.contrast = log_uniform(rng, 8, 26)  # of the wall against blood
        outer = rng.uniform(-8, 3) + rng.uniform(1, 4) * noise(rng, 1.5 * width)
        grain = noise(rng, rng.uniform(2, 6), rng.uniform(1, 3))
        if len(scans) and rng.random() < 0.6:
            tissue = scene.crop_tissue(rng, scans)
            outer += (tissue - tissue.mean()) * rng.uniform(0.03, 0.14)
            grain = tissue - blur_quickly(tissue, 3)
            grain = (grain / (1.25 * blur_quickly(abs(grain), 8) + 1)).clip(-2.5, 2.5)
        self.grain = rng.uniform(0.3, 2.2) * grain
        side = (((PIXELS - self.apex) / self.axis).real / width).clip(-1.5, 1.5)
        muscle = rng.uniform(0.5, 3) * noise(rng, width) + rng.normal(-1.5, 2.5) * side
        muscle -= rng.uniform(0, 0.7) * self.contrast * sigmoid(2 * noise(rng, 2.2 * width) - 1.3)
        self.outer, self.muscle = outer, muscle
        # The inner layers of a wall may be nearly as dark as blood.
        self.dim_layers = (
            rng.uniform(-0.2, 0.7) + 0.2 * noise(rng, 3 * width) + rng.normal(0.1, 0.1) * side
        ).clip(0, 0.85)
        self.atrial_echo = rng.uniform(0, 0.9, 2) * (rng.random() < 0.4)
        self.pericardium = (
            rng.uniform(-2, 10) + 4 * noise(rng, 3 * width) + rng.normal(1, 3) * side
        ).clip(0)
        self.endocardium = (rng.uniform(-3, 4) + 2.5 * noise(rng, 1.5 * width)).clip(0)
        self.brightening = rng.normal(1, 1.5)
        self.patches = ChangingNoise(rng, width * rng.uniform(0.4, 1.2), rng.uniform(0.6, 1.5))
        self.patchiness = rng.uniform(0.8, 4)

        # People trace a smooth line behind the trabeculae and the papillary muscles.
        self.roughness = ChangingNoise(rng, width * rng.uniform(0.25, 0.9), rng.uniform(0.5, 1))
        self.rough = width * rng.uniform(0.01, 0.09)
        self.offset = width * (rng.normal(0.03, 0.06) + 0.05 * noise(rng, 2 * width))
        self.softness = width * log_uniform(rng, 0.04, 0.25) * np.exp(0.4 * noise(rng, 2 * width))
        self.trabeculae = width * (rng.uniform(-0.1, 0.3) + 0.12 * noise(rng, 1.5 * width)).clip(
            0.01
        )
        self.trabecular_echo = rng.uniform(0.1, 0.55)
        self.merging = rng.uniform(0.2, 1.2)  # in systole, when the line follows their surface
        self.papillary = []
        for _ in range(rng.poisson(1)):
            centre = complex(rng.choice([-1, 1, 1]) * rng.uniform(0.2, 0.9), rng.uniform(0.3, 0.8))
            oval = self._fill_oval(centre, rng.uniform(0.08, 0.28), rng.uniform(0.03, 0.15))
            self.papillary.append((blur_quickly(oval, 1.2), *rng.uniform(-0.2, 1, 2)))
        self.leaflets = rng.uniform(0.6, 1.25, 2) * rng.permutation([1.2, 0.8])
        self.tenting, self.leaflet_width = rng.uniform(-0.15, 0.35), rng.uniform(1, 4)
        self.valve_echo = rng.uniform(-0.6 * self.contrast, 9)
        roots = [self._place(np.array([end, 1.25 * end.real + 1.03j])) for end in self.hinges]
        self.roots = blur_quickly(polyline(SHAPE, roots, rng.uniform(2, 5)), 1.6) * rng.uniform(
            0, 10
        )

    def _echo(self, sources, speckle_sources, contraction, opening, change) -> np.ndarray:
        """Compose the echo level at rest, and move it."""
        merged = min(self.merging * self.strength * contraction, 1)
        depth = self.blood + self.offset - 0.06 * self.width * merged
        depth += self.rough * self.roughness.at(change)
        solid = sigmoid(depth / self.softness)
        echo = self.trabecular_echo * (1 + 0.3 * contraction) * self.above_base
        layer = self.trabeculae * (1 - merged)
        spongy = sigmoid((depth + layer) / self.softness) * (1 + 0.4 * self.grain).clip(0, 1.5)
        solid = np.maximum(solid, np.minimum(echo * spongy, 1))
        for muscle, at_rest, contracted in self.papillary:
            solid = np.maximum(solid, muscle * (at_rest + contraction * (contracted - at_rest)))

        depth_in_wall = self.distance / self.thickness
        solid *= 1 - self.dim_layers * sigmoid(3 * (0.7 - depth_in_wall)) * self.above_base
        atrial_echo = float(
            np.interp(contraction, [0, 1], [max(self.atrial_echo), self.atrial_echo[0]])
        )
        solid = np.maximum(solid, atrial_echo * (1 - self.above_base))
        is_muscle = sigmoid(4 * (1 - depth_in_wall)) * self.above_base
        level = self.outer + is_muscle * (self.muscle + self.brightening * contraction - self.outer)
        level += self.pericardium * np.exp(-np.square(3 * (depth_in_wall - 1.2))) * self.above_base
        level += self.endocardium * np.exp(-np.square(depth / 1.8 - 0.5))
        level += self.patchiness * self.patches.at(change)
        level = solid * (np.maximum(level, 1 - self.contrast) + self.contrast) - self.contrast
        valve = blur_quickly(self._draw_valve(opening, contraction), self.rng.uniform(0.7, 1.5))
        valve *= 1 - (0.2 + 0.6 * opening) * self.rng.random()
        valve_echo = self.valve_echo + 4 * noise(self.rng, self.width)
        level += valve * (valve_echo - level).clip(0) + self.roots
        level, solid = (warp(each.astype(np.float32), sources) for each in (level, solid))
        return level + solid * warp(self.grain, speckle_sources)

    def _draw_valve(self, opening: float, contraction: float) -> np.ndarray:
        lines = []
        for hinge, length in zip(self.hinges, self.leaflets, strict=True):
            angle = self.tenting + self.rng.uniform(0, 0.4) * (1 - contraction)
            angle += opening * self.rng.uniform(0.7, 1.3)
            angles = angle + np.linspace(-1, 1, 4) * self.rng.normal(0.1, 0.1 + 0.3 * opening)
            steps = -hinge.real * np.cos(angles) - 1j * np.sin(angles) * self.width / self.length
            lines.append(self._place(hinge + np.cumsum([0, *steps]) * length / 4))
        return polyline(SHAPE, lines, self.leaflet_width)

    def _draw_scanner(self) -> None:
        rng = self.rng
        probe = complex(SIDE / 2, self.apex.imag - self.thickness - rng.uniform(4, 24))
        depth, angle = abs(PIXELS - probe), np.arctan2(COLUMNS - probe.real, ROWS - probe.imag)
        self.field = (abs(angle) < rng.uniform(0.55, 0.85)) & (depth < rng.uniform(1, 1.2) * SIDE)
        self.beams = (SIDE / 2 + angle * rng.uniform(45, 70) + 1j * depth).astype(np.complex64)
        self.grain_size = rng.uniform(1, 2.2), rng.uniform(1, 2.2)
        self.speckle = ChangingNoise(rng, *self.grain_size)
        self.still_speckle = self._draw_speckle()
        # Of the speckle that moves with the tissue, stands still, and is new in each frame.
        self.speckle_weights = log_uniform(rng, 1, 4) * np.sqrt(rng.dirichlet([1.5, 0.8, 2]))
        near_field = rng.uniform(-14, 8) - depth * log_uniform(rng, 0.2, 0.8)
        haze = rng.uniform(-10, 1) - self.contrast + rng.uniform(1, 4) * noise(rng, 25, 1.5)
        arcs = rng.uniform(0, 2.5) * warp(noise(rng, rng.uniform(2, 8), 5), self.beams)
        self.clutter = 10 ** ((np.maximum(near_field, haze) + arcs) / 10)
        self.gain = rng.normal(0, 4) * (depth / SIDE - 0.5) * 2 + 1.5 * noise(rng, 50)
        self.gain -= max(rng.uniform(-20, 15), 0) * np.exp(-np.square(depth / 35))
        for _ in range(rng.poisson(0.7)):  # ribs and lung
            shadow = np.exp(-np.square((angle - rng.normal(0, 0.45)) / rng.uniform(0.06, 0.25)))
            self.gain -= rng.uniform(2, 12) * shadow * (depth / 40).clip(0, 1)
        self.beam_width, self.dynamic_range = rng.uniform(0.5, 1.8), rng.uniform(28, 65)
        self.wall_grey, self.gamma = rng.uniform(0.35, 0.9), log_uniform(rng, 0.85, 2)
        self.blur = log_uniform(rng, 0.3, 1)
        self.quality = int(rng.choice([100, rng.uniform(35, 95)]))

    def _draw_speckle(self) -> np.ndarray:
        return warp(noise(self.rng, *self.grain_size), self.beams)

    def _scan(self, level: np.ndarray, speckle_sources: np.ndarray, change: float) -> np.ndarray:
        power = cv2.GaussianBlur(np.exp(level / 4.34), (0, 0), self.beam_width, sigmaY=0.5)
        level = 4.34 * np.log(power + self.clutter) + self.gain
        patterns = warp(self.speckle.at(change), speckle_sources), self.still_speckle
        for weight, pattern in zip(
            self.speckle_weights, (*patterns, self._draw_speckle()), strict=True
        ):
            level += float(weight) * pattern
        grey = (self.wall_grey + level / self.dynamic_range).clip(0) ** self.gamma
        return scene.compress(blur_quickly(255 * grey * self.field, self.blur), self.quality)


def heart_phantom(seed: int, strength: float, frames: int = 100, period: float = 36) -> Phantom:
    """Simulate a loop that starts at a random phase. The cavity is 2 on a background of 1."""
    rng = np.random.default_rng(seed)
    heart, start, breath = Heart(rng, strength), rng.random(), complex(*rng.normal(0, 1.5, 2))
    shown = []
    for time in np.arange(frames) / period:
        phase = (start + time + 0.1 * np.sin(0.9 * time)) % 1
        angle = np.interp(phase, [0, 0.38, 0.62, 0.85, 1], [0, 0.5, 0.82, 0.87, 1])
        opening = np.interp(phase, [0.42, 0.5, 0.7, 0.88, 1], [0, 1, 0.4, 0.9, 0])
        contraction = np.sin(np.pi * angle) ** 2
        shown.append(
            heart.frame(float(contraction), float(opening), complex(breath * np.sin(1.5 * time)))
        )
    images = np.array([frame.image[np.newaxis] for frame in shown])
    truth = np.array([heart.truth(frame) for frame in shown]).astype(np.uint8) + 1
    return Phantom(
        Image(images, Grid(SHAPE), modality="US", frame_interval=0.02),
        Labels(truth, Grid(SHAPE), frame_interval=0.02),
    )
