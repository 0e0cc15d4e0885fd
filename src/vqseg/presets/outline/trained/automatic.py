"""Apply a user's trained model, which needs no prompt, and correct it by any that are given.

Each 2-D image is searched whole, and each candidate is then segmented in a window of its own.
Cine loops and volumes are labelled frame by frame and slice by slice.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import SpooledStack, Stack, spread
from vqseg.core.image import Image
from vqseg.core.model import Model
from vqseg.imaging.morphology import components
from vqseg.networks.models import encoder_of
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.compositing import Compositor, Objects
from vqseg.presets.outline.corrections import apply_corrections
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.marks import Marks, marks_by_frame, pixels_on
from vqseg.presets.outline.orientation import Orientation, axis_codes, coarsest_axis
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter, object_logits, segmenter_factory
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, expected_error

_CANDIDATE_BIAS = 1.5  # added to the logits, so that uncertain regions get a closer look too
_ZOOMS = (0.92, 1.06, 1.0)  # of the last passes, which are averaged
_CLEARLY_LOWER = 0.9  # a ratio of novelties


@dataclass(frozen=True)
class Findings:
    """Each class's objects in one 2-D image, and the checks of ``Result``."""

    objects: Objects
    checks: dict[str, float]


@dataclass(frozen=True, eq=False)
class AutomaticSegmenter:
    """A trained network on one 2-D image.

    Attributes
    ----------
    values
        The label values of its outputs after the first, which is the background.
    parts
        How many separate objects an image may hold.
    mirror
        Whether it learned from mirrored images too.
    may_be_absent
        Whether it learned from images with no object. If not, the likeliest place is tried.
    """

    network: PromptedSegmenter
    values: Sequence[int]
    parts: int
    mirror: bool
    may_be_absent: bool
    model: Model | None = None

    @classmethod
    def from_model(
        cls, model: Model, image: np.ndarray, spacing: np.ndarray
    ) -> "AutomaticSegmenter":
        settings = model.settings
        return cls(
            PromptedSegmenter(encoder_of(model), image, spacing),
            [value for value in model.classes if value != settings["background"]],
            settings["parts"],
            settings["mirror"],
            settings["may_be_absent"],
            model,
        )

    def find(self, windows: Sequence[Window] = ()) -> Findings:
        """Find the objects in the whole image, or else one in each of ``windows``."""
        objects: dict[int, list[LogitMap]] = {value: [] for value in self.values}
        errors = []
        for window in windows or [Window.whole(self.network.image.shape)]:
            first = np.mean([self._predict(window, None, turn) for turn in range(2)], axis=0)
            is_empty = self.may_be_absent and not first.argmax(axis=0).any()
            most = 0 if is_empty else 1 if windows else self.parts
            candidates = find_candidates(first, most + 2)
            refined = (self._refine(LogitMap(window, logits)) for logits in candidates)
            confirmed = ((close, logs) for close, logs in refined if logs.argmax(axis=0).any())
            for close, logs in itertools.islice(confirmed, most):
                for value, logits in zip(self.values, logs[1:] - logs[0], strict=True):
                    objects[value] += [LogitMap(close, logits)] if logits.max() > 0 else []
                errors.append(_mean_class_error(np.exp(logs)))
            # What the first pass saw elsewhere, or saw otherwise, adds to the uncertainty.
            found = itertools.chain(*objects.values())
            kept = [logit_map.on(window, first.shape[1:]) > 0 for logit_map in found]
            errors.append(expected_error(1 - first[0], np.any(kept, axis=0)))
        return Findings(objects, {"doubt": max(errors), "novelty": self.measure_novelty()})

    def summarise(self) -> np.ndarray:
        """Compute the mean and the spread of each learned feature over the whole image."""
        image = self.network.image
        inputs = encoder_inputs(image, Window.whole(image.shape), ObjectPrompt(), None)
        features = self.network.encoder.features(inputs)
        return np.concatenate([features.mean(axis=(1, 2)), features.std(axis=(1, 2))])

    def measure_novelty(self) -> float:
        """Compute the summary's Mahalanobis distance from those of the training images."""
        if self.model is None:
            return 0.0
        centre, metric = self.model.arrays["novelty_mean"], self.model.arrays["novelty_whitening"]
        return float(np.linalg.norm(metric @ (self.summarise() - centre)))

    def _predict(self, window: Window, last: LogitMap | None, turn: int) -> np.ndarray:
        return self.network.predict(window, ObjectPrompt(), last, self.mirror and turn % 2 == 1)

    def _refine(self, last: LogitMap) -> tuple[Window, np.ndarray]:
        """Fit a window to one object, and compute the classes' log-posteriors of it alone."""
        shape, spacing = self.network.image.shape, self.network.spacing
        window = last.next_window(shape, spacing)
        first = self._predict(window, last, 0)
        last = LogitMap(window, _continue_part(first, last.on(window, first.shape[1:])))
        window, answers = last.next_window(shape, spacing), []
        for turn, zoom in enumerate(_ZOOMS, 1):
            view = window.scale(zoom)
            logs = np.log(self._predict(view, last, turn) + 1e-7)
            answers.append([window.take(channel, view, channel.shape) for channel in logs])
        logs = np.mean(answers, axis=0)
        mean = np.exp(logs)
        kept = _continue_part(mean, last.on(window, first.shape[1:]))
        logs[1:] += np.minimum(kept - object_logits(mean), 0)
        return window, logs - np.logaddexp.reduce(logs)


