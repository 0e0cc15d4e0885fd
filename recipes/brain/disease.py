"""Simulated disease. Each transform changes a ``Patch`` in place. Lengths are in millimetres.

Transforms that warp sample the head again, so they must come before those that only paint.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from recipes.brain.fields import Range, draw_log_uniform, interpolate, ramp
from recipes.brain.patch import (
    CORTEX,
    FLUID,
    FLUIDS,
    HIPPOCAMPUS,
    LESION,
    VENTRICLE,
    WHITE,
    Patch,
)
from recipes.brain.scanner import sharpen
from vqseg.imaging.morphology import bounding_box, seeded_components

Generator = np.random.Generator

# Where the centre of the brain lies among the infarcts' 2 mm voxels, and their brain's size.
_MNI_CENTRE, _MNI_ENLARGEMENT = np.array([38.25, 44.7, 29.5]), 1.08


def apply_in_turn(transforms, patch: Patch, rng: Generator) -> None:
    """Apply each of (probability, transform) with its probability."""
    for probability, transform in transforms:
        if rng.random() < probability:
            transform(patch, rng)


@dataclass(frozen=True)
class OneOf:
    """Apply one of several (weight, transform)."""

    choices: Sequence[tuple[float, object]]

    def __call__(self, patch: Patch, rng: Generator) -> None:
        weights = np.array([weight for weight, _ in self.choices])
        self.choices[rng.choice(len(weights), p=weights / weights.sum())][1](patch, rng)


@dataclass(frozen=True)
class Resize:
    """Shrink or enlarge some structures by a smooth warp, which their neighbours follow.

    Attributes
    ----------
    shift
        How far their border moves inwards.
    reach
        Over what distance the warp fades.
    """

    numbers: tuple[int, ...]
    shift: Range = (-1.0, 1.8)
    reach: Range = (1.5, 4.5)
    unevenness: Range = (0, 0.5)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        reach, present = rng.uniform(*self.reach), patch.fraction(self.numbers) > 0.5
        if not present.any():
            return
        part = patch.crop(bounding_box(present, int(3 * reach / patch.voxel) + 1))
        inwards = np.array(np.gradient(part.blur(part.fraction(self.numbers), reach)))
        inwards /= np.sqrt(np.square(inwards).sum(axis=0).max()) + 1e-6
        shift = rng.uniform(*self.shift) * (1 + rng.uniform(*self.unevenness) * part.noise(8, rng))
        part.warp(inwards * (shift / -part.voxel))


@dataclass(frozen=True)
class LoseSurface:
    """Turn a structure's outer shell into fluid: all round, raggedly, or where fluid adjoins it.

    In the ``buried`` share of cases, an ``inset`` share of the structure stays outside the shell.
    The fluid's signal lies ``impurity`` of the way to grey matter's, if that is above 0.
    """

    number: int
    loss: Range = (0.02, 0.45)
    smoothing: Range = (1.0, 2.5)
    raggedness: Range = (-0.04, 0.14)
    beside_fluid: Range = (-1, 1.5)
    buried: float = 0.25
    inset: Range = (0.02, 0.2)
    impurity: Range = (-0.15, 0.7)
    speckle: Range = (-0.04, 0.08)
    softness: Range = (0.005, 0.08)  # for each millimetre of a voxel

    def __call__(self, patch: Patch, rng: Generator) -> None:
        present = patch.fraction([self.number]) > 0.5
        if not present.any():
            return
        part = patch.crop(bounding_box(present, int(5 / patch.voxel) + 1))
        own = part.fraction([self.number])
        depth = part.blur(own, rng.uniform(*self.smoothing))
        depth += max(rng.uniform(*self.raggedness), 0) * part.noise(rng.uniform(2, 8), rng)
        depth -= max(rng.uniform(*self.beside_fluid), 0) * part.blur(part.fraction(FLUIDS), 2.5)
        depth += max(rng.uniform(*self.speckle), 0) * part.noise(0.6, rng)
        inset = rng.uniform(*self.inset) * (rng.random() < self.buried)
        outer, inner = np.quantile(
            depth[own > 0.5], [inset, inset + rng.uniform(*self.loss)]
        ).tolist()
        softness = rng.uniform(*self.softness) * part.voxel
        lost = own * (ramp(inner - depth, softness) - bool(inset) * ramp(outer - depth, softness))
        typical = np.median(part.images[:, own > 0.5], axis=1)[:, None, None, None]
        signals = own * part.images + (1 - own) * typical
        beside = part.blur(part.fraction([VENTRICLE, 5]), 2) > part.blur(part.fraction([FLUID]), 2)
        fluid = part.signals("fluid", rng)
        impurity = rng.uniform(*self.impurity) + rng.uniform(0, 0.1) * part.noise(3, rng)
        fluid = fluid + impurity.clip(0, 0.8) * (part.signals("grey", rng) - fluid)
        for taker, where in (VENTRICLE, beside), (FLUID, ~beside):
            taker = 5 if taker == VENTRICLE and self.number in (17, 18) else taker
            taker = taker if taker in part.classes else VENTRICLE
            part.convert(lost * where, self.number, taker, fluid - signals)


@dataclass(frozen=True)
class MoveCortex:
    """Thicken or thin the cortex from either side, by at most about so many voxels."""

    inner: float = 1.2
    outer: float = 1.0
    thickened: float = 0.7

    def __call__(self, patch: Patch, rng: Generator) -> None:
        fluid, grey, white = (patch.signals(name, rng) for name in ("fluid", "grey", "white"))
        if rng.random() < self.thickened:
            moves = [(WHITE, CORTEX, grey - white, self.inner)]
        else:
            moves = [(CORTEX, WHITE, white - grey, self.inner)]
        for giver, taker, change, most in (*moves, (CORTEX, FLUID, fluid - grey, self.outer)):
            reach = most * rng.random() ** 1.5 * sharpen(patch.fraction([taker]), -0.25)
            patch.convert(np.minimum(patch.fraction([giver]), reach), giver, taker, change)


@dataclass(frozen=True)
class WidenSulci:
    """Turn the cortex that is farthest from white matter into fluid."""

    threshold: Range = (0.02, 0.22)
    unevenness: float = 0.4

    def __call__(self, patch: Patch, rng: Generator) -> None:
        nearness = patch.blur(patch.fraction([WHITE, LESION]), 2.5)
        threshold = rng.uniform(*self.threshold) * (1 + self.unevenness * patch.noise(20, rng))
        lost = patch.fraction([CORTEX]) * ramp(threshold - nearness, 0.12)
        patch.convert(lost, CORTEX, FLUID, patch.signals("fluid", rng) - patch.images)


@dataclass(frozen=True)
class ShrinkBrain:
    """Shrink the brain within its skull, by scaling or by eroding it. Fluid takes its place.

    Only the images and the brain's outline follow, and not the labels inside it.
    """

    loss: Range = (0.02, 0.22)
    eroded: float = 0.35

    def __call__(self, patch: Patch, rng: Generator) -> None:
        brain, loss, fluid = patch.brain, rng.uniform(*self.loss), patch.signals("fluid", rng)
        if rng.random() < self.eroded:
            depth = patch.blur(brain - patch.fraction([FLUID]), 4)
            left = ramp(depth - np.quantile(depth[brain > 0.5], loss), 0.3)
            inner = patch
        else:
            centre = np.float32(patch.head.pose.centre + rng.normal(0, 12, 3))[:, None, None, None]
            points = centre + (patch.points - centre) / np.float32(np.cbrt(1 - loss))
            inner = Patch.sample(patch.head, patch.contrasts, patch.classes, patch.matrix, points)
            left = inner.brain
        patch.paint(brain, fluid + left * (inner.images - fluid))
        patch.fractions[1:] *= left
        patch.fractions[0] = 1 - patch.fractions[1:].sum(axis=0)


@dataclass(frozen=True)
class WhiteMatterLesions:
    """Add hyperintensities, from specks to confluent loads, most of them around the ventricles.

    They are where a random field, raised near the ventricles, passes a threshold.
    """

    threshold: Range = (1.7, 3.5)
    periventricular: Range = (0, 4.5)
    grains: tuple[float, ...] = (1.8, 3.2, 6.0)
    steepness: Range = (0.7, 3)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        weights = np.sqrt(rng.dirichlet([1, 1.5, 1.5])).tolist()
        field = sum(w * patch.noise(s, rng) for w, s in zip(weights, self.grains, strict=True))
        ventricles = np.minimum(4 * patch.blur(patch.fraction([VENTRICLE]), 2), 1)
        nearness = np.sqrt(patch.blur(ventricles, rng.uniform(4, 8)))
        field += rng.uniform(*self.periventricular) * nearness - rng.uniform(*self.threshold)
        white = patch.fraction([WHITE])
        white *= np.clip(2 * patch.blur(white + patch.fraction([LESION]), 2) - 0.4, 0, 1)
        lesions = white * ramp(field, 1 / rng.uniform(*self.steepness))
        patch.convert(lesions, WHITE, LESION, patch.signals("lesion", rng, (0.02, 0.08)) - 1)


@dataclass(frozen=True)
class BrightLining:
    """Brighten the ventricles' lining and the choroid plexus, as a healthy FLAIR does."""

    opacity: Range = (0.2, 1.0)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        near = patch.blur(patch.fraction([VENTRICLE]), rng.uniform(1.2, 2.5))
        lining = 4 * near * (1 - near) + near * ramp(patch.noise(3, rng) - 1.3, 1)
        lining *= rng.uniform(*self.opacity) * ramp(patch.noise(8, rng) + 0.5, 3)
        for image, contrast in zip(patch.images, patch.contrasts, strict=True):
            if contrast.kind == "FLAIR":
                image += np.minimum(lining, 1) * (contrast.draw_signal("lesion", rng) - image)


