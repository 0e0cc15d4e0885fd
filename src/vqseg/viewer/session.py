"""Interactive segmentation of one scan, with no window."""

import copy
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg import presets
from vqseg.atomic import PathLike, file_digest, refuse_overwrite, sparing
from vqseg.errors import InputError
from vqseg.image import Image, Labels
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, read_if_mask_file
from vqseg.io.write import write
from vqseg.model import Model
from vqseg.pipeline.measure import Row, measure
from vqseg.pipeline.prompts import checked_box
from vqseg.pipeline.segment import choose_preset
from vqseg.presets.models import as_model
from vqseg.result import Result
from vqseg.viewer import advice, prompts
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.engine import Engine
from vqseg.viewer.project import EXTENSION, Project, is_project, read_project, write_project
from vqseg.viewer.sources import Source, source_of
from vqseg.viewer.state import (
    MOST_CLASSES,
    Box,
    Mode,
    State,
    classes_of,
    colours_for,
    first_classes,
    free_class,
    likely_preset,
)
from vqseg.viewer.strokes import Strokes, draw_line, order_of

UNDO_STEPS = 200
_FRAMES_TO_JUDGE = 16  # of a loop, when looking for the next stroke


class Session:
    """Paint strokes or assign prototypes, and read the result.

    Edits return at once; labels are computed when they are asked for.

    Parameters
    ----------
    image, preset, mask, scribbles, box, model, spacing, seed
        As for ``segment``. Without a preset or a model, the scan suggests one.

    Attributes
    ----------
    state
        The classes, strokes and assignment as they are now.
    path
        The project file that it was last opened from or saved to.
    notes
        What the user should know about the inputs.
    shared_classes
        Those that other scans use, and that therefore cannot be removed.
    changed_inputs
        Whether its project was saved with other inputs, so that the saved labels no longer hold.

    Examples
    --------
    >>> speckle = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 32), size=(64, 64))
    >>> session = Session(speckle, "l2lvq")
    >>> session.paint(1, [(10, 10), (50, 10)])
    >>> session.paint(2, [(10, 50), (50, 50)])
    >>> session.result.labels.array[32, [20, 44]].tolist()
    [1, 2]
    """

    def __init__(
        self,
        image: ImageLike,
        preset: str | None = None,
        *,
        mask: LabelsLike | None = None,
        scribbles: LabelsLike | None = None,
        box: Sequence[int] | None = None,
        model: Model | PathLike | None = None,
        spacing: float | Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        scan = as_image(image)
        self.sources = {"image": source_of(image, scan.sources)}
        inside = None
        if mask is not None:
            self.sources["mask"], inside = _read_mask(mask)
        if model is not None:
            self.sources["model"], model = _read_model(model)
        steps = None if spacing is None else tuple(np.atleast_1d(spacing).tolist())
        self.engine = Engine(scan, inside, steps, model, seed)
        if not (preset or model):
            preset = likely_preset(scan, has_mask=mask is not None)
        presets.load(preset := choose_preset(preset, model, scan))

        strokes = Strokes(scan.grid.shape, scan.frames, order_of(scan.stack[0][0]))
        names = first_classes(preset)
        self.state = State(preset, names, colours_for(names, {}), strokes, spacing=steps)
        self._adopt_model()
        self._undone: list[State] = []
        self._history: deque[State] = deque(maxlen=UNDO_STEPS)
        self._stroke_files: tuple[Path, ...] = ()
        self.start_from(scribbles, box)
        self._on_disk: dict[Path, str] = {}  # the project's digest, as it was read or written
        self.path: Path | None = None
        self.notes = scan.notes
        self.shared_classes: set[int] = set()
        self.changed_inputs = False

    @classmethod
    def open(cls, path: PathLike, **inputs: Any) -> "Session":
        """Restore a project. It shows the labels that were saved, until the next edit.

        Parameters
        ----------
        **inputs
            ``image``, ``mask`` and ``model`` stand in for the project's own, and may differ from
            them. Otherwise inputs that are gone or have changed are refused.
        """
        project = read_project(path)
        state = project.state
        given = {role: value for role, value in inputs.items() if value is not None}
        found = {r: s.locate(r, path) for r, s in project.sources.items() if r not in given}
        preset = None if "model" in given | found else state.preset
        session = cls(preset=preset, spacing=state.spacing, seed=project.seed, **given, **found)
        changes: tuple[str, ...] = ()
        for role, source in project.sources.items():
            changes += source.compare(session.sources[role], role, path, role in given)
        strokes, blank, engine = state.strokes, session.state.strokes, session.engine
        if (strokes.shape, strokes.frames) != (blank.shape, blank.frames):
            raise InputError(
                f"{path} is for {strokes.frames} frame(s) of {strokes.shape} voxels, but "
                f"{session.image.name} has {blank.frames} of {blank.shape}. Give its own scan."
            )
        engine.codebook_model = project.codebook or engine.codebook_model
        session.changed_inputs = bool(changes) or session.sources.keys() != project.sources.keys()
        if not session.changed_inputs:
            if project.labels:
                engine.keep(state, project.labels)
            elif model := project.labelled_by:
                scribbles = engine.scribbles(state)
                result = engine.scan.segment(scribbles=scribbles, model=model, seed=project.seed)
                engine.keep(state, result)
        session.state = session._saved = state
        session.path, session.notes = Path(path).absolute(), session.notes + changes
        session._on_disk = {session.path: file_digest(session.path)}
        return session

    def with_mask(self, mask: LabelsLike) -> "Session":
        """A session with the same work in another mask. Prototypes keep their numbers."""
        source, inside = _read_mask(mask)
        return self._with_inputs({**self.sources, "mask": source}, inside, self.engine.given_model)

    def with_model(self, model: Model | PathLike | None) -> "Session":
        """A session with the same strokes, which correct this model; or no model."""
        return self._with_model(*((None, None) if model is None else _read_model(model)))

    def following(self, earlier: "Session") -> "Session":
        """This scan with the preset, classes and model of the one before, if the two are alike."""
        source, model = earlier.sources.get("model"), earlier.engine.given_model
        if _sort_of(self.image) != _sort_of(earlier.image):
            self.notes += ("The model was left behind: it is for other scans.",) * bool(model)
            return self
        self.use(earlier.state.preset)
        self.state = self.state.with_classes(earlier.state.names, earlier.state.colours)
        session = self._with_model(source, model)
        session.state = session.state.with_classes(earlier.state.names, earlier.state.colours)
        session.start_from()
        return session

    def start_from(
        self, scribbles: LabelsLike | None = None, box: Sequence[int] | None = None
    ) -> None:
        """Take the present state, with these prompts, as given: nothing to undo or save."""
        if scribbles is not None:
            self.load_strokes(scribbles)
        if box is not None:
            bounds = checked_box(box, self.engine.scan.task, self.state.preset)
            self.state = replace(self.state, box=Box(self._object_class(None), bounds))
        self._history.clear()
        self._saved = self.state

    @property
    def image(self) -> Image:
        return replace(self.engine.file_image, grid=self.engine.grid(self.state))

    # Edits

    def use(self, preset: str | None = None, mode: Mode | None = None) -> None:
        """Change what learns from the strokes, or whether strokes or the assignment decide."""
        old = self.state
        presets.load(preset := choose_preset(preset or old.preset, self.engine.model, self.image))
        if mode not in (None, "paint", "assign"):
            raise InputError(f"There is no mode {mode!r}. Choose 'paint' or 'assign'.")
        self.state = replace(old, preset=preset, mode=mode or old.mode)
        if old.names == first_classes(old.preset) and old.is_blank:
            was_saved, names = not self.unsaved, first_classes(preset)
            self.state = replace(self.state, names=names, colours=colours_for(names, old.colours))
            self._saved = self.state if was_saved else self._saved

    def add_class(self, name: str | None = None, colour: str | None = None) -> int:
        """Returns its label value: the lowest that is free."""
        value = free_class(self.state.names)
        self._describe(value, name or f"class {value}", colour)
        return value

    def edit_class(self, value: int, name: str | None = None, colour: str | None = None) -> None:
        """Rename a class, or give it a colour such as "#ff8800"."""
        self._require_class(value)
        self._describe(value, (name or "").strip() or self.state.names[value], colour)

    def remove_class(self, value: int) -> None:
        """Its strokes and its prototypes' assignment go with it."""
        self._require_class(value)
        names = {other: name for other, name in self.state.names.items() if other != value}
        if not names:
            raise InputError("The last class cannot be removed.")
        if value in self.shared_classes:
            raise InputError(f"Other scans use {self.state.names[value]!r}, so it has to stay.")
        box = self.state.box
        self._edit(
            box=None if box and box.value == value else box,
            names=names,
            colours=colours_for(names, self.state.colours),
            strokes=self.state.strokes.without(value),
            assignment={key: own for key, own in self.state.assignment.items() if own != value},
        )

    def paint(self, value: int, points: ArrayLike, width: float = 5, frame: int = 0) -> None:
        """Draw a line through voxel indices, (points, axes), ``width`` voxels wide. 0 erases."""
        line = self._checked(points, frame)
        self._require_class(value, or_none=True)
        array = self.state.strokes[frame]
        draw_line(array, self.image.grid, line, width, value)
        self.set_strokes(array, frame)

    def draw_box(self, value: int, corners: ArrayLike, frame: int = 0) -> None:
        """Mark an object by two opposite corners of its box, as voxel indices in one slice."""
        self._enclose(prompts.with_box, value, corners, frame)

    def draw_lasso(self, value: int, points: ArrayLike, frame: int = 0) -> None:
        """Mark an object by a loose line around it, through voxel indices in one slice."""
        self._enclose(prompts.with_ring, value, points, frame)

    def clear(self) -> None:
        """Remove all strokes, the box, the assignment and the mark for no object."""
        self._edit(**self._cleared(), assignment={}, is_empty=False)

    def mark_empty(self) -> None:
        """Say that the scan has no object. The strokes go, and the next one ends this."""
        if not self.state.abilities.finds_objects:
            raise InputError(f"The preset {self.state.preset!r} has no background to fill it with.")
        state = self.state.with_background()
        classes = {"names": state.names, "colours": state.colours}
        self._edit(**self._cleared(), **classes, is_empty=True, mode="paint")

    def calibrate(self, ends: ArrayLike, millimetres: float) -> None:
        """Set the spacing from two voxels that lie a known distance apart."""
        line, steps = self._checked(ends, 0), np.array(self.image.grid.steps)
        length = np.linalg.norm((line[-1] - line[0]) * steps)
        if not (length > 0 and 0 < millimetres < math.inf):
            raise InputError(
                f"Found {millimetres} mm for a line of length {length:g}; expected both above 0."
            )
        self._edit(spacing=tuple((steps * millimetres / length).tolist()))

    def set_strokes(self, array: np.ndarray, frame: int = 0) -> None:
        """Replace all strokes of one frame with a uint8 array. New values become classes."""
        old = self.state.strokes
        if (array.shape, array.dtype) != (old.shape, np.uint8) or frame not in range(len(old)):
            raise InputError(
                f"Found {array.dtype} strokes of shape {array.shape} for frame {frame}; expected "
                f"uint8 of shape {old.shape}, for a frame from 0 to {len(old) - 1}."
            )
        self._set_strokes(old.with_frame(frame, array), self.state.names, self.state.colours)

    def load_strokes(self, scribbles: LabelsLike) -> None:
        """Replace all strokes with those of a file or an array."""
        labels = self.engine.scan.placed(scribbles, self.state.preset)
        strokes = replace(self.state.strokes, runs={})
        for frame, array in enumerate(self.engine.scan.frames_of(labels)):
            if array.max() > MOST_CLASSES:
                raise InputError(
                    f"{labels.name} holds the value {array.max()}; the viewer takes classes from "
                    f"1 to {MOST_CLASSES}. Renumber them."
                )
            strokes = strokes.with_frame(frame, array.reshape(strokes.shape))
        self._stroke_files += labels.sources
        names, colours = {**self.state.names, **labels.names}, {**self.state.colours}
        self._set_strokes(strokes, names, colours | dict(labels.colours))

    def assign(self, prototypes: int | Iterable[int], value: int) -> None:
        """Give prototypes, such as a branch's, a class. 0 takes it away again."""
        self._require_class(value, or_none=True)
        chosen = [
            int(k) for k in (prototypes if isinstance(prototypes, Iterable) else [prototypes])
        ]
        count = len(self.codebook.model.prototypes)
        if not all(1 <= prototype <= count for prototype in chosen):
            raise InputError(f"Found the prototypes {chosen}; expected numbers from 1 to {count}.")
        merged = {**self.state.assignment, **dict.fromkeys(chosen, int(value))}
        self._edit(assignment={k: own for k, own in sorted(merged.items()) if own}, mode="assign")

    def undo(self) -> None:
        """Take back the last stroke, assignment or change of a class."""
        if self._history:
            self._undone.append(self.state)
            self.state = replace(self._history.pop(), preset=self.state.preset)

    def redo(self) -> None:
        if self._undone:
            self._history.append(self.state)
            self.state = replace(self._undone.pop(), preset=self.state.preset)

    # What follows from them

    @property
    def result(self) -> Result:
        """What ``vqseg.segment`` gives for the strokes, or for the assigned codebook."""
        return self.engine.result(self.state)

    @property
    def labels(self) -> Labels:
        """The result's labels. A scan with no object has these, but no result."""
        return self.engine.labels(self.state)

    @property
    def scribbles(self) -> Labels:
        return self.engine.scribbles(self.state)

    @property
    def codebook(self) -> Codebook:
        """Annealed when it is first asked for."""
        return self.engine.codebook()

    def measurements(self, frame: int = 0) -> list[Row]:
        """As ``vqseg.measure``, without intensities, for one frame."""
        labels = self.labels
        return measure(replace(labels, stack=labels.stack[min(frame, labels.frames - 1)][None]))

    def uncertainty(self, frame: int = 0) -> np.ndarray:
        """On the grid: 0 where the label is certain, 1 where it is a toss-up."""
        if self.state.is_empty and self.state.mode == "paint":
            return np.zeros(self.image.grid.shape, np.float32)
        stack = self.result.probabilities.stack
        return advice.uncertainty(stack[min(frame, len(stack) - 1)])

    def suggestions(self, count: int = 8) -> list[advice.Suggestion]:
        """Places, well apart, where the next stroke would help most. The best comes first."""
        frames, grid = self.labels.frames, self.image.grid
        places: list[advice.Suggestion] = []
        for frame in range(0, frames, -(-frames // _FRAMES_TO_JUDGE)):
            strokes = self.state.strokes[frame]
            places += advice.doubtful_places(self.uncertainty(frame), strokes, grid, frame, count)
        return sorted(places, reverse=True)[:count]

    # Files

    @property
    def unsaved(self) -> bool:
        """Whether closing now would lose strokes, classes or assignments."""
        return self.state.work != self._saved.work

    def save(self, path: PathLike | None = None) -> None:
        """Write the project, by default where it was last, with the labels if there are any yet.

        If that file has changed since it was read or written here, it is set aside first.
        """
        if (path := path or self.path) is None or not is_project(path):
            raise InputError(f"Found {path} as the project's name; end it in {EXTENSION}.")
        path, state = Path(path).absolute(), self.state
        if self.engine.is_ready(state):
            self.engine.keep(state)
        if path in self._on_disk:
            with sparing(set_aside=True, recorded=self._on_disk) as kept:
                write_project(self.project, path)
            self.notes += tuple(f"{path.name} had changed, and is now {k.name}." for k in kept)
        else:
            write_project(self.project, path)
        self._saved, self.path, self._on_disk = state, path, {path: file_digest(path)}

    @property
    def project(self) -> Project:
        """What ``save`` writes."""
        engine, state = self.engine, self.state
        codebook = engine.codebook_model if state.assignment else None
        return Project(state, self.sources, engine.seed, codebook, engine.saved(state))

    def save_labels(self, path: PathLike) -> None:
        write(self.labels, self._output(path))

    def save_strokes(self, path: PathLike) -> None:
        """For ``vqseg segment --scribbles``."""
        write(replace(self.scribbles, sources=self.image.sources), self._output(path))

    def save_model(self, path: PathLike) -> None:
        """For ``vqseg segment --model``."""
        self.result.model.save(self._output(path))

    def save_report(self, path: PathLike) -> None:
        from vqseg.report.page import write_report

        write_report(self.result, self.image, self._output(path))

    def _output(self, path: PathLike) -> PathLike:
        inputs = [file for source in self.sources.values() for file in source.files]
        refuse_overwrite(path, [*inputs, *self._stroke_files, *filter(None, [self.path])])
        return path

    def _edit(self, **changes: Any) -> None:
        state = replace(self.state, **changes)
        if state.work != self.state.work:
            self._history.append(replace(self.state, mode=state.mode))
            self._undone.clear()
        self.state = state

    def _describe(self, value: int, name: str, colour: str | None) -> None:
        if colour is not None and not re.fullmatch("#[0-9a-f]{6}", colour := colour.lower()):
            raise InputError(f"Found the colour {colour!r}; expected one such as '#ff8800'.")
        names = dict(sorted({**self.state.names, value: name}.items()))
        given = {**self.state.colours, **({value: colour} if colour else {})}
        self._edit(names=names, colours=colours_for(names, given))

    def _set_strokes(
        self, strokes: Strokes, names: Mapping[int, str], colours: Mapping[int, str]
    ) -> None:
        values = sorted(v for v in strokes.values | set(names) if 0 < v <= MOST_CLASSES)
        names = {value: names.get(value, f"class {value}") for value in values}
        classes = {"names": names, "colours": colours_for(names, colours)}
        is_empty = self.state.is_empty and not strokes.runs
        self._edit(strokes=strokes, **classes, is_empty=is_empty, mode="paint")

    def _cleared(self) -> dict[str, Any]:
        strokes = self.state.strokes
        return {"strokes": replace(strokes, runs={}) if strokes.runs else strokes, "box": None}

    def _enclose(self, draw: Any, value: int, points: ArrayLike, frame: int) -> None:
        line, state = self._checked(points, frame), self.state
        if not state.abilities.takes_box:
            raise InputError(f"The preset {state.preset!r} takes no box or lasso. Paint strokes.")
        self._require_class(value)
        state = draw(state.with_background(), self.image, self._object_class(value), line, frame)
        self._edit(**vars(state) | {"is_empty": False, "mode": "paint"})

    def _object_class(self, wanted: int | None) -> int:
        """``wanted`` or, in place of none or the background, the first class of objects."""
        if not (objects := [v for v in self.state.names if v != self.state.background]):
            raise InputError("There is only the background. Add a class for the object.")
        return wanted if wanted in objects else objects[0]

    def _checked(self, points: ArrayLike, frame: int) -> np.ndarray:
        strokes, line = self.state.strokes, np.atleast_2d(np.asarray(points, float))
        if line.shape[1:] != (axes := len(strokes.shape),) or not np.isfinite(line).all():
            raise InputError(f"Expected points of {axes} indices each; found {line.tolist()}.")
        if frame not in range(strokes.frames):
            raise InputError(f"Found frame {frame}; expected one from 0 to {strokes.frames - 1}.")
        return line

    def _with_inputs(
        self, sources: dict[str, Source], mask: LabelsLike | None, model: Model | None
    ) -> "Session":
        engine, other = self.engine, copy.copy(self)
        other.engine = Engine(engine.file_image, mask, self.state.spacing, model, engine.seed)
        if self.state.assignment and (model is engine.given_model or other.engine.model is model):
            other.engine.codebook_model = engine.codebook_model
        other.sources, other._history, other._undone = sources, deque(maxlen=UNDO_STEPS), []
        return other

    def _with_model(self, source: Source | None, model: Model | None) -> "Session":
        sources = {role: each for role, each in self.sources.items() if role != "model"}
        sources |= {"model": source} if source else {}
        other = self._with_inputs(sources, self.engine.mask, model)
        other._adopt_model()
        return other

    def _adopt_model(self) -> None:
        """Offer the model's classes. A codebook is opened for assigning, as far as it has come."""
        if (model := self.engine.given_model) is None:
            return
        state, is_codebook = self.state, self.engine.model is None
        if state.preset != model.preset and state.is_blank:
            state = state.with_classes(first_classes(model.preset), {})
        state = replace(state, preset=model.preset, mode="assign" if is_codebook else "paint")
        state = replace(state, assignment={}) if is_codebook else state
        if not is_codebook or model.class_names or len(model.classes) < len(model.prototypes):
            state = state.with_classes(classes_of(model, state.names), {})
            if is_codebook:
                assignment = dict(enumerate(model.prototype_classes.tolist(), 1))
                state = replace(state, assignment=assignment)
        self.state = state

    def _require_class(self, value: int, or_none: bool = False) -> None:
        if value not in self.state.names and not (or_none and value == 0):
            raise InputError(
                f"There is no class {value}; there are {list(self.state.names)}. Add it first."
            )


def _read_mask(mask: LabelsLike) -> tuple[Source, LabelsLike]:
    read = read_if_mask_file(mask)
    return source_of(mask, read.sources if isinstance(read, Labels) else []), read


def _read_model(model: Model | PathLike) -> tuple[Source, Model]:
    checked = as_model(model)
    return source_of(model, [] if isinstance(model, Model) else [Path(model)]), checked


def _sort_of(image: Image) -> tuple[object, ...]:
    channels = 1 if image.colour else image.channels
    return likely_preset(image, has_mask=False), image.grid.squeezed().ndim, channels
