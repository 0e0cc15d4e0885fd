"""From inputs to a result: the one path that library, command, viewer and batch all take."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.analysis.quality import warn_of_alarms
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike
from vqseg.core.frames import LazyStack, Stack
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.prompts import Prompts
from vqseg.core.result import Result
from vqseg.core.version import __version__
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, read_if_mask_file
from vqseg.pipeline.outcome import make_result
from vqseg.pipeline.prompts import (
    Boxes,
    Clicks,
    Polygons,
    check_prompts,
    describe_prompts,
    parse_prompts,
)
from vqseg.pipeline.task import as_mask, make_task, on_first_grid, with_points_painted, with_strokes
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.models import as_model


def segment(
    image: ImageLike,
    preset: str | None = None,
    *,
    classes: int | None = None,
    mask: LabelsLike | None = None,
    scribbles: LabelsLike | None = None,
    click: Clicks | None = None,
    box: Boxes | None = None,
    polygon: Polygons | None = None,
    prompts: Prompts | None = None,
    model: Model | PathLike | None = None,
    contrasts: str | Sequence[str] | None = None,
    spacing: float | Sequence[float] | None = None,
    seed: int = 0,
) -> Result:
    """Segment one scan.

    Parameters
    ----------
    image
        An ``Image``, an array or a path; or a list of arrays or paths, one for each channel.
        The preset "brain" registers the channels to the first.
    preset
        "outline", "ultrasound", "brain", "multispectral" or "l2lvq". A model or a DICOM header may
        settle it.
    classes
        How many classes to find without scribbles.
    mask
        Only its non-zero voxels are labelled. The rest, and NaN voxels, get 0. It may lie on the
        grid of any channel, and so may the scribbles.
    scribbles
        Strokes, with 0 for unlabelled. The result uses their values and keeps their labels.
    click
        (row, column) of a pixel in an object, or a list of such. Rows and columns are those of the
        screen, in every file format. In a volume, a voxel's three array indices.
    box
        (top, left, bottom, right) around an object, as a slice's bounds, or a list of such. In a
        volume, (i0, j0, k0, i1, j1, k1). It is clipped to the image.
    polygon
        The corners of a lasso around an object, each given as a click is; or a list of lassos.
    prompts
        Points, boxes, polygons and scribbles with their own classes and frames, and the class of
        the background. ``click``, ``box`` and ``polygon`` add to them: they mark the first frame,
        and their object is 2 on a background of 1, unless a model has its own values.
    model
        A fitted model to apply, or its file.
    contrasts
        For the preset "brain": each channel's contrast, as "T1w", "T2w", "PDw", "FLAIR", "T1ce",
        "dwi" or "bold". By default a file's BIDS suffix says, or else the image itself.
    spacing
        Millimetres between voxels, in place of the image's own.
    seed
        Of the random numbers. The same inputs and seed give the same labels.

    Returns
    -------
    Result
        Labels on the image's grid, with their model, maps, checks and notes.

    References
    ----------
    .. [1] C. Kotropoulos, X. Magnisalis, I. Pitas and M. G. Strintzis, "Nonlinear ultrasonic image
       processing based on signal-adaptive filters and self-organizing neural networks", IEEE
       Transactions on Image Processing 3(1), 65-77, 1994.
    .. [2] A. Wismüller, F. Vietze and D. R. Dersch, "Segmentation with neural networks", in
       Handbook of Medical Imaging, Academic Press, 2000.
    .. [3] O. Ronneberger, P. Fischer and T. Brox, "U-Net: convolutional networks for biomedical
       image segmentation", MICCAI, 234-241, 2015.

    Examples
    --------
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> segment(speckle, "l2lvq").labels.array[32, [8, 56]].tolist()
    [1, 2]
    """
    labels = mask, scribbles, getattr(prompts, "scribbles", None)
    label_shapes = [given.shape for given in labels if isinstance(given, np.ndarray)]
    scan = Scan(as_image(image, *label_shapes[:1]), mask, spacing)
    result = scan.segment(
        preset, classes=classes, scribbles=scribbles, click=click, box=box, polygon=polygon,
        prompts=prompts, model=model, contrasts=contrasts, seed=seed,
    )  # fmt: skip
    warn_of_alarms(result.checks)
    return result


class Scan:
    """An image and its mask, checked once and ready to be segmented many times."""

    def __init__(
        self,
        image: Image,
        mask: LabelsLike | None = None,
        spacing: float | Sequence[float] | None = None,
    ) -> None:
        self._as_read = image  # masks and strokes were drawn on its grid
        if spacing is not None:
            image = replace(image, grid=image.grid.with_spacing(spacing))
        self.image = image
        self._spacing = None if spacing is None else np.atleast_1d(spacing).tolist()
        self._sources = image.sources
        self._shape = image.grid.squeezed().shape
        self._mask = None if mask is None else read_if_mask_file(mask)
        self._inside = None
        if self._mask is not None:
            placed = on_first_grid(self._mask, self._as_read, {})
            self._sources += placed.sources
            self._inside = as_mask(placed)

    @cached_property
    def task(self) -> Task:
        """The task, with the channels aligned by their headers alone."""
        return make_task(self.image, self._inside)

    def task_for(self, preset: str) -> Task:
        """Give the task with its channels registered, if ``preset`` wants that. It is cached."""
        return self._registered[0] if presets.abilities(preset).registers_channels else self.task

    @cached_property
    def _registered(self) -> tuple[Task, Mapping[int, np.ndarray]]:
        from vqseg.imaging.registration.channels import register_channels

        registered, inside = register_channels(self.image), self._inside
        if registered.image is self.image:
            return self.task, {}
        if self._mask is not None:
            inside = as_mask(on_first_grid(self._mask, self._as_read, registered.transforms))
        return make_task(registered.image, inside), registered.transforms

    def segment(
        self,
        preset: str | None = None,
        *,
        classes: int | None = None,
        scribbles: LabelsLike | None = None,
        click: Clicks | None = None,
        box: Boxes | None = None,
        polygon: Polygons | None = None,
        prompts: Prompts | None = None,
        model: Model | PathLike | None = None,
        contrasts: str | Sequence[str] | None = None,
        seed: int = 0,
        plane: tuple[int, int] | None = None,
    ) -> Result:
        """See ``vqseg.segment``. With ``plane``, (axis, index), only that slice need be right."""
        model = None if model is None else as_model(model)
        name = choose_preset(preset, model, self.image)
        check_numbers(classes, seed)
        plane = plane if len(self._shape) == 3 else None
        task = replace(self.task_for(name), classes=classes, model=model, seed=seed, plane=plane)
        task = replace(task, contrasts=check_contrasts(contrasts, name))
        grid = self.image.grid
        prompts = _join_prompts(prompts, parse_prompts(grid, click, box, polygon), scribbles)
        task = replace(task, prompts=check_prompts(prompts, grid, task, name))
        strokes = None
        if prompts.scribbles is not None:
            strokes = self.placed(self._as_stack(prompts.scribbles), name)
            task = with_strokes(task, self.frames_of(strokes), strokes.name)
            task = replace(task, class_names=strokes.names)
        outcome = _run_preset(name, task)
        settings: dict[str, Any] = {
            "preset": name,
            "classes": classes,
            **describe_prompts(task.prompts, prompts, task.image.grid),
            "seed": seed,
            "spacing": self._spacing,
        }
        if task.contrasts:
            settings["contrasts"] = list(task.contrasts)
        settings.update(
            mask=task.has_mask, scribbles=bool(strokes), model=bool(model), version=__version__
        )
        task = with_points_painted(task)
        return make_result(outcome, task, self.image, self._sources, strokes, settings)

    def placed(self, labels: LabelsLike, preset: str | None = None) -> Labels:
        """Move labels that were drawn on any channel to where ``preset`` has put that channel."""
        registers = preset is not None and presets.abilities(preset).registers_channels
        return on_first_grid(labels, self._as_read, self._registered[1] if registers else {})

    def frames_of(self, labels: LabelsLike, preset: str | None = None) -> Stack:
        """Put labels of this scan, such as the truth, on the task's grid, frame by frame."""
        aligned = self.placed(labels, preset)
        if aligned.frames not in (1, self.image.frames):
            raise InputError(
                f"{aligned.name} has {aligned.frames} frames; expected 1, or the image's "
                f"{self.image.frames}."
            )
        return LazyStack(aligned.frames, lambda frame: aligned.stack[frame].reshape(self._shape))

    def _as_stack(self, scribbles: LabelsLike | Mapping[int, np.ndarray]) -> LabelsLike:
        """Fill in the blank frames of scribbles that are given for some frames only."""
        if not isinstance(scribbles, Mapping):
            return scribbles
        grid, frames = self._as_read.grid, self.image.frames
        if unknown := [frame for frame in scribbles if frame not in range(frames)]:
            raise InputError(
                f"Found scribbles for frame {unknown[0]!r}, but the image has {frames}, counted "
                "from 0."
            )
        painted = {frame: self.placed(strokes).stack[0] for frame, strokes in scribbles.items()}
        blank = np.zeros(grid.shape, np.uint8)
        return Labels(LazyStack(frames, lambda frame: painted.get(frame, blank)), grid)


