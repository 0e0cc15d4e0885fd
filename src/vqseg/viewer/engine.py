"""From a state to labels, through the pipeline that the command uses. Safe from two threads."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.image import Image, Labels
from vqseg.io.palette import colour_of
from vqseg.model import Model
from vqseg.pipeline.segment import Scan
from vqseg.presets.multispectral import assigned
from vqseg.result import Result
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.state import REST, State
from vqseg.viewer.strokes import Strokes, draw_line

Plane = tuple[int, int]  # a volume's axis, and a slice's index along it


class Engine:
    """One scan, with what stays the same for a whole session.

    Attributes
    ----------
    model
        A fitted model that strokes correct.
    codebook_model
        The prototypes to assign. None until they are first needed, unless they were given.
    """

    def __init__(
        self,
        image: Image,
        mask: Labels | None,
        spacing: Sequence[float] | None,
        model: Model | None,
        seed: int,
    ) -> None:
        self.scan = Scan(image, mask, spacing)
        self.mask, self.spacing, self.seed = mask, spacing, seed
        is_codebook = model is not None and "splits" in model.arrays
        self.model = None if is_codebook else model
        self.codebook_model = model if is_codebook else None
        self.file_image = image  # strokes lie on its grid, whatever spacing was given
        self.is_picture = image.frames == 1 and image.grid.squeezed().ndim == 2
        self._codebook: Codebook | None = None
        self._warm: set[str] = set()
        self._annealing = threading.Lock()
        self._latest: tuple[object, Result] | None = None

    def codebook(self) -> Codebook:
        with self._annealing:
            if self._codebook is None:
                model = self.codebook_model
                result = self.scan.segment("multispectral", model=model, seed=self.seed)
                self._codebook, self.codebook_model = Codebook(result), result.model
            return self._codebook

    def can_label(self, state: State) -> bool:
        """Whether there is anything to go by. Only a brain has classes that need no strokes."""
        knows_classes = state.preset == "brain" or (self.model and state.preset != "ultrasound")
        return bool(state.mode == "assign" or state.strokes.runs or knows_classes)

    def scribbles(self, state: State) -> Labels:
        """Only painted classes are named: a value without strokes may stand for all the rest."""
        image, painted = self.file_image, sorted(state.strokes.values)
        names, colours = ({v: each[v] for v in painted} for each in (state.names, state.colours))
        return Labels(state.strokes, image.grid, names, colours, image.frame_interval)

    def result(self, state: State) -> Result:
        """The latest is kept, so a new name or colour costs nothing."""
        if (latest := self._latest) is None or latest[0] != state.recipe:
            latest = self._latest = state.recipe, self._segment(state)
        return self._named(latest[1], state)

    def preview(self, state: State, frame: int, plane: Plane | None, old: Stack) -> Labels | None:
        """``old`` with at least the visible picture new; None if that is no quicker than all."""
        if state.mode == "assign":
            codebook, is_assigned = self.codebook(), bool(state.assignment)
            stack = codebook.labels(state.assignment)[np.newaxis]
            colours = state.colours if is_assigned else _palette(codebook.model.classes)
            return Labels(stack, self.scan.image.grid, state.names if is_assigned else {}, colours)
        if not state.strokes.runs or (self._latest and self._latest[0] == state.recipe):
            return None
        if len(state.strokes) > 1:
            return self._preview_frame(state, frame, old)
        if plane is None or self.is_picture:
            return None
        new = self._named(self._segment(state, plane), state).labels
        merged, (axis, index) = old[0].copy("K"), plane
        merged.swapaxes(0, axis)[index] = new.stack[0].swapaxes(0, axis)[index]
        return replace(new, stack=merged[np.newaxis])

    def warm_up(self, state: State, plane: Plane | None) -> None:
        """Segment from two made-up dabs, so that the first real stroke finds everything ready."""
        if state.mode == "assign" or state.strokes.runs or state.preset in self._warm:
            return
        self._warm.add(state.preset)
        grid, inside = self.file_image.grid, self.scan.task.mask
        inside = np.ones(grid.shape, bool) if inside is None else inside.reshape(grid.shape)
        voxels, dabs = np.flatnonzero(inside), state.strokes[0]
        for value, share in ((1, 0.3), (2, 0.5)):
            voxel = np.unravel_index(voxels[int(share * len(voxels))], grid.shape)
            draw_line(dabs, grid, np.array([voxel], float), 7, value)
        trial = replace(state, strokes=state.strokes.with_frame(0, dabs))
        with suppress(InputError):
            if self.preview(trial, 0, plane, trial.strokes) is None and len(trial.strokes) == 1:
                self._segment(trial)

    def _segment(self, state: State, plane: Plane | None = None) -> Result:
        if state.mode == "assign":
            model = self.codebook().model
            model = assigned(model, state.assignment) if state.assignment else model
            return self.scan.segment(model=model, seed=self.seed)
        if not self.can_label(state):
            raise InputError("There are no labels yet. Paint a stroke in each class.")
        scribbles = self.scribbles(state) if state.strokes.runs else None
        return self.scan.segment(
            state.preset, scribbles=scribbles, model=self.model, seed=self.seed, plane=plane
        )

    def _preview_frame(self, state: State, frame: int, old: Stack) -> Labels | None:
        """One frame of a loop from its own strokes, if they are enough."""
        strokes, image = state.strokes, self.file_image
        if state.preset == "multispectral" or strokes.values_in(frame) != strokes.values:
            return None
        still = Scan(replace(image, stack=image.stack[frame][np.newaxis]), self.mask, self.spacing)
        alone = Strokes(strokes.shape, 1, strokes.order, {0: strokes.runs[frame]})
        scribbles = self.scribbles(replace(state, strokes=alone))
        result = still.segment(state.preset, scribbles=scribbles, model=self.model, seed=self.seed)
        new = self._named(result, state).labels

        def frame_at(index: int) -> np.ndarray:
            return new.stack[0] if index == frame else old[min(index, len(old) - 1)]

        return replace(new, stack=LazyStack(len(strokes), frame_at))

    def _named(self, result: Result, state: State) -> Result:
        """With the user's names. A background that borrows another class's value gets no colour."""
        if state.mode == "assign" and not state.assignment:  # the labels number the prototypes
            return replace(result, labels=replace(result.labels, colours=_palette(result.classes)))
        meant = set(result.classes)
        if state.mode == "paint" and state.strokes.runs:
            taught = self.model.classes if self.model and state.preset != "ultrasound" else ()
            meant = {*state.strokes.values, *result.model.class_names, *taught}
        names = {
            v: state.names.get(v, f"class {v}") if v in meant else REST for v in result.classes
        }
        colours = {v: state.colours[v] for v, name in names.items() if state.names.get(v) == name}
        if state.mode == "assign":  # as in the preview, since new colours are slow to draw
            colours = dict(state.colours)
        labels = replace(result.labels, names=names, colours=colours)
        return replace(result, labels=labels, model=replace(result.model, class_names=names))


def _palette(values: Sequence[int]) -> dict[int, str]:
    return {value: colour_of(value) for value in values}
