"""What the pipeline gives a preset, and what it gets back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.frames import Stack
from vqseg.core.image import Image, lowest_unused
from vqseg.core.model import Model
from vqseg.core.prompts import Prompts, Reading
from vqseg.imaging.masker import Masker

T = TypeVar("T")

FlatMaps = Mapping[str, Callable[[], np.ndarray]]  # each gives (channels, voxels)
Scores = dict[int, float]  # class -> Dice


@dataclass(frozen=True)
class Task:
    """Checked inputs on one grid. A volume of one slice arrives as 2-D.

    Attributes
    ----------
    image
        Finite everywhere, in its source's type and memory order. Never written to.
    mask
        Booleans on the grid, the same for all frames; None for everything.
    prompts
        Only of the kinds that the preset declares, and within the image and the mask.
    scribbled_classes
        The values in the scribbles, ascending.
    classes
        How many classes the user asked for.
    model
        Apply this model of the same preset, if given. It has passed its kind's check.
    cache
        Kept between runs on one image and mask, for work that does not depend on strokes.
        It changes no result.
    plane
        (axis, index) of the only slice of a volume that is wanted now, as a preview. A preset
        may leave the rest 0.
    has_mask
        Whether the user gave a mask. If not, ``mask`` only leaves out NaN voxels.
    measured
        Where each frame had a value, if some voxels are NaN in some frames only. ``image`` has
        those from the nearest frame that does.
    find_field
        Finds the part of the image that shows tissue, if the modality has a screen around that.
    class_names
        The names that the strokes give their values.
    contrasts
        The channels' MR contrasts, if the user named them.
    """

    image: Image
    mask: np.ndarray | None = None
    prompts: Prompts = field(default_factory=Prompts)
    scribbled_classes: tuple[int, ...] = ()
    classes: int | None = None
    model: Model | None = None
    seed: int = 0
    cache: dict[str, Any] = field(default_factory=dict)
    plane: tuple[int, int] | None = None
    has_mask: bool = False
    measured: Stack | None = None
    find_field: Callable[[Image], np.ndarray] | None = None
    class_names: Mapping[int, str] = field(default_factory=dict)
    contrasts: tuple[str, ...] | None = None

    @property
    def scribbles(self) -> Mapping[int, np.ndarray]:
        """The strokes of each frame that has any, by its index. 0 is unlabelled."""
        return cast(Mapping[int, np.ndarray], self.prompts.scribbles or {})

    @property
    def marked_classes(self) -> tuple[int, ...]:
        """The classes that any prompt names, ascending."""
        named = {shape.value for shape in self.prompts.shapes if shape.value is not None}
        return tuple(sorted(named.union(self.scribbled_classes)))

    def with_scribbles(self, scribbles: Mapping[int, np.ndarray]) -> "Task":
        """Replace the strokes of all frames."""
        return replace(self, prompts=replace(self.prompts, scribbles=scribbles or None))

    def cached(self, key: str, compute: Callable[[], T]) -> T:
        """What ``compute`` gave for this image and mask, now or in an earlier run."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    def merged_strokes(self) -> np.ndarray:
        """For a series with one label a voxel: the strokes, on whichever frame each was painted."""
        return reduce(np.maximum, self.scribbles.values())

    def require_two_scribbled_classes(self) -> None:
        if len(self.scribbled_classes) < 2:
            raise InputError(
                f"The scribbles mark only the class {self.scribbled_classes[0]}; this preset "
                "needs at least two. Paint the background too, with another value."
            )

    def require_distinct_values(self, classes: int, frames: Iterable[np.ndarray]) -> None:
        """Refuse frames, (channels, *shape), with fewer distinct values than ``classes``."""
        seen: set[float] = set()
        for frame in frames:
            for stride in (max(frame.shape) // 16 + 1, 1):  # a glance is nearly always enough
                some = (slice(None, None, stride),) * (frame.ndim - 1)
                values = frame[:, *some]
                values = values if self.mask is None else values[:, self.mask[some]]
                seen.update(np.unique(values)[:classes].tolist())
                if len(seen) >= classes:
                    return
        if len(seen) == 1:
            raise InputError(f"{self.image.name} is constant, so there is nothing to segment.")
        raise InputError(
            f"Asked for {classes} classes, but {self.image.name} has only {len(seen)} distinct "
            "values. Ask for fewer."
        )

    def training_labels(self, truth: np.ndarray) -> np.ndarray:
        """One frame of a truth, inside the mask, with 0 for unlabelled.

        A truth of one class is an object's mask: the rest then takes the lowest unused value.
        """
        top = truth.max()
        if top and not ((truth != 0) & (truth != top)).any():
            truth = np.where(truth != 0, truth, truth.dtype.type(lowest_unused([top])))
        return truth if self.mask is None else truth * self.mask


@dataclass(frozen=True)
class Outcome:
    """A preset's answer. The pipeline then applies the mask and restores scribbled voxels.

    Attributes
    ----------
    labels
        One array on the grid for each frame; or a single one, for all frames together.
    classes
        The label values, ascending.
    maps
        Those of ``OUTPUTS`` that the preset gives, computed only when called: an array for each
        frame of ``labels``, with channels first unless it holds labels. A ``Map`` also names the
        values. Always "probabilities", with a float32 channel for each of ``classes``.
    absent
        Why a map is not among these, by its name.
    checks, background
        As in ``Result``.
    stroke_values
        A stroke's value -> the label that its voxels get: one of ``classes``, or ``background``.
        A value that is left out stays as it is.
    readings, alternatives
        Compute those of ``Result``. An alternative is like ``labels``.
    """

    labels: Stack
    classes: tuple[int, ...]
    model: Model
    maps: Mapping[str, Callable[[], Stack]]
    notes: tuple[str, ...] = ()
    checks: Mapping[str, float] = field(default_factory=dict)
    background: int | None = None
    stroke_values: Mapping[int, int] = field(default_factory=dict)
    absent: Mapping[str, str] = field(default_factory=dict)
    readings: Callable[[], tuple[Reading, ...]] = tuple
    alternatives: Callable[[], Sequence[Stack]] = tuple

    @classmethod
    def of_voxels(
        cls,
        voxels: Masker,
        labels: np.ndarray,
        classes: Sequence[int],
        model: Model,
        maps: FlatMaps,
        notes: tuple[str, ...] = (),
    ) -> "Outcome":
        """One frame, from labels and maps of the ``voxels`` in a flat list."""

        def frame(rows: Callable[[], np.ndarray]) -> Stack:
            return voxels.inverse_transform(rows())[np.newaxis]

        images = {name: partial(frame, rows) for name, rows in maps.items()}
        stack = voxels.inverse_transform(labels)[np.newaxis]
        return cls(stack, tuple(classes), model, images, notes)


@dataclass(frozen=True)
class TrainingOptions:
    """The arguments of ``train`` for a ``SelfValidating`` preset, and whether scores are wanted.

    ``people`` numbers each sample's person, from 0. One person's samples are held out together.
    """

    quick: bool = False
    weights: PathLike | None = None
    wants_scores: bool = True
    people: Sequence[int] = ()


class Learned(NamedTuple):
    """A model, the Dice of the samples that were held out, by their index, and notes."""

    model: Model
    scores: Mapping[int, Scores]
    notes: tuple[str, ...] = ()


class Preset(Protocol):
    def segment(self, task: Task) -> Outcome:
        """Label one scan."""

    def sample(self, task: Task, truth: Stack) -> Any:
        """What ``learn`` needs from one labelled scan. Small, and fit to send between processes."""

    def learn(self, samples: Sequence[Any], seed: int) -> Model:
        """Fit a model to the samples of several scans."""


class SelfValidating(Protocol):
    """A preset that declares ``validates_itself``, as it needs held-out scans in order to learn."""

    def learn_and_validate(
        self, samples: Sequence[Any], seed: int, options: TrainingOptions
    ) -> Learned:
        """Fit a model in place of ``learn``, and score it on samples that were held out."""
