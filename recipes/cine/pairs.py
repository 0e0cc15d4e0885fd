"""Training examples: a key frame with its outline, another frame, and how the border moved."""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from recipes.cine.heart import ATRIUM, CAVITY, OTHER_VENTRICLE, WALL, Heart
from recipes.cine.scene import PIXELS, Frame, log_uniform, noise, warp
from recipes.cine.tissue import DrawnObject, RealObject
from vqseg.imaging.filters import block_means
from vqseg.presets.outline.cine.matching import CELLS, INPUTS, KeyView, choose_pose, grid_points

FRAMES = 6  # of each scene
SCENES = 250  # at hand
PAIRS_PER_SCENE = 20
SHARES = {"heart": 0.52, "real": 0.22, "drawn": 0.26}
OUTLINED = {
    (CAVITY,): 0.8,
    (CAVITY, WALL): 0.08,
    (WALL,): 0.03,
    (ATRIUM,): 0.06,
    (OTHER_VENTRICLE,): 0.03,
}
ABSENT = 0.05  # of the pairs
TARGETS = ("motion x", "motion y", "normal x", "normal y", "weight", "absence")

_MIRROR_SIGNS = [
    np.array([-1 if name.endswith(" x") else 1 for name in names], np.float32).reshape(-1, 1, 1)
    for names in (INPUTS, TARGETS)
]
_POINTS = grid_points(CELLS // 2)
_TERMS = np.column_stack([_POINTS.reshape(-1, 2), np.ones(_POINTS.size // 2)])


@dataclass(frozen=True)
class Scene:
    """``faded`` shows the scene without its object."""

    labels: np.ndarray
    frames: list[Frame]
    is_heart: bool = False
    faded: Frame | None = None
    is_speckle_new: bool = False


def draw_scene(rng: np.random.Generator, scans: list[tuple[np.ndarray, list[np.ndarray]]]) -> Scene:
    kind = rng.choice(list(SHARES), p=list(SHARES.values()))
    if kind == "heart":
        heart = Heart(rng, 1.15 * rng.random() ** 0.45, [image for image, _ in scans])
        contractions = [
            0,
            1,
            rng.uniform(0, 0.2),
            rng.uniform(0.8, 1),
            *rng.random(FRAMES - 4).tolist(),
        ]
        frames = [
            heart.frame(
                contraction,
                rng.random() ** 0.5 * (rng.random() < 0.5 and contraction < 0.85),
                complex(*rng.normal(0, 1.2, 2)),
            )
            for contraction in contractions
        ]
        return Scene(heart.labels, frames, is_heart=True)
    if kind == "real":
        image, masks = scans[rng.integers(len(scans))]
        real = RealObject(rng, image, masks[rng.integers(len(masks))])
        return Scene(real.labels, [real.frame() for _ in range(FRAMES)])
    drawn = DrawnObject(rng)
    frames = [drawn.frame(rng.choice([1, rng.uniform(0.6, 1)])) for _ in range(FRAMES)]
    faded = drawn.frame(0) if drawn.contrast else None
    return Scene(drawn.labels, frames, faded=faded, is_speckle_new=drawn.renewal > 0.7)


class Pairs:
    """Batches of ``INPUTS`` and ``TARGETS``, without end.

    Each pair comes again in a mirror after ``delay`` batches, which halves the simulation's cost.
    """

    def __init__(self, rng: np.random.Generator, scans, size: int, delay: int = 30) -> None:
        self.rng, self.scans, self.size = rng, scans, size
        self.scenes = [draw_scene(rng, scans) for _ in range(2 * delay)]
        self.earlier = deque(self._draw_half_batch() for _ in range(delay))

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        self.earlier.append(self._draw_half_batch())
        parts = zip(self.earlier[-1], self.earlier.popleft(), _MIRROR_SIGNS, strict=True)
        inputs, targets = (
            np.concatenate([new, old[..., ::-1] * signs]) for new, old, signs in parts
        )
        return inputs, targets

    def _draw_half_batch(self) -> tuple[np.ndarray, np.ndarray]:
        examples = []
        while len(examples) < self.size // 2:
            if self.rng.random() < 2 / PAIRS_PER_SCENE:
                self.scenes = [*self.scenes[-SCENES:], draw_scene(self.rng, self.scans)]
            examples += self._draw_pairs(self.scenes[self.rng.integers(len(self.scenes))])
        inputs, targets = zip(*examples, strict=True)
        return np.array(inputs, np.float32), np.array(targets, np.float32)

    def answered(self, probabilities: np.ndarray) -> None:
        pass

    def _draw_pairs(self, scene: Scene) -> list[tuple[list[np.ndarray], list[np.ndarray]]]:
        """Draw two pairs that share a key frame."""
        rng = self.rng
        first, *others = (scene.frames[n] for n in rng.permutation(FRAMES)[:3])
        labels = self._draw_outline(scene, first)
        if np.count_nonzero(labels) < 60:
            return []
        key = KeyView(first.image, labels, self._draw_key_pose(labels, scene.is_heart))
        weights = block_means(key.border, 2) + 0.004
        weights /= weights.mean()
        normals = _find_normals(block_means(key.distance, 2))
        points = cv2.transform(_POINTS, key.pose).view(np.complex64)[..., 0]
        at_rest = points + warp(first.sources - PIXELS, points, cv2.BORDER_REPLICATE)
        examples = []
        for frame in others:
            if rng.random() < 0.02:
                frame = first
            moved = _find_in(frame, at_rest)
            weighted = _TERMS.T * weights.ravel()
            best = np.linalg.solve(weighted @ _TERMS, weighted @ moved.reshape(-1, 2)).T
            pose, image = self._disturb(best if rng.random() < 0.93 else key.pose), frame.image
            is_absent = rng.random() < ABSENT * (4 if scene.faded else 1)
            if is_absent:
                image, pose = self._remove_object(scene, image, pose)
            motion = cv2.transform(moved, cv2.invertAffineTransform(pose)) - _POINTS
            is_smoothed = rng.random() < (0.7 if scene.is_speckle_new else 0.04)
            inputs = key.inputs(image, pose, rng.random() ** 4 if is_smoothed else 1)
            if rng.random() < 0.3:
                inputs["strain x"] = inputs["strain y"] = 0 * inputs["strain x"]
            target = [*cv2.split(motion), *normals, weights, np.full_like(weights, is_absent)]
            examples.append((list(inputs.values()), target))
        return examples

    def _draw_outline(self, scene: Scene, frame: Frame) -> np.ndarray:
        """Outline the object in a frame, at times as inexactly as a prompt does."""
        rng, labels, sources = self.rng, scene.labels, frame.sources
        if scene.is_heart:
            parts = list(OUTLINED)[rng.choice(len(OUTLINED), p=list(OUTLINED.values()))]
            labels = labels * np.isin(np.arange(5), parts).astype(np.uint8)[labels]
        if rng.random() < 0.4:
            sources = sources + rng.uniform(0.5, 2) * (noise(rng, 24) + 1j * noise(rng, 24))
        points = sources[..., np.newaxis].view(np.float32)
        return cv2.remap(labels, points, None, cv2.INTER_NEAREST)

    def _draw_key_pose(self, labels: np.ndarray, is_heart: bool) -> np.ndarray:
        rng = self.rng
        change = np.diag(np.exp(rng.normal(0, 0.05, 2)) * [rng.choice([-1, 1]), 1])
        if rng.random() < (0.25 if is_heart else 0.4):
            change = change @ np.linalg.matrix_power([[0, -1], [1, 0]], rng.integers(1, 4))
        return _compose(choose_pose(labels > 0, np.ones(2)), change, np.zeros(2))

    def _disturb(self, pose: np.ndarray) -> np.ndarray:
        """Spoil a pose, from as little as a second pass leaves, to a quick movement."""
        rng, error = self.rng, log_uniform(self.rng, 0.3, 2.2)
        change = np.diag(np.exp(0.06 * error * rng.normal(size=2)))
        change += 0.025 * error * rng.normal(size=(2, 2))
        return _compose(pose, change, 1.3 * error * rng.normal(size=2))

    def _remove_object(self, scene: Scene, image: np.ndarray, pose: np.ndarray):
        """Let the object fade, look elsewhere, or show another scene or only noise."""
        rng, choice = self.rng, self.rng.random()
        if scene.faded and choice < 0.8:
            return scene.faded.image, pose
        if choice < 0.15:
            return noise(rng, log_uniform(rng, 1, 6)) * (rng.random() < 0.8), pose
        if choice < 0.6:
            other = self.scenes[rng.integers(len(self.scenes))]
            image = other.frames[0].image
        angle = rng.uniform(0, 2 * np.pi)
        shift = CELLS * rng.uniform(0.3, 0.6) * np.array([np.cos(angle), np.sin(angle)])
        return image, _compose(pose, np.eye(2), shift)


def _compose(pose: np.ndarray, change: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Change a pose about the middle of its view."""
    middle = np.full(2, (CELLS - 1) / 2)
    return np.column_stack([pose[:, :2] @ change, pose @ [*(middle - change @ middle + shift), 1]])


def _find_in(frame: Frame, at_rest: np.ndarray) -> np.ndarray:
    """Find the pixels that show points of the scene at rest, by fixed-point iteration."""
    displacement, points = frame.sources - PIXELS, at_rest.copy()
    for _ in range(18):
        points += 0.55 * (at_rest - points - warp(displacement, points, cv2.BORDER_REPLICATE))
    return points[..., np.newaxis].view(np.float32)


def _find_normals(distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the direction across the nearest outline, up to its sign, by the structure tensor."""
    x, y = (cv2.Sobel(distance, -1, axis, 1 - axis, ksize=1) for axis in (1, 0))
    angle = np.arctan2(cv2.blur(2 * x * y, (3, 3)), cv2.blur(x * x - y * y, (3, 3))) / 2
    return np.cos(angle), np.sin(angle)
