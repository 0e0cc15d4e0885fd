"""One case of a batch run, from its files to its results. This is what a worker does."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.analysis.evaluation import Evaluation
from vqseg.analysis.measure import Row, measure, size_keys
from vqseg.analysis.report.overlay import thumbnail
from vqseg.analysis.volumes import has_volumes, volumes
from vqseg.core.errors import InputError
from vqseg.core.files import discard, is_ours, protect_edits, rename_aside, write_bytes
from vqseg.core.frames import map_frames
from vqseg.core.image import Image, Labels
from vqseg.core.result import Result, cache_maps, object_mask
from vqseg.imaging.blank import blank_value
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case
from vqseg.io.inputs import as_labels
from vqseg.io.write import default_extension
from vqseg.pipeline.batch.derivatives import Files, name_derivatives
from vqseg.pipeline.batch.records import Job, Place, Record, Rows, digest_inputs, stamp_inputs
from vqseg.pipeline.cases import open_scan, stated_contrasts
from vqseg.pipeline.outcome import write_map
from vqseg.pipeline.segment import Scan

THUMBNAIL_SIZE = 176


def update_case(job: Job, case: Case) -> tuple[Record, bool]:
    """Bring the case's results up to date, and say whether that took a segmentation."""
    place = job.place(case)
    stamp, inputs, record = stamp_inputs(case), digest_inputs(case), Record.load(place)
    manifest = record.manifest(place) if record else {}
    is_new = (
        record is None
        or (record.settings, record.inputs) != (job.settings, inputs)
        or not all(is_ours(path, manifest) for path in manifest)
    )
    if record is None or is_new:
        record = _segment_case(job, case, inputs, record)
    record = replace(record, stamp=record.stamp_files(stamp, place))
    record.save(place)
    return record, is_new


def _segment_case(job: Job, case: Case, inputs: str, earlier: Record | None) -> Record:
    scan, place = open_scan(case, job.spacing), job.place(case)
    result = scan.segment(
        job.preset, classes=job.classes, scribbles=case.scribbles, model=job.model, seed=job.seed,
        contrasts=stated_contrasts(case, scan.image, job.preset), **case.prompts,
    )  # fmt: skip
    result = cache_maps(result).request(*job.requested)
    labels = result.labels
    rows, notes = _measure_and_score(result, scan, case.labels, job.features)
    beats = measure(result, beats=True) if labels.frames > 1 else []
    ventricle_rows: Rows = []
    if job.ventricle:
        ventricle_rows, ventricle_notes = _measure_ventricle(result, job.object_class)
        notes += ventricle_notes
    sizes = volumes(result) if has_volumes(labels) else {}

    mask = object_mask(result, job.object_class) if job.save_mask else None
    if isinstance(case, BidsCase):
        files = name_derivatives(case, result, mask)
    else:
        files = _name_files(result, mask)
    field = None if scan.image.colour else scan.task.cache.get("field")  # if the preset found it
    files[place.thumbnail.name] = thumbnail(result, scan.image, THUMBNAIL_SIZE, field)
    digests, kept = _store_files(place, files, earlier)

    label_file = next(iter(files))
    masks = [output.name for output in result.outputs if output.space and output.kind == "mask"]
    return Record(
        settings=job.settings,
        inputs=inputs,
        labels=digests.pop(label_file),
        stamp="",
        label_file=label_file,
        rows=rows,
        notes=[job.shorten_paths(note) for note in (*result.notes, *notes)],
        others=digests,
        kept=[path.name for path in kept],
        beats=beats,
        checks={name: round(float(value), 6) for name, value in result.checks.items()},
        background=result.background,
        volumes=sizes,
        ventricle=ventricle_rows,
        requested=list(job.requested),
        template_masks={m: name for m in masks for name in files if files[name] is result.map(m)},
    )


def _name_files(result: Result, mask: Labels | None) -> Files:
    """Name the results for a folder of the case's own. The labels come first."""
    maps = {output.name: result.map(output.name) for output in result.outputs if output.bids}
    named: dict[str, Any] = {"labels": result.labels, **maps, "mask": mask}
    return {
        name + (default_extension(item) if isinstance(item, Labels | Image) else ".nii.gz"): item
        for name, item in named.items()
        if item is not None
    }


