"""What a batch run gives: tables, and one page of thumbnails."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vqseg.analysis.ranking import NOVEL, failed, is_novel, ranked
from vqseg.atomic import is_ours, replacing, sparing
from vqseg.cohort.outliers import find_outliers
from vqseg.cohort.page import write_study_page
from vqseg.cohort.records import BEATS, PAGE, REVIEW, TABLE, Record, Rows
from vqseg.io.cases import Case, folder_name
from vqseg.io.tables import as_csv, columns_of


@dataclass(frozen=True)
class Study:
    """The outcome of a batch run.

    Attributes
    ----------
    rows
        The table: a row for each case, class and frame, and one for each failure.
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
    """

    table: Path
    page: Path
    rows: Rows = field(repr=False)
    beats: Rows = field(repr=False)
    labels: dict[str, Path] = field(repr=False)
    failures: dict[str, str]
    outliers: dict[str, list[str]]
    checks: dict[str, dict[str, float]] = field(repr=False)
    ranking: tuple[str, ...] = field(repr=False)
    segmented: tuple[str, ...] = field(repr=False)
    set_aside: tuple[Path, ...]
    notes: Counter[str] = field(repr=False)

    def reasons(self, case: str) -> list[str]:
        """Why a segmented case is worth a look, if anything says so."""
        checks = self.checks[case]
        failures = [f"Fails the check '{name}'" for name in failed(checks)]
        return [NOVEL] * is_novel(checks) + failures + self.outliers.get(case, [])


def summarise(
    output: Path,
    cases: Sequence[Case],
    done: Mapping[str, Record],
    failures: Mapping[str, str],
    segmented: set[str],
    *,
    background: bool,
) -> Study:
    """Write the tables and the page. None depends on the order in which the cases ended."""
    finished = {case.name: case for case in cases if case.name in done}
    folders = {name: output / folder_name(case) for name, case in finished.items()}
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
        beats=[{"case": name} | row for name in finished for row in done[name].beats],
        labels={name: folders[name] / done[name].label_file for name in finished},
        failures={case.name: failures[case.name] for case in cases if case.name not in done},
        outliers=outliers,
        checks={name: done[name].checks for name in finished},
        ranking=tuple(ranked({name: done[name].checks for name in (*outliers, *finished)})),
        segmented=fresh,
        set_aside=tuple(folders[name] / each for name in fresh for each in done[name].kept),
        notes=Counter(note for each in notes.values() for note in each),
    )
    with sparing(set_aside=True) as in_the_way:
        _write_table(study.table, rows, last="notes")
        _write_table(output / REVIEW, _review(study), last="reasons")
        if study.beats:
            _write_table(output / BEATS, study.beats, last="whole")
        elif is_ours(output / BEATS):
            (output / BEATS).unlink()
        write_study_page(study, {case.name: case for case in cases}, done)
    return replace(study, set_aside=(*study.set_aside, *in_the_way))


def _review(study: Study) -> Rows:
    return [
        {"case": name, "rank": rank}
        | study.checks[name]
        | {"reasons": "; ".join(study.reasons(name))}
        for rank, name in enumerate(study.ranking, 1)
    ]


def _write_table(path: Path, rows: Rows, last: str) -> None:
    columns = [key for key in columns_of([{"case": None}, *rows]) if key != last] + [last]
    with replacing(path) as temporary:
        temporary.write_text(as_csv(rows, columns), encoding="utf-8", errors="replace")
