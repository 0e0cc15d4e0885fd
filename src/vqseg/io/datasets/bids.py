"""The cases of a study, from a BIDS data set."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case
from vqseg.io.tables import column_name, is_blank, rows_from_header

DESCRIPTION = "dataset_description.json"
# The suffixes that are read, in the channels' order, and the channels' names. MP2RAGE's uniform
# image, UNIT1, stands in for a T1w.
CONTRASTS = {"T1w": "t1", "UNIT1": "t1", "T2w": "t2", "FLAIR": "flair", "PDw": "pd"}

_SUFFIXES = {s.lower(): s for s in CONTRASTS} | {name: s for s, name in reversed(CONTRASTS.items())}
_SCAN = re.compile(r"(sub-.+)_([a-z0-9]+)\.nii(\.gz)?", re.IGNORECASE)
_POINTERS = (b"/annex/objects/", b"version https://git-lfs")  # how a file's pointer starts
_MOST_NAMED = 10  # in a note

Filters = Mapping[str, Sequence[str]]  # entity, such as "ses" -> the labels to keep


@dataclass(frozen=True, kw_only=True)
class BidsCase(Case):
    """A scan of a BIDS data set, with the other contrasts of its session.

    Attributes
    ----------
    root
        The data set's folder.
    suffixes
        Those of ``images``.
    space
        A label for the scan's own space, if its name is part of another case's. Without one, its
        derivatives' sidecars would apply to that case's files too.
    problem
        Why it cannot be segmented, if the files' names show that.
    """

    root: Path
    suffixes: tuple[str, ...]
    space: str = ""
    problem: str = ""

    @property
    def sources(self) -> list[str]:
        """Its files, from the root."""
        return [path.relative_to(self.root).as_posix() for path in self.images]

    @property
    def folder(self) -> Path:
        """Where it lies, from the root."""
        return self.images[0].parent.relative_to(self.root)

    @property
    def identifiers(self) -> dict[str, str]:
        return identify_session(self.folder)

    @property
    def contrasts(self) -> list[str]:
        """As the files' suffixes name them. A T1w with the entity "ce" is contrast-enhanced."""
        pairs = zip(self.channel_names, self.images, strict=True)
        return ["t1ce" if name == "t1" and "_ce-" in path.name else name for name, path in pairs]

    def missing(self) -> str | None:
        if absent := [str(path) for path in self.images if _is_pointer(path)]:
            return (
                f"Only a link or pointer is here for {' and '.join(absent)}. Fetch the content, "
                "as with 'datalad get', 'git annex get' or 'git lfs pull'."
            )
        return self.problem or super().missing()


@dataclass(frozen=True)
class Dataset:
    """A data set's cases, and what the user should know about it as a whole.

    Attributes
    ----------
    sessions
        For each anat folder that was read, from the root: its cases' names before any filter.
    """

    root: Path
    cases: list[BidsCase]
    notes: list[str]
    sessions: dict[str, set[str]]


@dataclass(frozen=True)
class _Scan:
    path: Path
    suffix: str
    entities: dict[str, str]  # "run" -> "2"; a part of the name that is no pair has no value

    @property
    def name(self) -> str:
        """What its derivatives' names start with. They have a description of their own."""
        pairs = [pair for pair in self.entities.items() if pair[0] not in ("sub", "ses", "desc")]
        parts = ["-".join(filter(None, pair)) for pair in pairs]
        return "_".join([*_subject_and_session(self.path.parent), *parts])

    def index(self, entity: str) -> int:
        value = self.entities.get(entity, "")
        return int(value) if value.isdecimal() else 0

    def matches(self, entity: str, labels: Sequence[str]) -> bool:
        return _normalise_label(entity, self.entities.get(entity, "")) in labels


def is_dataset(folder: Path) -> bool:
    """Whether ``folder`` is a BIDS data set, or one subject of one."""
    subjects = _list_subjects(folder)
    if (folder / DESCRIPTION).exists() and any(next(s.glob("*/sub-*"), None) for s in subjects):
        return True
    anats = (anat for subject in subjects for anat in _list_anats(subject))
    return any(next(anat.glob("sub-*"), None) for anat in anats)


