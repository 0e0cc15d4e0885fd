"""Where a case's results lie in a study's output, and what they are called."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from vqseg.core.image import Image, Labels
from vqseg.core.result import Result

TABLE, VOLUMES, REVIEW, BEATS = "measurements.csv", "volumes.csv", "review.csv", "beats.csv"
PAGE = "index.html"
STUDY_FILES = (TABLE, VOLUMES, REVIEW, BEATS, PAGE)

Files = dict[str, Labels | Image | bytes]

_PARTIAL = re.compile(r"\.partial-\w+?-(.+)")


@dataclass(frozen=True)
class Place:
    """A folder of the case's own.

    Attributes
    ----------
    maps
        Those that may be written beside the labels.
    """

    folder: Path
    maps: tuple[str, ...] = ()

    @property
    def record(self) -> Path:
        return self.folder / "result.json"

    @property
    def thumbnail(self) -> Path:
        return self.folder / "thumbnail.jpg"

    def files(self, result: Result, mask: Labels | None, extension: str) -> Files:
        """What to write, by name. The labels come first."""
        maps = {o.name: result.map(o.name) for o in result.outputs if o.bids}
        named = {"labels": result.labels, **maps, "mask": mask}
        return {name + extension: item for name, item in named.items() if item is not None}

    def may_write(self, name: str) -> bool:
        """Whether a file of this name, or whose name ends like this, could be a result."""
        stems = (f"{stem}." for stem in ("labels", *self.maps))
        return name.startswith((self.record.name, self.thumbnail.name, *stems))


def remove_partial_files(output: Path, places: Iterable[Place]) -> None:
    """Clear away what a killed run or worker was writing. No worker may be at work."""
    owners = [(output, lambda name: name.startswith((*STUDY_FILES, ".vqseg-")))]
    for folder, is_ours in [*owners, *((place.folder, place.may_write) for place in places)]:
        for path in folder.glob(".partial-*"):
            if (found := _PARTIAL.fullmatch(path.name)) and is_ours(found[1]):
                path.unlink(missing_ok=True)
