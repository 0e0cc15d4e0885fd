"""Interactive segmentation of one scan, with no window: its inputs, edits, results and files."""

import copy
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg import presets
from vqseg.analysis.measure import Row, measure, round_figure
from vqseg.core.errors import InputError
from vqseg.core.files import Manifest, PathLike, file_digest, protect_edits, refuse_overwrite
from vqseg.core.image import Image, Labels, lowest_unused
from vqseg.core.model import Model
from vqseg.core.prompts import Shape
from vqseg.core.result import Result
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, read_if_mask_file
from vqseg.io.write import write
from vqseg.pipeline.prompts import Boxes, Clicks, Polygons
from vqseg.pipeline.segment import check_contrasts, choose_preset
from vqseg.presets.models import as_model
from vqseg.viewer import edits, exchange, outlines
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.engine import Engine
from vqseg.viewer.project import EXTENSION, Project, Source, is_project, read_project, write_project
from vqseg.viewer.state import Classes, Mode, State, guess_modality, guess_preset
from vqseg.viewer.suggestions import Suggestion, compute_uncertainty, suggest_places

UNDO_STEPS = 200
_FRAMES_TO_SEARCH = 16  # of a cine loop, for the place of the next stroke


class Session:
    """Mark objects, paint strokes or assign prototypes, and read the result.

    Edits return at once; labels are computed when they are asked for. Points are voxel indices, as
    (points, axes), and ``value`` is a class's label value.

    Parameters
    ----------
    image, preset, mask, scribbles, click, box, polygon, model, contrasts, spacing, seed
        As for ``segment``. Without a preset or a model, the scan suggests one.

    Attributes
    ----------
    state
        The classes, prompts, strokes and assignment as they are now.
    path
        The project file that it was last opened from or saved to.
    shared_classes
        Those that other scans use, and that therefore cannot be removed.
    changed_inputs
        Whether its project was saved with other inputs, so that the saved labels no longer hold.

    Examples
    --------
    Mark an object, and correct it:

    >>> image = vqseg.phantoms.lesion_phantom(contrast=-9, shape=(96, 96)).image
    >>> session = Session(image, "ultrasound")
    >>> session.edit_class(2, name="lesion")
    >>> session.draw_box(2, [(24, 24), (72, 72)])
    >>> session.click(1, (48, 26))
    >>> session.result.labels.array[48, [26, 48]].tolist()
    [1, 2]
    >>> session.calibrate([(0, 0), (0, 80)], millimetres=20)
    >>> [row["name"] for row in session.measurements()]
    ['background', 'lesion']

    Keep the work:

    >>> session.save("work.vqproj")
    >>> Session.open("work.vqproj", image=image).state.names
    {1: 'background', 2: 'lesion'}
    """

    def __init__(
        self,
        image: ImageLike,
        preset: str | None = None,
        *,
        mask: LabelsLike | None = None,
        scribbles: LabelsLike | None = None,
        click: Clicks | None = None,
        box: Boxes | None = None,
        polygon: Polygons | None = None,
        model: Model | PathLike | None = None,
        contrasts: str | Sequence[str] | None = None,
        spacing: float | Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        scan = as_image(image)
        self.sources = {"image": Source.describe(image, scan.sources)}
        if mask is not None:
            self.sources["mask"], mask = _read_mask(mask)
        if model is not None:
            self.sources["model"], model = _read_model(model)
        steps = None if spacing is None else tuple(np.atleast_1d(spacing).tolist())
        self.engine = Engine(scan, mask, steps, model, seed)
        if not (preset or model):
            preset = guess_preset(scan, has_mask=mask is not None)
        preset = choose_preset(preset, model, scan)
        presets.load(preset)
        state = State(preset, Classes.default(preset), self.engine.blank_strokes(), spacing=steps)
        state = replace(state, contrasts=check_contrasts(contrasts, preset))
        self.state = state if model is None else state.with_model(model)
        self.path: Path | None = None
        self.changed_inputs = False
        self._notes: tuple[str, ...] = ()
        self.shared_classes: set[int] = set()
        self._stroke_files: tuple[Path, ...] = ()
        self._on_disk: Manifest = {}  # the project's digest, as it was read or written
        self._growth: tuple[object, State, float] | None = None  # see ``grow``
        self._forget_edits()
        self.start_from(scribbles, box, click, polygon)

    @classmethod
    def open(cls, path: PathLike, **inputs: Any) -> "Session":
        """Restore the project at ``path``. It shows its saved labels until the next edit.

        Inputs that are gone or have changed are refused, unless ``inputs`` names an ``image``, a
        ``mask`` or a ``model`` to stand in for them.
        """
        project = read_project(path)
        state = project.state
        given = {role: value for role, value in inputs.items() if value is not None}
        found = {
            role: source.locate(role, path)
            for role, source in project.sources.items()
            if role not in given
        }
        preset = None if "model" in given | found else state.preset
        session = cls(preset=preset, spacing=state.spacing, seed=project.seed, **given, **found)
        changes: list[str] = []
        for role, source in project.sources.items():
            changes += source.compare(session.sources[role], role, path, role in given)
        strokes, blank = state.strokes, session.state.strokes
        if (strokes.shape, strokes.frames) != (blank.shape, blank.frames):
            raise InputError(
                f"{path} is for {strokes.frames} frame(s) of {strokes.shape} voxels, but "
                f"{session.image.name} has {blank.frames} of {blank.shape}. Give its own scan."
            )
        session.changed_inputs = bool(changes) or session.sources.keys() != project.sources.keys()
        state = exchange.restore_project(session.engine, project, not session.changed_inputs)
        session.state = session._saved = state
        session.path, session._notes = Path(path).absolute(), tuple(changes)
        session._on_disk = {session.path: file_digest(session.path)}
        return session

    def with_mask(self, mask: LabelsLike) -> "Session":
        """Make a session with the same work inside another ``mask``, and nothing to undo."""
        source, inside = _read_mask(mask)
        return self._with_inputs({**self.sources, "mask": source}, inside, self.engine.given_model)

    def with_model(self, model: Model | PathLike | None) -> "Session":
        """Make a session in which the same strokes correct another ``model``, or none."""
        if model is None:
            return self._with_model(None, None)
        return self._with_model(*_read_model(model))

    def following(self, earlier: "Session") -> "Session":
        """Take over the preset, classes, reading and model of a like ``earlier`` scan."""
        source, model = earlier.sources.get("model"), earlier.engine.given_model
        if _classify_scan(self.image) != _classify_scan(earlier.image):
            if model:
                self.add_notes("The model was left behind: it is for other scans.")
            return self
        self.use(earlier.state.preset)
        session = self._with_model(source, model)
        session.state = exchange.adopt_classes(session.engine, session.state, earlier.state.classes)
        session.state = replace(session.state, reading=earlier.state.reading)
        session.start_from()
        return session

    def start_from(
        self,
        scribbles: LabelsLike | None = None,
        box: Boxes | None = None,
        click: Clicks | None = None,
        polygon: Polygons | None = None,
    ) -> None:
        """Add ``scribbles``, ``box``, ``click`` or ``polygon``; leave nothing to undo or save."""
        if scribbles is not None:
            self.load_strokes(scribbles)
        shorthands = {"click": click, "box": box, "polygon": polygon}
        self.state = self._saved = exchange.add_shorthands(self.engine, self.state, **shorthands)
        self._forget_edits()

    def use(self, preset: str | None = None, mode: Mode | None = None) -> None:
        """Change the ``preset`` that learns from strokes, or the ``mode``: "paint" or "assign"."""
        old, was_saved = self.state, not self.unsaved
        preset = choose_preset(preset or old.preset, self.engine.model, self.image)
        presets.load(preset)
        if mode not in (None, "paint", "assign"):
            raise InputError(f"There is no mode {mode!r}. Choose 'paint' or 'assign'.")
        self.state = replace(old.with_preset(preset), mode=mode or old.mode)
        if was_saved:
            self._saved = self.state
        self.state = exchange.require_background(self.engine, self.state)

    def add_class(self, name: str | None = None, colour: str | None = None) -> int:
        """Add a class with a ``name`` and a ``colour``. Return its value, the lowest one free."""
        value = lowest_unused(self.state.names)
        self._apply(edits.edit_class(self.state, value, name, colour))
        return value

    def edit_class(self, value: int, name: str | None = None, colour: str | None = None) -> None:
        """Give the class ``value`` another ``name``, or a ``colour`` such as "#ff8800"."""
        self.state.classes.require(value)
        self._apply(edits.edit_class(self.state, value, name, colour))

    def remove_class(self, value: int) -> None:
        """Remove the class ``value``, with its strokes, prompts and assignment."""
        self._require_unshared(value)
        self._apply(edits.remove_class(self.state, value))

    def set_background(self, value: int) -> None:
        """Make the class ``value`` the background. The one before becomes an object."""
        for affected in {value, self.state.background or value}:
            self._require_unshared(affected)
        self._apply(edits.set_background(self.state, value))

    def click(self, value: int, voxel: ArrayLike, frame: int = 0) -> None:
        """Mark one ``voxel`` of a ``frame`` as the class ``value``, which may be the background."""
        self._add_prompt(edits.make_point(self.state, value, voxel, frame))

    def draw_box(self, value: int, corners: ArrayLike, frame: int = 0) -> None:
        """Mark an object of the class ``value`` by two opposite ``corners``, on a ``frame``."""
        self._add_prompt(edits.make_box(self.state, value, corners, frame))

    def draw_lasso(self, value: int, points: ArrayLike, frame: int = 0) -> None:
        """Mark an object of the class ``value`` by ``points`` around it, on a ``frame``'s slice."""
        self._add_prompt(edits.make_polygon(self.state, value, points, frame))

    def next_reading(self) -> tuple[int, int]:
        """Step to the next object that an ambiguous prompt may mean.

        Return its number, from 1 for the likeliest, and how many there are. Further prompts keep
        to the reading that is most like it.
        """
        readings, chosen = self.engine.readings(self.state), self.state.reading
        if len(readings) < 2:
            raise InputError("The prompts have no other reading. Add a click or a stroke instead.")
        shown = chosen.find_like(readings) if chosen else 0
        index = (shown + 1) % len(readings)
        self._apply(replace(self.state, reading=readings[index] if index else None))
        return index + 1, len(readings)

    def paint(self, value: int, points: ArrayLike, width: float = 5, frame: int = 0) -> None:
        """Draw a stroke through ``points`` on a ``frame``, ``width`` voxels wide.

        The ``value`` 0 erases strokes, and the prompts and distances that it touches.
        """
        self._apply(edits.paint(self.state, self.image.grid, value, points, width, frame))

    def move_outline(
        self, value: int, ends: ArrayLike, frame: int = 0, axis: int | None = None
    ) -> None:
        """Drag the outline of the class ``value`` from the first of two ``ends`` to the second.

        The labels of that ``frame`` or slice are then fixed, and the others follow them. In a
        volume, ``axis`` is the one across the slice, if the ends leave that open.
        """
        self._apply(outlines.move_outline(self.engine, self.state, value, ends, frame, axis))

    def grow(self, value: int, voxels: float = 1, frame: int = 0) -> None:
        """Grow the class ``value`` by some ``voxels`` in a ``frame``; if negative, shrink it.

        Steps in a row add up from the first outline, so that it keeps its shape.
        """
        start, total = self.state, voxels
        if self._growth and self._growth[0] == (self.state, value, frame):
            start, total = self._growth[1], self._growth[2] + voxels
        self._apply(outlines.grow(self.engine, start, value, total, frame) if total else start)
        self._growth = (self.state, value, frame), start, total

    def measure_distance(self, ends: ArrayLike, frame: int = 0) -> float:
        """Keep a line between two ``ends`` on a ``frame``. Return its length in mm, or pixels."""
        self._apply(edits.add_distance(self.state, ends, frame))
        return edits.measure_length(self.state.distances[-1], self.image.grid)

    def set_strokes(self, array: np.ndarray, frame: int = 0) -> None:
        """Replace the strokes of a ``frame`` by an ``array``. New values become classes."""
        self._apply(edits.set_frame(self.state, array, frame))

    def load_strokes(self, scribbles: LabelsLike) -> None:
        """Replace all strokes by ``scribbles``, whose background is found as ``segment`` does."""
        labels = self.engine.scan.placed(scribbles, self.state.preset)
        keep_classes = bool(self.shared_classes)
        self._apply(exchange.import_strokes(self.engine, self.state, labels, keep_classes))
        self._stroke_files += labels.sources

    def clear(self) -> None:
        """Remove all strokes, prompts and distances, the assignment and the mark for no object."""
        self._apply(edits.clear(self.state))

    def mark_empty(self) -> None:
        """Mark the scan as having no object. The prompts go, and the next one undoes the mark."""
        self._apply(edits.mark_empty(self.state))

    def calibrate(self, ends: ArrayLike, millimetres: float) -> None:
        """Set the spacing from the two ``ends`` of a line, and its length in ``millimetres``."""
        self._apply(edits.calibrate(self.state, self.image.grid, ends, millimetres))

    def assign(self, prototypes: int | Iterable[int], value: int) -> None:
        """Give ``prototypes``, numbered from 1, the class ``value``; 0 takes it away again."""
        count = len(self.codebook.model.prototypes)
        self._apply(edits.assign(self.state, prototypes, value, count))

    def add_notes(self, *notes: str) -> None:
        """Add ``notes`` for the window and the exported tables to show."""
        self._notes += notes

    def undo(self) -> None:
        """Take back the last edit."""
        self._step(self._history, self._undone)

    def redo(self) -> None:
        """Repeat the edit that ``undo`` took back."""
        self._step(self._undone, self._history)

    @property
    def image(self) -> Image:
        """The scan, with the spacing that is in force."""
        return replace(self.engine.file_image, grid=self.engine.grid(self.state))

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the inputs."""
        return self.image.notes + self._notes

    @property
    def unsaved(self) -> bool:
        """Whether closing now would lose work."""
        return self.state.work != self._saved.work

    @property
    def result(self) -> Result:
        """What ``vqseg.segment`` gives for the prompts, or for the assigned codebook."""
        return self.engine.result(self.state)

    @property
    def labels(self) -> Labels:
        """The result's labels. A scan with no object has these, but no result."""
        return self.engine.labels(self.state)

    @property
    def scribbles(self) -> Labels:
        """The strokes, with 0 for unpainted voxels."""
        return self.engine.scribbles(self.state)

    @property
    def codebook(self) -> Codebook:
        """The scan's prototypes, which are annealed when they are first asked for."""
        return self.engine.codebook()

    @property
    def project(self) -> Project:
        """What ``save`` writes."""
        engine, state = self.engine, self.state
        codebook = engine.codebook_model if state.assignment else None
        return Project(state, self.sources, engine.seed, codebook, engine.kept(state))

    def measurements(self, frame: int = 0) -> list[Row]:
        """Measure the labels of one ``frame``. Return the rows of ``measure``."""
        labels = self.labels
        return measure(Labels(_frame_of(labels, frame)[np.newaxis], labels.grid, labels.names))

    def distances(self) -> list[Row]:
        """List the measured lines, with their frames, ends and lengths."""
        grid, rows = self.image.grid, []
        for number, distance in enumerate(self.state.distances, 1):
            start, end = (" ".join(f"{index:g}" for index in end) for end in distance.ends)
            length = round_figure(edits.measure_length(distance, grid))
            row = {"distance": number, "frame": distance.frame, "start": start, "end": end}
            rows.append(row | {"length_mm" if grid.spacing else "length_px": length})
        return rows

    def uncertainty(self, frame: int = 0) -> np.ndarray:
        """Map the uncertainty of one ``frame``: 0 where a label is certain, 1 for a toss-up."""
        if self.state.is_empty and self.state.mode == "paint":
            return np.zeros(self.image.grid.shape, np.float32)
        return compute_uncertainty(_frame_of(self.result.probabilities, frame))

    def suggestions(self, count: int = 8) -> list[Suggestion]:
        """Find up to ``count`` places where the next stroke would help most, the best first."""
        frames, grid = self.labels.frames, self.image.grid
        places: list[Suggestion] = []
        for frame in range(0, frames, math.ceil(frames / _FRAMES_TO_SEARCH)):
            strokes = self.state.strokes[frame]
            places += suggest_places(self.uncertainty(frame), strokes, grid, frame, count)
        return sorted(places, reverse=True)[:count]

    def save(self, path: PathLike | None = None) -> None:
        """Write the project, with any labels, to a ``path`` that ends in .vqproj, or to its last.

        If that file has changed since it was read or written here, it is set aside first.
        """
        path = path or self.path
        if path is None or not is_project(path):
            raise InputError(f"Found {path} as the project's name; end it in {EXTENSION}.")
        path, state = Path(path).absolute(), self.state
        if self.engine.is_ready(state):
            self.engine.keep(state)
        if path not in self._on_disk and path.is_file():  # the user chose to replace it
            self._on_disk[path] = file_digest(path)
        with protect_edits(set_aside=True, recorded=self._on_disk) as kept:
            write_project(self.project, path)
        self._notes += tuple(f"{path.name} had changed, and is now {k.name}." for k in kept)
        self._saved, self.path = state, path

    def save_labels(self, path: PathLike) -> None:
        """Write the labels to ``path``, as ``write`` does. No input is ever replaced."""
        write(self.labels, self._check_output(path))

    def save_map(self, name: str, path: PathLike) -> None:
        """Write the result's map of this ``name``, such as "structures", to ``path``."""
        write(self.result.map(name), self._check_output(path))

    def save_strokes(self, path: PathLike) -> None:
        """Write the strokes to ``path``, for ``vqseg segment --scribbles``."""
        write(replace(self.scribbles, sources=self.image.sources), self._check_output(path))

    def save_model(self, path: PathLike) -> None:
        """Write the result's model to ``path``, for ``vqseg segment --model``."""
        self.result.model.save(self._check_output(path))

    def save_report(self, path: PathLike, ventricle: bool = False) -> None:
        """Write the report to ``path``, with or without the ``ventricle``'s measurements."""
        from vqseg.analysis.report.page import write_report

        write_report(self.result, self.image, self._check_output(path), ventricle=ventricle)

    def _apply(self, state: State) -> None:
        if state.work != self.state.work:
            self._history.append(replace(self.state, mode=state.mode))
            self._undone.clear()
        self.state = state

    def _step(self, source: deque[State], target: deque[State]) -> None:
        """Take the last state of ``source``. The choice of preset is no edit, so it stays."""
        if source:
            target.append(self.state)
            state = replace(source.pop(), preset=self.state.preset)
            self.state = exchange.require_background(self.engine, state)

    def _forget_edits(self) -> None:
        self._history, self._undone = deque[State](maxlen=UNDO_STEPS), deque[State]()

    def _add_prompt(self, prompt: Shape) -> None:
        self.engine.check_prompt(self.state, prompt)
        self._apply(outlines.add_prompt(self.engine, self.state, prompt))

    def _require_unshared(self, value: int) -> None:
        self.state.classes.require(value)
        if value in self.shared_classes:
            raise InputError(f"Other scans use {self.state.names[value]!r}, so it has to stay.")

    def _check_output(self, path: PathLike) -> PathLike:
        inputs = [file for source in self.sources.values() for file in source.files]
        refuse_overwrite(path, [*inputs, *self._stroke_files, *filter(None, [self.path])])
        return path

    def _with_inputs(
        self, sources: dict[str, Source], mask: LabelsLike | None, model: Model | None
    ) -> "Session":
        engine, other = self.engine, copy.copy(self)
        other.engine = Engine(engine.file_image, mask, self.state.spacing, model, engine.seed)
        if self.state.assignment and (model is engine.given_model or other.engine.model is model):
            other.engine.codebook_model = engine.codebook_model
        other.sources = sources
        other._forget_edits()
        return other

    def _with_model(self, source: Source | None, model: Model | None) -> "Session":
        sources = {role: own for role, own in self.sources.items() if role != "model"}
        if source:
            sources["model"] = source
        other = self._with_inputs(sources, self.engine.mask, model)
        if model is not None:
            other.state = exchange.require_background(other.engine, other.state.with_model(model))
        return other


def _read_mask(mask: LabelsLike) -> tuple[Source, LabelsLike]:
    read = read_if_mask_file(mask)
    return Source.describe(mask, read.sources if isinstance(read, Labels) else []), read


def _read_model(model: Model | PathLike) -> tuple[Source, Model]:
    checked = as_model(model)
    return Source.describe(model, [] if isinstance(model, Model) else [Path(model)]), checked


def _classify_scan(image: Image) -> tuple[object, ...]:
    channels = 1 if image.colour else image.channels
    return guess_modality(image), image.grid.squeezed().ndim, channels


def _frame_of(item: Image | Labels, frame: int) -> np.ndarray:
    return item.stack[min(frame, item.frames - 1)]  # a time series has one frame of labels
