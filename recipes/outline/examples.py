"""Simulated use of the prompted network: an image, a prompt, passes and corrections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from recipes.outline.augment import (
    add_calipers,
    random_echogenicity,
    random_screen,
    random_sector,
    random_speckle,
)
from recipes.outline.objects import LabelledImage, random_image
from recipes.outline.strokes import BACKGROUND, OBJECT, Sketcher
from recipes.shapes import blob_outline, polygon
from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.readings import reading_logits, select_objects
from vqseg.presets.outline.trained.augment import (
    blur_quickly,
    random_contrast,
    random_warp,
    smooth_noise,
)
from vqseg.presets.outline.window import CELLS, FINE_CELLS, MAX_LOGIT, LogitMap, Window, pixels_of

_SIDE = 280  # pixels, about, of an image that prompts are drawn on
_BANK, _REUSE = 400, 5  # simulated images at hand, and how often each is used
_PROMPTS = {
    "strokes": 0.32,
    "click": 0.29,
    "box": 0.21,
    "ring": 0.09,
    "mask": 0.06,
    "misplaced": 0.03,
}
_PASSES = {"strokes": 2.4, "click": 2.5, "box": 1.4, "ring": 1.8, "mask": 1.1, "misplaced": 1.5}
_DETAIL = 2  # the extra weight of spicules and notches
_SQUARE = np.ones(2)


@dataclass(frozen=True)
class Source:
    """Real images with their objects. ``share`` is their part of all examples.

    ``elastic`` is how much they may be bent; objects with a geometric outline should not be.
    A linear probe's images are also shown as sectors, and lend their tissue to simulated masses.
    """

    images: Sequence[LabelledImage]
    share: float
    elastic: float = 0
    is_linear: bool = False


def episodes(sources: Sequence[Source], rng: np.random.Generator) -> Iterator["Episode"]:
    """Without end, on real images and, for the rest of the share, on simulated ones."""
    tissues = [grey for source in sources if source.is_linear for grey, _ in source.images]
    shares = [source.share for source in sources]
    bank: list[LabelledImage] = []
    while True:
        choice = rng.choice(len(sources) + 1, p=[*shares, 1 - sum(shares)])
        if choice < len(sources):
            source = sources[choice]
        else:
            if len(bank) < _BANK // 6 or rng.random() < 1 / _REUSE:
                bank = [*bank[-_BANK:], random_image(rng, tissues)]
            source = Source(bank, 0, 0.015)
        grey, mask = _augmented(rng, source)
        if np.count_nonzero(mask) > 25:
            sketcher = Sketcher(mask)
            for kind in rng.choice(list(_PROMPTS), 2, p=list(_PROMPTS.values())):
                episode = Episode(rng, grey, sketcher, kind)
                if kind != "misplaced" or len(episode.prompts.inside):
                    yield episode


class Episode:
    """One prompt for one object. Its kind is one of ``_PROMPTS``.

    A "misplaced" stroke lies in the background, and is offered as the object's. Only its own
    neighbourhood is labelled, so the network learns to tell it and still outlines something.
    """

    window: Window
    last: LogitMap | None
    passes: int
    is_tile = False

    def __init__(
        self, rng: np.random.Generator, grey: np.ndarray, sketcher: Sketcher, kind: str
    ) -> None:
        self.rng, self.grey, self.sketcher, self.kind = rng, grey, sketcher, kind
        self.strokes = np.zeros(grey.shape, np.uint8)
        self.prompts = ObjectPrompt()
        if kind == "strokes":
            self.strokes = sketcher.draw(rng)
        elif kind == "click":
            self.strokes = sketcher.draw(rng, "dab", "none")
        elif kind == "misplaced":
            around = rng.choice(["one side", "spots", "far", "none"], p=[0.3, 0.15, 0.1, 0.45])
            drawn = sketcher.draw(rng, rng.choice(["dab", "line"]), around)
            if around == "none":  # but a correction, right beside the object
                drawn = sketcher.correct(drawn, sketcher.mask | _piece(rng, sketcher), rng)
            self.strokes = (3 - drawn) % 3
        elif kind == "box":
            if sketcher.is_slender and rng.random() < 0.3:
                self.sketcher = sketcher = _shorten(rng, sketcher)
            self.prompts = ObjectPrompt(box=Window(*sketcher.box(rng).reshape(2, 2)))
        elif kind == "ring":
            has_strokes = rng.random() < 0.35  # then the ring may be anywhere
            corners = (
                sketcher.orbit(rng, 0.12 * 30 ** rng.random())
                if has_strokes
                else sketcher.ring(rng)
            )
            self.prompts = ObjectPrompt(ring=np.column_stack([corners.imag, corners.real]))
            if has_strokes:
                self.strokes = sketcher.draw(rng, outside="none")
        else:
            self.prompts = ObjectPrompt(mask=_neighbour(rng, sketcher))
        if kind != "misplaced" and rng.random() < 0.09:
            self.strokes = self.strokes | _touch_ups(rng, sketcher) * (self.strokes == 0)
        elif kind != "misplaced" and rng.random() < 0.14:
            self._edit()
        self._restart()

    def example(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Give the inputs and the targets.

        Those are the object, its cells' weights, and a misplaced stroke.
        """
        window = self.window = self.window.jitter(self.rng)
        targets = np.zeros((3, CELLS, CELLS), np.float32)
        shown = window.cover(Window.whole(self.grey.shape), CELLS)
        if self.kind == "misplaced":
            targets[2] = shown * (distance_to(window.mark(self.prompts.inside, CELLS)) < 4)
        else:
            targets[0], targets[1] = window.view(self.sketcher.mask, CELLS), shown
            if not self.sketcher.is_slender:
                rounded = cv2.stackBlur(targets[0], (21, 21)) > 0.5
                if rounded.sum() > 0.85 * targets[0].sum():
                    targets[1] *= 1 + _DETAIL * (rounded != (targets[0] > 0.5))
        self.targets = targets
        return encoder_inputs(self.grey, window, self.prompts, self.last), targets

    def advance(self, probabilities: np.ndarray) -> bool:
        self.passes += 1
        if self.is_tile:
            return False
        readings = reading_logits(probabilities)
        chosen = self._choose(readings)
        self.last = select_objects(readings[chosen], self.window, self.prompts)
        self.window = self.prompts.next_window(self.last, self.grey.shape, _SQUARE)
        if chosen:
            self.prompts, self.passes = replace(self.prompts, mask=self.last), 1
        if chosen or self.passes + self.rng.random() < _PASSES[self.kind] + self.rng.exponential(
            0.6
        ):
            return True
        if self.kind == "misplaced":
            return False
        if self.window.is_coarse and self.rng.random() < (
            0.6 if self.sketcher.is_slender else 0.15
        ):
            whole = self.last.window  # a tile of the finer pass over this
            size = whole.size * CELLS / FINE_CELLS
            low = whole.low + (whole.size - size) * self.rng.uniform(-0.5, 1.5, 2).clip(0, 1)
            self.window, self.is_tile = Window(low, low + size), True
            return bool((self.last.on(self.window, (24, 24)) > 0).any())
        if self.rng.random() < 0.75:
            return False
        found = self.last.on(Window.whole(self.grey.shape), self.grey.shape) > 0
        self.strokes = self.sketcher.correct(self.strokes, found, self.rng)
        earlier = self.last, self.window
        self._restart()
        if self.rng.random() < 0.6:
            self.last, self.window, self.passes = *earlier, 1
        return True

    def _choose(self, readings: np.ndarray) -> int:
        """Now and then go on with another reading, if it is the right one, as a user would."""
        if self.prompts.mask is not None or self.kind == "misplaced":
            return 0
        truth, found = self.targets[0, ::2, ::2] > 0.3, readings > 0
        scores = 2 * (found & truth).sum((1, 2)) / (found.sum((1, 2)) + truth.sum() + 1)
        is_better = scores.max() > max(scores[0] + 0.12, 0.35)
        return int(scores.argmax()) if is_better and self.rng.random() < 0.6 else 0

    def _edit(self) -> None:
        """Cut a piece off the object or add one, against the image, and say so with a stroke."""
        rng, before = self.rng, self.sketcher
        piece = _piece(rng, before)
        is_cut = rng.random() < 0.6
        mask = before.mask & ~piece if is_cut else before.mask | piece
        mask = blur_quickly(mask, 0.08 * before.radius) > 0.5
        changed = piece & (mask != before.mask)
        is_spared = mask[self.strokes == OBJECT].any() or not (self.strokes == OBJECT).any()
        if is_spared and np.count_nonzero(changed) > 20 and np.count_nonzero(mask) > 25:
            self.sketcher = Sketcher(mask)
            stroke = Sketcher(changed).draw(rng, rng.choice(["line", "line", "zigzag"]), "none") > 0
            self.strokes[stroke] = np.where(mask[stroke], OBJECT, BACKGROUND)
            self.strokes[self.strokes == np.where(mask, BACKGROUND, OBJECT)] = 0

    def _restart(self) -> None:
        inside, outside = (pixels_of(self.strokes == value) for value in (OBJECT, BACKGROUND))
        self.prompts = replace(self.prompts, inside=inside, outside=outside)
        self.window = self.prompts.first_window(self.grey.shape, _SQUARE)
        self.last, self.passes = None, 0


