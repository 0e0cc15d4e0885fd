"""Interactive segmentation of one scan, with no window: its inputs, its results and its files."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.analysis.measure import Row, measure
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, file_digest, protect_edits, refuse_overwrite
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.result import Result
from vqseg.io.inputs import ImageLike, LabelsLike, as_image, read_if_mask_file
from vqseg.io.write import write
from vqseg.pipeline.prompts import Clicks
from vqseg.pipeline.segment import choose_preset
from vqseg.presets.models import as_model
from vqseg.viewer import advice
from vqseg.viewer.annotation import Annotation
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.engine import Engine
from vqseg.viewer.project import EXTENSION, Project, is_project, read_project, write_project
from vqseg.viewer.sources import Source, source_of
from vqseg.viewer.state import (
    State,
    colours_for,
    first_classes,
    likely_preset,
)
from vqseg.viewer.strokes import Strokes, order_of

_FRAMES_TO_JUDGE = 16  # of a loop, when looking for the next stroke


class Session(Annotation):
    """Paint strokes or assign prototypes, and read the result.

    Edits return at once; labels are computed when they are asked for.

    Parameters
    ----------
    image, preset, mask, scribbles, click, box, model, spacing, seed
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
    Mark an object, and correct it:

    >>> image = vqseg.phantoms.lesion_phantom(contrast=-9, shape=(96, 96)).image
    >>> session = Session(image, "ultrasound")
    >>> session.edit_class(2, name="lesion")
    >>> session.draw_box(2, [(24, 24), (72, 72)])
    >>> session.paint(1, [(48, 26)], width=3)
    >>> session.result.labels.array[48, [26, 48]].tolist()
    [1, 2]
    >>> session.undo()
    >>> session.redo()
    >>> session.calibrate([(0, 0), (0, 80)], millimetres=20)
    >>> [row["name"] for row in session.measurements()]
    ['background', 'lesion']
    >>> session.uncertainty().shape, len(session.suggestions(1))
    ((96, 96), 1)

    Keep the work, and its results:

    >>> session.save_labels("labels.png")
    >>> session.save_strokes("strokes.png")
    >>> session.save_model("model.vqseg")
    >>> session.save("work.vqproj")
    >>> Session.open("work.vqproj", image=image).state.names
    {1: 'background', 2: 'lesion'}

    Other prompts, classes and inputs:

    >>> session.clear()
    >>> session.draw_lasso(2, [(12, 12), (12, 84), (84, 84), (84, 12)])
    >>> session.load_strokes("strokes.png")
    >>> session.set_strokes(np.zeros((96, 96), np.uint8))
    >>> session.mark_empty()
    >>> session.remove_class(session.add_class("cyst", colour="#ff8800"))
    >>> session = Session(image).following(session).with_mask(np.tri(96)).with_model(None)
    >>> session.start_from(click=(60, 40))
    >>> session.save_report("report.html")

    Assign prototypes, in place of painting:

    >>> session.use(mode="assign")
    >>> session.assign(session.codebook.tree.children[0].prototypes, 2)
    """

    def __init__(
        self,
        image: ImageLike,
        preset: str | None = None,
        *,
        mask: LabelsLike | None = None,
        scribbles: LabelsLike | None = None,
        click: Clicks | None = None,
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
        engine = Engine(scan, inside, steps, model, seed)
        if not (preset or model):
            preset = likely_preset(scan, has_mask=mask is not None)
        presets.load(preset := choose_preset(preset, model, scan))

        strokes = Strokes(scan.grid.shape, scan.frames, order_of(scan.stack[0][0]))
        names = first_classes(preset)
        state = State(preset, names, colours_for(names, {}), strokes, spacing=steps)
        super().__init__(engine, state if model is None else state.with_model(model))
        self.start_from(scribbles, box, click)
        self._on_disk: dict[Path, str] = {}  # the project's digest, as it was read or written
        self.path: Path | None = None
        self.notes = scan.notes
        self.changed_inputs = False

    @classmethod
    def open(cls, path: PathLike, **inputs: Any) -> "Session":
        """Restore a project. It shows the labels that were saved, until the next edit.

        Parameters
        ----------
        path
            A file that ``save`` wrote.
        **inputs
            ``image``, ``mask`` and ``model`` stand in for the project's own, and may differ from
            them. Otherwise inputs that are gone or have changed are refused.

        Returns
        -------
        Session
            With the project's classes, prompts and labels, and nothing to undo.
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
        """Carry the work over into another mask. Prototypes keep their numbers.

        Parameters
        ----------
        mask
            As for ``segment``.

        Returns
        -------
        Session
            A new one, with nothing to undo.
        """
        source, inside = _read_mask(mask)
        return self._with_inputs({**self.sources, "mask": source}, inside, self.engine.given_model)

    def with_model(self, model: Model | PathLike | None) -> "Session":
        """Let the same strokes correct another model.

        Parameters
        ----------
        model
            A fitted model or its file; None for no model.

        Returns
        -------
        Session
            A new one, with nothing to undo.
        """
        return self._with_model(*((None, None) if model is None else _read_model(model)))

    def following(self, earlier: "Session") -> "Session":
        """Take over the preset, the classes and the model of the scan before.

        Parameters
        ----------
        earlier
            That scan's session.

        Returns
        -------
        Session
            The one to go on with. It takes nothing over from another kind of scan.
        """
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
        """The strokes, with 0 for unpainted voxels."""
        return self.engine.scribbles(self.state)

    @property
    def codebook(self) -> Codebook:
        """The scan's prototypes, which are annealed when they are first asked for."""
        return self.engine.codebook()

    def measurements(self, frame: int = 0) -> list[Row]:
        """Measure the labels of one frame.

        Parameters
        ----------
        frame
            Its index.

        Returns
        -------
        list of dict
            The rows of ``measure``, without intensities.
        """
        labels = self.labels
        return measure(replace(labels, stack=labels.stack[min(frame, labels.frames - 1)][None]))

    def uncertainty(self, frame: int = 0) -> np.ndarray:
        """Map the doubt about one frame's labels.

        Parameters
        ----------
        frame
            Its index.

        Returns
        -------
        numpy.ndarray
            On the grid: 0 where the label is certain, 1 where it is a toss-up.
        """
        if self.state.is_empty and self.state.mode == "paint":
            return np.zeros(self.image.grid.shape, np.float32)
        stack = self.result.probabilities.stack
        return advice.uncertainty(stack[min(frame, len(stack) - 1)])

    def suggestions(self, count: int = 8) -> list[advice.Suggestion]:
        """Find places, well apart, where the next stroke would help most.

        Parameters
        ----------
        count
            The most places to give.

        Returns
        -------
        list of Suggestion
            The best comes first.
        """
        frames, grid = self.labels.frames, self.image.grid
        places: list[advice.Suggestion] = []
        for frame in range(0, frames, -(-frames // _FRAMES_TO_JUDGE)):
            strokes = self.state.strokes[frame]
            places += advice.doubtful_places(self.uncertainty(frame), strokes, grid, frame, count)
        return sorted(places, reverse=True)[:count]

    def save(self, path: PathLike | None = None) -> None:
        """Write the project, with the labels if there are any yet.

        Parameters
        ----------
        path
            A name that ends in .vqproj; by default, the project's last. If that file has changed
            since it was read or written here, it is set aside first.
        """
        if (path := path or self.path) is None or not is_project(path):
            raise InputError(f"Found {path} as the project's name; end it in {EXTENSION}.")
        path, state = Path(path).absolute(), self.state
        if self.engine.is_ready(state):
            self.engine.keep(state)
        if path in self._on_disk:
            with protect_edits(set_aside=True, recorded=self._on_disk) as kept:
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
        """Write the labels.

        Parameters
        ----------
        path
            As for ``write``. It is never one of the inputs.
        """
        write(self.labels, self._output(path))

    def save_strokes(self, path: PathLike) -> None:
        """Write the strokes, for ``vqseg segment --scribbles``.

        Parameters
        ----------
        path
            As for ``write``. It is never one of the inputs.
        """
        write(replace(self.scribbles, sources=self.image.sources), self._output(path))

    def save_model(self, path: PathLike) -> None:
        """Write the result's model, for ``vqseg segment --model``.

        Parameters
        ----------
        path
            The model file.
        """
        self.result.model.save(self._output(path))

    def save_report(self, path: PathLike) -> None:
        """Write a page about the result, as ``write_report`` does.

        Parameters
        ----------
        path
            The HTML file.
        """
        from vqseg.analysis.report.page import write_report

        write_report(self.result, self.image, self._output(path))

    def _output(self, path: PathLike) -> PathLike:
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
        sources = {role: each for role, each in self.sources.items() if role != "model"}
        sources |= {"model": source} if source else {}
        other = self._with_inputs(sources, self.engine.mask, model)
        if model is not None:
            other.state = other.state.with_model(model)
        return other


def _read_mask(mask: LabelsLike) -> tuple[Source, LabelsLike]:
    read = read_if_mask_file(mask)
    return source_of(mask, read.sources if isinstance(read, Labels) else []), read


def _read_model(model: Model | PathLike) -> tuple[Source, Model]:
    checked = as_model(model)
    return source_of(model, [] if isinstance(model, Model) else [Path(model)]), checked


def _sort_of(image: Image) -> tuple[object, ...]:
    channels = 1 if image.colour else image.channels
    return likely_preset(image, has_mask=False), image.grid.squeezed().ndim, channels
