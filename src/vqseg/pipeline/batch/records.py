"""Where a case's results lie, and the record of what they were made from.

The record is written last, so a case without one is not done.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vqseg.core.files import Manifest, discard, file_digest, is_ours, rename_aside, write_bytes
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case
from vqseg.io.formats import split_series
from vqseg.io.read import stored_files

Rows = list[dict[str, Any]]

# What can follow a case's name in the name of one of its BIDS derivatives.
_DERIVED = ("space-", "from-", "seg-", "label-", "desc-", "dseg.", "record.", "thumbnail.")


@dataclass(frozen=True)
class Place:
    """The folder of a case's results.

    Attributes
    ----------
    prefix
        In a BIDS session's folder, which its scans share: the start of the case's file names.
    maps
        In a folder of the case's own: the maps that may be written beside the labels.
    """

    folder: Path
    prefix: str = ""
    maps: tuple[str, ...] = ()

    @property
    def record(self) -> Path:
        """Hidden among BIDS derivatives, like the thumbnail, as BIDS has no name for it."""
        return self.folder / (f".{self.prefix}_record.json" if self.prefix else "result.json")

    @property
    def thumbnail(self) -> Path:
        return self.folder / (f".{self.prefix}_thumbnail.jpg" if self.prefix else "thumbnail.jpg")

    def may_write(self, name: str) -> bool:
        """Whether a file of this name could be one of the case's results."""
        if self.prefix:
            starts = [f"{self.prefix}_{part}".casefold() for part in _DERIVED]
            return name.removeprefix(".").casefold().startswith(tuple(starts))
        stems = (f"{stem}." for stem in ("labels", *self.maps))
        return name.startswith((self.record.name, self.thumbnail.name, *stems))


@dataclass(frozen=True)
class Record:
    """A finished case.

    Attributes
    ----------
    settings, inputs, labels
        Digests of the settings with the model, of the inputs' bytes, and of the label file's.
    stamp
        A digest of all those files' sizes and times. While it holds, nobody need read them.
    others
        The digests of the case's other results, by name.
    kept
        The names under which files that were in this result's way were set aside.
    rows, beats, ventricle, volumes
        The case's part of each table.
    requested
        As in ``Result``.
    template_masks
        The file of each mask that lies in a template's space, by the map's name.
    """

    settings: str
    inputs: str
    labels: str
    stamp: str
    label_file: str
    rows: Rows
    notes: list[str]
    others: dict[str, str] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    beats: Rows = field(default_factory=list)
    checks: dict[str, float] = field(default_factory=dict)
    background: int | None = None
    volumes: dict[str, float] = field(default_factory=dict)
    ventricle: Rows = field(default_factory=list)
    requested: list[str] = field(default_factory=list)
    template_masks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, place: Place) -> "Record | None":
        """Read the case's record, if it has one."""
        try:
            record = cls(**json.loads(place.record.read_bytes()))
            names = (record.label_file, *record.others, *record.template_masks.values())
            if any(Path(name).name != name for name in names):
                return None
        except (OSError, TypeError, ValueError, AttributeError):
            return None
        if not record.others:  # 0.1.0 wrote a thumbnail too, but kept no digest of it
            with suppress(OSError):
                return replace(record, others={place.thumbnail.name: file_digest(place.thumbnail)})
        return record

    def save(self, place: Place) -> None:
        write_bytes(place.record, json.dumps(vars(self)).encode())

    def rows_without_background(self) -> Rows:
        if self.background is None:
            return self.rows
        return [row for row in self.rows if row.get("class") != self.background]

    def manifest(self, place: Place) -> Manifest:
        digests = {self.label_file: self.labels} | self.others
        return {place.folder / name: sha for name, sha in digests.items()}

    def stamp_files(self, inputs: str, place: Place) -> str:
        """Compute ``stamp`` from the inputs' stamp and the results as they are now."""
        return digest(inputs, [_stamp(path) for path in self.manifest(place)])

    def retire(self, place: Place) -> list[Path]:
        """Keep the labels, and any result that was edited, under names that mark them as old."""
        manifest, labels = self.manifest(place), place.folder / self.label_file
        place.record.unlink()
        kept = [rename_aside(labels, "outdated")] if is_ours(labels, manifest) else []
        return kept + discard(manifest, manifest)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def stamp_inputs(case: Case) -> str:
    """Digest what changes whenever an input is touched, or another is named."""
    files = [list(map(_stamp, stored_files(path))) for path in case.files]
    return digest(repr(case), files)


def digest_inputs(case: Case) -> str:
    """Digest the inputs' contents and roles, which stay when the files are moved or copied."""
    contents = [
        (split_series(path)[1], [_digest_file(file, _stamp(file)) for file in stored_files(path)])
        for path in case.files
    ]
    roles = [path is not None for path in (case.mask, case.scribbles, case.labels)]
    names = [*case.sources, case.space] if isinstance(case, BidsCase) else []  # in its derivatives
    geometry = case.spacing, case.pixel_size, case.prompts
    contrasts = case.channel_names, [contrast_in(path.name) for path in case.images]
    return digest(contents, roles, contrasts, names, geometry)


@lru_cache(maxsize=8)  # every case of a study may name the same large file of annotations
def _digest_file(path: Path, stamp: object) -> str:
    return file_digest(path)


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