@dataclass(frozen=True)
class EnhanceVessels:
    """Draw bright vessels, dura, sinuses and choroid plexus in images with contrast agent.

    The vessels' curves are where two random fields are both near 0. The rest are patches.
    """

    width: Range = (0.15, 0.5)
    grain: Range = (4, 10)
    rarity: Range = (0.2, 1.8)  # of the patches, in deviations of a random field

    def __call__(self, patch: Patch, rng: Generator) -> None:
        for image, contrast in zip(patch.images, patch.contrasts, strict=True):
            if contrast.enhanced:
                grain, width = rng.uniform(*self.grain), rng.uniform(*self.width)
                distance = np.hypot(patch.noise(grain, rng), patch.noise(grain, rng))
                outer = np.minimum(2 * patch.blur(patch.fraction([0, *FLUIDS]), 1.5), 1)
                vessels = ramp(width - distance, width) * outer
                rim = np.clip(3 * patch.blur(patch.fraction([0]), 2), 0, 1)
                rim *= patch.fraction([0, FLUID]) * (patch.blur(patch.brain, 3) > 0.08)
                for place, size in (rim, 10), (patch.fraction([VENTRICLE]), 3):
                    bright = ramp(patch.noise(size, rng) - rng.uniform(*self.rarity), 0.7)
                    vessels = np.maximum(vessels, place * bright)
                vessels *= image > 0.01
                image += vessels * (contrast.draw_signal("enhancing", rng) - image)


