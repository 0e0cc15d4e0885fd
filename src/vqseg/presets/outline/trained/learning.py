"""Learn a user's own classes from labelled pictures, starting from the shipped network."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import cv2
import numpy as np

from vqseg.analysis.metrics import dice
from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.model import Model
from vqseg.networks.inference import Encoder
from vqseg.networks.models import layout_of, network_model
from vqseg.networks.training import require_torch
from vqseg.presets.contract import Scores, Task
from vqseg.presets.outline.compositing import Compositor
from vqseg.presets.outline.inputs import AUTOMATIC_INPUTS
from vqseg.presets.outline.segmenter import PromptedSegmenter, shipped_model
from vqseg.presets.outline.trained.automatic import slice_axis
from vqseg.presets.outline.trained.detector import Detector
from vqseg.presets.outline.trained.fine_tuning import fine_tune
from vqseg.presets.ultrasound import MOST_CLASSES, MOST_PARTS

_LONGEST = 384  # pixels of a picture's side that are kept
_MOST_PICTURES = 24  # of one loop or volume
_HELD_OUT, _MOST_HELD_OUT = 0.2, 40
_FOLDS = 5
_PROTOTYPES = 6  # for each class
_SQUARE = np.ones(2)


@dataclass(frozen=True, eq=False)
class Labelled:
    """A picture in bytes with square pixels, its labels, and where those count."""

    grey: np.ndarray
    labels: np.ndarray
    known: np.ndarray


Sample = list[Labelled]  # of one scan


def pictures_in(task: Task, truth: Stack) -> Sample:
    """The labelled frames or slices of a scan.

    An empty truth says that there is no object. Empty frames among labelled ones say nothing, and
    nor do empty slices, unless they lie around a solid of three slices or more.
    """
    image, steps = task.image, task.image.grid.steps
    known = np.ones(image.grid.shape, bool) if task.mask is None else task.mask
    if image.grid.ndim == 2:
        frames = [n for n, labels in enumerate(truth) if labels.any()] or range(len(truth))
        return [_reduced(image.grey(n), truth[n], known, steps) for n in _some(frames)]
    axis = slice_axis(steps)
    grey, labels, known = (np.moveaxis(each, axis, 0) for each in (image.grey(0), truth[0], known))
    drawn = np.flatnonzero(labels.any(axis=(1, 2))).tolist()
    is_solid = not drawn or len(drawn) == drawn[-1] - drawn[0] + 1 >= 3
    empty = sorted(set(range(len(grey))) - set(drawn)) if is_solid else []
    slices = _some(drawn) + _some(empty, _MOST_PICTURES // 3)
    return [
        _reduced(grey[n], labels[n], known[n], steps[:axis] + steps[axis + 1 :]) for n in slices
    ]


def learn_model(samples: Sequence[Sample], seed: int) -> tuple[Model, Mapping[int, Scores]]:
    """A model, and the Dice of the scans that were held out until it no longer gained."""
    require_torch()
    pictures = [picture for sample in samples for picture in sample]
    background, values = _classes(pictures)
    numbered = [[_numbered(each, background, values) for each in sample] for sample in samples]
    everything = [each for sample in numbered for each in sample]
    parts = _usual_parts([labels for _, labels in everything], len(values))
    mirror = len(values) == 1  # two classes may differ only in their side
    may_be_absent = any(labels.max() <= 1 for _, labels in everything)
    shipped = shipped_model()
    layout = replace(
        layout_of(shipped),
        inputs=AUTOMATIC_INPUTS,
        classes=1 + len(values),
        prototypes=_PROTOTYPES * (1 + len(values)),
    )

    def detectors(arrays: Mapping[str, np.ndarray]) -> Callable[[np.ndarray], Detector]:
        encoder = Encoder(layout, arrays)
        return lambda grey: Detector(
            PromptedSegmenter(encoder, grey, _SQUARE), values, parts, mirror, may_be_absent
        )

    count = min(round(_HELD_OUT * len(samples)), _MOST_HELD_OUT)
    held_out = np.random.default_rng(seed).permutation(len(samples))[:count].tolist()
    history: list[dict[int, Scores]] = []

    def validate(arrays: Mapping[str, np.ndarray]) -> float:
        detector = detectors(arrays)
        history.append({n: _scores(samples[n], detector, background) for n in held_out})
        return fmean([fmean(each.values()) for each in history[-1].values() if each] or [0])

    trained = [each for n, sample in enumerate(numbered) if n not in held_out for each in sample]
    start = layout_of(shipped), shipped.arrays
    arrays, copies = fine_tune(
        start, layout, trained, everything, mirror, validate if held_out else None, seed
    )
    detector = detectors(arrays)
    arrays |= _novelty_arrays(
        np.array([detector(grey).summary() for grey in copies]), len(everything)
    )
    settings = {
        "background": background,
        "parts": parts,
        "mirror": mirror,
        "may_be_absent": may_be_absent,
        "adapted_from": shipped.settings["trained_on"],  # its data keep their credit
    }
    model = network_model(
        "ultrasound", "automatic", [background, *values], layout, arrays, settings
    )
    return model, {n: each for n, each in (history[-1] if history else {}).items() if each}


def _some(indices: Sequence[int], most: int = _MOST_PICTURES) -> list[int]:
    return (
        [indices[n * len(indices) // most] for n in range(most)]
        if len(indices) > most
        else [*indices]
    )


def _reduced(
    grey: np.ndarray, labels: np.ndarray, known: np.ndarray, steps: Sequence[float]
) -> Labelled:
    extent = np.multiply(grey.shape, steps)
    size = np.rint(extent * min(_LONGEST / extent.max(), 1 / min(steps))).clip(1).astype(int)
    small = cv2.resize(grey.astype(np.float32), size[::-1], interpolation=cv2.INTER_AREA)
    nearest = np.ix_(
        *(
            ((np.arange(n) + 0.5) * old / n).astype(int)
            for n, old in zip(size, grey.shape, strict=True)
        )
    )
    small = 255 * (small - small.min()) / max(np.ptp(small), 1e-30)
    return Labelled(np.rint(small).astype(np.uint8), labels[nearest], known[nearest])


def _classes(pictures: Sequence[Labelled]) -> tuple[int, list[int]]:
    """The background, which is what most of the pictures' borders hold; and the other values."""
    borders: Counter[int] = Counter()
    values: set[int] = set()
    for each in pictures:
        borders.update(np.append(each.labels[[0, -1]], each.labels[:, [0, -1]]).tolist())
        values.update(np.unique(each.labels[each.known]).tolist())
    background = borders.most_common(1)[0][0]
    objects = sorted(values - {0, background})
    if not objects:
        raise InputError("The labels hold no object. Mark objects with values above 0.")
    if len(objects) >= MOST_CLASSES:
        raise InputError(
            f"The labels hold {len(objects)} values; expected fewer than {MOST_CLASSES}. "
            "Give label maps with one value for each class."
        )
    return background, objects