def read_dataset(
    folder: Path, contrasts: Sequence[str] | None = None, filters: Filters | None = None
) -> Dataset:
    """Make a case of each T1w scan; in a session that has none, of each of the next contrast.

    With ``contrasts``, such as "T1w" or "t1", every case has just those channels, in that order.
    ``filters`` keeps only some labels of the entities "sub", "ses", "run" and "acq".
    """
    from pathspec import GitIgnoreSpec

    folder, subjects = Path(os.path.abspath(folder)), _list_subjects(folder)  # noqa: PTH100
    root = subjects[0].parent if subjects else folder
    wanted = suffixes_of(contrasts) if contrasts else None
    filters = {k: [_normalise_label(k, v) for v in vs] for k, vs in (filters or {}).items() if vs}
    ignore = GitIgnoreSpec.from_lines(_read_ignore_file(root / ".bidsignore"))

    cases, sessions, empty = list[BidsCase](), dict[str, set[str]](), list[str]()
    ignored, unread = list[str](), Counter[str]()
    for subject in _keep_chosen(subjects, "sub", filters):
        anats = _list_anats(subject)
        if not anats and "ses" not in filters:
            empty.append(subject.name)
        for anat in _keep_chosen(anats, "ses", filters):
            scans = []
            for scan in _list_scans(anat):
                if ignore.match_file(scan.path.relative_to(root)):
                    ignored.append(scan.path.name)
                else:
                    scans.append(scan)
            by_suffix = _choose_echoes(scans)
            if not wanted and "T1w" in by_suffix:
                by_suffix.pop("UNIT1", None)
            unread.update({scan.suffix for scan in scans} - by_suffix.keys() - {"defacemask"})
            names = {case.name for case in _pair_scans(root, by_suffix, wanted, {})}
            sessions[anat.relative_to(root).as_posix()] = names
            if not names:
                empty.append("_".join(_subject_and_session(anat)))
            cases += [_set_space(c, names) for c in _pair_scans(root, by_suffix, wanted, filters)]

    kinds = ", ".join(wanted or CONTRASTS)
    _require_every_label(folder, cases, filters, kinds)
    if not cases:
        where = ", outside .bidsignore" if ignored else ""
        raise InputError(
            f"{folder} is a BIDS data set, but no subject's anat folder holds a NIfTI scan with "
            f"one of the suffixes {kinds}{where}. To segment other scans, list them in a table."
        )
    passed_over = {
        f"subject(s) or session(s) with none of {kinds}": empty,
        "scan(s) that .bidsignore excludes": ignored,
        "other kind(s) of anatomical scan": [] if wanted else sorted(unread),
    }
    notes = [
        f"Passed over {len(names)} {what}: {name_some(names)}."
        for what, names in passed_over.items()
        if names
    ]
    return Dataset(root, cases, notes, sessions)


def suffixes_of(contrasts: Sequence[str]) -> list[str]:
    """Give BIDS's suffixes for contrasts in any usual spelling."""
    suffixes = [_SUFFIXES.get(name.strip().lower(), "") for name in contrasts]
    if not all(suffixes) or len({CONTRASTS[suffix] for suffix in suffixes}) < len(suffixes):
        raise InputError(
            f"Found the contrasts {list(contrasts)}; expected some of {', '.join(CONTRASTS)}, "
            "each once."
        )
    return suffixes


def identify_session(anat: Path) -> dict[str, str]:
    """Give the subject and session of an anat folder, under the names of BIDS's own columns."""
    return dict(zip(("participant_id", "session_id"), _subject_and_session(anat), strict=False))


def name_some(names: Sequence[str]) -> str:
    """Join the first few names for a message."""
    return ", ".join(names[:_MOST_NAMED]) + (" and so on" if len(names) > _MOST_NAMED else "")


def read_attributes(dataset: Dataset) -> dict[str, dict[str, Any]]:
    """Give each case its subject's columns in participants.tsv, and its session's, by its name."""
    participants = _read_rows(dataset.root / "participants.tsv", "participant_id")
    attributes = {}
    for case in dataset.cases:
        subject, *session = _subject_and_session(case.folder)
        attributes[case.name] = participants.get(subject, {})
        if session:
            sessions = _read_rows(dataset.root / subject / f"{subject}_sessions.tsv", "session_id")
            attributes[case.name] = attributes[case.name] | sessions.get(session[0], {})
    return attributes


