"""One case's rows in a study's table: its measurements, and its scores against a truth."""

import math
from pathlib import Path

from vqseg.analysis.evaluation import Evaluation
from vqseg.frames import map_frames
from vqseg.image import Labels
from vqseg.pipeline.measure import Row, measure, size_keys
from vqseg.pipeline.segment import Scan
from vqseg.result import Result


def case_rows(result: Result, scan: Scan, truth: Path | None) -> tuple[list[Row], tuple[str, ...]]:
    """The rows, and notes on how they were scored."""
    labels = result.labels
    rows = measure(labels, scan.image)
    if result.background is not None:  # to find no object is a finding too
        absent = set(result.classes) - {0, result.background, *(row["class"] for row in rows)}
        zeros = {"objects": 0, "voxels": 0, **dict.fromkeys(size_keys(labels.grid), 0.0)}
        rows += [{"class": v, "name": labels.names.get(v)} | zeros for v in sorted(absent)]
    if truth is None:
        return rows, ()
    stack = map_frames(lambda frame: frame.reshape(labels.grid.shape), scan.frames_of(truth))
    if not any(row["voxels"] for row in rows) and not any(frame.any() for frame in stack):
        return rows, ("The result and the truth are both empty.",)
    evaluation = Evaluation(labels, Labels(stack, labels.grid, sources=(truth,)))
    return _with_scores(rows, evaluation), evaluation.notes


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