def _numbered(
    picture: Labelled, background: int, values: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The picture, and its classes from 1 for the background, with 0 where they are not known."""
    numbers = np.where(picture.labels == 0, 1, 1 + np.searchsorted(values, picture.labels) + 1)
    numbers[picture.labels == background] = 1
    return picture.grey, (numbers * picture.known).astype(np.uint8)


def _usual_parts(labels: Sequence[np.ndarray], classes: int) -> int:
    """How many separate objects to look for: as many as all but the busiest tenth have."""
    counts = []
    for each in labels:
        sizes = cv2.connectedComponentsWithStats((each > 1).view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
        counts.append(int(np.sum(sizes > 0.02 * sizes.max(initial=0))))
    usual = int(np.quantile([count for count in counts if count] or [1], 0.9, method="higher"))
    return min(max(usual if usual == 1 else 2 * usual, classes), MOST_PARTS)


def _scores(sample: Sample, detector: Callable[[np.ndarray], Detector], background: int) -> Scores:
    found, true = [], []
    for each in sample:
        own = detector(each.grey)
        canvas = Compositor((background, *own.values), background, each.grey.shape)
        found.append(canvas.labels(own.find().objects)[each.known])
        true.append(each.labels[each.known])
    labels, truth = np.concatenate(found), np.concatenate(true)
    values = sorted({*np.unique(labels).tolist(), *np.unique(truth).tolist()} - {0, background})
    return {value: dice(labels == value, truth == value) for value in values}


def _novelty_arrays(summaries: np.ndarray, pictures: int) -> dict[str, np.ndarray]:
    """An ellipsoid around the summaries of copies of so many pictures: a centre, and a metric.

    It is wide enough for those of pictures that are left out when it is fitted.
    """
    folds = np.arange(len(summaries)) % (pictures if pictures > 1 else _FOLDS) % _FOLDS
    distances = []
    for fold in np.unique(folds):
        centre, metric = _ellipsoid(summaries[folds != fold])
        distances += np.linalg.norm((summaries[folds == fold] - centre) @ metric.T, axis=1).tolist()
    centre, metric = _ellipsoid(summaries)
    metric /= np.quantile(distances, 0.99)
    return {"novelty_mean": centre, "novelty_whitening": metric}


def _ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    covariance = np.cov(points.T)
    covariance += 0.05 * np.diag(covariance.diagonal()) + 1e-6 * np.eye(len(covariance))
    return points.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance))
