"""The edits that a person makes on one scan: classes, prompts and assignments, with undo."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.io.inputs import LabelsLike
from vqseg.pipeline.prompts import Clicks, checked_box, checked_clicks
from vqseg.pipeline.segment import choose_preset
from vqseg.viewer import prompts
from vqseg.viewer.engine import Engine
from vqseg.viewer.state import (
    MOST_CLASSES,
    Box,
    Mode,
    State,
    colours_for,
    first_classes,
    free_class,
)
from vqseg.viewer.strokes import Strokes, draw_line

UNDO_STEPS = 200


class Annotation:
    """The part of a ``Session`` that changes its ``state``. No edit computes labels."""

    def __init__(self, engine: Engine, state: State) -> None:
        self.engine, self.state = engine, state
        self.shared_classes: set[int] = set()
        self._saved = state
        self._stroke_files: tuple[Path, ...] = ()
        self._forget_edits()

    @property
    def image(self) -> Image:
        """The scan, with the spacing that is in force."""
        return replace(self.engine.file_image, grid=self.engine.grid(self.state))

    @property
    def unsaved(self) -> bool:
        """Whether closing now would lose strokes, classes or assignments."""
        return self.state.work != self._saved.work

    def start_from(
        self,
        scribbles: LabelsLike | None = None,
        box: Sequence[int] | None = None,
        click: Clicks | None = None,
    ) -> None:
        """Take the present state as given, so that there is nothing to undo or save.

        Parameters
        ----------
        scribbles, box, click
            Prompts to add first, as for ``segment``.
        """
        task, preset = self.engine.scan.task, self.state.preset
        if scribbles is not None:
            self.load_strokes(scribbles)
        if box is not None:
            bounds = checked_box(box, task, preset)
            self.state = replace(self.state, box=Box(self._object_class(None), bounds))
        for place in [] if click is None else checked_clicks(click, task, preset):
            index = np.ravel_multi_index(place, task.image.grid.shape)  # which has no flat axis
            voxel = np.unravel_index(index, self.image.grid.shape)
            self.paint(self._object_class(None), [voxel], prompts.CLICK)
        self._history.clear()
        self._saved = self.state

    def use(self, preset: str | None = None, mode: Mode | None = None) -> None:
        """Change how the labels are made.

        Parameters
        ----------
        preset
            What learns from the strokes.
        mode
            "paint" if the strokes decide, or "assign" if the prototypes' classes do.
        """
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
        """Add a class.

        Parameters
        ----------
        name, colour
            As for ``edit_class``.

        Returns
        -------
        int
            Its label value: the lowest that is free.
        """
        value = free_class(self.state.names)
        self._describe(value, name or f"class {value}", colour)
        return value

    def edit_class(self, value: int, name: str | None = None, colour: str | None = None) -> None:
        """Rename or recolour a class.

        Parameters
        ----------
        value
            Its label value.
        name, colour
            What is to change. A colour is such as "#ff8800".
        """
        self._require_class(value)
        self._describe(value, (name or "").strip() or self.state.names[value], colour)

    def remove_class(self, value: int) -> None:
        """Remove a class, with its strokes and its prototypes' assignment.

        Parameters
        ----------
        value
            Its label value.
        """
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
        """Draw a stroke.

        Parameters
        ----------
        value
            Its class; 0 erases.
        points
            The voxel indices that it runs through, as (points, axes).
        width, frame
            The brush's width in voxels, and the frame to draw on.
        """
        line = self._checked(points, frame)
        self._require_class(value, or_none=True)
        array = self.state.strokes[frame]
        draw_line(array, self.image.grid, line, width, value)
        self.set_strokes(array, frame)

    def draw_box(self, value: int, corners: ArrayLike, frame: int = 0) -> None:
        """Mark an object by its box.

        Parameters
        ----------
        value, frame
            The object's class, and the frame to draw on.
        corners
            Two opposite ones, as voxel indices in one slice.
        """
        self._enclose(prompts.with_box, value, corners, frame)

    def draw_lasso(self, value: int, points: ArrayLike, frame: int = 0) -> None:
        """Mark an object by a loose line around it.

        Parameters
        ----------
        value, frame
            The object's class, and the frame to draw on.
        points
            The voxel indices that the line runs through, in one slice.
        """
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
        """Set the spacing from a known length.

        Parameters
        ----------
        ends, millimetres
            The indices of two voxels, and the distance between them.
        """
        line, steps = self._checked(ends, 0), np.array(self.image.grid.steps)
        length = np.linalg.norm((line[-1] - line[0]) * steps)
        if not (length > 0 and 0 < millimetres < math.inf):
            raise InputError(
                f"Found {millimetres} mm for a line of length {length:g}; expected both above 0."
            )
        self._edit(spacing=tuple((steps * millimetres / length).tolist()))

    def set_strokes(self, array: np.ndarray, frame: int = 0) -> None:
        """Replace all strokes of one frame. New values become classes.

        Parameters
        ----------
        array, frame
            The strokes, in uint8 and on the scan's grid; and their frame.
        """
        old = self.state.strokes
        if (array.shape, array.dtype) != (old.shape, np.uint8) or frame not in range(len(old)):
            raise InputError(
                f"Found {array.dtype} strokes of shape {array.shape} for frame {frame}; expected "
                f"uint8 of shape {old.shape}, for a frame from 0 to {len(old) - 1}."
            )
        self._set_strokes(old.with_frame(frame, array), self.state.names, self.state.colours)

    def load_strokes(self, scribbles: LabelsLike) -> None:
        """Replace all strokes with those of a file or an array.

        Parameters
        ----------
        scribbles
            As for ``segment``.
        """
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
        """Give prototypes a class.

        Parameters
        ----------
        prototypes
            Their numbers, from 1, such as a branch's.
        value
            The class; 0 takes it away again.
        """
        self._require_class(value, or_none=True)
        chosen = [
            int(k) for k in (prototypes if isinstance(prototypes, Iterable) else [prototypes])
        ]
        count = len(self.engine.codebook().model.prototypes)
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
        """Make again the edit that ``undo`` took back."""
        if self._undone:
            self._history.append(self.state)
            self.state = replace(self._undone.pop(), preset=self.state.preset)

    def _forget_edits(self) -> None:
        self._history: deque[State] = deque(maxlen=UNDO_STEPS)
        self._undone: list[State] = []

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

    def _enclose(
        self, draw: Callable[..., State], value: int, points: ArrayLike, frame: int
    ) -> None:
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

    def _require_class(self, value: int, or_none: bool = False) -> None:
        if value not in self.state.names and not (or_none and value == 0):
            raise InputError(
                f"There is no class {value}; there are {list(self.state.names)}. Add it first."
            )
