"""One case's rows in a study's table: its measurements, and its scores against a truth."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqseg import presets
from vqseg.analysis.evaluation import Evaluation
from vqseg.analysis.measure import Row, measure, size_keys
from vqseg.core.frames import map_frames
from vqseg.core.image import Image, Labels
from vqseg.core.result import Result
from vqseg.imaging.blank import blank_value
from vqseg.pipeline.segment import Scan


def case_rows(result: Result, scan: Scan, truth: Path | None) -> tuple[list[Row], tuple[str, ...]]:
    """The rows, and notes on how they were scored."""
    labels, preset = result.labels, result.model.preset
    rows = measure(labels, _under_the_labels(scan, preset))
    if result.background is not None:  # to find no object is a finding too
        absent = set(result.classes) - {0, result.background, *(row["class"] for row in rows)}
        zeros = {"objects": 0, "voxels": 0, **dict.fromkeys(size_keys(labels.grid), 0.0)}
        rows += [{"class": v, "name": labels.names.get(v)} | zeros for v in sorted(absent)]
    if truth is None:
        return rows, ()
    stack = map_frames(lambda f: f.reshape(labels.grid.shape), scan.frames_of(truth, preset))
    if not any(row["voxels"] for row in rows) and not any(frame.any() for frame in stack):
        return rows, ("The result and the truth are both empty.",)
    evaluation = Evaluation(labels, Labels(stack, labels.grid, sources=(truth,)))
    return _with_scores(rows, evaluation), evaluation.notes


def _under_the_labels(scan: Scan, preset: str) -> Image:
    """The channels where the preset has put them; NaN where a later one has no signal."""
    if scan.image.channels == 1 or not presets.abilities(preset).registers_channels:
        return scan.image

    def with_gaps(frame: np.ndarray) -> np.ndarray:
        channels = frame.astype(np.float32)
        for channel in channels[1:]:
            channel[channel == blank_value(channel)] = np.nan
        return channels.reshape(-1, *scan.image.grid.shape)

    return replace(scan.image, stack=map_frames(with_gaps, scan.task_for(preset).image.stack))


def _with_scores(rows: list[Row], evaluation: Evaluation) -> list[Row]:
    """Give each row the scores of the true class that it stands for. A loop's are of all frames."""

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