@dataclass(frozen=True)
class Blob:
    """A rough ellipsoid around a random voxel of some structures."""

    within: tuple[int, ...]
    radius: Range
    elongation: float = 0.22
    roughness: Range = (0.04, 0.25)

    def draw(
        self, patch: Patch, margin: float, rng: Generator
    ) -> tuple[Patch, np.ndarray, np.ndarray, float] | None:
        """Give the patch around it, offsets from its centre in voxels, depth in it, its radius."""
        candidates = np.argwhere(patch.fraction(self.within)[::2, ::2, ::2] > 0.5)
        if not len(candidates):
            return None
        centre, radius = 2 * rng.choice(candidates), draw_log_uniform(self.radius, rng)
        reach = int((1.5 * radius + margin) / patch.voxel) + 1
        box = tuple(slice(max(at - reach, 0), at + reach + 1) for at in centre)
        part = patch.crop(box)
        offsets = np.indices(part.shape, np.float32)
        offsets -= np.float32(centre - [bound.start for bound in box])[:, None, None, None]
        axes = Rotation.random(rng=rng).as_matrix() * rng.lognormal(0, self.elongation, (3, 1))
        distance = np.linalg.norm(np.tensordot(np.float32(axes * part.voxel), offsets, 1), axis=0)
        rough = part.noise(radius / 2.5, rng) + 0.35 * part.noise(radius / 7, rng)
        return part, offsets, radius * (1 + rng.uniform(*self.roughness) * rough) - distance, radius


