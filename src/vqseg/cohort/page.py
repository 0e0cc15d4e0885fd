"""A study's page: failures, then thumbnails in the order in which to check them."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from vqseg.analysis.ranking import NOVEL, failed, is_novel
from vqseg.cohort.records import REVIEW, TABLE, THUMBNAIL, Record
from vqseg.io.cases import Case
from vqseg.io.formats import split_series
from vqseg.io.read import stored_files
from vqseg.report.html import picture_uri, write_page

if TYPE_CHECKING:
    from vqseg.cohort.summary import Study

EMBEDDED = 1000  # thumbnails inside the page; later ones load from the cases' folders when seen
WITHHELD = "(A message that may name a file is in the table only.)"
_ANY_FILE = re.compile(r"[/\\]|\w\.[^\W\d]\w+")


def write_study_page(study: "Study", cases: Mapping[str, Case], done: Mapping[str, Record]) -> None:
    def card(place: int, name: str) -> dict[str, Any]:
        picture, record = study.labels[name].with_name(THUMBNAIL), done[name]
        dice = {row["true_class"]: row["dice"] for row in record.rows if "dice" in row}
        notes = anonymous([*cases[name].notes, *record.notes], cases[name].files)
        return {
            "name": name,
            "heading": heading(name),
            "picture": picture_uri(picture.read_bytes(), "jpeg")
            if place < EMBEDDED
            else f"./{quote(picture.parent.name)}/{THUMBNAIL}",
            "figures": record.checks | ({"Dice": fmean(dice.values())} if dice else {}),
            "reasons": [reason for reason in study.reasons(name) if reason != NOVEL],
            "notes": notes + [f"Set aside: {kept}." for kept in record.kept],
        }

    def heading(name: str) -> str:
        if is_novel(checks := study.checks[name]):
            return NOVEL
        if failed(checks):
            return "Failing a check"
        if "doubt" in checks:
            return "Most doubtful first"
        if name in study.outliers:
            return "Unlike the rest"
        return "The rest" if study.failures or study.reasons(study.ranking[0]) else "All cases"

    cards = [card(place, name) for place, name in enumerate(study.ranking)]
    write_page(
        study.page,
        "cohort/study.html",
        title="Study overview",
        table=TABLE,
        review=REVIEW,
        segmented=len(cards),
        failures={n: anonymous([cause], cases[n].files)[0] for n, cause in study.failures.items()},
        groups=[(title, list(group)) for title, group in groupby(cards, lambda c: c["heading"])],
    )


def anonymous(messages: list[str], inputs: Iterable[Path]) -> list[str]:
    """The messages with "[file]" for each input and part of one; withheld if any other is named."""
    if not messages:
        return []
    paths = {p for given in inputs for p in (given, split_series(given)[0], *stored_files(given))}
    paths |= {folder for path in paths for folder in path.parents if folder.parent in paths}
    names = {form for path in paths for form in (str(path), path.name) if form} | {"[file]"}
    known = re.compile(
        rf"(?<!\w)({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?!\w)"
    )
    blanked = (known.sub("[file]", message) for message in messages)
    return [WITHHELD if _ANY_FILE.search(message) else message for message in blanked]
