"""From inputs to a result: the one path that library, command, viewer and batch all take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.atomic import PathLike
from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.image import Image, Labels
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, as_labels
from vqseg.model import Model
from vqseg.pipeline.box import checked_box
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.models import as_model
from vqseg.result import Result
from vqseg.version import __version__


def segment(
    image: ImageLike,
    preset: str | None = None,
    *,
    classes: int | None = None,
    mask: LabelsLike | None = None,
    scribbles: LabelsLike | None = None,
    box: Sequence[int] | None = None,
    model: Model | PathLike | None = None,
    spacing: float | Sequence[float] | None = None,
    seed: int = 0,
) -> Result:
    """Segment one scan.

    Parameters
    ----------
    image
        An ``Image``, an array or a path; or a list of arrays or paths, one for each channel.
    preset
        "l2lvq", "multispectral", "ultrasound" or "brain". A model or a DICOM header may settle it.
    classes
        How many classes to find without scribbles.
    mask
        Only its non-zero voxels are labelled. The rest, and NaN voxels, get 0.
    scribbles
        Strokes, with 0 for unlabelled. The result uses their values and keeps their labels.
    box
        (top, left, bottom, right) around an object, as a slice's bounds, in a 2-D picture or a
        loop's first frame. It is clipped to the picture. For the preset "ultrasound".
    model
        A fitted model to apply, or its file.
    spacing
        Millimetres between voxels, in place of the image's own.
    seed
        Of the random numbers. The same inputs and seed give the same labels.

    Returns
    -------
    Result
        Labels on the image's grid, with their model, maps, checks and notes.

    Examples
    --------
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> segment(speckle, "l2lvq").labels.array[32, [8, 56]].tolist()
    [1, 2]
    """
    label_shapes = [given.shape for given in (mask, scribbles) if isinstance(given, np.ndarray)]
    scan = Scan(as_image(image, *label_shapes[:1]), mask, spacing)
    return scan.segment(
        preset, classes=classes, scribbles=scribbles, box=box, model=model, seed=seed
    )


class Scan:
    """An image and its mask, checked once and ready to be segmented many times."""

    def __init__(
        self,
        image: Image,
        mask: LabelsLike | None = None,
        spacing: float | Sequence[float] | None = None,
    ) -> None:
        self._file_grid = image.grid  # masks and strokes were drawn on this one
        if spacing is not None:
            image = replace(image, grid=image.grid.with_spacing(spacing))
        self.image = image
        self._spacing = None if spacing is None else np.atleast_1d(spacing).tolist()
        self._sources = image.sources
        self._shape = image.grid.squeezed().shape
        inside = None
        if mask is not None:
            mask = as_labels(mask, self._file_grid)
            self._sources += mask.sources
            inside = _mask_of(mask).reshape(self._shape)
        self.task = Task(*_without_gaps(_squeezed(image), inside), has_mask=mask is not None)

    def segment(
        self,
        preset: str | None = None,
        *,
        classes: int | None = None,
        scribbles: LabelsLike | None = None,
        box: Sequence[int] | None = None,
        model: Model | PathLike | None = None,
        seed: int = 0,
        plane: tuple[int, int] | None = None,
    ) -> Result:
        """See ``vqseg.segment``. With ``plane``, (axis, index), only that slice need be right."""
        model = None if model is None else as_model(model)
        name = choose_preset(preset, model, self.image)
        if classes is not None and not (isinstance(classes, Integral) and classes > 0):
            raise InputError(f"Asked for {classes} classes; expected a whole number from 1.")
        if not (isinstance(seed, Integral) and seed >= 0):
            raise InputError(f"Found the seed {seed}; expected a whole number from 0.")
        plane = plane if len(self._shape) == 3 else None
        task = replace(self.task, classes=classes, model=model, seed=seed, plane=plane)
        if box is not None:
            task = replace(task, box=checked_box(box, task, name))
        strokes = None
        if scribbles is not None:
            strokes = as_labels(scribbles, self._file_grid)
            task = self._with_strokes(task, strokes)
        outcome = _run(name, task)
        settings: dict[str, Any] = {
            "preset": name,
            "classes": classes,
            "box": task.box and list(task.box),
            "seed": seed,
            "spacing": self._spacing,
        }
        given = {"mask": task.has_mask, "scribbles": bool(strokes), "model": bool(model)}
        settings |= given | {"version": __version__}
        return self._result(outcome, task, strokes, settings)

    def frames_of(self, labels: LabelsLike) -> Stack:
        """Labels of this scan, such as the truth, as a preset wants them."""
        aligned = as_labels(labels, self._file_grid)
        if aligned.frames not in (1, self.image.frames):
            raise InputError(
                f"{aligned.name} has {aligned.frames} frames; expected 1, or the image's "
                f"{self.image.frames}."
            )
        return LazyStack(aligned.frames, lambda frame: aligned.stack[frame].reshape(self._shape))

    def _with_strokes(self, task: Task, strokes: Labels) -> Task:
        scribbles, values = {}, set()
        for index, frame in enumerate(self.frames_of(strokes)):
            if task.mask is not None:
                frame = frame * task.mask
            flat = frame.ravel(order="K")
            if painted := set(np.unique(flat[flat != 0]).tolist()):
                scribbles[index] = frame
                values |= painted
        if not values:
            where = "" if task.mask is None else " inside the mask"
            raise InputError(f"{strokes.name} has no strokes{where}. Paint with values above 0.")
        return replace(task, scribbles=scribbles, scribbled_classes=tuple(sorted(values)))

    def _result(
        self, outcome: Outcome, task: Task, strokes: Labels | None, settings: dict[str, Any]
    ) -> Result:
        grid, frames = self.image.grid, len(outcome.labels)
        sources = self._sources + (strokes.sources if strokes else ())
        interval = self.image.frame_interval if frames > 1 else None
        dtype = np.min_scalar_type(max(outcome.classes))

        def masked(values: np.ndarray) -> np.ndarray:
            return values.copy(order="K") if task.mask is None else values * task.mask

        def restored(painted: np.ndarray) -> np.ndarray:
            """The label of each painted voxel."""
            values = given = painted[painted != 0]
            for value, label in outcome.stroke_values.items():
                values = np.where(given == value, np.int64(label), values)
            return values

        def labels_at(frame: int) -> np.ndarray:
            labels = masked(outcome.labels[frame].astype(dtype, copy=False))
            if (painted := task.scribbles.get(frame)) is not None:
                labels[painted != 0] = restored(painted)
            return labels.reshape(grid.shape)

        def map_at(name: str, stack: Stack, frame: int) -> np.ndarray:
            values = masked(stack[frame])
            if name == "probabilities" and (painted := task.scribbles.get(frame)) is not None:
                values[:, painted != 0] = np.equal.outer(outcome.classes, restored(painted))
            return values.reshape(-1, *grid.shape)

        def map_image(name: str) -> Image:
            stack = _stack(frames, partial(map_at, name, outcome.maps[name]()))
            return Image(stack, grid, frame_interval=interval, sources=sources)

        def kept(by_value: Mapping[int, str]) -> dict[int, str]:
            return {v: text for v, text in by_value.items() if outcome.stroke_values.get(v, v) == v}

        names = {**outcome.model.class_names, **kept(strokes.names if strokes else {})}
        colours = kept(strokes.colours if strokes else {})
        return Result(
            labels=Labels(_stack(frames, labels_at), grid, names, colours, interval, sources),
            model=outcome.model,
            classes=outcome.classes,
            maps={name: partial(map_image, name) for name in outcome.maps},
            settings=settings,
            notes=self.image.notes + outcome.notes,
            checks=dict(outcome.checks),
            background=outcome.background,
        )


def choose_preset(preset: str | None, model: Model | None, image: Image) -> str:
    """The preset that was asked for, or else the one that the model or the header implies."""
    if model is not None:
        if preset not in (None, model.preset):
            raise InputError(
                f"The model was made with the preset {model.preset!r}, not {preset!r}. "
                "Leave the preset out."
            )
        return model.preset
    if not preset and image.modality:
        suited = (n for n in presets.NAMES if presets.abilities(n).modality == image.modality)
        preset = next(suited, None)
    if not preset:
        raise InputError(
            f"{image.name} does not say what kind of scan it is. "
            f"Give a preset ({', '.join(presets.NAMES)}) or a model."
        )
    return preset


def _run(preset: str, task: Task) -> Outcome:
    painted = task.scribbled_classes
    # Strokes may leave the background unmarked, so there can be one class more than they show.
    if painted and task.classes not in (None, len(painted), len(painted) + 1):
        raise InputError(
            f"Asked for {task.classes} classes, but the scribbles mark {len(painted)}. "
            "Leave the number of classes out."
        )
    if task.model is None:
        task.require_distinct_values(2, task.image.stack)
    outcome = presets.load(preset).segment(task)
    known = {*outcome.classes, outcome.background}
    if strangers := [v for v in painted if outcome.stroke_values.get(v, v) not in known]:
        raise InputError(
            f"The scribbles hold the value {strangers[0]}, but the model's classes are "
            f"{list(outcome.classes)}. Paint with those, or leave the model out."
        )
    return outcome


def _stack(frames: int, frame_at: Callable[[int], np.ndarray]) -> Stack:
    return frame_at(0)[np.newaxis] if frames == 1 else LazyStack(frames, frame_at)


def _mask_of(mask: Labels) -> np.ndarray:
    inside = mask.stack[0] != 0
    if any(not np.array_equal(mask.stack[index] != 0, inside) for index in range(1, mask.frames)):
        raise InputError(f"{mask.name} differs from frame to frame; give one mask for all frames.")
    if not inside.any():
        raise InputError(f"{mask.name} is an empty mask. Mark the voxels to segment with 1.")
    return inside


def _squeezed(image: Image) -> Image:
    grid = image.grid.squeezed()
    if grid is image.grid:
        return image
    stack = _stack(image.frames, lambda frame: image.stack[frame].reshape(-1, *grid.shape))
    return replace(image, stack=stack, grid=grid)


def _without_gaps(image: Image, mask: np.ndarray | None) -> tuple[Image, np.ndarray | None]:
    """Move NaN and infinite voxels outside the mask, and set them to 0."""
    if image.stack[0].dtype.kind != "f" or all(np.isfinite(f).all() for f in image.stack):
        return image, mask
    inside = np.ones(image.grid.shape, bool) if mask is None else mask.copy()
    for frame in image.stack:
        inside &= np.isfinite(frame).all(axis=0)
    if not inside.any():
        raise InputError(f"{image.name} is NaN in every voxel to segment. Check how it was made.")
    stack = _stack(image.frames, lambda i: np.nan_to_num(image.stack[i], posinf=0, neginf=0))
    return replace(image, stack=stack), inside
