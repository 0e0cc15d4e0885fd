"""The worklist file: one JSON document with the settings, and the state of each case."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from vqseg import presets
from vqseg.compat.projects import upgrade_worklist
from vqseg.core.errors import InputError
from vqseg.core.files import write_bytes
from vqseg.core.prompts import Reading
from vqseg.viewer.project import DAMAGE, decode_classes, decode_reading, encode_classes
from vqseg.viewer.state import Classes

EXTENSION = ".vqwork"  # of the folder
FILE = "worklist.json"
FORMAT = "vqseg-worklist"
FORMAT_VERSION = 2


class Status(StrEnum):
    """How far a case has come."""

    TO_DO = "to do"
    PROPOSED = "proposed"  # the model labels it, and nobody has checked that
    STARTED = "started"  # it has strokes, and its labels are not accepted
    ACCEPTED = "accepted"
    NO_OBJECT = "no object"
    GIVEN = "given"  # it came with labels

    @property
    def is_checked(self) -> bool:
        """Whether a person has approved its labels. Only such cases are trained on."""
        return self in (Status.ACCEPTED, Status.NO_OBJECT, Status.GIVEN)


@dataclass
class Entry:
    """One case.

    Attributes
    ----------
    status
        None while it has no project.
    classes
        Those that its work or its given labels use.
    given
        The name or colour of each value in its given labels.
    spacing
        From a drawn length.
    checks
        Those of the present model's proposal, once it has been made.
    """

    status: Status | None = None
    classes: list[int] | None = None
    given: dict[int, str] | None = None
    spacing: list[float] | None = None
    checks: dict[str, float] | None = None


@dataclass
class Record:
    """A worklist's settings, and its cases in the order in which they are offered.

    Attributes
    ----------
    source
        The folder or table of cases, relative to the work's folder.
    model
        The file of the model that proposes labels, in that folder.
    calibrations
        Spacings drawn for many cases, by a description of their files' grids.
    cavity
        The class that is measured as a left ventricle, or 0.
    reading
        The reading of an ambiguous prompt that was chosen last. New cases start with its like.
    """

    source: str
    preset: str
    classes: Classes
    spacing: list[float] | None = None
    seed: int = 0
    model: str | None = None
    current: str | None = None
    tool: str = "paint"
    brush: int | None = None
    calibrations: dict[str, list[float]] = field(default_factory=dict)
    cavity: int = 0
    reading: Reading | None = None
    cases: dict[str, Entry] = field(default_factory=dict)

    def classes_in_use(self, without: str | None = None) -> set[int]:
        """Collect the classes of all cases, or of all but one."""
        entries = self.cases.items()
        return {
            value for name, entry in entries if name != without for value in entry.classes or ()
        }

    def add_classes(self, new: Classes, values: set[int]) -> None:
        """Add these ``values`` of the ``new`` classes. Before any work, take all in its place."""
        old = self.classes
        if not self.classes_in_use() and old.is_default(self.preset):
            self.classes = new
        elif old.background in values and old.background != new.background:
            raise InputError(
                f"The value {old.background} is the background in the work so far, but an object "
                "in the new labels or model. Renumber them, or start in another folder, with -o."
            )
        else:
            self.classes = old.add(values & new.names.keys(), new.names)

    def save(self, folder: Path) -> None:
        fields = {k: v for k, v in vars(self).items() if k not in ("classes", "cases")}
        document = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            **fields,
            **encode_classes(self.classes),
            "cases": {
                name: {key: value for key, value in vars(entry).items() if value is not None}
                for name, entry in self.cases.items()
            },
        }
        write_bytes(folder / FILE, json.dumps(document).encode())


def read_record(folder: Path) -> Record | None:
    """Read a folder's worklist file. Return None if the work has not begun."""
    if not (path := folder / FILE).exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document.pop("format") != FORMAT:
            raise ValueError("its format is another")
        document = upgrade_worklist(document) if document["version"] == 1 else document
        if (version := document.pop("version")) == FORMAT_VERSION:
            return _decode_record(document)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged ({error!r:.200}). Move it away: the cases' strokes are in other "
            "files, and you will only have to accept their labels again."
        ) from error
    raise InputError(
        f"{path} has worklist format {version}; this vqseg reads up to {FORMAT_VERSION}. "
        "Upgrade vqseg."
    )


def _decode_record(document: dict[str, Any]) -> Record:
    classes = decode_classes({key: document.pop(key) for key in ("classes", "background")})
    cases = {name: Entry(**fields) for name, fields in document.pop("cases").items()}
    for entry in cases.values():
        entry.status = entry.status and Status(entry.status)
        entry.given = entry.given and {int(value): text for value, text in entry.given.items()}
    presets.abilities(document["preset"])
    document["reading"] = decode_reading(document.get("reading"))
    return Record(**document, classes=classes, cases=cases)
