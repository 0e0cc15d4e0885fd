"""Interactive segmentation of one scan, with no window."""

import copy
import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg import presets
from vqseg.atomic import PathLike, refuse_overwrite
from vqseg.errors import InputError
from vqseg.image import Image, Labels
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, as_labels
from vqseg.io.write import write
from vqseg.model import Model, load_model
from vqseg.pipeline.measure import Row, measure
from vqseg.pipeline.segment import choose_preset
from vqseg.result import Result
from vqseg.viewer import advice
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.engine import Engine
from vqseg.viewer.project import EXTENSION, Project, is_project, read_project, write_project
from vqseg.viewer.sources import source_of
from vqseg.viewer.state import MOST_CLASSES, Mode, State, colours_for, first_classes, likely_preset
from vqseg.viewer.strokes import Strokes, draw_line, order_of

UNDO_STEPS = 200
_FRAMES_TO_JUDGE = 16  # of a loop, when looking for the next stroke


class Session:
    """Paint strokes or assign prototypes, and read the result. Arguments are ``segment``'s.

    Edits return at once; labels are computed when they are asked for.

    Attributes
    ----------
    state
        The classes, strokes and assignment as they are now.
    path
        The project file that it was last opened from or saved to.
    notes
        What the user should know about the inputs.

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
        model: Model | PathLike | None = None,
        spacing: float | Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        scan = as_image(image)
        self.sources = {"image": source_of(image, scan.sources)}
        inside = None
        if mask is not None:
            inside = as_labels(mask, scan.grid)
            self.sources["mask"] = source_of(mask, inside.sources)
        if isinstance(model, Model):
            self.sources["model"] = source_of(model, [])
        elif model is not None:
            self.sources["model"], model = source_of(model, [Path(model)]), load_model(model)
        steps = None if spacing is None else np.atleast_1d(spacing).tolist()
        self.engine = Engine(scan, inside, steps, model, seed)
        if not (preset or model or scan.modality == "US"):
            preset = likely_preset(scan, has_mask=mask is not None)
        presets.load(preset := choose_preset(preset, model, scan))

        strokes = Strokes(scan.grid.shape, scan.frames, order_of(scan.stack[0][0]))
        names = first_classes(preset)
        self.state = State(preset, names, colours_for(names, {}), strokes)
        if model is not None:
            self._adopt_classes_of(model)
        self._undone: list[State] = []
        self._history: deque[State] = deque(maxlen=UNDO_STEPS)
        self._stroke_files: tuple[Path, ...] = ()
        if scribbles is not None:
            self.load_strokes(scribbles)
            self._history.clear()
        self._saved = self.state
        self.path: Path | None = None
        self.notes = scan.notes

    @classmethod
    def open(cls, path: PathLike, **inputs: Any) -> "Session":
        """Restore a project. Inputs that are gone or have changed are refused.

        ``image``, ``mask`` and ``model`` stand in for the project's own, and may differ from them.
        """
        project = read_project(path)
        given = {role: value for role, value in inputs.items() if value is not None}
        found = {r: s.locate(r, path) for r, s in project.sources.items() if r not in given}
        preset = None if "model" in given | found else project.state.preset
        session = cls(preset=preset, spacing=project.spacing, seed=project.seed, **given, **found)
        for role, source in project.sources.items():
            session.notes += source.compare(session.sources[role], role, path, role in given)
        strokes, blank = project.state.strokes, session.state.strokes
        if (strokes.shape, strokes.frames) != (blank.shape, blank.frames):
            raise InputError(
                f"{path} is for {strokes.frames} frame(s) of {strokes.shape} voxels, but "
                f"{session.image.name} has {blank.frames} of {blank.shape}. Give its own scan."
            )
        session.engine.codebook_model = project.codebook or session.engine.codebook_model
        session.state = session._saved = project.state
        session.path = Path(path).absolute()
        return session

    def with_mask(self, mask: LabelsLike) -> "Session":
        """A session with the same work in another mask. Prototypes keep their numbers."""
        engine, other = self.engine, copy.copy(self)
        inside = as_labels(mask, engine.file_image.grid)
        other.sources = {**self.sources, "mask": source_of(mask, inside.sources)}
        other.engine = Engine(engine.file_image, inside, engine.spacing, engine.model, engine.seed)
        if self.state.assignment:
            other.engine.codebook_model = engine.codebook_model
        other._history, other._undone = deque(maxlen=UNDO_STEPS), []
        return other

    @property
    def image(self) -> Image:
        return self.engine.scan.image

    # Edits

    def use(self, preset: str | None = None, mode: Mode | None = None) -> None:
        """Change what learns from the strokes, or whether strokes or the assignment decide."""
        old = self.state
        presets.load(preset := choose_preset(preset or old.preset, self.engine.model, self.image))
        if mode not in (None, "paint", "assign"):
            raise InputError(f"There is no mode {mode!r}. Choose 'paint' or 'assign'.")
        self.state = replace(old, preset=preset, mode=mode or old.mode)
        if old.names == first_classes(old.preset) and not (old.strokes.runs or old.assignment):
            was_saved, names = not self.unsaved, first_classes(preset)
            self.state = replace(self.state, names=names, colours=colours_for(names, old.colours))
            self._saved = self.state if was_saved else self._saved

    def add_class(self, name: str | None = None, colour: str | None = None) -> int:
        """Returns its label value: the lowest that is free."""
        value = next(value for value in itertools.count(1) if value not in self.state.names)
        if value > MOST_CLASSES:
            raise InputError(f"There are {MOST_CLASSES} classes already, which is the limit.")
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
        self._edit(
            names=names,
            colours=colours_for(names, self.state.colours),
            strokes=self.state.strokes.without(value),
            assignment={key: own for key, own in self.state.assignment.items() if own != value},
        )

    def paint(self, value: int, points: ArrayLike, width: float = 5, frame: int = 0) -> None:
        """Draw a line through voxel indices, (points, axes), ``width`` voxels wide. 0 erases."""
        grid, line = self.image.grid, np.atleast_2d(np.asarray(points, float))
        if line.shape[1:] != (grid.ndim,) or not np.isfinite(line).all():
            raise InputError(f"Expected points of {grid.ndim} indices each; found {line.tolist()}.")
        self._require_class(value, or_none=True)
        array = self.state.strokes[frame]
        draw_line(array, grid, line, width, value)
        self.set_strokes(array, frame)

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
        labels = as_labels(scribbles, self.engine.file_image.grid)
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
    def scribbles(self) -> Labels:
        return self.engine.scribbles(self.state)

    @property
    def codebook(self) -> Codebook:
        """Annealed when it is first asked for."""
        return self.engine.codebook()

    def measurements(self, frame: int = 0) -> list[Row]:
        """As ``vqseg.measure``, without intensities, for one frame."""
        labels = self.result.labels
        return measure(replace(labels, stack=labels.stack[min(frame, labels.frames - 1)][None]))

    def uncertainty(self, frame: int = 0) -> np.ndarray:
        """On the grid: 0 where the label is certain, 1 where it is a toss-up."""
        stack = self.result.probabilities.stack
        return advice.uncertainty(stack[min(frame, len(stack) - 1)])

    def suggestions(self, count: int = 8) -> list[advice.Place]:
        """Places, well apart, where the next stroke would help most. The best comes first."""
        frames, grid = self.result.labels.frames, self.image.grid
        places: list[advice.Place] = []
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
        """Write the project, by default where it was last."""
        if (path := path or self.path) is None or not is_project(path):
            raise InputError(f"Found {path} as the project's name; end it in {EXTENSION}.")
        engine, state = self.engine, self.state
        codebook = engine.codebook_model if state.assignment else None
        spacing = None if engine.spacing is None else list(engine.spacing)
        write_project(Project(state, self.sources, spacing, engine.seed, codebook), path)
        self._saved, self.path = state, Path(path).absolute()

    def save_labels(self, path: PathLike) -> None:
        write(self.result.labels, self._output(path))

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
        self._edit(strokes=strokes, names=names, colours=colours_for(names, colours), mode="paint")

    def _adopt_classes_of(self, model: Model) -> None:
        """Offer a model's classes. A codebook is opened for assigning, as far as it has come."""
        state, is_codebook = self.state, model is self.engine.codebook_model
        if max(model.classes) > MOST_CLASSES:
            raise InputError(f"The model has classes above {MOST_CLASSES}, the viewer's limit.")
        if not is_codebook or model.class_names or len(model.classes) < len(model.prototypes):
            known = {**state.names, **model.class_names}
            names = {value: known.get(value, f"class {value}") for value in model.classes}
            assignment = dict(enumerate(model.prototype_classes.tolist(), 1)) if is_codebook else {}
            state = State(state.preset, names, colours_for(names, {}), state.strokes, assignment)
        self.state = replace(state, mode="assign" if is_codebook else "paint")

    def _require_class(self, value: int, or_none: bool = False) -> None:
        if value not in self.state.names and not (or_none and value == 0):
            raise InputError(
                f"There is no class {value}; there are {list(self.state.names)}. Add it first."
            )
