"""Compute a state's labels through the pipeline that the command uses. Safe from two threads."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, lazy_stack
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.prompts import Box, Point, Polygon, Prompts, Reading, Shape, map_corners
from vqseg.core.result import Map, Result
from vqseg.io.display import colour_of
from vqseg.io.inputs import LabelsLike
from vqseg.pipeline.prompts import check_prompts
from vqseg.pipeline.segment import Scan
from vqseg.presets.models import kind_of
from vqseg.viewer.codebook import PRESET, Codebook, apply_assignment
from vqseg.viewer.edits import Plane, lies_in, slice_at
from vqseg.viewer.stacks import SavedLabels, Strokes, memory_order
from vqseg.viewer.state import BACKGROUND_NAME, State


class Engine:
    """One scan, with the inputs that stay the same for a whole session.

    Attributes
    ----------
    file_image
        The scan as it was read. Strokes lie on its grid, whatever spacing was given.
    model
        A fitted model that strokes correct.
    codebook_model
        The prototypes to assign. None until they are first needed, unless they were given.
    """

    def __init__(
        self,
        image: Image,
        mask: LabelsLike | None,
        spacing: Sequence[float] | None,
        model: Model | None,
        seed: int,
    ) -> None:
        self.scan, self.file_image = Scan(image, mask, spacing), image
        self.mask, self.seed, self.given_model = mask, seed, model
        is_codebook = model is not None and kind_of(model).assignable
        self.model = None if is_codebook else model
        self.codebook_model = model if is_codebook else None
        self.is_automatic = bool(self.model and not kind_of(self.model).needs_prompt)
        self.is_single_slice = image.frames == 1 and image.grid.squeezed().ndim == 2
        self._codebook: Codebook | None = None
        self._annealing = threading.Lock()
        self._latest: tuple[object, Result] | None = None
        self._saved: list[tuple[object, SavedLabels]] = []

    def blank_strokes(self) -> Strokes:
        image = self.file_image
        return Strokes(image.grid.shape, image.frames, memory_order(image.stack[0][0]))

    def codebook(self) -> Codebook:
        with self._annealing:
            if self._codebook is None:
                result = self.scan.segment(PRESET, model=self.codebook_model, seed=self.seed)
                self._codebook, self.codebook_model = Codebook(result), result.model
            return self._codebook

    def grid(self, state: State) -> Grid:
        grid = self.file_image.grid
        return grid.with_spacing(state.spacing) if state.spacing else grid

    def registered_channels(self, state: State) -> Stack | None:
        """Return the channels after the preset's registration, if it moves any."""
        if state.mode == "assign" or not state.abilities.registers_channels:
            return None
        task = self.scan.task_for(state.preset)
        return None if task is self.scan.task else task.image.stack

    def can_label(self, state: State) -> bool:
        """Tell whether there are prompts, or a way to segment without any."""
        needs_none = self.is_automatic if self.model else state.abilities.own_classes
        return bool(state.mode == "assign" or state.prompted or state.is_empty or needs_none)

    def check_prompt(self, state: State, shape: Shape) -> None:
        """Refuse a prompt that the preset does not take, or that lies off the scan or its mask."""
        check_prompts(_bundle([shape]), self.file_image.grid, self.scan.task, state.preset)

    def infer_background(self, state: State) -> int | None:
        """Ask the library which value of strokes from elsewhere is the background."""
        scribbles = Labels(state.strokes, self.file_image.grid)
        with suppress(InputError):  # the same error appears when the labels are asked for
            if state.is_outlining:
                return self.scan.segment(state.preset, scribbles=scribbles).background
        return None

    def scribbles(self, state: State) -> Labels:
        """Return the strokes, with the names of the painted classes and of the background."""
        image, values = self.file_image, state.strokes.values | {state.background}
        names = {value: name for value, name in state.names.items() if value in values}
        colours = {value: state.colours[value] for value in names}
        return Labels(
            state.strokes,
            image.grid,
            names,
            colours,
            image.frame_interval,
            frame_times=image.frame_times,
        )

    def result(self, state: State) -> Result:
        """Return the result with the user's names and spacing, and with any saved labels."""
        result, grid = self._compute(state), self.grid(state)
        labels = replace(self.labels(state), sources=result.labels.sources)
        is_numbered = state.mode == "assign" and not state.assignment
        names = {v: name for v, name in labels.names.items() if v in result.model.classes}

        # Finished labels have the user's value for the background, where a model has 0.
        background = self.outcome(state).background or result.background or 0

        def calibrate(lazy: Map) -> object:
            found = lazy()
            is_native = getattr(found, "grid", None) is result.labels.grid
            return replace(found, grid=grid) if is_native else found

        return replace(
            result,
            labels=labels,
            classes=tuple(background if v == result.background else v for v in result.classes),
            background=None if result.background is None else background,
            model=result.model if is_numbered else replace(result.model, class_names=names),
            maps={n: replace(m, compute=partial(calibrate, m)) for n, m in result.maps.items()},
            list_alternatives=lambda: tuple(
                replace(labels, stack=other.stack) for other in result.alternatives
            ),
            settings={**result.settings, "spacing": state.spacing and list(state.spacing)},
        )

    def readings(self, state: State) -> tuple[Reading, ...]:
        """List what the prompts may mean, the likeliest first."""
        is_prompted = state.is_outlining and state.mode == "paint" and state.prompted
        return self._compute(state).readings if is_prompted else ()

    def outcome(self, state: State) -> SavedLabels | Result:
        """Return the saved labels or, if there are none, segment. Both have notes and checks."""
        return self.saved(state) or self._compute(state)

    def labels(self, state: State) -> Labels:
        return self._name_labels(self.outcome(state), state)

    def kept(self, state: State) -> SavedLabels | None:
        """Look up the labels that ``keep`` has for this state."""
        return next((labels for key, labels in self._saved if key == state.cache_key), None)

    def saved(self, state: State) -> SavedLabels | None:
        """Find labels that need no segmenting: kept, painted all over, or with no object."""
        found = self.kept(state)
        if found is None and state.is_outlining and state.mode == "paint":
            strokes, mask = state.strokes, self.scan.task.mask
            if all(strokes.coverage(frame) == 1 for frame in range(len(strokes))):  # all finished
                inside = True if mask is None else mask.reshape(strokes.shape)
                painted = (frame * inside for frame in strokes)
                classes = strokes.values | {state.background or 0}
                found = self.keep(state, SavedLabels.compress(painted, classes, state.background))
        if found is None and state.is_empty and state.mode == "paint":
            value, image = state.background or 0, self.file_image
            background = value if state.is_outlining else None
            frames = [np.broadcast_to(value, image.grid.shape)] * image.frames
            found = self.keep(state, SavedLabels.compress(frames, [value], background))
        return found

    def keep(self, state: State, labels: SavedLabels | Result | None = None) -> SavedLabels:
        """Save labels, by default the present ones, for whenever this state comes back."""
        if labels is None and (saved := self.saved(state)):
            return saved
        labels = labels or self._compute(state)
        if isinstance(labels, Result):
            image = self.file_image  # a project holds neither its path nor its reader's notes
            notes = (
                n.replace(image.name, "The scan") for n in labels.notes if n not in image.notes
            )
            labels = replace(
                SavedLabels.compress(labels.labels.stack, labels.classes, labels.background),
                notes=tuple(notes),
                checks={name: float(value) for name, value in labels.checks.items()},
                maps=tuple(labels.maps),
            )
        self._saved = [(state.cache_key, labels), *self._saved]
        return labels

    def is_ready(self, state: State) -> bool:
        """Tell whether the labels are there without segmenting."""
        return bool(self.saved(state) or (self._latest and self._latest[0] == state.cache_key))

    def preview(self, state: State, frame: int, plane: Plane | None, old: Stack) -> Labels | None:
        """Update the visible slice in ``old``. Return None if that is no faster than all."""
        if state.mode == "assign":
            codebook = self.codebook()
            names, colours = _describe_assignment(state, codebook.model.classes)
            stack = codebook.labels(state.assignment)[np.newaxis]
            return Labels(stack, self.grid(state), names, colours)
        if not state.prompted or self.is_ready(state) or self.is_single_slice:
            return None
        part, frames = slice_at(plane), len(state.strokes)
        if not state.is_outlining:
            if plane is None or frames > 1:
                return None
            new = self._name_labels(self._segment(state, plane), state)
            visible = new.stack[0][part]
        elif (visible := state.strokes[frame][part]).all():  # as the user has finished it
            blank = SavedLabels(
                visible.shape, (b"",) * frames, tuple(state.names), state.background
            )
            new = self._name_labels(blank, state)
        elif self._holds_all_marks(state, frame, plane):
            try:
                new = self._name_labels(self.segment_part(state, frame, plane), state)
            except InputError:  # which the whole scan may not give
                return None
            visible = new.stack[0]
        else:
            return None
        merged = old[min(frame, len(old) - 1)].astype(state.classes.dtype)
        merged[part] = visible

        def frame_at(index: int) -> np.ndarray:
            return merged if index == frame else old[min(index, len(old) - 1)]

        return replace(new, stack=lazy_stack(frames, frame_at))

    def segment_part(
        self, state: State, frame: int, plane: Plane | None, use_model: bool = True
    ) -> Result:
        """Segment one frame, or one slice of it, as a scan of its own."""
        image, part, strokes = self.scan.image, slice_at(plane), state.strokes[frame]
        grid, mask = replace(image.grid, shape=strokes[part].shape), self.scan.task.mask
        image = replace(image, stack=image.stack[frame][np.newaxis, :, *part], grid=grid)
        start = np.array([axis.start or 0 for axis in part] + [0] * (grid.ndim - len(part)))
        shapes = [replace(prompt, frame=0) for prompt in state.active_prompts]
        prompts = replace(
            map_corners(_bundle(shapes), lambda corners: corners - start),
            scribbles=Labels(strokes[np.newaxis, *part], grid) if state.strokes.runs else None,
            background=state.background,
            reading=state.reading,
        )
        scan = Scan(image, None if mask is None else mask.reshape(strokes.shape)[part])
        if not use_model:
            return scan.segment(state.preset, prompts=prompts, seed=self.seed)
        return self._run_preset(scan, state, prompts)

    def _holds_all_marks(self, state: State, frame: int, plane: Plane | None) -> bool:
        """Tell whether a slice has all prompts and strokes, and so does not depend on others."""
        strokes, is_volume = state.strokes[frame], self.file_image.grid.squeezed().ndim == 3
        if state.key_frames != {frame} or (plane is None and is_volume):
            return False
        if np.count_nonzero(strokes[slice_at(plane)]) < np.count_nonzero(strokes):
            return False
        return all(lies_in(prompt, frame, plane) for prompt in state.active_prompts)

    def _compute(self, state: State) -> Result:
        """Segment, and cache the result, so that a new name, colour or spacing costs nothing."""
        latest = self._latest  # read once, as the other thread may replace it
        if latest is None or latest[0] != state.cache_key:
            latest = self._latest = state.cache_key, self._segment(state)
        return latest[1]

    def _segment(self, state: State, plane: Plane | None = None) -> Result:
        if state.mode == "assign":
            codebook = apply_assignment(self.codebook().model, state.assignment)
            return self.scan.segment(model=codebook, seed=self.seed)
        if state.is_empty:
            raise InputError("The scan is marked as having no object, so nothing is segmented.")
        if not self.can_label(state):
            raise InputError("There are no labels yet. Paint a stroke in each class.")
        prompts = replace(
            _bundle(state.active_prompts),
            scribbles=self.scribbles(state) if state.strokes.runs else None,
            background=state.background,
            reading=state.reading,
        )
        return self._run_preset(self.scan, state, prompts, plane)

    def _run_preset(
        self, scan: Scan, state: State, prompts: Prompts, plane: Plane | None = None
    ) -> Result:
        """Segment. The model is left out if a class is marked that it cannot give."""
        model, notes = self.model, []
        marked = state.prompted - {state.background if state.is_outlining else None}
        if model and self.is_automatic and (unknown := sorted(marked - set(model.classes))):
            names = ", ".join(repr(state.names[value]) for value in unknown)
            notes = [f"The model does not know {names}, so it is left out here. Mark every class."]
            model = None
        result = scan.segment(
            state.preset, prompts=prompts or None, model=model, seed=self.seed, plane=plane,
            contrasts=state.contrasts if state.abilities.takes_contrasts else None,
        )  # fmt: skip
        return replace(result, notes=(*result.notes, *notes))

    def _name_labels(self, found: SavedLabels | Result, state: State) -> Labels:
        """Apply the user's names and colours. The background gets no colour, so it is not drawn."""
        stack = found.labels.stack if isinstance(found, Result) else found
        names = {v: state.names.get(v, f"class {v}") for v in found.classes if v}
        hidden = state.background if found.background is None else found.background
        colours = {v: colour_of(v, state.colours) for v in names if v != hidden}
        if found.background and found.background != state.background:
            names[found.background] = BACKGROUND_NAME  # labels that an earlier release saved
        if state.mode == "assign":
            names, colours = _describe_assignment(state, found.classes)
        image = self.file_image
        labels = Labels(stack, self.grid(state), names, colours, sources=image.sources)
        if len(stack) == 1:
            return labels
        return replace(labels, frame_interval=image.frame_interval, frame_times=image.frame_times)


def _bundle(shapes: Sequence[Shape]) -> Prompts:
    return Prompts(
        [shape for shape in shapes if isinstance(shape, Point)],
        [shape for shape in shapes if isinstance(shape, Box)],
        [shape for shape in shapes if isinstance(shape, Polygon)],
    )


def _describe_assignment(
    state: State, classes: Sequence[int]
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the names and colours of an assignment's labels, or of numbered prototypes."""
    if not state.assignment:
        return {}, {value: colour_of(value) for value in classes}
    # Unassigned classes keep their colours, since napari is slow to draw a new set of them.
    colours = {v: colour for v, colour in state.colours.items() if v != state.background}
    return {v: state.names[v] for v in set(state.assignment.values())}, colours
