"""Show the networks an image the way that they learned it, however its file stores the axes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vqseg.core.frames import Stack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.prompts import map_corners
from vqseg.presets.contract import Outcome, Task

_OPPOSITE = dict(zip("RASLPI", "LPIRAS", strict=True))


@dataclass(frozen=True)
class Orientation:
    """A transposition of the axes of space, after which the axes ``flips`` are reversed."""

    axes: tuple[int, ...]
    flips: tuple[int, ...] = ()

    @classmethod
    def rows_first(cls, grid: Grid) -> "Orientation":
        """Order the axes as slices, rows and columns. NIfTI and NRRD store them in reverse."""
        return cls(tuple(range(grid.ndim))[:: -1 if grid.order == "xyz" else 1])

    @classmethod
    def between(cls, codes: str, target: str) -> "Orientation | None":
        """Turn axes with these ``axis_codes`` into the target's, if they span the same space."""
        axes = [max(codes.find(code), codes.find(_OPPOSITE[code])) for code in target]
        flips = [axis for axis, code in enumerate(target) if code not in codes]
        return cls(tuple(axes), tuple(flips)) if codes and min(axes, default=-1) >= 0 else None

    def with_first(self, axis: int) -> "Orientation":
        """Move one of the source's axes to the front, and reverse none."""
        return Orientation((axis, *(other for other in self.axes if other != axis)))

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Reorient an array's last axes."""
        lead = array.ndim - len(self.axes)
        moved = array.transpose(*range(lead), *(lead + axis for axis in self.axes))
        return np.flip(moved, tuple(lead + axis for axis in self.flips))

    def inverse(self) -> "Orientation":
        axes = np.argsort(self.axes).tolist()
        return Orientation(tuple(axes), tuple(self.axes[axis] for axis in self.flips))

    def run(self, job: Callable[[Task], Outcome], task: Task) -> Outcome:
        """Do a job on the reoriented task, and bring its outcome back."""
        if not self.flips and list(self.axes) == sorted(self.axes):
            return job(task)
        outcome, restore = job(self._apply_to_task(task)), self.inverse().apply

        def restore_map(compute: Callable[[], Stack]) -> Stack:
            return map_frames(restore, compute())

        maps = {name: partial(restore_map, compute) for name, compute in outcome.maps.items()}
        return replace(
            outcome,
            labels=map_frames(restore, outcome.labels),
            maps=maps,
            alternatives=lambda: [map_frames(restore, own) for own in outcome.alternatives()],
        )

    def _apply_to_task(self, task: Task) -> Task:
        image, moved = task.image, task.image.grid.transposed(self.axes)
        grid = Grid(moved.shape).with_spacing(moved.steps) if moved.spacing else Grid(moved.shape)
        is_flipped = np.isin(range(grid.ndim), self.flips)

        def move(corners: np.ndarray) -> np.ndarray:
            corners = corners[:, self.axes]
            return np.where(is_flipped, np.subtract(grid.shape, 1) - corners, corners)

        task = task.with_scribbles({n: self.apply(frame) for n, frame in task.scribbles.items()})
        return replace(
            task,
            image=replace(image, stack=map_frames(self.apply, image.stack), grid=grid),
            mask=None if task.mask is None else self.apply(task.mask),
            prompts=map_corners(task.prompts, move),
            cache=task.cached(repr(self), dict),
        )


def axis_codes(grid: Grid) -> str:
    """Name the patient's direction in which each axis of a volume runs, such as "RAS".

    It is empty if the header does not say, or if the axes are too oblique to be told apart.
    """
    if grid.ndim != 3 or grid.affine is None or not grid.oriented:
        return ""
    directions = grid.affine[:3, :3]
    nearest = abs(directions).argmax(axis=0).tolist()
    if len(set(nearest)) < 3:
        return ""
    return "".join(("RAS" if directions[n, i] > 0 else "LPI")[n] for i, n in enumerate(nearest))


def coarsest_axis(grid: Grid) -> int | None:
    """Find the axis across a volume's thick slices; None if no one axis is the coarsest."""
    steps = np.round(np.divide(grid.steps, max(grid.steps)), 1)
    return int(steps.argmax()) if np.count_nonzero(steps == 1) == 1 else None