def _join_prompts(prompts: Prompts | None, more: Prompts, scribbles: LabelsLike | None) -> Prompts:
    if prompts is None:
        return replace(more, scribbles=scribbles)
    if not isinstance(prompts, Prompts):
        raise InputError(f"Found a {type(prompts).__name__} for prompts; expected vqseg.Prompts.")
    if scribbles is not None and prompts.scribbles is not None:
        raise InputError("The scribbles are given twice: on their own, and among the prompts.")
    return Prompts(
        (*prompts.points, *more.points),
        (*prompts.boxes, *more.boxes),
        (*prompts.polygons, *more.polygons),
        prompts.scribbles if scribbles is None else scribbles,
        prompts.background,
        prompts.reading,
    )


def check_numbers(classes: int | None, seed: int) -> None:
    if classes is not None and not (isinstance(classes, Integral) and classes > 0):
        raise InputError(f"Asked for {classes} classes; expected a whole number from 1.")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"Found the seed {seed}; expected a whole number from 0.")


def check_contrasts(contrasts: str | Sequence[str] | None, preset: str) -> tuple[str, ...] | None:
    if contrasts is None:
        return None
    if not presets.abilities(preset).takes_contrasts:
        raise InputError(f"The preset {preset!r} takes no contrasts. Leave them out.")
    return tuple(contrasts.split(",") if isinstance(contrasts, str) else contrasts)