def _augmented(rng: np.random.Generator, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """An image changed at random, and one of its objects or now and then two."""
    grey, objects = source.images[int(rng.integers(len(source.images)))]
    mask = objects[rng.integers(len(objects))]
    if rng.random() < 0.12:
        other = objects[rng.integers(len(objects))]
        if not (cv2.dilate(other.view(np.uint8), np.ones((9, 9))).view(bool) & mask).any():
            mask = mask | other
    if source.is_linear and rng.random() < 0.2 and mask.mean() < 0.25:
        grey = random_echogenicity(rng, grey, mask)
    if rng.random() < 0.35:  # a part of it, so that objects also fill an image or are cut off
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        room = max(width, height, 70) * rng.exponential(0.7, 4)
        room = (room - 0.1 * np.repeat([height, width], 2)) * [-1, 1, -1, 1]
        ends = (np.array([top, top + height, left, left + width]) + room).clip(0).astype(int)
        part = slice(ends[0], ends[1] + 2), slice(ends[2], ends[3] + 2)
        grey, mask = grey[part], mask[part]
    if source.is_linear and rng.random() < 0.25:
        grey, labels = random_sector(rng, grey, np.ascontiguousarray(mask).view(np.uint8))
        mask = labels.view(bool)
    elif rng.random() < (0.5 if mask[:, [0, -1]].any() else 0.05):
        grey, mask = random_screen(rng, grey, mask)
    scale = min(_SIDE / np.sqrt(grey.size), 1.3) * (
        rng.uniform(0.75, 1.1) if rng.random() < 0.9 else rng.uniform(0.3, 0.7)
    )
    angle = rng.choice([0, rng.normal(0, 0.25), rng.uniform(0, 7)], p=[0.45, 0.43, 0.12])
    grey, labels = random_warp(
        rng, grey, mask.view(np.uint8), scale, angle, 0.15, source.elastic * rng.random()
    )
    if source.share and rng.random() < 0.15:
        grey = random_speckle(rng, grey)
    grey, mask = random_contrast(rng, grey), labels.view(bool)
    if rng.random() < 0.04:
        grey = 255 - grey
    if rng.random() < 0.15 and mask.any():
        add_calipers(rng, grey, mask)
    return grey, mask


def _shorten(rng: np.random.Generator, sketcher: Sketcher) -> Sketcher:
    """Cut off a long object's ends, as someone does who wants only a stretch of it."""
    left, _, width, _ = cv2.boundingRect(sketcher.mask.view(np.uint8))
    columns = (np.arange(sketcher.mask.shape[1]) - left) / width
    mask = sketcher.mask & (columns > rng.uniform(0, 0.25)) & (columns < rng.uniform(0.75, 1))
    is_whole = cv2.connectedComponents(mask.view(np.uint8))[0] == 2
    return Sketcher(mask) if is_whole and mask.sum() > 25 else sketcher


def _neighbour(rng: np.random.Generator, sketcher: Sketcher) -> LogitMap:
    """The object as it might be one slice or one frame away."""
    mask, radius = sketcher.mask, min(sketcher.radius, 1.5 * sketcher.depth.max())
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = Window(np.array([top, left]), np.array([top + height, left + width]))
    window = window.with_margin(mask.shape, _SQUARE, 0.5)
    error, cells = 0.04 * 7 ** rng.random() * radius, CELLS // 2
    distance = window.view(sketcher.gap - sketcher.depth, cells)
    if rng.random() < 0.35:  # rounder than the object, as a first guess is
        smooth = blur_quickly(distance, rng.uniform(2, 7))
        distance = smooth - np.quantile(smooth, np.mean(distance < 0))
    distance += error * (0.5 * rng.normal() + 0.5 * smooth_noise(rng, distance.shape, 14))
    distance -= max(distance.min() + 0.2 * radius, 0)
    shift = 0.5 * error * rng.normal(size=2)
    logits = -distance / window.size.mean() * cells * rng.uniform(1.5, 4)
    return LogitMap(
        Window(window.low + shift, window.high + shift),
        logits.clip(-MAX_LOGIT, MAX_LOGIT).astype(np.float32),
    )


def _touch_ups(rng: np.random.Generator, sketcher: Sketcher) -> np.ndarray:
    """Short strokes right beside the border, which should move nothing else."""
    points = _outline(sketcher.mask)
    strokes = np.zeros(sketcher.mask.shape, np.uint8)
    for _ in range(rng.integers(1, 4)):
        line = np.roll(points, rng.integers(len(points)))[
            : 1 + int(len(points) * 0.1 * rng.random())
        ]
        line = line + sketcher.radius * complex(*rng.normal(0, 0.06, 2))
        ink = sketcher.ink([line], sketcher.radius * rng.uniform(0.03, 0.15))
        is_object = rng.random() < 0.5
        strokes[ink & (sketcher.mask == is_object)] = OBJECT if is_object else BACKGROUND
    return strokes


def _piece(rng: np.random.Generator, sketcher: Sketcher) -> np.ndarray:
    """A blob that straddles the object's border."""
    blob = blob_outline(rng, sketcher.radius * rng.uniform(0.2, 0.6))
    return polygon(sketcher.mask.shape, rng.choice(_outline(sketcher.mask)) + blob)


def _outline(mask: np.ndarray) -> np.ndarray:
    lines = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return max(lines, key=len).reshape(-1, 2) @ [1, 1j]