def _push_aside(part: Patch, offsets: np.ndarray, radius: float, growth: float) -> None:
    """Displace the brain within its skull, as if ``growth`` of a ball's volume were new."""
    distance = np.linalg.norm(offsets, axis=0)
    scale = np.cbrt(1 - growth / (1 + (distance * (part.voxel / radius)) ** 4) ** 0.75) - 1
    scale *= np.clip(2.2 * part.blur(part.brain, 5) - 1.2, 0, 1)
    scale *= np.clip(3 - 3 * distance / np.abs(offsets).max(), 0, 1)
    part.warp(offsets * scale)


def _between_septa(part: Patch, widths: Range, rng: Generator) -> np.ndarray | float:
    """Give 1, but less in thin sheets. Their ``widths`` are in deviations of a random field."""
    if (width := rng.uniform(*widths)) <= 0:
        return 1.0
    return np.minimum(np.abs(part.noise(rng.uniform(3, 8), rng)) / width, 1)


@dataclass(frozen=True)
class Tumour:
    """Add a mass with mass effect and oedema, and in some a necrotic centre, a rim or blood.

    Attributes
    ----------
    growth
        The part of its volume that displaces the brain. The rest replaces it.
    oedema
        How far oedema spreads.
    sparing
        How strongly oedema keeps to white matter. At 0 it infiltrates the cortex as well.
    """

    core: Blob = Blob((WHITE, CORTEX, 10, HIPPOCAMPUS), (9, 35))
    growth: Range = (0.1, 0.85)
    oedema: Range = (-4, 24)
    sparing: Range = (0, 1.6)
    edge: Range = (1.5, 7)
    opacity: Range = (0.65, 1.1)
    texture: Range = (0.01, 0.11)
    necrotic: float = 0.65
    rim: Range = (2, 8)
    septa: Range = (-0.5, 0.8)
    bleeding: float = 0.15

    def __call__(self, patch: Patch, rng: Generator) -> None:
        spread = max(rng.uniform(*self.oedema), 1)
        if (drawn := self.core.draw(patch, 1.5 * spread + 8, rng)) is None:
            return
        part, offsets, depth, radius = drawn
        _push_aside(part, offsets, radius, rng.uniform(*self.growth))
        allowed = np.maximum(part.brain - part.fraction([VENTRICLE]), 0)
        core = ramp(depth, rng.uniform(*self.edge)) * allowed
        self._add_oedema(part, depth, spread, core, rng)
        opacity = min(rng.uniform(*self.opacity), 1)
        part.paint(opacity * core, part.signals("tumour", rng, self.texture), LESION)
        if rng.random() < self.necrotic:
            rim = rng.uniform(*self.rim)
            inner = depth - rim * (1 + 0.5 * part.noise(3, rng))
            part.paint(core * ramp(depth, 2), part.signals("enhancing", rng, self.texture))
            necrosis = core * ramp(inner, 2) * _between_septa(part, self.septa, rng)
            part.paint(necrosis, part.signals("necrosis", rng, self.texture))
        if rng.random() < self.bleeding:
            clots = ramp(part.noise(radius / 4, rng) + rng.uniform(-1.2, 1.5), 0.6)
            part.paint(core * clots * ramp(depth - 2, 2), part.signals("blood", rng, self.texture))
        part.mark_abnormal(core)

    def _add_oedema(
        self, part: Patch, depth: np.ndarray, spread: float, core: np.ndarray, rng: Generator
    ) -> None:
        white = part.blur(part.fraction([WHITE, LESION]), 1.2)
        tissue = np.maximum(part.brain - part.fraction(FLUIDS), 0)
        reach = spread * (0.8 + 0.4 * part.noise(12, rng) + 0.12 * part.noise(3, rng))
        field = depth + np.minimum(reach, 1.5 * spread)
        field -= rng.uniform(*self.sparing) * (spread + 3) * (1 - white)
        joined = seeded_components((field > 0) & (tissue > 0.5) | (core > 0.5), core > 0.5)
        extent = ramp(field, rng.uniform(*self.edge)) * tissue
        extent *= np.minimum(3 * part.blur(joined, 2), 1)
        fading = 1 - rng.uniform(0, 0.5) * np.clip(-depth / spread, 0, 1)
        part.paint(extent * fading, part.signals("oedema", rng, (0.01, 0.06)))
        part.convert(extent * part.fraction([WHITE]), WHITE, LESION, np.float32(0))
        # Raters draw round the fingers of oedema, and take in its faint edge.
        outline = ramp(part.blur(np.maximum(extent, core), 2) - 0.4, 0.4)
        part.mark_abnormal(outline * np.maximum(part.brain - part.fraction([VENTRICLE]), 0))