def stated_preset(preset: str | None, model: Model | None) -> str | None:
    """Give the preset that was asked for, or the model's. They must not differ."""
    if model is not None and preset not in (None, model.preset):
        raise InputError(
            f"The model was made with the preset {model.preset!r}, not {preset!r}. "
            "Leave the preset out."
        )
    return preset if model is None else model.preset


def choose_preset(preset: str | None, model: Model | None, image: Image) -> str:
    """Choose the preset that was asked for, or else the one that the model or header implies."""
    preset = stated_preset(preset, model)
    if not preset and image.modality:
        suited = (n for n in presets.NAMES if presets.abilities(n).modality == image.modality)
        preset = next(suited, None)
    if not preset:
        raise InputError(
            f"{image.name} does not say what kind of scan it is. "
            f"Give a preset ({', '.join(presets.NAMES)}) or a model."
        )
    return preset


def _run_preset(preset: str, task: Task) -> Outcome:
    painted = task.marked_classes
    # Strokes may leave the background unmarked, so there can be one class more than they show.
    if painted and task.classes not in (None, len(painted), len(painted) + 1):
        raise InputError(
            f"Asked for {task.classes} classes, but the prompts mark {len(painted)}. "
            "Leave the number of classes out."
        )
    if task.model is None:
        task.require_distinct_values(2, task.image.stack)
    outcome = presets.load(preset).segment(task)
    known = {*outcome.classes, outcome.background}
    if unknown := [v for v in painted if outcome.stroke_values.get(v, v) not in known]:
        raise InputError(
            f"The prompts hold the value {unknown[0]}, but the model's classes are "
            f"{list(outcome.classes)}. Use those, or leave the model out."
        )
    return outcome
