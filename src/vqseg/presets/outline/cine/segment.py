"""Objects in a loop: outlined on key frames, and followed both ways from each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from vqseg.core import progress
from vqseg.core.frames import LazyStack, Stack
from vqseg.core.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.outline.cine.key_frames import KeyFrames
from vqseg.presets.outline.cine.track import Outline, Track, to_logits
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.marks import Marks
from vqseg.presets.outline.roles import Roles

_ERROR = 0.15  # 1 − Dice in a frame that does not correlate with its key frame
_MOST_STRETCHES = 6  # of lost frames, that a note lists


def segment_loop(task: Task, model: Model, marks: Mapping[int, Marks], roles: Roles) -> Outcome:
    """Outline the prompted objects in every frame. Frames are drawn when they are read."""
    keys = KeyFrames(task, model, marks, roles)
    tracks, frames = _follow_keys(keys), task.image.frames
    blend, compositor = _Blend(tracks, keys.finished), replace(keys.compositor, nested=())

    def paint_frames(paint: Callable[[Objects], np.ndarray]) -> Stack:
        return LazyStack(frames, lambda frame: paint(to_logits(blend.outlines(frame))))

    lost = [blend.lost(frame) for frame in range(frames)]
    doubts = [0.5 if lost[frame] else blend.doubt(frame) for frame in range(frames)]
    return Outcome(
        paint_frames(compositor.labels),
        compositor.classes,
        model,
        {"probabilities": lambda: paint_frames(compositor.probabilities)},
        notes=tuple(_describe_loss(value, lost) for value in sorted(set().union(*lost))),
        checks={"doubt": float(min(keys.doubt + np.mean(doubts), 1))},
        background=compositor.background,
    )


def _follow_keys(keys: KeyFrames) -> list[Track]:
    """Follow from each key frame to the next one, or to the loop's end, in both directions.

    Strokes that the outline already obeys make no key frame, as they would only fix its error.
    """
    image, tracks = keys.task.image, list[Track]()

    def follow(key: int, end: int, stops_at_correction: bool = False) -> int:
        """Follow one way, and return the last frame: ``end``, or one that became a key frame."""
        track = keys.start_track(key, 1 if end >= key else -1)
        tracks.append(track)
        for frame in range(key + track.direction, end + track.direction, track.direction):
            progress.announce("Following", frame, image.frames)
            track.advance(image.grey(frame))
            if stops_at_correction and keys.correct(frame, track):
                break
        return track.end

    # Forwards from the first key frame. Each correction on the way becomes the next key frame.
    key = keys.first
    while key < image.frames - 1:
        key = follow(key, image.frames - 1, stops_at_correction=True)
    # Backwards between key frames, which brings objects that were marked later to earlier frames.
    order = sorted(keys.labels)
    for later, earlier in pairwise(reversed(order)):
        follow(later, earlier)
        keys.adopt(earlier, tracks[-1])
    key = keys.first
    if key == 0 and len(order) > 1:
        follow(0, 0)  # so that it shows what it adopted
    # Backwards to the loop's start, and forwards again from each correction on the way.
    while key > 0:
        later, key = key, follow(key, 0, stops_at_correction=True)
        if key in keys.labels:
            follow(key, later)
    return tracks


@dataclass(frozen=True)
class _Blend:
    """All tracks together. ``finished`` are the key frames in which nothing was left unpainted."""

    tracks: list[Track]
    finished: frozenset[int]

    def outlines(self, frame: int) -> list[Outline]:
        sides = self._find_tracks(frame)
        if len(sides) == 1:
            return sides[0][0].outlines(frame)
        (near, _), (far, share) = sides
        outlines, others = [], far.outlines(frame)
        for outline in near.outlines(frame):
            if partner := next(filter(outline.overlaps, others), None):
                others.remove(partner)
            outlines.append(outline.blend(partner, share) if partner else outline)
        return outlines + [o for o in others if self._fills_in(far, near, o.value, frame)]

    def lost(self, frame: int) -> set[int]:
        """Find the classes of which an object is missing."""
        (near, _), *rest = self._find_tracks(frame)
        lost = set(near.lost(frame))
        for far, _ in rest:
            lost = {value for value in lost if not far.count(value) or value in far.lost(frame)}
            lost |= {v for v in far.lost(frame) if self._fills_in(far, near, v, frame)}
        return lost

    def doubt(self, frame: int) -> float:
        """Estimate the Dice error that following adds, from the likeness to the key frames."""
        sides = self._find_tracks(frame)
        return _ERROR * sum(share * (1 - track.similarity(frame)) for track, share in sides)

    def _find_tracks(self, frame: int) -> list[tuple[Track, float]]:
        """Find the one or two tracks that reach a frame, the nearer first, with their shares."""
        tracks = sorted(
            (track for track in self.tracks if track.covers(frame)),
            key=lambda track: abs(frame - track.key),
        )
        if tracks[0].key == frame:  # the track that was made last knows of most objects
            return [([track for track in tracks if track.key == frame][-1], 1)]
        gaps = [abs(frame - track.key) for track in tracks]
        return [(track, gap / sum(gaps)) for track, gap in zip(tracks, gaps[::-1], strict=True)]

    def _fills_in(self, far: Track, near: Track, value: int, frame: int) -> bool:
        """Tell whether the nearer track lost an object of a class, or was not yet told of it."""
        is_new = far.direction < 0 and far.count(value) > near.count(value)
        return value in near.lost(frame) or (is_new and near.key not in self.finished)


def _describe_loss(value: int, lost: list[set[int]]) -> str:
    by_state = groupby(range(len(lost)), lambda frame: value in lost[frame])
    stretches = [list(frames) for is_lost, frames in by_state if is_lost]
    named = [f"{s[0]} to {s[-1]}" if len(s) > 1 else str(s[0]) for s in stretches]
    count = sum(map(len, stretches))
    noun = "frames" if count > 1 else "frame"
    rest = ", and later" if len(named) > _MOST_STRETCHES else ""
    return (
        f"An object of class {value} is lost or out of the image in {noun} "
        f"{', '.join(named[:_MOST_STRETCHES])}{rest} ({count} of {len(lost)}), and has no outline "
        "there. If you can see it in one of them, draw on it."
    )
