"""A study's page: failures, then thumbnails in the order in which to check them."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from vqseg.analysis.quality import NOVEL, failed, is_novel
from vqseg.analysis.report.html import image_uri, write_page
from vqseg.core.outputs import OUTPUTS
from vqseg.pipeline.batch.records import Record
from vqseg.pipeline.batch.study import OTHER_SETTINGS, PAGE, REVIEW, TABLE, VOLUMES, Entry

EMBEDDED = 10_000_000  # bytes of thumbnails in the page; later ones load from their folders


def write_overview(
    output: Path,
    entries: Sequence[Entry],
    reasons: Mapping[str, list[str]],
    outliers: Container[str],
    remarks: Sequence[str],
) -> None:
    """Write the page. ``reasons`` lists the segmented cases in the order of review."""
    by_name = {entry.name: entry for entry in entries}
    failures = {entry.name: " ".join(entry.page_notes) for entry in entries if not entry.record}
    rest = "The rest" if failures or any(reasons.values()) else "All cases"
    cards, embedded = [], 0
    for name, phrases in reasons.items():
        entry = by_name[name]
        assert entry.record
        thumbnail = entry.place(output).thumbnail
        source = f"./{quote(thumbnail.relative_to(output).as_posix())}"
        with suppress(OSError):  # another run may be replacing it
            if embedded < EMBEDDED:
                embedded += len(content := thumbnail.read_bytes())
                source = image_uri(content, "jpeg")
        heading = _choose_heading(entry.record.checks) or (
            "Unlike the rest" if name in outliers else rest
        )
        phrases = phrases + ["Made with other settings"] * (entry.status == OTHER_SETTINGS)
        card = {"heading": heading, "image": source, "reasons": phrases}
        cards.append(card | _describe_case(entry, entry.record))
    write_page(
        output / PAGE,
        "pipeline/batch/study.html",
        title="Study overview",
        table=TABLE,
        volumes=VOLUMES if any(e.record and e.record.volumes for e in entries) else None,
        review=REVIEW,
        remarks=remarks,
        segmented=len(cards),
        failures=failures,
        groups=[(title, list(group)) for title, group in groupby(cards, lambda c: c["heading"])],
    )


def _choose_heading(checks: Mapping[str, float]) -> str | None:
    if is_novel(checks):
        return NOVEL
    if failed(checks):
        return "Failing a check"
    return "Most doubtful first" if "doubt" in checks else None


def _describe_case(entry: Entry, record: Record) -> dict[str, Any]:
    dice = {row["true_class"]: row["dice"] for row in record.rows if row.get("dice") is not None}
    masks = (name for name, output in OUTPUTS.items() if output.kind == "mask")
    return {
        "name": entry.name,
        "volumes": {m: record.volumes[f"{m}_ml"] for m in masks if f"{m}_ml" in record.volumes},
        "figures": record.checks | ({"Dice": fmean(dice.values())} if dice else {}),
        "notes": entry.page_notes + [f"Set aside: {kept}." for kept in record.kept],
    }
