"""The prompts of one frame or slice, in pixels. This is also the adapter for painted scribbles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from vqseg.presets.contract import Task
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.window import Window, pixels_of

Strokes = Mapping[int, np.ndarray]  # class -> its pixels, (n, axes)
Plane = tuple[int, int]  # a slice of a volume: its axis and its index


@dataclass(frozen=True, eq=False)
class Enclosure:
    """A box or a polygon around an object.

    Attributes
    ----------
    vertices
        (n, axes). A box has two: its first voxel and its last.
    value
        The object's class. If None, it is that of the strokes inside, or else the default.
    """

    vertices: np.ndarray
    is_box: bool
    value: int | None = None

    @property
    def bounds(self) -> Window:
        return Window.around(self.vertices)

    @property
    def plane(self) -> Plane | None:
        """The slice of a volume that it is drawn on; None for a solid box."""
        flat = np.flatnonzero(self.bounds.size == 1)
        return (int(flat[0]), int(self.vertices[0, flat[0]])) if len(flat) else None

    def to_prompt(self) -> ObjectPrompt:
        return ObjectPrompt(box=self.bounds) if self.is_box else ObjectPrompt(ring=self.vertices)


@dataclass(frozen=True, eq=False)
class Marks:
    """The prompts of one frame or slice. ``strokes`` has the pixels of scribbles and of points."""

    strokes: Strokes = field(default_factory=dict)
    enclosures: tuple[Enclosure, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.strokes or self.enclosures)

    def with_strokes(self, more: Strokes) -> "Marks":
        """Add strokes to those of their classes."""
        joined = dict(self.strokes)
        for value, pixels in more.items():
            joined[value] = np.vstack([joined[value], pixels]) if value in joined else pixels
        return replace(self, strokes=dict(sorted(joined.items())))

    def without_solid_boxes(self) -> "Marks":
        return replace(self, enclosures=tuple(own for own in self.enclosures if own.plane))

    def on_slice(self, axis: int, index: int) -> "Marks":
        """Select what lies on one slice of a volume. A solid box gives its section."""
        strokes = {v: pixels_on(voxels, axis, index) for v, voxels in self.strokes.items()}
        enclosures = [
            replace(enclosure, vertices=np.delete(enclosure.vertices, axis, 1))
            for enclosure in self.enclosures
            if enclosure.plane in (None, (axis, index))
            and enclosure.bounds.low[axis] <= index < enclosure.bounds.high[axis]
        ]
        return Marks({v: pixels for v, pixels in strokes.items() if len(pixels)}, tuple(enclosures))

    def planes(self, spacing: np.ndarray) -> Iterator[Plane]:
        """List slices that between them hold all flat enclosures and all strokes."""
        voxels = np.vstack([np.empty((0, 3), int), *self.strokes.values()])
        drawn = [enclosure.plane for enclosure in self.enclosures if enclosure.plane]
        for axis, index in dict.fromkeys(drawn):
            yield axis, index
            voxels = voxels[voxels[:, axis] != index]
        while len(voxels):  # the fullest slice first; of equals, that across the coarsest axis
            counts = [np.bincount(indices) for indices in voxels.T]
            axis = max(range(3), key=lambda axis: (counts[axis].max(), spacing[axis]))
            index = int(counts[axis].argmax())
            yield axis, index
            voxels = voxels[voxels[:, axis] != index]

    def key_plane(self, spacing: np.ndarray) -> Plane:
        """Choose the slice that shows the most classes, or else the middle of a solid box."""
        if planes := list(self.planes(spacing)):
            return max(planes, key=lambda plane: len(self.on_slice(*plane).strokes))
        axis = int(spacing.argmax())
        return axis, int(self.enclosures[0].vertices[:, axis].mean())


def marks_by_frame(task: Task) -> dict[int, Marks]:
    """Sort a task's prompts by frame. Points that have no class yet are left out."""
    prompts, shape = task.prompts, task.image.grid.shape
    marks = {}
    for frame in sorted({*task.scribbles, *(prompt.frame for prompt in prompts.shapes)}):
        boxes = [
            Enclosure(np.reshape(box.bounds, (2, -1)) - [[0], [1]], True, box.value)
            for box in prompts.boxes
            if box.frame == frame
        ]
        polygons = [
            Enclosure(_extend_past_edges(np.array(polygon.vertices), shape), False, polygon.value)
            for polygon in prompts.polygons
            if polygon.frame == frame
        ]
        painted = task.scribbles.get(frame)
        marks[frame] = Marks({} if painted is None else strokes_in(painted), (*boxes, *polygons))
    for point in prompts.points:
        if point.value is not None:
            pixel = np.array([point.index])
            marks[point.frame] = marks[point.frame].with_strokes({point.value: pixel})
    return marks


def strokes_in(scribbles: np.ndarray) -> dict[int, np.ndarray]:
    """List the pixels of each painted value."""
    pixels = pixels_of(scribbles != 0)
    values = scribbles[tuple(pixels.T)]
    return {int(value): pixels[values == value] for value in np.unique(values)}


def pixels_on(voxels: np.ndarray, axis: int, index: int) -> np.ndarray:
    """Select the voxels (n, 3) of one slice, as its pixels (n, 2)."""
    return np.delete(voxels[voxels[:, axis] == index], axis, 1)


def _extend_past_edges(vertices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Move the vertices on the image's edge beyond it, as the object may go on there."""
    margin = 0.05 * np.ptp(vertices, axis=0)
    return vertices - margin * (vertices <= 0) + margin * (vertices >= np.subtract(shape, 1))
