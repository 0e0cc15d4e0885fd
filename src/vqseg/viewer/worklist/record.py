"""What a worklist remembers beside its projects: one JSON document."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.core.files import atomic_write
from vqseg.viewer.project import DAMAGE, classes_fields, read_classes
from vqseg.viewer.state import background_in, colours_for, first_classes

EXTENSION = ".vqwork"  # of the folder
FILE = "worklist.json"
FORMAT = "vqseg-worklist"
FORMAT_VERSION = 1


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
        """Whether a person stands for its labels. Only such cases are trained on."""
        return self in (Status.ACCEPTED, Status.NO_OBJECT, Status.GIVEN)


@dataclass
class Entry:
    """One case.

    Attributes
    ----------
    status
        What the user has made of it; None while it has no project.
    classes
        Those that its work or its given labels use.
    spacing
        From a drawn length.
    checks
        Those of the present model's proposal, once it has been made.
    """

    status: Status | None = None
    classes: list[int] | None = None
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
    """

    source: str
    preset: str
    names: dict[int, str]
    colours: dict[int, str]
    spacing: list[float] | None = None
    seed: int = 0
    model: str | None = None
    current: str | None = None
    tool: str = "paint"
    brush: int | None = None
    cases: dict[str, Entry] = field(default_factory=dict)

    def classes_in_use(self, without: str | None = None) -> set[int]:
        """Those of all cases, or of all but one."""
        entries = self.cases.items()
        return {
            value for name, entry in entries if name != without for value in entry.classes or ()
        }

    def add_classes(self, names: Mapping[int, str], meant: set[int]) -> None:
        """Before any work they replace the classes. Later, they only add the ``meant`` values."""
        if self.classes_in_use() or self.names != first_classes(self.preset):
            rest = background_in(self.names)
            if rest in meant and rest != background_in(names):
                raise InputError(
                    f"The value {rest} is the background in the work so far, but an object in the "
                    "new labels or model. Renumber them, or start in another folder, with -o."
                )
            names = {**{v: names[v] for v in meant & names.keys()}, **self.names}
        self.names = dict(sorted(names.items()))
        self.colours = colours_for(self.names, self.colours)

    def save(self, folder: Path) -> None:
        fields = {k: v for k, v in vars(self).items() if k not in ("names", "colours", "cases")}
        document = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            **fields,
            "classes": classes_fields(self.names, self.colours),
            "cases": {
                name: {key: value for key, value in vars(entry).items() if value is not None}
                for name, entry in self.cases.items()
            },
        }
        with atomic_write(folder / FILE) as temporary:
            temporary.write_text(json.dumps(document))


def read_record(folder: Path) -> Record | None:
    """None if the work has not begun."""
    if not (path := folder / FILE).exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        if document.pop("format") != FORMAT:
            raise ValueError("its format is another")
        if (version := document.pop("version")) <= FORMAT_VERSION:
            return _record(document)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged ({error!r:.200}). Move it away: the cases' strokes are in other "
            "files, and you will only have to accept their labels again."
        ) from error
    raise InputError(
        f"{path} has worklist format {version}; this vqseg reads up to {FORMAT_VERSION}. "
        "Upgrade vqseg."
    )


def _record(document: dict[str, Any]) -> Record:
    names, colours = read_classes(document.pop("classes"))
    cases = {name: Entry(**fields) for name, fields in document.pop("cases").items()}
    for entry in cases.values():
        entry.status = entry.status and Status(entry.status)
    presets.abilities(document["preset"])
    return Record(**document, names=names, colours=colours, cases=cases)
