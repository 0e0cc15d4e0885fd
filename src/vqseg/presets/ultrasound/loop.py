"""All the objects of a loop: followed from the first strokes, and corrected by later ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.image import Image
from vqseg.kernels.contours import distance_to
from vqseg.presets.ultrasound.outline import Objects, Scene
from vqseg.presets.ultrasound.roles import Roles, Strokes, encloses
from vqseg.presets.ultrasound.track import Track
from vqseg.presets.ultrasound.volume import outline

Tracks = dict[int, list[Track]]  # by class

_OVERRULED = 6  # cells around a new stroke in which carried strokes of the other kind give way


@dataclass(eq=False)
class Loop:
    """``strokes`` are by frame. ``lost`` gathers the frames in which an object was not found."""

    image: Image
    strokes: Mapping[int, Strokes]
    roles: Roles
    stages: Sequence[GRBF]
    lost: set[int] = field(default_factory=set)

    def frames(self) -> Iterator[tuple[int, Objects]]:
        """Forwards from the first frame with an object's strokes, and then backwards from it."""
        first = min(f for f, own in self.strokes.items() if set(own) != {self.roles.background})
        yield from self._run(range(first, self.image.frames))
        if first:
            yield from self._run(range(first, -1, -1))

    def _run(self, frames: range) -> Iterator[tuple[int, Objects]]:
        tracks: Tracks = {}
        for frame in frames:
            grey = self.image.grey(frame)
            for track in (track for own in tracks.values() for track in own):
                track.follow(grey)
            if frame in self.strokes:
                values = {*tracks, *self.strokes[frame]} - {self.roles.background}
                tracks = {
                    v: self._corrected(v, tracks.get(v, []), grey, frame) for v in sorted(values)
                }
            if any(track.is_lost for own in tracks.values() for track in own):
                self.lost.add(frame)
            yield frame, {value: [track.estimate for track in own] for value, own in tracks.items()}

    def _corrected(
        self, value: int, tracks: list[Track], grey: np.ndarray, frame: int
    ) -> list[Track]:
        """Outline a class anew, from this frame's strokes and those that were carried to it."""
        drawn = self.roles.scene(value, grey, np.array(self.image.grid.steps), self.strokes[frame])
        untouched, inside, outside = [], [drawn.inside], [drawn.outside]
        for track in tracks:
            window = track.estimate.window
            new_inside, new_outside = window.mark(drawn.inside), window.mark(drawn.outside)
            is_restated = new_inside.any() and encloses(drawn.outside, drawn.inside, drawn.spacing)
            if is_restated or (track.is_lost and drawn.inside.size):
                continue
            if not (new_inside.any() or new_outside.any()):
                untouched.append(track)
                continue
            kept_inside = track.seeds[0] & (distance_to(new_outside, _OVERRULED) == _OVERRULED)
            kept_outside = track.seeds[1] & (distance_to(new_inside, _OVERRULED) == _OVERRULED)
            if 4 * kept_inside.sum() > track.seeds[0].sum():  # or else it was struck out
                inside.append(window.voxels_of(kept_inside))
                outside.append(window.voxels_of(kept_outside))
        scene: Scene = replace(drawn, inside=np.hstack(inside), outside=np.hstack(outside))
        found = outline(scene, self.stages) if scene.inside.size else []
        return untouched + [Track(scene, estimate, self.stages[-1]) for estimate in found]
