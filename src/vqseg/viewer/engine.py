"""From a state to labels, through the pipeline that the command uses. Safe from two threads."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.result import Map, Result
from vqseg.io.display import colour_of
from vqseg.io.inputs import LabelsLike
from vqseg.pipeline.segment import Scan
from vqseg.presets.models import kind_of
from vqseg.viewer.codebook import PRESET, Codebook, with_classes
from vqseg.viewer.saved import SavedLabels
from vqseg.viewer.state import MOST_CLASSES, REST, State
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
        mask: LabelsLike | None,
        spacing: Sequence[float] | None,
        model: Model | None,
        seed: int,
    ) -> None:
        self.scan = Scan(image, mask, spacing)
        self.mask, self.spacing, self.seed, self.given_model = mask, spacing, seed, model
        is_codebook = model is not None and kind_of(model).assignable
        self.model = None if is_codebook else model
        self.codebook_model = model if is_codebook else None
        self.file_image = image  # strokes lie on its grid, whatever spacing was given
        self.is_picture = image.frames == 1 and image.grid.squeezed().ndim == 2
        self._codebook: Codebook | None = None
        self._warm: set[str] = set()
        self._annealing = threading.Lock()
        self._latest: tuple[object, Result] | None = None
        self._saved: list[tuple[object, SavedLabels]] = []

    def codebook(self) -> Codebook:
        with self._annealing:
            if self._codebook is None:
                result = self.scan.segment(PRESET, model=self.codebook_model, seed=self.seed)
                self._codebook, self.codebook_model = Codebook(result), result.model
            return self._codebook

    def grid(self, state: State) -> Grid:
        grid = self.file_image.grid
        return grid.with_spacing(state.spacing) if state.spacing else grid

    def registered(self, state: State) -> Stack | None:
        """The channels where the preset has moved them, which is where strokes must go."""
        if state.mode == "assign" or not state.abilities.registers_channels:
            return None
        task = self.scan.task_for(state.preset)
        return None if task is self.scan.task else task.image.stack

    def can_label(self, state: State) -> bool:
        """Whether there is anything to go by."""
        model = self.model
        unprompted = not kind_of(model).needs_prompt if model else state.abilities.own_classes
        return bool(state.mode == "assign" or state.prompted or state.is_empty or unprompted)

    def scribbles(self, state: State) -> Labels:
        """Only painted classes are named: a value without strokes may stand for all the rest."""
        image, painted = self.file_image, sorted(state.strokes.values)
        names, colours = ({v: each[v] for v in painted} for each in (state.names, state.colours))
        return Labels(state.strokes, image.grid, names, colours, image.frame_interval)

    def result(self, state: State) -> Result:
        """With the user's names and spacing, and with the saved labels if there are any."""
        result, grid = self._computed(state), self.grid(state)
        labels = replace(self.labels(state), sources=result.labels.sources)
        is_numbered = state.mode == "assign" and not state.assignment
        names = {v: name for v, name in labels.names.items() if v in result.model.classes}

        def on_grid(lazy: Map) -> Image | Labels:
            return replace(lazy(), grid=grid)

        return replace(
            result,
            labels=labels,
            model=result.model if is_numbered else replace(result.model, class_names=names),
            maps={n: replace(m, compute=partial(on_grid, m)) for n, m in result.maps.items()},
            settings={**result.settings, "spacing": state.spacing and list(state.spacing)},
        )

    def labels(self, state: State) -> Labels:
        """Saved labels cost no segmentation."""
        if saved := self.saved(state):
            return self._named(saved, saved.classes, saved.background, state)
        return self._labels_of(self._computed(state), state)

    def background(self, state: State) -> int | None:
        return (self.saved(state) or self._computed(state)).background

    def notes(self, state: State) -> tuple[str, ...]:
        if self.saved(state):
            return ()
        unknown = ", ".join(repr(state.names[value]) for value in self._beyond_model(state))
        note = f"The model does not know {unknown}, so it is left out here. Mark every class."
        return self._computed(state).notes + (note,) * bool(unknown)

    def saved(self, state: State) -> SavedLabels | None:
        """The labels that stand for this state, in place of computed ones."""
        found = next((labels for recipe, labels in self._saved if recipe == state.recipe), None)
        if found is None and state.is_empty and state.mode == "paint":
            value, image = state.background or 0, self.file_image
            frames = [np.broadcast_to(np.uint8(value), image.grid.shape)] * image.frames
            background = value if state.abilities.takes_box else None
            self.keep(state, found := SavedLabels.of(frames, [value], background))
        return found

    def keep(self, state: State, labels: SavedLabels | Result | None = None) -> SavedLabels:
        """Let labels, by default the present ones, stand whenever this state comes back."""
        if labels is None and (saved := self.saved(state)):
            return saved
        labels = labels or self._computed(state)
        if isinstance(labels, Result):
            labels = SavedLabels.of(labels.labels.stack, labels.classes, labels.background)
        self._saved = [(state.recipe, labels), *self._saved]
        return labels

    def is_ready(self, state: State) -> bool:
        """Whether its labels are there without segmenting."""
        return bool(self.saved(state) or (self._latest and self._latest[0] == state.recipe))

    def preview(self, state: State, frame: int, plane: Plane | None, old: Stack) -> Labels | None:
        """``old`` with at least the visible picture new; None if that is no quicker than all."""
        if state.mode == "assign":
            codebook, is_assigned = self.codebook(), bool(state.assignment)
            stack = codebook.labels(state.assignment)[np.newaxis]
            colours = state.colours if is_assigned else _palette(codebook.model.classes)
            return Labels(stack, self.grid(state), state.names if is_assigned else {}, colours)
        if not state.prompted or self.is_ready(state):
            return None
        if len(state.strokes) > 1:
            return self._preview_frame(state, frame, old)
        if plane is None or self.is_picture:
            return None
        merged, (axis, index) = old[0].copy("K"), plane
        part = (slice(None),) * axis + (slice(index, index + 1),)
        if not state.abilities.takes_box:
            new = self._labels_of(self._segment(self.scan, state, plane), state)
            merged[part] = new.stack[0][part]
        elif outlined := self._preview_slice(state, part):
            new, merged[part] = outlined, outlined.stack[0]
        else:
            return None
        return replace(new, stack=merged[np.newaxis])

    def warm_up(self, state: State, plane: Plane | None) -> None:
        """Segment from two made-up dabs, so that the first real stroke finds everything ready."""
        if state.mode == "assign" or not state.is_blank or state.preset in self._warm:
            return
        self._warm.add(state.preset)
        grid, inside = self.file_image.grid, self.scan.task.mask
        inside = np.ones(grid.shape, bool) if inside is None else inside.reshape(grid.shape)
        voxels, dabs = np.flatnonzero(inside), state.strokes[0]
        for value, share in zip(state.names, (0.3, 0.5), strict=False):
            voxel = np.unravel_index(voxels[int(share * len(voxels))], grid.shape)
            draw_line(dabs, grid, np.array([voxel], float), 7, value)
        trial = replace(state, strokes=state.strokes.with_frame(0, dabs))
        with suppress(InputError):
            if self.preview(trial, 0, plane, trial.strokes) is None and len(trial.strokes) == 1:
                self._segment(self.scan, trial)

    def _computed(self, state: State) -> Result:
        """The latest is kept, so a new name, colour or spacing costs nothing."""
        if (latest := self._latest) is None or latest[0] != state.recipe:
            latest = self._latest = state.recipe, self._segment(self.scan, state)
        return latest[1]

    def _segment(self, scan: Scan, state: State, plane: Plane | None = None) -> Result:
        if state.mode == "assign":
            codebook = with_classes(self.codebook().model, state.assignment)
            return scan.segment(model=codebook, seed=self.seed)
        if state.is_empty:
            raise InputError("The scan is marked as having no object, so nothing is segmented.")
        if not self.can_label(state):
            raise InputError("There are no labels yet. Paint a stroke in each class.")
        model = None if self._beyond_model(state) else self.model
        run = partial(scan.segment, state.preset, model=model, seed=self.seed, plane=plane)
        scribbles = self.scribbles(state) if state.strokes.runs else None
        if state.box is None or not state.abilities.takes_box:
            return run(scribbles=scribbles)
        if model and not kind_of(model).needs_prompt:
            return run(scribbles=scribbles, box=state.box.bounds)
        # To the library, a box is the class 2 on a background of 1.
        firsts = [0, *filter(None, [state.background]), state.box.value]
        ours = np.array(list(dict.fromkeys([*firsts, *range(MOST_CLASSES + 1)])), np.uint8)
        if scribbles:
            theirs = np.argsort(ours).astype(np.uint8)
            scribbles = Labels(map_frames(theirs.take, scribbles.stack), scribbles.grid)
        result = run(scribbles=scribbles, box=state.box.bounds)
        return replace(
            result,
            labels=replace(result.labels, stack=map_frames(ours.take, result.labels.stack)),
            classes=tuple(ours.take(result.classes).tolist()),
            background=result.background and int(ours[result.background]),
        )

    def _beyond_model(self, state: State) -> list[int]:
        """Marked classes that the model cannot give. It takes any background."""
        if state.mode == "assign" or not self.model or kind_of(self.model).needs_prompt:
            return []
        rest = state.background if state.abilities.takes_box else None
        return sorted(state.prompted - {*self.model.classes, rest})

    def _preview_slice(self, state: State, part: tuple[slice, ...]) -> Labels | None:
        """A slice that holds all strokes, as a picture. Any other depends on the whole object."""
        image, inside, painted = self.scan.image, self.scan.task.mask, state.strokes[0]
        if np.count_nonzero(painted[part]) < np.count_nonzero(painted):
            return None
        shape = painted[part].shape
        grid = replace(image.grid, shape=shape)
        picture = replace(image, stack=image.stack[0][np.newaxis, :, *part], grid=grid)
        scribbles = Labels(painted[np.newaxis, *part], grid)
        with suppress(InputError):  # which the whole volume may not give
            still = Scan(picture, None if inside is None else inside[part])
            result = still.segment(state.preset, scribbles=scribbles, model=self.model)
            return self._labels_of(result, state)
        return None

    def _preview_frame(self, state: State, frame: int, old: Stack) -> Labels | None:
        """The first frame to be prompted, on its own. Any later one depends on its neighbours."""
        strokes, image = state.strokes, self.file_image
        if not state.abilities.labels_each_frame or state.key_frames != {frame}:
            return None
        still = Scan(replace(image, stack=image.stack[frame][np.newaxis]), self.mask, self.spacing)
        runs = {0: strokes.runs[frame]} if strokes.runs else {}
        alone = replace(state, strokes=Strokes(strokes.shape, 1, strokes.order, runs))
        new = self._labels_of(self._segment(still, alone), state)

        def frame_at(index: int) -> np.ndarray:
            return new.stack[0] if index == frame else old[min(index, len(old) - 1)]

        return replace(new, stack=LazyStack(len(strokes), frame_at))

    def _labels_of(self, result: Result, state: State) -> Labels:
        return self._named(result.labels.stack, result.classes, result.background, state)

    def _named(
        self, stack: Stack, classes: Sequence[int], background: int | None, state: State
    ) -> Labels:
        """With the user's names. A background that borrows another class's value gets no colour."""
        rest = None if background in state.prompted else background
        names = {v: REST if v == rest else state.names.get(v, f"class {v}") for v in classes if v}
        colours = {v: colour_of(v, state.colours) for v in names if v != rest}
        if state.mode == "assign":  # as in the preview, since new colours are slow to draw
            colours = dict(state.colours) if state.assignment else _palette(classes)
            names = names if state.assignment else {}
        image = self.file_image
        interval = image.frame_interval if len(stack) > 1 else None
        return Labels(stack, self.grid(state), names, colours, interval, image.sources)


def _palette(values: Sequence[int]) -> dict[int, str]:
    return {value: colour_of(value) for value in values}
