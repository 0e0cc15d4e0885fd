"""Turn labelled scans into 2-D training images, and find what their labels have in common."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vqseg.analysis.metrics import dice
from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.image import Image
from vqseg.imaging.morphology import components
from vqseg.presets.contract import Scores, Task
from vqseg.presets.outline import MOST_CLASSES, MOST_PARTS
from vqseg.presets.outline.appearance import blend_channels
from vqseg.presets.outline.compositing import Compositor, Objects
from vqseg.presets.outline.orientation import Orientation, axis_codes, coarsest_axis
from vqseg.presets.outline.trained.channels import fit_blend, standardise_channels

_LONGEST = 384  # pixels of an image's side that are kept
_MOST_IMAGES = 24  # of one loop or volume

SQUARE = np.ones(2)  # the spacing of a training image

# An image in bytes; and its classes, from 1 for the background, with 0 where they are unknown.
Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A 2-D image in bytes with square pixels, its labels, and where those count.

    Attributes
    ----------
    image
        Several channels are (channels, rows, columns) in floats, until they are blended.
    slice_axis
        For a volume's slice, the axis that it was cut across, with the axes ordered as slices, rows
        and columns. None if that is the one coarsest axis.
    axis_codes
        The patient's directions along that axis, the rows and the columns, if they are known.
    """

    image: np.ndarray
    labels: np.ndarray
    known: np.ndarray
    slice_axis: int | None = None
    axis_codes: str = ""

    def turn_to(self, codes: str) -> "TrainingImage":
        """Turn it to face as slices with these axis codes do, if it lies in their plane."""
        if (turn := Orientation.between(self.axis_codes[1:], codes[1:])) is None:
            return self
        arrays = self.image, self.labels, self.known
        image, labels, known = (np.ascontiguousarray(turn.apply(array)) for array in arrays)
        return TrainingImage(image, labels, known, self.slice_axis, codes)

    def blend(self, weights: Sequence[float]) -> "TrainingImage":
        return replace(self, image=_to_bytes(blend_channels(self.image, np.array(weights))))


Sample = list[TrainingImage]  # of one scan


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The labelled scans, all turned the same way.

    Attributes
    ----------
    pairs
        Each scan's images with their numbered classes.
    values
        The objects' label values, in the order of those numbers.
    settings
        What every model of these labels records. "parts" is how many separate objects an image may
        hold, "mirror" whether mirror images are learned too, and "may_be_absent" whether any image
        has no object. Otherwise a model always tries the most probable place.
    """

    samples: list[Sample]
    pairs: list[list[Pair]]
    values: list[int]
    settings: dict[str, Any]

    @classmethod
    def gather(cls, samples: Sequence[Sample]) -> "TrainingSet":
        views = Counter((image.slice_axis, image.axis_codes) for own in samples for image in own)
        slice_axis, codes = views.most_common(1)[0][0]
        turned = [[image.turn_to(codes) for image in sample] for sample in samples]
        background, values = _find_classes(list(chain(*turned)))
        blend = {}
        if turned[0][0].image.ndim == 3:
            weights = fit_blend(_number_classes(own, values) for own in chain(*turned))
            turned = [[image.blend(weights) for image in sample] for sample in turned]
            blend["channel_weights"] = weights
        pairs = [[_number_classes(image, values) for image in sample] for sample in turned]
        labels = [own for sample in pairs for _, own in sample]
        settings = {
            "background": background,
            "parts": _count_usual_parts(labels, len(values)),
            "mirror": len(values) == 1,  # two classes may differ only in their side
            "may_be_absent": any(bool(own.max() <= 1) for own in labels),
            "slice_axis": slice_axis,
            "axis_codes": codes or None,
            **blend,
        }
        return cls(turned, pairs, values, settings)

    @property
    def classes(self) -> list[int]:
        """The label values, with the background's first."""
        return [self.settings["background"], *self.values]

    @property
    def channels(self) -> int:
        """The number of the scans' channels, before they were blended."""
        return len(self.settings.get("channel_weights", [1]))

    def list_pairs(self, without: Collection[int] = ()) -> list[Pair]:
        """List the images of all scans but these."""
        return [pair for scan, own in enumerate(self.pairs) if scan not in without for pair in own]

    def score(self, scan: int, find: Callable[[np.ndarray], Objects]) -> Scores:
        """Compute the Dice of each class that a scan has, or that ``find`` finds in its images."""
        found, true = [], []
        for own in self.samples[scan]:
            compositor = Compositor((0, *self.values), 0, own.image.shape)
            found.append(compositor.labels(find(own.image))[own.known])
            true.append(own.labels[own.known])
        labels, truth = np.concatenate(found), np.concatenate(true)
        present = [value for value in self.values if value in labels or value in truth]
        return {value: dice(labels == value, truth == value) for value in present}


def sample_images(task: Task, truth: Stack) -> Sample:
    """Collect the labelled frames or slices of a scan.

    An empty truth says that there is no object. Empty frames among labelled ones say nothing, and
    nor do empty slices, unless they lie around a solid of three slices or more. Of a series of
    volumes, the first that has labels is used.
    """
    image, grid = task.image, task.image.grid
    known = np.ones(grid.shape, bool) if task.mask is None else task.mask
    standard, sample = Orientation.rows_first(grid), []
    frames = [n for n, labels in enumerate(truth) if labels.any()] or range(len(truth))
    if grid.ndim == 2:
        steps = np.take(grid.steps, standard.axes)
        for n in choose_some(frames):
            arrays = map(standard.apply, (_read_frame(image, n), truth[n], known))
            sample.append(_downsample(steps, *arrays))
        return sample
    coarsest, codes = coarsest_axis(grid), axis_codes(grid)
    labels = truth[frames[0]]
    volumes = _read_frame(image, frames[0]), labels, known
    usual_axis = standard.axes[0] if coarsest is None else coarsest
    for axis, indices in _choose_slices(labels != 0, usual_axis).items():
        turn = standard.with_first(axis)
        steps = np.take(grid.steps, turn.axes[1:])
        slice_axis = None if axis == coarsest else standard.axes.index(axis)
        own_codes = codes and "".join(codes[n] for n in turn.axes)
        for index in indices:
            plane = _downsample(steps, *(turn.apply(own)[..., index, :, :] for own in volumes))
            sample.append(replace(plane, slice_axis=slice_axis, axis_codes=own_codes))
    return sample


