"""A batch run's settings, where a case's results lie, and the record of what they were made from.

The record is written last, so a case without one is not done.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vqseg import presets
from vqseg.analysis.report.privacy import shorten_paths
from vqseg.core.files import Manifest, discard, file_digest, is_ours, rename_aside, write_bytes
from vqseg.core.model import Model
from vqseg.core.outputs import OUTPUTS
from vqseg.core.version import build_version
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case, folder_name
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
    """Digest a file. ``stamp`` is only part of the cache's key."""
    return file_digest(path)


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass
class Job:
    """What is done to every case, and where the results go. See ``batch``.

    Attributes
    ----------
    requested
        The groups of slow maps, as for ``Result.request``.
    source_folder
        The data set's folder, or the table's.
    settings
        A digest of all but the inputs that could change a result.
    """

    output: Path
    preset: str | None
    model: Model | None = None
    classes: int | None = None
    spacing: list[float] | None = None
    seed: int = 0
    save_mask: bool = False
    object_class: int | None = None
    requested: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    ventricle: bool = False
    source_folder: Path | None = None
    settings: str = field(init=False)

    def __post_init__(self) -> None:
        self.settings = digest(
            build_version(), self.preset, self.model and _describe_model(self.model), self.classes,
            self.spacing, self.seed, self.save_mask, self.object_class, self.requested,
            self.features, self.ventricle,
        )  # fmt: skip

    def place(self, case: Case) -> Place:
        if isinstance(case, BidsCase):
            return Place(self.output / case.folder, case.name)
        maps = ["mask"] if self.save_mask else []
        if self.preset and presets.abilities(self.preset).own_classes:
            maps += [name for name, output in OUTPUTS.items() if output.bids and name != "mask"]
        return Place(self.output / folder_name(case), maps=tuple(maps))

    def shorten_paths(self, message: str) -> str:
        return shorten_paths(message, self.output, self.source_folder)

    def find_current_record(self, case: Case) -> Record | None:
        """Give the case's record, if the files' sizes and times alone show that it still holds."""
        place = self.place(case)
        record = Record.load(place)
        if record is None or record.settings != self.settings:
            return None
        try:
            stamp = record.stamp_files(stamp_inputs(case), place)
        except OSError:
            return None
        return record if stamp == record.stamp else None


def _describe_model(model: Model) -> list[Any]:
    arrays = {k: hashlib.sha256(v.tobytes()).hexdigest() for k, v in model.arrays.items()}
    names = {str(value): name for value, name in model.class_names.items()}
    classes = list(map(int, model.classes))
    return [model.kind, model.features, arrays, dict(model.settings), names, classes]
