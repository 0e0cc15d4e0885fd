"""Find a user's classes in one 2-D image with the U-Net that was fine-tuned on them.

The image is searched whole, and each candidate is then segmented in a window of its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from vqseg.core.model import Model
from vqseg.imaging.morphology import components
from vqseg.networks.models import encoder_of
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.inputs import ObjectPrompt, encoder_inputs
from vqseg.presets.outline.segmenter import PromptedSegmenter, object_logits
from vqseg.presets.outline.window import MAX_LOGIT, LogitMap, Window, expected_error

_CANDIDATE_BIAS = 1.5  # added to the logits, so that uncertain regions get a closer look too
_ZOOMS = (0.92, 1.06, 1.0)  # of the last passes, which are averaged


@dataclass(frozen=True)
class Findings:
    """Each class's objects in one 2-D image, and the checks of ``Result``."""

    objects: Objects
    checks: dict[str, float]


@dataclass(frozen=True, eq=False)
class AutomaticSegmenter:
    """An "automatic" model on one 2-D image."""

    model: Model
    network: PromptedSegmenter

    @classmethod
    def from_model(
        cls, model: Model, image: np.ndarray, spacing: np.ndarray
    ) -> "AutomaticSegmenter":
        return cls(model, PromptedSegmenter(encoder_of(model), image, spacing))

    def find(self, windows: Sequence[Window] = ()) -> Findings:
        """Find the objects in the whole image, or else one in each of ``windows``."""
        settings, values = self.model.settings, list_object_values(self.model)
        objects: dict[int, list[LogitMap]] = {value: [] for value in values}
        errors = []
        for window in windows or [Window.whole(self.network.image.shape)]:
            first = np.mean([self._predict(window, None, turn) for turn in range(2)], axis=0)
            is_empty = settings["may_be_absent"] and not first.argmax(axis=0).any()
            expected = 1 if windows else settings["parts"]
            most = 0 if is_empty else expected
            candidates = find_candidates(first, most + 2)
            confirmed = self._confirm(window, candidates)
            for close, log_posteriors in itertools.islice(confirmed, most):
                class_logits = log_posteriors[1:] - log_posteriors[0]
                for value, logits in zip(values, class_logits, strict=True):
                    if logits.max() > 0:
                        objects[value].append(LogitMap(close, logits))
                errors.append(mean_class_error(np.exp(log_posteriors)))
            # What the first pass saw elsewhere, or saw otherwise, adds to the uncertainty.
            found = itertools.chain(*objects.values())
            kept = [logit_map.on(window, first.shape[1:]) > 0 for logit_map in found]
            errors.append(expected_error(1 - first[0], np.any(kept, axis=0)))
        return Findings(objects, {"doubt": max(errors), "novelty": self.measure_novelty()})

    def _confirm(
        self, window: Window, candidates: Sequence[np.ndarray]
    ) -> Iterator[tuple[Window, np.ndarray]]:
        """Refine each candidate in turn, and yield those that still hold an object."""
        for logits in candidates:
            close, log_posteriors = self.refine(LogitMap(window, logits))
            if log_posteriors.argmax(axis=0).any():
                yield close, log_posteriors

    def summarise(self) -> np.ndarray:
        """Compute the mean and the spread of each learned feature over the whole image."""
        image = self.network.image
        inputs = encoder_inputs(image, Window.whole(image.shape), ObjectPrompt(), None)
        features = self.network.encoder.features(inputs)
        return np.concatenate([features.mean(axis=(1, 2)), features.std(axis=(1, 2))])

    def measure_novelty(self) -> float:
        """Compute the summary's Mahalanobis distance from those of the training images."""
        centre, metric = self.model.arrays["novelty_mean"], self.model.arrays["novelty_whitening"]
        return float(np.linalg.norm(metric @ (self.summarise() - centre)))

    def _predict(self, window: Window, last: LogitMap | None, turn: int) -> np.ndarray:
        """Run one pass. Odd turns are mirrored, if the network learned from mirror images."""
        mirror = self.model.settings["mirror"] and turn % 2 == 1
        return self.network.predict(window, ObjectPrompt(), last, mirror)

    def refine(self, last: LogitMap) -> tuple[Window, np.ndarray]:
        """Fit a window to one object, and compute the classes' log-posteriors of it alone."""
        shape, spacing = self.network.image.shape, self.network.spacing
        window = last.next_window(shape, spacing)
        first = self._predict(window, last, 0)
        last = LogitMap(window, _continue_part(first, last.on(window, first.shape[1:])))
        window, answers = last.next_window(shape, spacing), []
        for turn, zoom in enumerate(_ZOOMS, 1):
            view = window.scale(zoom)
            log_posteriors = np.log(self._predict(view, last, turn) + 1e-7)
            answers.append(
                [window.take(channel, view, channel.shape) for channel in log_posteriors]
            )
        log_posteriors = np.mean(answers, axis=0)
        mean = np.exp(log_posteriors)
        kept = _continue_part(mean, last.on(window, first.shape[1:]))
        log_posteriors[1:] += np.minimum(kept - object_logits(mean), 0)
        return window, log_posteriors - np.logaddexp.reduce(log_posteriors)


def list_object_values(model: Model) -> list[int]:
    """List a trained model's label values but the background's, in the order of its outputs."""
    return [value for value in model.classes if value != model.settings["background"]]


def split_parts(logits: np.ndarray, most: int) -> list[np.ndarray]:
    """Give the logits of each of up to ``most`` connected regions alone, the strongest first."""
    regions, count = components(logits > 0)
    weights = np.bincount(regions.ravel(), logits.ravel().clip(0, 3), count + 1)[1:]
    return [
        np.where((regions == number) | (regions == 0), logits, np.float32(-MAX_LOGIT))
        for number in 1 + np.argsort(-weights)[:most]
    ]


def find_candidates(posteriors: np.ndarray, most: int) -> list[np.ndarray]:
    """Find the regions that deserve a closer look. The most probable place is always among them."""
    logits = object_logits(posteriors)
    return split_parts(logits + _CANDIDATE_BIAS - min(logits.max(), 0), most)


def _continue_part(posteriors: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Give the logits of the one region that overlaps an earlier estimate most."""
    logits = object_logits(posteriors)
    parts = split_parts(logits, 3) or [logits]
    return max(parts, key=lambda part: np.count_nonzero((part > 0) & (earlier > -MAX_LOGIT / 2)))


def mean_class_error(posteriors: np.ndarray) -> float:
    """Compute the 1 − Dice that posteriors expect of themselves, as a mean over the objects."""
    labels = posteriors.argmax(axis=0)
    return fmean(expected_error(posteriors[n], labels == n) for n in range(1, len(posteriors)))