@dataclass(frozen=True)
class Resection:
    """Cut out a cavity, which fills with fluid and may have a gliotic wall."""

    cavity: Blob = Blob((CORTEX, HIPPOCAMPUS), (9, 32), 0.3, (0.02, 0.15))
    gliotic: float = 0.5
    wall: Range = (1, 6)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        if (drawn := self.cavity.draw(patch, self.wall[1], rng)) is None:
            return
        part, _, depth, _ = drawn
        if rng.random() < self.gliotic:
            wall = rng.uniform(*self.wall) * (1 + 0.6 * part.noise(5, rng))
            scar = ramp(depth + wall, 3) * np.maximum(part.brain - part.fraction(FLUIDS), 0)
            part.paint(scar, part.signals("lesion", rng, (0.01, 0.06)))
            part.mark_abnormal(scar)
        cavity = ramp(depth, part.voxel) * np.maximum(part.brain - part.fraction([VENTRICLE]), 0)
        part.paint(cavity, part.signals("fluid", rng, (0, 0.04)), FLUID)
        part.mark_abnormal(cavity)


@dataclass(frozen=True, eq=False)
class Infarct:
    """Add an infarct of a real shape: acute and swollen, or chronic, shrunken and cavitated.

    Attributes
    ----------
    shapes
        Masks in MNI space.
    cavitation
        The depth in a chronic infarct, from 0 to 1, beyond which it has turned to fluid.
    patchiness, sparing
        How unevenly it is damaged, and how much of the cortex survives in it as a ribbon.
    """

    shapes: Sequence[np.ndarray]
    chronic: float = 0.75
    swelling: Range = (0, 2.5)
    shrinkage: Range = (0, 7)
    cavitation: Range = (0.25, 1.1)
    strands: Range = (0.03, 0.3)
    patchiness: Range = (-0.1, 0.6)
    sparing: Range = (-0.3, 1.0)
    septa: Range = (-0.4, 0.6)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        shape = self.shapes[rng.integers(len(self.shapes))][:: rng.choice([-1, 1])]
        to_mni = np.linalg.inv(patch.head.pose.standard_axes()) * _MNI_ENLARGEMENT / 2
        shift = _MNI_CENTRE + rng.normal(0, 1.5, 3) - to_mni @ patch.head.pose.centre
        indices = np.tensordot(np.float32(to_mni), patch.points, 1)
        extent = interpolate(shape[None], indices + np.float32(shift)[:, None, None, None])[0]
        if not (extent > 0.5).any():
            return
        box = bounding_box(extent > 0.5, int(16 / patch.voxel))
        part, is_chronic = patch.crop(box), rng.random() < self.chronic
        extent = part.blur(extent[box], rng.uniform(1, 4.5 if is_chronic else 3))
        extent = np.minimum(extent * rng.uniform(1, 1.6 if is_chronic else 1), 1)
        inwards = np.array(np.gradient(part.blur(extent, 6)))
        inwards *= np.clip(2.2 * part.blur(part.brain, 5) - 1.2, 0, 1) / (abs(inwards).max() + 1e-6)
        shift = -rng.uniform(*self.shrinkage) if is_chronic else rng.uniform(*self.swelling)
        part.warp(inwards * (shift / part.voxel))

        allowed = np.maximum(part.brain - part.fraction([VENTRICLE]), 0)
        infarct = ramp(extent - 0.42 + 0.06 * part.noise(2.5, rng), 0.3) * allowed
        tissue = 1 - part.fraction([FLUID]) * (1 if is_chronic else 0.5)
        damage = infarct * self._draw_damage(part, rng) if is_chronic else infarct
        opacity = damage * tissue * rng.uniform(0.65, 1)
        part.paint(opacity, part.signals("oedema", rng, (0.01, 0.1)), LESION)
        if is_chronic:
            depth = part.blur(extent, 2.5) + 0.6 * part.blur(part.fraction([0, FLUID]), 3)
            depth += rng.uniform(*self.strands) * part.noise(rng.uniform(1.5, 4), rng)
            cavity = damage * ramp(depth - rng.uniform(*self.cavitation), rng.uniform(0.15, 0.6))
            cavity *= _between_septa(part, self.septa, rng)
            part.paint(cavity * rng.uniform(0.85, 1), part.signals("fluid", rng, (0, 0.05)), FLUID)
        part.mark_abnormal(infarct)

    def _draw_damage(self, part: Patch, rng: Generator) -> np.ndarray:
        """Draw how fully each voxel is destroyed. The cortex survives best where it lines fluid."""
        patches = part.noise(rng.uniform(2.5, 7), rng) * max(rng.uniform(*self.patchiness), 0)
        ribbon = part.fraction([CORTEX]) * ramp(part.noise(5, rng) + 0.9, 2)
        ribbon *= np.minimum(0.6 + 3 * part.blur(part.fraction([0, FLUID]), 2), 1)
        return np.clip(1 + patches, 0.15, 1) * (1 - max(rng.uniform(*self.sparing), 0) * ribbon)


@dataclass(frozen=True)
class Plaques:
    """Add ovoid lesions to white matter, as in multiple sclerosis. They are not ``abnormal``."""

    plaque: Blob = Blob((WHITE,), (2.5, 7.5))
    count: tuple[int, int] = (2, 12)

    def __call__(self, patch: Patch, rng: Generator) -> None:
        for _ in range(rng.integers(*self.count)):
            if drawn := self.plaque.draw(patch, 2, rng):
                part, _, depth, _ = drawn
                lesion = ramp(depth, 2.5) * part.fraction([WHITE])
                part.convert(lesion, WHITE, LESION, part.signals("lesion", rng) - 1)


def focal_disease(infarct_shapes: Sequence[np.ndarray]) -> OneOf:
    """Combine the transforms that leave abnormal tissue."""
    temporal = Resection(Blob((HIPPOCAMPUS,), (9, 26), 0.3, (0.02, 0.15)))
    return OneOf([(10, Tumour()), (9, Infarct(infarct_shapes)), (2, Resection()), (1, temporal)])
