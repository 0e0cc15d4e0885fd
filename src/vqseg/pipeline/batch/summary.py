"""What a batch run gives: tables, and one page of thumbnails."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vqseg.analysis.quality import alarms, find_outliers, ranked
from vqseg.core.files import atomic_write, is_ours, protect_edits
from vqseg.io.datasets.bids import BidsCase, suffixes_of
from vqseg.io.datasets.cases import Case
from vqseg.io.tables import as_csv, columns_of
from vqseg.pipeline.batch.layout import BEATS, PAGE, REVIEW, TABLE, VOLUMES, Place
from vqseg.pipeline.batch.page import write_study_page
from vqseg.pipeline.batch.records import Record, Rows


@dataclass(frozen=True)
class Study:
    """The outcome of a batch run.

    Attributes
    ----------
    table, page
        The CSV file of ``rows``, and the HTML page on which to check the study.
    rows
        The table: a row for each case, class and frame, and one for each failure.
    volumes
        If any scan is a volume: a row for each case, in millilitres.
    beats
        A row for each beat of each loop.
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
    beats: Rows = field(repr=False)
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
        """Say why a segmented case is worth a look.

        Parameters
        ----------
        case
            Its name, one of ``ranking``.

        Returns
        -------
        list of str
            A phrase for each failed check and each outlying figure; often none.
        """
        return alarms(self.checks[case]) + self.outliers.get(case, [])


def summarise(
    output: Path,
    cases: Sequence[Case],
    places: Mapping[str, Place],
    done: Mapping[str, Record],
    failures: Mapping[str, str],
    segmented: set[str],
    *,
    background: bool,
    remarks: Sequence[str],
) -> Study:
    """Write the tables and the page. None depends on the order in which the cases ended."""
    finished = {case.name: case for case in cases if case.name in done}
    folders = {name: places[name].folder for name in finished}
    notes = {name: [*case.notes, *done[name].notes] for name, case in finished.items()}
    rows: Rows = []
    for name in (case.name for case in cases):
        if (record := done.get(name)) is None:
            rows.append({"case": name, "status": "failed", "notes": failures[name]})
            continue
        left_out = () if background or record.background is None else (record.background,)
        wanted = [row for row in record.rows if row.get("class") not in left_out]
        kept = [f"A file that was in the way is kept as {each}." for each in record.kept]
        tail = record.checks | {"notes": " ".join(kept + notes[name])}
        rows += [{"case": name, "status": "ok"} | row | tail for row in wanted or [{}]]
    outliers = find_outliers({name: done[name].rows for name in finished})
    fresh = tuple(name for name in finished if name in segmented)
    study = Study(
        table=output / TABLE,
        page=output / PAGE,
        rows=rows,
        volumes=[],
        beats=[{"case": name} | row for name in finished for row in done[name].beats],
        labels={name: folders[name] / done[name].label_file for name in finished},
        failures={case.name: failures[case.name] for case in cases if case.name not in done},
        outliers=outliers,
        checks={name: done[name].checks for name in finished},
        ranking=tuple(
            ranked({name: done[name].checks for name in (*outliers, *finished)}, outliers)
        ),
        segmented=fresh,
        set_aside=tuple(folders[name] / each for name in fresh for each in done[name].kept),
        notes=Counter(note for each in notes.values() for note in each),
        remarks=tuple(remarks),
    )
    if any(record.volumes for record in done.values()):
        study = replace(study, volumes=[_volumes(study, case, done) for case in cases])
    with protect_edits(set_aside=True) as in_the_way:
        _write_table(study.table, rows, last="notes")
        _write_table(output / REVIEW, _review(study), last="reasons")
        for name, table, last in [(VOLUMES, study.volumes, "notes"), (BEATS, study.beats, "whole")]:
            if table:
                _write_table(output / name, table, last)
            elif is_ours(output / name):
                (output / name).unlink()
        write_study_page(study, {case.name: case for case in cases}, places, done)
    return replace(study, set_aside=(*study.set_aside, *in_the_way))


def _volumes(study: Study, case: Case, done: Mapping[str, Record]) -> dict[str, Any]:
    row: dict[str, Any] = {"case": case.name}
    if isinstance(case, BidsCase):
        row |= case.identifiers | {"contrasts": " ".join(suffixes_of(case.channel_names))}
    if (record := done.get(case.name)) is None:
        return row | {"status": "failed", "notes": study.failures[case.name]}
    remarks = {"alarms": "; ".join(alarms(record.checks))} if record.checks else {}
    remarks["notes"] = " ".join([*case.notes, *record.notes])
    return row | {"status": "ok"} | record.volumes | remarks


def _review(study: Study) -> Rows:
    return [
        {"case": name, "rank": rank}
        | study.checks[name]
        | {"reasons": "; ".join(study.reasons(name))}
        for rank, name in enumerate(study.ranking, 1)
    ]


def _write_table(path: Path, rows: Rows, last: str) -> None:
    fullest = max(rows, key=len, default={}) if path.name == VOLUMES else {}
    columns = [key for key in columns_of([{"case": None}, fullest, *rows]) if key != last] + [last]
    with atomic_write(path) as temporary:
        temporary.write_text(as_csv(rows, columns), encoding="utf-8", errors="replace")
