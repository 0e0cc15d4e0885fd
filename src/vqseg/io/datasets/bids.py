"""The cases of a study, from a BIDS data set."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case

DESCRIPTION = "dataset_description.json"
# The suffixes that are read, in the channels' order, and the channels' names.
CONTRASTS = {"T1w": "t1", "T2w": "t2", "FLAIR": "flair", "PDw": "pd"}

_SUFFIXES = {name.lower(): suffix for suffix in CONTRASTS for name in (suffix, CONTRASTS[suffix])}
_SCAN = re.compile(rf"(sub-.+)_({'|'.join(CONTRASTS)})\.nii(\.gz)?", re.IGNORECASE)
_POINTERS = (b"/annex/objects/", b"version https://git-lfs")  # how a file's pointer starts
_MOST_NAMED = 10  # subjects in a note


@dataclass(frozen=True, kw_only=True)
class BidsCase(Case):
    """A scan of a BIDS data set, with the other contrasts of its session.

    Attributes
    ----------
    root
        The data set's folder.
    problem
        Why it cannot be segmented, if the files' names show that.
    """

    root: Path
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
        """Under the names that BIDS's own tables have for them."""
        return dict(zip(("participant_id", "session_id"), self.folder.parts[:-1], strict=False))

    def missing(self) -> str | None:
        if absent := [str(path) for path in self.images if _is_pointer(path)]:
            return (
                f"Only a link or pointer is here for {' and '.join(absent)}. Fetch the content, "
                "as with 'datalad get', 'git annex get' or 'git lfs pull'."
            )
        return self.problem or super().missing()


@dataclass(frozen=True)
class Dataset:
    """A data set's cases, and what the user should know about it as a whole."""

    root: Path
    cases: list[BidsCase]
    notes: list[str]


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
        return "_".join([*_owners(self.path), *parts])

    def index(self, entity: str) -> int:
        value = self.entities.get(entity, "")
        return int(value) if value.isdecimal() else 0


def is_dataset(folder: Path) -> bool:
    """Whether ``folder`` is a BIDS data set, or one subject of one."""
    subjects = _subjects(folder)
    if (folder / DESCRIPTION).exists() and any(next(s.glob("*/sub-*"), None) for s in subjects):
        return True
    return any(next(anat.glob("sub-*"), None) for subject in subjects for anat in _anats(subject))


def read_dataset(folder: Path, contrasts: Sequence[str] | None = None) -> Dataset:
    """A case for each T1w scan; in a session that has none, for each of the next contrast.

    With ``contrasts``, such as "T1w" or "t1", every case has just those channels, in that order.
    """
    folder, subjects = Path(os.path.abspath(folder)), _subjects(folder)  # noqa: PTH100
    root = subjects[0].parent if subjects else folder
    wanted = suffixes_of(contrasts) if contrasts else None
    cases, empty = list[BidsCase](), []
    for subject in subjects:
        found = [case for anat in _anats(subject) for case in _session(root, anat, wanted)]
        cases += found
        empty += [] if found else [subject.name]
    kinds = ", ".join(wanted or CONTRASTS)
    if not cases:
        raise InputError(
            f"{folder} is a BIDS data set, but no subject's anat folder holds a NIfTI scan with "
            f"one of the suffixes {kinds}. To segment other scans, list them in a table."
        )
    named = ", ".join(empty[:_MOST_NAMED]) + " and so on" * (len(empty) > _MOST_NAMED)
    notes = [f"Passed over {len(empty)} subject(s) with none of {kinds}: {named}."] * bool(empty)
    return Dataset(root, cases, notes + _differences(cases))


def suffixes_of(contrasts: Sequence[str]) -> list[str]:
    """BIDS's suffixes for contrasts in any usual spelling."""
    suffixes = [_SUFFIXES.get(name.strip().lower(), "") for name in contrasts]
    if not all(suffixes) or len(set(suffixes)) < len(suffixes):
        raise InputError(
            f"Found the contrasts {list(contrasts)}; expected some of {', '.join(CONTRASTS)}, "
            "each once."
        )
    return suffixes


def _subjects(folder: Path) -> list[Path]:
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (links stay as they are)
    subjects = sorted(path for path in folder.glob("sub-*") if path.is_dir())
    return subjects or [folder] * folder.name.startswith("sub-")


def _anats(subject: Path) -> list[Path]:
    return sorted(chain(subject.glob("anat"), subject.glob("ses-*/anat")))


def _owners(path: Path) -> list[str]:
    """The subject's folder that a scan lies in, and the session's."""
    above = path.parents[1]
    return [above.parent.name, above.name] if above.name.startswith("ses-") else [above.name]