def _store_files(
    place: Place, files: Files, earlier: Record | None
) -> tuple[dict[str, str], list[Path]]:
    """Replace the case's earlier results. Return the files' digests, and what was set aside."""
    manifest = earlier.manifest(place) if earlier else {}
    with protect_edits(set_aside=True, recorded=manifest) as kept:
        for name, item in files.items():
            if isinstance(item, bytes):
                write_bytes(place.folder / name, item)
            else:
                write_map(item, place.folder / name)
    if earlier is None and place.record.exists():
        kept.append(rename_aside(place.record, "earlier"))
    kept += discard([path for path in manifest if path.name not in files], manifest)
    return {name: manifest[place.folder / name] for name in files}, kept


def _measure_ventricle(result: Result, value: int | None) -> tuple[Rows, tuple[str, ...]]:
    """Make a row for each beat, and notes. Labels that are no ventricle do not fail their case."""
    from vqseg.analysis.ventricle import ventricle

    try:
        beats = ventricle(result, value=value)
    except InputError as error:
        return [], (f"The ventricle was not measured. {error}",)
    medians = {f"median_{key}": figure for key, figure in beats.medians.items()}
    return [row | medians for row in beats], tuple(beats.notes)


def _measure_and_score(
    result: Result, scan: Scan, truth: Path | None, features: tuple[str, ...]
) -> tuple[list[Row], tuple[str, ...]]:
    """Make the rows of the table of measurements, and notes on how they were scored."""
    labels, preset = result.labels, result.model.preset
    with_background = replace(result, background=None)
    rows = measure(with_background, _registered_channels(scan, preset), features=features)
    if result.background is not None:  # to find no object is a finding too
        absent = set(result.classes) - {0, result.background, *(row["class"] for row in rows)}
        zeros = {"objects": 0, "voxels": 0, **dict.fromkeys(size_keys(labels.grid), 0.0)}
        rows += [{"class": v, "name": labels.names.get(v)} | zeros for v in sorted(absent)]
    if truth is None:
        return rows, ()
    given = as_labels(truth)
    stack = map_frames(lambda f: f.reshape(labels.grid.shape), scan.frames_of(given, preset))
    if not any(row["voxels"] for row in rows) and not any(frame.any() for frame in stack):
        return rows, ("The result and the truth are both empty.",)
    evaluation = Evaluation(labels, Labels(stack, labels.grid, given.names, sources=(truth,)))
    return _add_scores(rows, evaluation), evaluation.notes


def _registered_channels(scan: Scan, preset: str) -> Image:
    """Give the channels where the preset has put them; NaN where a later one has no signal."""
    if scan.image.channels == 1 or not presets.abilities(preset).registers_channels:
        return scan.image

    def with_gaps(frame: np.ndarray) -> np.ndarray:
        channels = frame.astype(np.float32)
        for channel in channels[1:]:
            channel[channel == blank_value(channel)] = np.nan
        return channels.reshape(-1, *scan.image.grid.shape)

    return replace(scan.image, stack=map_frames(with_gaps, scan.task_for(preset).image.stack))


def _add_scores(rows: list[Row], evaluation: Evaluation) -> list[Row]:
    """Give each row the scores of the true class that it matches. A cine loop's span all frames."""

    def scores(true: int) -> Row:
        named = {
            key: getattr(evaluation, key)[true] for key in ("dice", "detection", "false_alarms")
        }
        rounded = {key: None if math.isnan(v) else round(v, 6) for key, v in named.items()}
        return {"true_class": true, **rounded}

    by_truth = {true: scores(true) for true in evaluation.classes}
    missed = by_truth.keys() - evaluation.renaming.values()
    renaming = {true: true for true in missed} | evaluation.renaming
    scored = [row | by_truth.get(renaming.get(row["class"], 0), {}) for row in rows]
    missed -= {row.get("true_class") for row in scored}
    return scored + [{"voxels": 0} | by_truth[true] for true in sorted(missed)]