def _read_frame(image: Image, frame: int) -> np.ndarray:
    is_grey = image.colour or image.channels == 1
    return image.grey(frame) if is_grey else standardise_channels(image.stack[frame])


def _choose_slices(labelled: np.ndarray, usual_axis: int) -> dict[int, list[int]]:
    """Choose the slices to learn from, by axis. Single labelled slices show their own axes."""
    counts = [labelled.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    singles = {axis: _find_peaks(own) for axis, own in enumerate(counts) if len(own) > 2}
    shares = {
        axis: counts[axis][own].sum() / max(labelled.sum(), 1) for axis, own in singles.items()
    }
    axes = [axis for axis, share in shares.items() if share > 0.15 and sum(shares.values()) > 0.5]
    if len(axes) > 1:
        return {axis: choose_some(singles[axis]) for axis in axes}
    axis = axes[0] if axes else usual_axis
    drawn = np.flatnonzero(counts[axis]).tolist()
    is_solid = not drawn or len(drawn) == drawn[-1] - drawn[0] + 1 >= 3
    empty = np.flatnonzero(counts[axis] == 0).tolist() if is_solid else []
    return {axis: choose_some(drawn) + choose_some(empty, _MOST_IMAGES // 3)}


def _find_peaks(counts: np.ndarray) -> list[int]:
    """Find where one or two counts stand far above their neighbours, by a greyscale opening."""
    eroded = sliding_window_view(np.pad(counts, 2), 3).min(axis=1)
    return np.flatnonzero(counts > 4 * sliding_window_view(eroded, 3).max(axis=1)).tolist()


def choose_some(indices: Sequence[int], most: int = _MOST_IMAGES) -> list[int]:
    """Choose up to ``most`` indices, evenly spread."""
    count = min(len(indices), most)
    return [indices[n * len(indices) // count] for n in range(count)]


def _downsample(
    steps: np.ndarray, image: np.ndarray, labels: np.ndarray, known: np.ndarray
) -> TrainingImage:
    """Bring an image, its labels and their mask to square pixels, no more than are needed."""
    extent = steps * labels.shape
    size = np.rint(extent * min(_LONGEST / extent.max(), 1 / min(steps))).clip(1).astype(int)
    channels = image.astype(np.float32).reshape(-1, *labels.shape)
    small = [cv2.resize(own, size[::-1], interpolation=cv2.INTER_AREA) for own in channels]
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size, labels.shape, strict=True)
    )
    nearest = np.ix_(rows, columns)
    stored = _to_bytes(small[0]) if len(small) == 1 else np.array(small)
    return TrainingImage(stored, labels[nearest], known[nearest])


def _to_bytes(image: np.ndarray) -> np.ndarray:
    return np.rint(255 * (image - image.min()) / max(np.ptp(image), 1e-30)).astype(np.uint8)


def _find_classes(images: Sequence[TrainingImage]) -> tuple[int, list[int]]:
    """Find the background's value, and the objects' values.

    The background is 0. Labels that have no 0, as ``segment`` writes them, name it otherwise: by
    the value that most of their borders have, unless labels with a 0 show that to be an object.
    """
    values: set[int] = set()
    beside_zero: set[int] = set()
    borders: Counter[int] = Counter()
    for image in images:
        own = set(np.unique(image.labels[image.known]).tolist())
        values |= own
        if 0 in own:
            beside_zero |= own
        else:
            border = np.append(image.labels[[0, -1]], image.labels[:, [0, -1]])
            borders.update(border[np.isin(border, list(own))].tolist() or [0])
    outermost = borders.most_common(1)[0][0] if borders else 0
    background = 0 if outermost in beside_zero else outermost
    objects = sorted(values - {0, background})
    if not objects:
        raise InputError("The labels hold no object. Mark objects with values above 0.")
    if len(objects) >= MOST_CLASSES:
        raise InputError(
            f"The labels hold {len(objects)} values; expected fewer than {MOST_CLASSES}. "
            "Give label maps with one value for each class."
        )
    return background, objects


def _number_classes(image: TrainingImage, values: Sequence[int]) -> Pair:
    """Pair an image with its classes, numbered from 1 for the background, and 0 where unknown."""
    numbers = np.where(np.isin(image.labels, values), 2 + np.searchsorted(values, image.labels), 1)
    return image.image, (numbers * image.known).astype(np.uint8)


def _count_usual_parts(labels: Sequence[np.ndarray], classes: int) -> int:
    """Decide how many objects to look for: as many as all but the busiest tenth of images have."""
    counts = []
    for own in labels:
        sizes = np.bincount(components(own > 1)[0].ravel())[1:]
        counts.append(int(np.sum(sizes > 0.02 * sizes.max(initial=0))))
    usual = int(np.quantile([count for count in counts if count] or [1], 0.9, method="higher"))
    return min(max(usual if usual == 1 else 2 * usual, classes), MOST_PARTS)