def _session(root: Path, anat: Path, wanted: list[str] | None) -> Iterator[BidsCase]:
    scans = _acquisitions(anat)
    present = [suffix for suffix in wanted or CONTRASTS if suffix in scans]
    by_name = defaultdict(list)
    for scan in scans[present[0]] if present else ():
        by_name[scan.name].append(scan)
    for name, (first, *twins) in by_name.items():
        offered = [_companions(first, scans[suffix]) for suffix in present[1:]]
        channels = [first, *(each[0] for each in offered if each)]
        notes = [
            f"Of several {each[0].suffix} scans, the nearest in name was used."
            for each in offered
            if len(each) > 1
        ]
        if first.suffix != "T1w" and not wanted:
            notes.append(f"There is no T1w scan, so the results lie on the {first.suffix}.")
        if "ce" in first.entities:
            notes.append("The scan's name says that it is contrast-enhanced, which alters volumes.")
        yield BidsCase(
            name,
            tuple(scan.path for scan in channels),
            channel_names=tuple(CONTRASTS[scan.suffix] for scan in channels),
            notes=tuple(notes),
            root=root,
            problem=_problem(channels, twins, wanted or []),
        )


def _acquisitions(anat: Path) -> dict[str, list[_Scan]]:
    """By suffix, the magnitude images in the scanner's space; one echo of each acquisition."""
    echoes = defaultdict(list)
    for path in sorted(anat.glob("*")):  # unlike a narrower pattern, this lists broken links
        if found := _SCAN.fullmatch(path.name):
            entities = dict(part.partition("-")[::2] for part in found[1].split("_"))
            if entities.get("part", "mag") == "mag" and entities.get("space", "orig") == "orig":
                scan = _Scan(path, _SUFFIXES[found[2].lower()], entities)
                others = (pair for pair in entities.items() if pair[0] not in ("echo", "part"))
                echoes[scan.suffix, *others].append(scan)
    scans = defaultdict[str, list[_Scan]](list)
    for group in echoes.values():
        # A combined image has no echo. Else the first has most signal, the last most T2 weight.
        numbers = [scan.index("echo") for scan in group]
        best = max(numbers) if group[0].suffix == "T2w" and all(numbers) else min(numbers)
        scans[group[0].suffix] += [scan for scan in group if scan.index("echo") == best]
    return dict(scans)


def _companions(first: _Scan, scans: list[_Scan]) -> list[_Scan]:
    """Those that show the same part of the body, the nearest in name first."""

    def gap(scan: _Scan, entity: str) -> int:
        value = scan.entities.get(entity)
        return 0 if value == first.entities.get(entity) else 1 if value is None else 2

    def distance(scan: _Scan) -> tuple[int, ...]:
        runs = abs(scan.index("run") - first.index("run"))
        return gap(scan, "ce"), gap(scan, "acq"), gap(scan, "task"), runs, gap(scan, "rec")

    chunk = first.index("chunk")
    alike = [scan for scan in scans if not chunk or scan.index("chunk") in (0, chunk)]
    return sorted(alike, key=distance)


def _problem(channels: list[_Scan], twins: list[_Scan], wanted: list[str]) -> str:
    if twins:
        return (
            f"{channels[0].path} and {twins[0].path} would have the same derivatives. Move one, "
            "or give each a run or an acquisition of its own."
        )
    for scan in channels:
        named = [f"{key}-{scan.entities[key]}" for key in ("sub", "ses") if key in scan.entities]
        if any(a != b for a, b in zip(named, _owners(scan.path), strict=False)):
            return f"{scan.path} lies in another subject's or session's folder. Move or rename it."
    if lacking := [s for s in wanted if s not in (scan.suffix for scan in channels)]:
        return f"Its session has no {' and no '.join(lacking)} scan, which this run needs."
    return ""


def _differences(cases: list[BidsCase]) -> list[str]:
    counts = Counter(tuple(suffixes_of(case.channel_names)) for case in cases if not case.problem)
    if len(counts) < 2:
        return []
    listed = "; ".join(f"{count} with {', '.join(each)}" for each, count in counts.most_common())
    return [
        f"The scans differ in their contrasts ({listed}), and volumes depend on those. "
        "For the same in all, name them, as in --contrasts T1w."
    ]


def _is_pointer(path: Path) -> bool:
    """Whether it is git-annex's link to content that is absent, or a pointer to some."""
    try:
        with path.open("rb") as file:
            return file.read(64).startswith(_POINTERS)
    except OSError:
        return path.is_symlink() and not path.exists()
