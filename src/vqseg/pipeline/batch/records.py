"""The record that says what a case's result was made from.

The record is written last, so a case without one is not done.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from vqseg.core.files import atomic_write, file_digest, rename_aside
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case
from vqseg.io.formats import split_series
from vqseg.io.read import stored_files
from vqseg.pipeline.batch.layout import Place

Rows = list[dict[str, Any]]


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
    volumes
        The case's row in the table of volumes, if it has one.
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

    @classmethod
    def load(cls, place: Place) -> "Record | None":
        """The case's record, if it has one."""
        try:
            record = cls(**json.loads(place.record.read_bytes()))
            if any(Path(name).name != name for name in record.digests):
                return None
        except (OSError, TypeError, ValueError):
            return None
        if not record.others:  # 0.1.0 wrote a thumbnail too, but kept no digest of it
            with suppress(OSError):
                return replace(record, others={place.thumbnail.name: file_digest(place.thumbnail)})
        return record

    @property
    def digests(self) -> dict[str, str]:
        return {self.label_file: self.labels} | self.others

    def unchanged(self, folder: Path) -> list[str]:
        """The results that are still as they were written."""
        present = {name: sha for name, sha in self.digests.items() if (folder / name).is_file()}
        return [name for name, sha in present.items() if file_digest(folder / name) == sha]

    def whole_stamp(self, inputs: str, folder: Path) -> str:
        return digest(inputs, [_stamp(folder / name) for name in self.digests])

    def save(self, place: Place) -> None:
        with atomic_write(place.record) as temporary:
            temporary.write_text(json.dumps(asdict(self)), encoding="utf-8")

    def retire(self, place: Place) -> list[Path]:
        """Keep the labels, and any result that was edited, under names that mark them as old."""
        folder = place.folder
        unchanged, kept = self.unchanged(folder), []
        place.record.unlink()
        for name in self.digests:
            if name in unchanged and name != self.label_file:
                (folder / name).unlink()
            elif (folder / name).exists():
                prefix = "outdated" if name in unchanged else "edited"
                kept.append(rename_aside(folder / name, prefix))
        return kept


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def input_stamp(case: Case) -> str:
    """Changes whenever an input is touched, or another is named."""
    files = [list(map(_stamp, stored_files(path))) for path in case.files]
    return digest(repr(case), files)


def input_digest(case: Case) -> str:
    """Changes with the inputs' contents and roles, but not when they are moved or copied."""
    contents = [
        (split_series(path)[1], list(map(file_digest, stored_files(path)))) for path in case.files
    ]
    roles = [path is not None for path in (case.mask, case.scribbles, case.labels)]
    names = case.sources if isinstance(case, BidsCase) else []  # its sidecars list them
    geometry = case.spacing, case.pixel_size, case.box, *(case.click or ())
    return digest(contents, roles, case.channel_names, names, geometry)


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
