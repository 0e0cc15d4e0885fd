"""Keep a session's labels up to date in the background, for a window to show."""

import copy
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vqseg.analysis.beats import area_curves
from vqseg.analysis.measure import Row
from vqseg.analysis.quality import alarms
from vqseg.analysis.ventricle import ApicalView, Ventricle, trace_view, ventricle
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack
from vqseg.core.image import Image, Labels
from vqseg.viewer.codebook import Codebook
from vqseg.viewer.edits import Plane
from vqseg.viewer.session import Session
from vqseg.viewer.suggestions import Suggestion

_log = logging.getLogger(__name__)
UNCERTAINTY = "uncertainty"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The latest results of the background work.

    Attributes
    ----------
    labels
        While ``busy``, only the visible slice may be new. Values with a colour are to be drawn.
    busy
        What the labels are waiting for, in words; empty once they are whole.
    error
        Why there are no labels.
    alarms
        The checks that are past their limit, in words.
    maps
        The names of the result's maps.
    map
        The one of them that was asked for.
    apical_view, beats
        The ventricle in each frame, if it was asked for; and its beats, or why there are none.
    """

    labels: Labels
    busy: str = ""
    error: str = ""
    notes: tuple[str, ...] = ()
    alarms: tuple[str, ...] = ()
    maps: tuple[str, ...] = ()
    map: Image | Labels | None = None
    apical_view: ApicalView | None = None
    beats: Ventricle | str = ""
    codebook: Codebook | None = None
    measurements: list[Row] | None = None
    registered: Stack | None = None  # to show in place of the scan's own channels
    areas: dict[int, np.ndarray] | None = None  # of each class in each frame of a cine loop
    uncertainty: np.ndarray | None = None  # of the frame that was visible
    places: list[Suggestion] | None = None  # for the next stroke, once asked for


@dataclass(frozen=True, eq=False)
class _Request:
    session: Session  # a copy, which later edits leave alone
    generation: int  # rises whenever the labels must be computed again
    frame: int
    plane: Plane | None
    overlay: str  # UNCERTAINTY, a map's name, or nothing
    cavity: int  # the class to measure as a ventricle, or 0


class _Outdated(BaseException):
    """Ends work that a newer request has made useless."""


class Live:
    """Two workers, so that the visible slice never queues behind the rest of an earlier edit.

    ``notify`` is called, from any thread, whenever ``snapshot`` has changed.
    """

    def __init__(self, session: Session, notify: Callable[[], None]) -> None:
        self.session, self._notify = session, notify
        self._blank = Labels(session.state.strokes.clear(), session.image.grid)
        self.snapshot = Snapshot(self._blank)
        self._whole: Stack = self._blank.stack  # the last labels that were no preview
        self._wanted: _Request | None = None
        self._measured: object = None  # the generation and spacing of ``areas``
        self._mapped: object = None  # the generation and name of ``map``
        self._traced: object = None  # the generation, spacing and class of ``apical_view``
        self._generation = 0
        self._lock = threading.Lock()
        self._quick, self._slow = (ThreadPoolExecutor(1, "vqseg-viewer") for _ in range(2))

    def update(
        self, frame: int = 0, plane: Plane | None = None, overlay: str = "", cavity: int = 0
    ) -> None:
        """Catch up with the session, starting with this frame or slice. Returns at once."""
        session, earlier = copy.copy(self.session), self._wanted
        is_new = earlier is None or earlier.session.state.cache_key != session.state.cache_key
        with self._lock:
            if is_new:
                self._generation += 1
            request = _Request(session, self._generation, frame, plane, overlay, cavity)
            self._wanted = request
        if is_new:
            self._publish(request, busy="Segmenting", error="", places=None)
        if session.state.mode == "assign" and self.snapshot.codebook:
            self._begin(request, is_new)  # a table look-up, quicker than one more repaint
        else:
            self._quick.submit(self._begin, request, is_new)

    def suggest(self) -> None:
        """Find ``places`` for the latest update."""

        def find(request: _Request) -> None:
            self._publish(request, places=request.session.suggestions())

        if self._wanted:
            self._slow.submit(self._attempt, find, self._wanted)

    def run(self, job: Callable[[Session], Any]) -> Future[Any]:
        """Do something slow, such as saving a report, on the session as it is now."""
        return self._slow.submit(job, copy.copy(self.session))

    def wait(self) -> None:
        """Wait until all that was asked for so far is done."""
        for worker in (self._quick, self._slow):
            worker.submit(lambda: None).result()

    def close(self) -> None:
        """Stop segmenting. Jobs from ``run`` still finish, so no file is left unwritten."""
        with self._lock:
            self._generation += 1
        for worker in (self._quick, self._slow):
            worker.shutdown(wait=False)

    def _begin(self, request: _Request, is_new: bool) -> None:
        if is_new:
            self._attempt(self._compute_visible, request)
        with suppress(RuntimeError):  # closed meanwhile
            self._slow.submit(self._attempt, self._compute_rest, request)

    def _compute_visible(self, request: _Request) -> None:
        engine, state = request.session.engine, request.session.state
        if (registered := engine.registered_channels(state)) is not self.snapshot.registered:
            self._publish(request, registered=registered)
        if not engine.can_label(state):
            return self._clear(request, "")
        # A volume keeps earlier previews. A loop's would pile up, each reading through the last.
        old = self.snapshot.labels.stack
        old = self._whole if isinstance(old, LazyStack) else old
        if labels := engine.preview(state, request.frame, request.plane, old):
            codebook = engine.codebook() if state.mode == "assign" else self.snapshot.codebook
            self._publish(request, labels=labels, codebook=codebook)
        elif engine.is_single_slice:
            self._compute_labels(request)

    def _compute_rest(self, request: _Request) -> None:
        session = request.session
        if self.snapshot.error or not session.engine.can_label(session.state):
            return
        self._compute_labels(request)
        if request is self._wanted and request.overlay == UNCERTAINTY:
            self._publish(request, uncertainty=session.uncertainty(request.frame))
        if request is self._wanted:
            self._publish(request, measurements=session.measurements(request.frame))
        measured = request.generation, session.state.spacing
        if self.snapshot.labels.frames > 1 and self._measured != measured:
            self._publish(request, areas=area_curves(session.labels))
            self._measured = measured
        traced = request.generation, session.state.spacing, request.cavity
        if self._traced != traced:
            self._publish(request, **_measure_ventricle(session, request.cavity))
            self._traced = traced
        mapped = request.generation, request.overlay
        if request.overlay in self.snapshot.maps and self._mapped != mapped:
            self._publish(request, busy=f"Computing the {request.overlay}", map=None)
            self._publish(request, busy="", map=session.result.map(request.overlay))
            self._mapped = mapped

    def _compute_labels(self, request: _Request) -> None:
        session = request.session
        labels, outcome = session.labels, session.engine.outcome(session.state)
        warnings = {"notes": outcome.notes, "alarms": tuple(alarms(outcome.checks))}
        self._publish(request, labels=labels, busy="", maps=tuple(outcome.maps), **warnings)
        self._whole = labels.stack

    def _clear(self, request: _Request, error: str) -> None:
        kept = {"codebook": self.snapshot.codebook, "registered": self.snapshot.registered}
        self._publish(request, **vars(Snapshot(self._blank, error=error)) | kept)
        self._whole = self._blank.stack

    def _attempt(self, step: Callable[[_Request], None], request: _Request) -> None:
        with suppress(_Outdated), progress.listening(partial(self._report, request)):
            try:
                self._require_current(request)
                step(request)
            except Exception as error:
                self._clear(request, describe_error(error))

    def _report(self, request: _Request, what: str, done: int, total: int | None) -> None:
        self._require_current(request)
        if self.snapshot.busy:
            self._publish(request, busy=f"{what}: {done} of {total}" if total else what)

    def _publish(self, request: _Request, **changes: Any) -> None:
        with self._lock:
            self._require_current(request)
            self.snapshot = replace(self.snapshot, **changes)
        self._notify()

    def _require_current(self, request: _Request) -> None:
        if request.generation != self._generation:
            raise _Outdated


def _measure_ventricle(session: Session, cavity: int) -> dict[str, Any]:
    """Compute a snapshot's ``apical_view`` and ``beats``. A cavity with no beat is still traced."""
    view, beats = None, ""
    if cavity:
        try:
            found = ventricle(session.labels, value=cavity)
            return {"apical_view": found.views[0], "beats": found}
        except InputError as error:
            beats = str(error).replace(session.labels.name, "The loop")
        with suppress(InputError):
            view = trace_view(session.labels, cavity)
    return {"apical_view": view, "beats": beats}


def describe_error(error: BaseException) -> str:
    """Word an error for the window. An unexpected one also leaves its traceback in the log."""
    if isinstance(error, InputError):
        return str(error)
    _log.error("Unexpected error", exc_info=error)
    return f"Unexpected error: {error!r}. Your strokes are safe; the terminal has the details."
