"""The cases of an output folder, from all the runs that have shared it.

On a cluster each subject is often a job of its own. Each run enters its cases in a hidden index,
and then writes the tables and the page for all that the index lists.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from vqseg.analysis.quality import alarms
from vqseg.core.files import write_bytes
from vqseg.core.outputs import OUTPUTS
from vqseg.io.datasets.bids import identify_session, name_some
from vqseg.io.datasets.cases import name_key
from vqseg.pipeline.batch.records import Place, Record, Rows

TABLE, VOLUMES, REVIEW, BEATS = "measurements.csv", "volumes.csv", "review.csv", "beats.csv"
REGIONS, VENTRICLE, PAGE, INDEX = "regions.csv", "ventricle.csv", "index.html", ".vqseg-cases.json"
# For each mask in a template's space, the file of its mean over the study.
FREQUENCY_MAPS = {
    name: f"{name}_frequency.nii.gz"
    for name, output in OUTPUTS.items()
    if output.space and output.kind == "mask"
}
STUDY_FILES = (TABLE, VOLUMES, REVIEW, BEATS, PAGE, REGIONS, VENTRICLE, *FREQUENCY_MAPS.values())
OTHER_SETTINGS = "other settings"  # the status of a case that another run made in another way


@dataclass(frozen=True)
class Study:
    """The outcome of a batch run. Its files also hold other runs' cases; its attributes do not.

    Attributes
    ----------
    table, page
        The CSV file of ``rows``, and the HTML page on which to check the study.
    rows
        The table: a row for each case, class and frame, and one for each failure.
    volumes
        If any scan is a volume: a row for each case, in millilitres.
    regions
        With ``morphometry`` or ``mni``: a row for each case and region.
    beats, ventricle
        A row for each beat of each cine loop; the second only on request.
    labels, failures, outliers, checks
        By the cases' names: the label file, the cause, what is odd, and ``Result.checks``.
    ranking
        The cases in ``labels``, in the order in which to check them.
    segmented
        The cases that this run segmented. The other ones in ``labels`` were up to date.
    set_aside
        Where the files are now that this run renamed, so as not to replace them.
    notes
        What the user should know, and of how many cases.
    remarks
        What the user should know about the study as a whole.

    Examples
    --------
    >>> vqseg.write(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, "scans/a.png")
    >>> study = vqseg.batch("scans", "results", "l2lvq")
    >>> study.labels["a"].name, study.failures, study.reasons("a")
    ('labels.png', {}, [])
    """

    table: Path
    page: Path
    rows: Rows = field(repr=False)
    volumes: Rows = field(repr=False)
    regions: Rows = field(repr=False)
    beats: Rows = field(repr=False)
    ventricle: Rows = field(repr=False)
    labels: dict[str, Path] = field(repr=False)
    failures: dict[str, str]
    outliers: dict[str, list[str]]
    checks: dict[str, dict[str, float]] = field(repr=False)
    ranking: tuple[str, ...] = field(repr=False)
    segmented: tuple[str, ...] = field(repr=False)
    set_aside: tuple[Path, ...]
    notes: Counter[str] = field(repr=False)
    remarks: tuple[str, ...] = field(repr=False)

    def reasons(self, case: str) -> list[str]:
        """Say why a ``case`` is worth a look: a phrase for each failed check and each outlier."""
        return alarms(self.checks[case]) + self.outliers.get(case, [])


@dataclass
class Entry:
    """All that the tables and the page need of one case.

    Attributes
    ----------
    folder
        Of its results, from the output folder.
    source
        A digest that tells which table or folder listed it.
    identifiers
        A BIDS case's subject, session and contrasts.
    attributes
        Its subject's and session's columns in BIDS's tables, if a table of regions was asked for.
    notes, page_notes
        Its notes or the cause of its failure; for the page, without the names of files.
    status, record
        "ok", "failed" or ``OTHER_SETTINGS``; and its record, unless it failed.
    """

    name: str
    folder: str
    source: str = ""
    identifiers: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    page_notes: list[str] = field(default_factory=list)
    status: str = "ok"
    record: Record | None = None

    def place(self, output: Path) -> Place:
        return Place(output / self.folder, self.name if self.identifiers else "")


def update_index(
    output: Path, own: Sequence[Entry], settings: str, is_withdrawn: Callable[[Entry], bool]
) -> tuple[list[Entry], list[str]]:
    """Enter a run's cases. Return all cases with their records, and remarks about the others.

    Another run's case leaves the study when its results are deleted, or if it ``is_withdrawn``.
    """
    names = {name_key(entry.name) for entry in own}
    others, withdrawn = [], []
    for entry in _read_index(output):
        if name_key(entry.name) in names:
            continue
        entry.record = None if entry.status == "failed" else Record.load(entry.place(output))
        if is_withdrawn(entry):
            if entry.record:
                withdrawn.append(entry.name)
        elif entry.status == "failed":
            others.append(entry)
        elif entry.record:
            entry.status = "ok" if entry.record.settings == settings else OTHER_SETTINGS
            others.append(entry)
    entries = [*others, *own]
    if others:  # so that no file depends on the order in which the runs ended
        entries.sort(key=lambda entry: (entry.folder, entry.name))
    stored = [vars(entry) | {"record": None} for entry in entries]
    write_bytes(output / INDEX, json.dumps(stored).encode())

    unlike = [entry.name for entry in others if entry.status == OTHER_SETTINGS]
    shared = [entry.name for entry in others]
    remarks = {
        "of other runs are in the tables too; to drop one, delete its results": shared,
        f"have the status '{OTHER_SETTINGS}', as this run would make them otherwise": unlike,
        "are no longer listed, and have left the tables; their files stay": withdrawn,
    }
    return entries, [
        f"{len(cases)} case(s) {remark}: {name_some(cases)}."
        for remark, cases in remarks.items()
        if cases
    ]


def compare_contrasts(entries: Sequence[Entry]) -> list[str]:
    """Remark on a study whose volumes were not all found from the same contrasts."""
    counts = Counter(
        e.identifiers["contrasts"] for e in entries if e.record and e.identifiers.get("contrasts")
    )
    if len(counts) < 2:
        return []
    listed = "; ".join(f"{n} with {', '.join(kinds.split())}" for kinds, n in counts.most_common())
    return [
        f"The scans differ in their contrasts ({listed}), and volumes depend on those. "
        "For the same in all, name them, as in --contrasts T1w."
    ]


def _read_index(output: Path) -> list[Entry]:
    with suppress(OSError, ValueError, TypeError):
        entries = [Entry(**fields) for fields in json.loads((output / INDEX).read_bytes())]
        paths = ((entry, Path(entry.folder, entry.place(Path()).record.name)) for entry in entries)
        return [entry for entry, path in paths if not (path.anchor or ".." in path.parts)]
    return list(_find_records(output))


def _find_records(output: Path) -> Iterator[Entry]:
    """List the cases of a folder that has no index, as those of 0.2.0 have none."""
    for path in sorted(output.glob("*/result.json")):
        yield Entry(unquote(path.parent.name), path.parent.name)
    for path in sorted(output.glob("sub-*/**/anat/.sub-*_record.json")):
        name, anat = path.name[1:].removesuffix("_record.json"), path.parent.relative_to(output)
        yield Entry(name, anat.as_posix(), identifiers=identify_session(anat))