def split_parts(logits: np.ndarray, most: int) -> list[np.ndarray]:
    """Give the logits of each of up to ``most`` connected regions alone, the weightiest first."""
    regions, count = components(logits > 0)
    weights = np.bincount(regions.ravel(), logits.ravel().clip(0, 3), count + 1)[1:]
    return [
        np.where((regions == number) | (regions == 0), logits, np.float32(-MAX_LOGIT))
        for number in 1 + np.argsort(-weights)[:most]
    ]


def find_candidates(posteriors: np.ndarray, most: int) -> list[np.ndarray]:
    """Find the regions that deserve a closer look. The likeliest place is always among them."""
    logits = object_logits(posteriors)
    return split_parts(logits + _CANDIDATE_BIAS - min(logits.max(), 0), most)


def _continue_part(posteriors: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Give the logits of the one region that overlaps an earlier estimate most."""
    logits = object_logits(posteriors)
    parts = split_parts(logits, 3) or [logits]
    return max(parts, key=lambda part: np.count_nonzero((part > 0) & (earlier > -MAX_LOGIT / 2)))


def _mean_class_error(posteriors: np.ndarray) -> float:
    labels = posteriors.argmax(axis=0)
    return fmean(expected_error(posteriors[n], labels == n) for n in range(1, len(posteriors)))


@dataclass(frozen=True, eq=False)
class _Labelled:
    """One 2-D image's labels: as the model ``found`` them, and after the user's corrections."""

    compositor: Compositor
    findings: Findings
    found: np.ndarray
    labels: np.ndarray

    def probabilities(self) -> np.ndarray:
        probabilities = self.compositor.probabilities(self.findings.objects)
        changed = self.labels != self.found
        probabilities[:, changed] = np.equal.outer(self.compositor.classes, self.labels[changed])
        return probabilities


def segment_automatically(task: Task) -> Outcome:
    image, model = task.image, task.model
    assert model is not None
    if image.grid.ndim == 3 and image.frames > 1:
        raise InputError(f"{image.name} is a loop of volumes; give one volume, or a 2-D loop.")
    return _choose_orientation(image, model).run(_segment_slices, task)


def _choose_orientation(image: Image, model: Model) -> Orientation:
    """Turn a volume so that the slices along its first axis are like those that the model saw."""
    grid = image.grid
    standard = Orientation.rows_first(grid)
    if grid.ndim == 2:
        return standard
    coarsest, learned_axis = coarsest_axis(grid), model.settings.get("slice_axis")
    turned = Orientation.between(axis_codes(grid), model.settings.get("axis_codes") or "")
    is_thick = learned_axis is None and coarsest is not None
    if turned and not (is_thick and turned.axes[0] != coarsest):
        return turned
    axis = coarsest if learned_axis is None else standard.axes[learned_axis]
    chosen = standard.with_first(standard.axes[0] if axis is None else axis)
    if "slice_axis" in model.settings or grid.order != "xyz":
        return chosen
    # Release 0.2.0 cut NIfTI volumes as they are stored, and its models do not record whether they
    # learned from such slices. Their novelty tells which reading they know.
    stored = Orientation((0, 1, 2)).with_first(
        int(np.argmax(np.round(grid.steps / np.max(grid.steps), 1)))
    )
    novelties = [_typical_novelty(image, model, reading) for reading in (chosen, stored)]
    return chosen if novelties[0] < _CLEARLY_LOWER * novelties[1] else stored


def _typical_novelty(image: Image, model: Model, orientation: Orientation) -> float:
    slices, spacing = (
        orientation.apply(image.grey()),
        np.take(image.grid.steps, orientation.axes[1:]),
    )
    return fmean(
        AutomaticSegmenter.from_model(model, slices[index], spacing).measure_novelty()
        for index in spread(len(slices), 5)
    )


def _segment_slices(task: Task) -> Outcome:
    image, model = task.image, task.model
    assert model is not None
    aliases, marks = _background_aliases(task, model), marks_by_frame(task)
    if unknown := sorted(set(task.marked_classes) - {*model.classes, *aliases}):
        raise InputError(
            f"The prompts hold the value {unknown[0]}, but the model's classes are "
            f"{list(model.classes)}. Use those, or leave the model out."
        )
    checks: list[dict[str, float]] = []

    @lru_cache(1)  # so that a still's probabilities need no second run
    def label_frame(frame: int) -> list[_Labelled]:
        given = marks.get(frame, Marks())
        own = Marks(enclosures=given.enclosures)
        for value, pixels in given.strokes.items():
            own = own.with_strokes({aliases.get(value, value): pixels})
        return list(_label_frame(task, model, frame, own))

    def collect_frames(paint: Callable[[_Labelled], np.ndarray]) -> Stack:
        stack = SpooledStack(image.frames) if image.frames > 1 else [np.empty(0)]
        for frame in progress.track(range(image.frames), "Segmenting frames", image.frames):
            parts = [paint(labelled) for labelled in label_frame(frame)]
            checks.extend(filter(None, (part.findings.checks for part in label_frame(frame))))
            stack[frame] = np.stack(parts, -3) if image.grid.ndim == 3 else parts[0]
        return stack

    labels = collect_frames(lambda labelled: labelled.labels)
    return Outcome(
        labels,
        model.classes,
        model,
        {"probabilities": lambda: collect_frames(_Labelled.probabilities)},
        checks={name: fmean(own[name] for own in checks) for name in checks[0]},
        background=model.settings["background"],
        stroke_values=aliases,
    )


def _background_aliases(task: Task, model: Model) -> dict[int, int]:
    """Map the prompts' values for the background to the model's.

    If the caller states none, every painted value that the model lacks is background.
    """
    background, stated = model.settings["background"], task.prompts.background
    if stated is None:
        return {v: background for v in task.scribbled_classes if v not in model.classes}
    if stated != background and stated in model.classes:
        raise InputError(
            f"The background is given as {stated}, which is one of the model's objects. Give "
            f"{background}, or a value that the model lacks."
        )
    return {stated: background}


def _label_frame(task: Task, model: Model, frame: int, marks: Marks) -> Iterator[_Labelled]:
    image, spacing = task.image.grey(frame), np.array(task.image.grid.steps)
    unnamed = [p.index for p in task.prompts.points if p.value is None and p.frame == frame]
    clicks = np.array(unnamed, int).reshape(-1, image.ndim)
    if image.ndim == 2:
        yield _label_image(model, image, spacing, marks, clicks)
        return
    # A box through several slices bounds the object in depth too, and may be empty on some.
    is_bounded = any(own.is_box and own.bounds.size[0] > 1 for own in marks.enclosures)
    for index, plane in enumerate(image):
        own = marks.on_slice(0, index), pixels_on(clicks, 0, index)
        yield _label_image(model, plane, spacing[1:], *own, is_bounded)


def _label_image(
    model: Model,
    image: np.ndarray,
    spacing: np.ndarray,
    marks: Marks,
    clicks: np.ndarray,
    is_bounded: bool = False,
) -> _Labelled:
    """Label one 2-D image. ``clicks`` have no class, and take the one that the model finds."""
    automatic = AutomaticSegmenter.from_model(model, image, spacing)
    prompted, background = segmenter_factory(model)(image, spacing), model.settings["background"]
    roles = Roles(background, automatic.values[0])
    enclosures = [
        (value, replace(prompt, inside=prompt.inside[:0]))
        for value, prompts in roles.prompts(marks, image.shape).items()
        for prompt in prompts
        if prompt.box or prompt.ring is not None
    ]
    windows = [prompt.first_window(image.shape, spacing) for _, prompt in enclosures]
    findings = automatic.find(windows) if windows or not is_bounded else Findings({}, {})
    if enclosures and not (is_bounded or any(findings.objects.values())):
        objects: dict[int, list[LogitMap]] = {}
        for value, prompt in enclosures:
            objects.setdefault(value, []).extend(prompted.outline(prompt))
        findings = replace(findings, objects=objects)
    compositor = Compositor(model.classes, background, image.shape)
    found = compositor.labels(findings.objects)
    if (found[tuple(clicks.T)] == background).any():
        raise InputError(
            f"A click lies where the model finds none of its classes {automatic.values}, so it may "
            "mean any of them. Say which, with --class or vqseg.Point(index, value)."
        )
    labels = apply_corrections(found, marks.strokes, roles, prompted)
    return _Labelled(compositor, findings, found, labels)
