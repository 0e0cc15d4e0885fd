"""A study's summaries: its tables, its lesion frequency maps, and its page of thumbnails."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import numpy as np

from vqseg.analysis.quality import NOVEL, alarms, failed, is_novel
from vqseg.analysis.report.html import image_uri, write_page
from vqseg.analysis.volumes import split_column, split_side
from vqseg.core.errors import InputError
from vqseg.core.files import is_ours, write_bytes
from vqseg.core.image import Image
from vqseg.core.outputs import OUTPUTS
from vqseg.io.read import read_image, read_labels
from vqseg.io.tables import as_csv, columns_of
from vqseg.io.write import write
from vqseg.pipeline.batch.records import Record, Rows
from vqseg.pipeline.batch.study import (
    BEATS,
    FREQUENCY_MAPS,
    OTHER_SETTINGS,
    PAGE,
    REGIONS,
    REVIEW,
    TABLE,
    VENTRICLE,
    VOLUMES,
    Entry,
)

EMBEDDED = 10_000_000  # bytes of thumbnails in the page; later ones load from their folders
_LAST_COLUMNS = ("whole", "alarms", "reasons", "notes")
_REGION_COLUMNS = ("region", "side", "volume_ml", "thickness_mm", "abnormal", "intracranial_ml")
_SUMMED = ".vqseg-frequencies.json"  # for each frequency map, the digests of the masks in it


def make_tables(
    entries: Sequence[Entry], reasons: Mapping[str, list[str]], background: bool
) -> dict[str, Rows]:
    """Make each table's rows, by its file's name. ``reasons`` is in the order of review."""
    records = {entry.name: entry.record for entry in entries if entry.record}
    has_volumes = any(record.volumes for record in records.values())
    has_regions = any(record.requested for record in records.values())
    return {
        TABLE: [row for entry in entries for row in _list_measurements(entry, background)],
        REVIEW: [
            {"case": name, "rank": rank} | records[name].checks | {"reasons": "; ".join(phrases)}
            for rank, (name, phrases) in enumerate(reasons.items(), 1)
        ],
        VOLUMES: [_list_volumes(entry) for entry in entries if has_volumes],
        REGIONS: [row for entry in entries if has_regions for row in _list_regions(entry)],
        BEATS: [{"case": name} | row for name, r in records.items() for row in r.beats],
        VENTRICLE: [
            {"case": name} | row | _list_alarms(r.checks)
            for name, r in records.items()
            for row in r.ventricle
        ],
    }


def write_tables(output: Path, tables: Mapping[str, Rows]) -> None:
    """Write the tables, and delete those of an earlier run that would now be empty."""
    for name, rows in tables.items():
        if rows or name in (TABLE, REVIEW):
            fullest = max(rows, key=len) if name in (VOLUMES, REGIONS) else {}
            columns = columns_of([{"case": None}, fullest, *rows])
            columns.sort(key=lambda key: _LAST_COLUMNS.index(key) if key in _LAST_COLUMNS else -1)
            write_bytes(output / name, as_csv(rows, columns).encode(errors="replace"))
        elif is_ours(output / name):
            (output / name).unlink()


def _list_measurements(entry: Entry, background: bool) -> Rows:
    start = {"case": entry.name, "status": entry.status}
    if (record := entry.record) is None:
        return [start | {"notes": " ".join(entry.notes)}]
    wanted = record.rows if background else record.rows_without_background()
    kept = [f"A file that was in the way is kept as {name}." for name in record.kept]
    end = record.checks | _list_alarms(record.checks) | {"notes": " ".join(kept + entry.notes)}
    return [start | row | end for row in wanted or [{}]]


def _list_volumes(entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {"case": entry.name, **entry.identifiers, "status": entry.status}
    if entry.record:
        row |= entry.record.volumes | _list_alarms(entry.record.checks)
    return row | {"notes": " ".join(entry.notes)}


def _list_regions(entry: Entry) -> Iterator[dict[str, Any]]:
    """Turn a case's volumes into a row for each region and side, with its subject's attributes."""
    if entry.record is None:
        return
    start = {"case": entry.name, **entry.identifiers, "status": entry.status}
    taken = {*start, *_REGION_COLUMNS, "alarms"}
    start |= {f"participant_{k}" if k in taken else k: v for k, v in entry.attributes.items()}
    figures: dict[str, dict[str, float]] = {}
    for key, figure in entry.record.volumes.items():
        region, measure = split_column(key)
        if measure:
            figures.setdefault(region, {})["volume_ml" if measure == "ml" else measure] = figure
    end = {"intracranial_ml": entry.record.volumes.get("intracranial_ml")}
    for name, own in figures.items():
        side, region = split_side(name)
        blank = dict.fromkeys(_REGION_COLUMNS) | {"region": region, "side": side or "both"}
        yield start | blank | own | end | _list_alarms(entry.record.checks)


def _list_alarms(checks: Mapping[str, float]) -> dict[str, str]:
    return {"alarms": "; ".join(alarms(checks))} if checks else {}


def write_frequency_maps(output: Path, entries: Sequence[Entry]) -> list[str]:
    """Write the mean of each mask that lies in a template's space, and say over how many cases.

    A map is only added to where it can be, so that a job of one subject reads one mask.
    """
    summed, remarks = {}, []
    with suppress(OSError, ValueError):
        summed = json.loads((output / _SUMMED).read_bytes())
    for name, file in FREQUENCY_MAPS.items():
        masks = {
            f"{entry.folder}/{mask}": entry.record.others[mask]
            for entry in entries
            if entry.status == "ok"
            and entry.record
            and (mask := entry.record.template_masks.get(name))
        }
        earlier = summed.pop(name, {}) if is_ours(output / file) else {}
        if not masks:
            if earlier:
                (output / file).unlink()
            continue
        earlier = earlier if earlier.items() <= masks.items() else {}
        try:
            if masks != earlier:
                new = [output / mask for mask in masks if mask not in earlier]
                _write_mean(output / file, len(earlier), new)
        except InputError:  # such as a mask that was dropped from an annex
            remarks.append(f"{file} is not up to date, as a case's mask cannot be read.")
            continue
        summed[name] = masks
        remarks.append(f"{file} is the mean of {len(masks)} case(s).")
    if remarks:
        write_bytes(output / _SUMMED, json.dumps(summed).encode())
    return remarks


def _write_mean(path: Path, count: int, masks: Sequence[Path]) -> None:
    """Add ``masks`` to the mean of ``count`` others that ``path`` holds."""
    total = np.rint(read_image(path).array * count) if count else np.zeros((), np.float32)
    for mask in map(read_labels, masks):
        total = total + (mask.array != 0)
    mean = (total / (count + len(masks))).astype(np.float32)
    write(Image(mean[np.newaxis, np.newaxis], mask.grid), path)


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
        otherwise = "Unlike the rest" if name in outliers else rest
        heading = _choose_heading(entry.record.checks) or otherwise
        if entry.status == OTHER_SETTINGS:
            phrases = [*phrases, "Made with other settings"]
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