def _read_rows(path: Path, key: str) -> dict[str, dict[str, Any]]:
    """Read participants.tsv or a subject's sessions.tsv, if it exists, as rows by their ``key``."""
    if not os.path.lexists(path):
        return {}
    (_, header), *lines = rows_from_header(path, lambda names: key in names, f"a column '{key}'")
    place = list(map(column_name, header)).index(key)
    prefix, rows = "sub-" if key == "participant_id" else "ses-", dict[str, dict[str, Any]]()
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {number} has more cells than the header. Remove some.")
        if len(cells) <= place or not cells[place] or cells == header:
            continue
        name = prefix + cells[place].removeprefix(prefix)
        pairs = zip(header, cells, strict=False)
        row = {
            column: _parse_cell(cell) for column, cell in pairs if column not in ("", header[place])
        }
        if rows.setdefault(name, row) != row:
            raise InputError(
                f"{path}, row {number} repeats {name} with other values. Keep one row."
            )
    return rows


def _parse_cell(cell: str) -> Any:
    """Convert a number. Codes such as 007 or 1E3 stay text, and so does 1,200, which is unclear."""
    whole = r"-?(0|[1-9]\d{0,10})"
    if re.fullmatch(whole, cell):
        return int(cell)
    if re.fullmatch(rf"{whole}(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+|,(?!\d{{3}}$)\d+)", cell):
        return float(cell.replace(",", "."))
    return None if is_blank(cell) else cell


def _read_ignore_file(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8-sig").splitlines() if os.path.lexists(path) else []
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Fetch it, or save it as UTF-8."
        ) from error


def _normalise_label(entity: str, label: str) -> str:
    """Drop the entity from "sub-01", and the leading zeros from a run, which is a number."""
    label = str(label).strip().removeprefix(f"{entity}-")
    return str(int(label)) if entity == "run" and label.isdecimal() else label


def _keep_chosen(folders: list[Path], entity: str, filters: Filters) -> list[Path]:
    if entity not in filters:
        return folders
    names = {f"{entity}-{label}" for label in filters[entity]}
    return [path for path in folders if (path.parent if entity == "ses" else path).name in names]


def _require_every_label(folder: Path, cases: list[BidsCase], filters: Filters, kinds: str) -> None:
    """Refuse a filter's label that no case has, as it is probably misspelt."""
    names = (name for case in cases for name in (case.name, *(path.name for path in case.images)))
    pairs = {part.partition("-")[::2] for name in names for part in name.split("_")}
    found = {(entity, _normalise_label(entity, label)) for entity, label in pairs}
    if absent := [f"{k}-{v}" for k, vs in filters.items() for v in vs if (k, v) not in found]:
        raise InputError(
            f"{folder} has no scan ({kinds}) of {name_some(absent)} that passes all filters. "
            "Check the labels against the files' names."
        )


def _list_subjects(folder: Path) -> list[Path]:
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (links stay as they are)
    subjects = sorted(path for path in folder.glob("sub-*") if path.is_dir())
    return [folder] if not subjects and folder.name.startswith("sub-") else subjects


def _list_anats(subject: Path) -> list[Path]:
    return sorted(chain(subject.glob("anat"), subject.glob("ses-*/anat")))


def _subject_and_session(anat: Path) -> list[str]:
    """Name the subject's folder that an anat folder lies in, and the session's."""
    above = anat.parent
    return [above.parent.name, above.name] if above.name.startswith("ses-") else [above.name]


def _list_scans(anat: Path) -> Iterator[_Scan]:
    """List the magnitude images in the scanner's space."""
    for path in sorted(anat.glob("*")):  # unlike a narrower pattern, this lists broken links
        if found := _SCAN.fullmatch(path.name):
            entities = dict(part.partition("-")[::2] for part in found[1].split("_"))
            if entities.get("part", "mag") == "mag" and entities.get("space", "orig") == "orig":
                known = (suffix for suffix in CONTRASTS if suffix.lower() == found[2].lower())
                yield _Scan(path, next(known, found[2]), entities)


def _choose_echoes(scans: Iterable[_Scan]) -> dict[str, list[_Scan]]:
    """Keep one echo of each acquisition, and group the scans that can be read by suffix."""
    echoes = defaultdict(list)
    for scan in scans:
        if scan.suffix in CONTRASTS:
            others = (pair for pair in scan.entities.items() if pair[0] not in ("echo", "part"))
            echoes[scan.suffix, *others].append(scan)
    by_suffix = defaultdict[str, list[_Scan]](list)
    for group in echoes.values():
        # A combined image has no echo. Else the first has most signal, the last most T2 weight.
        numbers = [scan.index("echo") for scan in group]
        best = max(numbers) if group[0].suffix == "T2w" and all(numbers) else min(numbers)
        by_suffix[group[0].suffix] += [scan for scan in group if scan.index("echo") == best]
    return dict(by_suffix)


