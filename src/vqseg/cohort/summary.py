"""What a batch run gives: one table, and one page of thumbnails."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from vqseg.atomic import replacing
from vqseg.cohort.outliers import find_outliers
from vqseg.cohort.records import PAGE, TABLE, THUMBNAIL, Record, folder_name
from vqseg.io.cases import Case
from vqseg.io.tables import as_csv, columns_of
from vqseg.report.html import picture_uri, write_page
from vqseg.report.privacy import without_paths

EMBEDDED = 1000  # thumbnails inside the page; later ones load from the cases' folders when seen


@dataclass(frozen=True)
class Study:
    """The outcome of a batch run.

    Attributes
    ----------
    rows
        The table: a row for each case, class and frame, and one for each failure.
    labels, failures, outliers
        By the cases' names: the label file, the cause, and what is odd.
    segmented
        The cases that this run segmented. The other ones in ``labels`` were up to date.
    notes
        What the user should know, and of how many cases.
    """

    table: Path
    page: Path
    rows: list[dict[str, Any]] = field(repr=False)
    labels: dict[str, Path] = field(repr=False)
    failures: dict[str, str]
    outliers: dict[str, list[str]]
    segmented: tuple[str, ...] = field(repr=False)
    notes: Counter[str] = field(repr=False)


def summarise(
    output: Path,
    cases: Sequence[Case],
    done: Mapping[str, Record],
    failures: Mapping[str, str],
    segmented: set[str],
) -> Study:
    """Write the table and the page. Neither depends on the order in which the cases ended."""
    rows: list[dict[str, Any]] = []
    for case in cases:
        if record := done.get(case.name):
            head = {"case": case.name, "status": "ok"}
            rows += [head | row | {"notes": " ".join(record.notes)} for row in record.rows or [{}]]
        else:
            rows.append({"case": case.name, "status": "failed", "notes": failures[case.name]})
    finished = [case for case in cases if case.name in done]
    study = Study(
        table=output / TABLE,
        page=output / PAGE,
        rows=rows,
        labels={c.name: output / folder_name(c) / done[c.name].label_file for c in finished},
        failures={case.name: failures[case.name] for case in cases if case.name not in done},
        outliers=find_outliers({case.name: done[case.name].rows for case in finished}),
        segmented=tuple(case.name for case in cases if case.name in segmented),
        notes=Counter(note for case in finished for note in done[case.name].notes),
    )
    columns = [key for key in columns_of(rows) if key != "notes"] + ["notes"]
    with replacing(study.table) as temporary:
        temporary.write_text(as_csv(rows, columns), encoding="utf-8", errors="replace")
    _write_page(study, {case.name: case for case in cases}, done)
    return study


def _write_page(study: Study, cases: Mapping[str, Case], done: Mapping[str, Record]) -> None:
    def card(place: int, name: str) -> dict[str, Any]:
        picture, record = study.labels[name].with_name(THUMBNAIL), done[name]
        dice = {row["true_class"]: row["dice"] for row in record.rows if "dice" in row}
        return {
            "name": name,
            "picture": picture_uri(picture.read_bytes(), "jpeg")
            if place < EMBEDDED
            else f"./{quote(picture.parent.name)}/{THUMBNAIL}",
            "dice": fmean(dice.values()) if dice else None,
            "reasons": study.outliers.get(name, []),
            "notes": [without_paths(note, cases[name].files) for note in record.notes],
        }

    order = [*study.outliers, *(name for name in study.labels if name not in study.outliers)]
    cards = [card(place, name) for place, name in enumerate(order)]
    write_page(
        study.page,
        "cohort/study.html",
        title="Study overview",
        table=TABLE,
        failures={n: without_paths(cause, cases[n].files) for n, cause in study.failures.items()},
        outliers=cards[: len(study.outliers)],
        others=cards[len(study.outliers) :],
    )