def _pair_scans(
    root: Path, scans: dict[str, list[_Scan]], wanted: list[str] | None, filters: Filters
) -> Iterator[BidsCase]:
    """Give each scan of a session's first contrast the nearest one of each other contrast.

    A filter on the run or acquisition chooses among the scans of each contrast.
    """
    if "T1w" not in scans and "UNIT1" in scans and wanted and "T1w" in wanted:
        wanted = ["UNIT1" if suffix == "T1w" else suffix for suffix in wanted]
    present = [suffix for suffix in wanted or CONTRASTS if suffix in scans]
    chosen = [(entity, filters[entity]) for entity in ("run", "acq") if entity in filters]
    for choice in chosen:
        scans = {k: [s for s in some if s.matches(*choice)] or some for k, some in scans.items()}
    by_name = defaultdict(list)
    for scan in scans[present[0]] if present else ():
        by_name[scan.name].append(scan)
    for name, (first, *twins) in by_name.items():
        offered = [
            found for suffix in present[1:] if (found := _rank_companions(first, scans[suffix]))
        ]
        channels = [first, *(ranked[0] for ranked in offered)]
        if not all(_passes_filter(channels, entity, labels) for entity, labels in chosen):
            continue
        notes = [
            f"Of several {ranked[0].suffix} scans, the nearest in name was used."
            for ranked in offered
            if len(ranked) > 1
        ]
        if CONTRASTS[first.suffix] != "t1" and not wanted:
            notes.append(f"There is no T1w scan, so the results lie on the {first.suffix}.")
        if "ce" in first.entities:
            notes.append("The scan's name says that it is contrast-enhanced, which alters volumes.")
        yield BidsCase(
            name,
            tuple(scan.path for scan in channels),
            channel_names=tuple(CONTRASTS[scan.suffix] for scan in channels),
            notes=tuple(notes),
            root=root,
            suffixes=tuple(scan.suffix for scan in channels),
            problem=_find_problem(channels, twins, wanted or []),
        )


def _passes_filter(channels: list[_Scan], entity: str, labels: Sequence[str]) -> bool:
    """Whether the first scan has one of the labels; or any scan, if the first lacks the entity."""
    deciding = channels[:1] if entity in channels[0].entities else channels
    return any(scan.matches(entity, labels) for scan in deciding)


def _set_space(case: BidsCase, names: set[str]) -> BidsCase:
    """Label the space of a case whose entities are all among another's: "orig", "orig2", ..."""
    entities = {name: set(name.split("_")) for name in names | {case.name}}
    own = entities[case.name]
    if not any(own < other for other in entities.values()):
        return case
    shorter = sum(other < own for other in entities.values())
    return replace(case, space=f"orig{shorter + 1}" if shorter else "orig")


def _rank_companions(first: _Scan, scans: list[_Scan]) -> list[_Scan]:
    """Sort those that show the same part of the body, the nearest in name first."""

    def gap(scan: _Scan, entity: str) -> int:
        value = scan.entities.get(entity)
        if value == first.entities.get(entity):
            return 0
        return 1 if value is None else 2

    def distance(scan: _Scan) -> tuple[int, ...]:
        runs = abs(scan.index("run") - first.index("run"))
        return gap(scan, "ce"), gap(scan, "acq"), gap(scan, "task"), runs, gap(scan, "rec")

    chunk = first.index("chunk")
    alike = [scan for scan in scans if not chunk or scan.index("chunk") in (0, chunk)]
    return sorted(alike, key=distance)


def _find_problem(channels: list[_Scan], twins: list[_Scan], wanted: list[str]) -> str:
    if twins:
        return (
            f"{channels[0].path} and {twins[0].path} would have the same derivatives. Move one, "
            "or give each a run or an acquisition of its own."
        )
    for scan in channels:
        named = [f"{key}-{scan.entities[key]}" for key in ("sub", "ses") if key in scan.entities]
        if any(a != b for a, b in zip(named, _subject_and_session(scan.path.parent), strict=False)):
            return f"{scan.path} lies in another subject's or session's folder. Move or rename it."
    if lacking := [s for s in wanted if s not in (scan.suffix for scan in channels)]:
        return f"Its session has no {' and no '.join(lacking)} scan, which this run needs."
    return ""


def _is_pointer(path: Path) -> bool:
    """Whether it is git-annex's link to content that is absent, or a pointer to some."""
    try:
        with path.open("rb") as file:
            return file.read(64).startswith(_POINTERS)
    except OSError:
        return path.is_symlink() and not path.exists()
