"""One case of a batch run, from its files to its folder. This is what a worker does."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqseg.atomic import replacing, together
from vqseg.cohort import records
from vqseg.cohort.records import LABELS, RECORD, THUMBNAIL, Record
from vqseg.image import Labels
from vqseg.io.cases import Case
from vqseg.io.streams import map_frames
from vqseg.model import Model
from vqseg.version import __version__

if TYPE_CHECKING:
    from vqseg.analysis.evaluation import Evaluation

THUMBNAIL_SIZE = 176


@dataclass
class Job:
    """What is done to every case, and where the results go."""

    output: Path
    preset: str | None
    model: Model | None
    classes: int | None
    spacing: list[float] | None
    seed: int
    settings: str = field(init=False)  # a digest of all but the inputs that could change a result

    def __post_init__(self) -> None:
        model = None
        if self.model is not None:
            arrays = {name: array.tobytes().hex() for name, array in self.model.arrays.items()}
            names = {str(value): name for value, name in self.model.class_names.items()}
            model = [arrays, dict(self.model.settings), names, list(map(int, self.model.classes))]
        self.settings = records.digest(
            __version__, self.preset, model, self.classes, self.spacing, self.seed
        )

    def folder(self, case: Case) -> Path:
        return self.output / records.folder_name(case)

    def untouched(self, case: Case) -> Record | None:
        """The case's record, if the files' sizes and times alone show that it still holds."""
        folder = self.folder(case)
        record = Record.load(folder)
        if record is None or record.settings != self.settings:
            return None
        try:
            stamp = records.whole_stamp(records.input_stamp(case), folder / record.label_file)
        except OSError:
            return None
        return record if stamp == record.stamp else None

    def __call__(self, case: Case) -> tuple[Record, bool]:
        """Bring the case's folder up to date. Also says whether that took a segmentation."""
        folder = self.folder(case)
        records.remove_partial_files(folder)
        stamp, inputs = records.input_stamp(case), records.input_digest(case)
        record = Record.load(folder)
        notes = []
        if record and record.labels != records.file_digest(folder / record.label_file):
            records.set_aside(folder, record, "edited")  # they may hold someone's corrections
            notes = [f"Labels that had been changed are kept as edited-{record.label_file}."]
            record = None
        is_new = record is None or (record.settings, record.inputs) != (self.settings, inputs)
        if record is None or is_new:
            record = self._segment(case, folder, inputs, notes)
        record = replace(record, stamp=records.whole_stamp(stamp, folder / record.label_file))
        record.save(folder)
        return record, is_new

    def _segment(self, case: Case, folder: Path, inputs: str, notes: list[str]) -> Record:
        # Only workers come here: the process that hands out the cases never loads the kernels.
        from vqseg.analysis.evaluation import Evaluation
        from vqseg.io.encode import encode_picture
        from vqseg.io.write import default_extension, write
        from vqseg.pipeline.cases import open_scan
        from vqseg.pipeline.measure import measure
        from vqseg.report.overlay import Painter

        scan = open_scan(case, self.spacing)
        result = scan.segment(
            self.preset, classes=self.classes, scribbles=case.scribbles, model=self.model,
            seed=self.seed,
        )  # fmt: skip
        labels, notes = result.labels, [*notes, *case.notes, *result.notes]
        rows = measure(labels, scan.image)
        if case.labels is not None:
            stack = map_frames(lambda f: f.reshape(labels.grid.shape), scan.frames_of(case.labels))
            evaluation = Evaluation(labels, Labels(stack, labels.grid, sources=(case.labels,)))
            rows, notes = _with_scores(rows, evaluation), [*notes, *evaluation.notes]
        painter = Painter(scan.image, labels, THUMBNAIL_SIZE, most_views=1)
        thumbnail = encode_picture(painter.overlay(painter.views[0]), "jpeg")

        earlier, path = Record.load(folder), folder / f"{LABELS}{default_extension(labels)}"
        with together():  # an earlier result stays until this one is wholly on the disk
            write(labels, path)
            with replacing(folder / THUMBNAIL) as temporary:
                temporary.write_bytes(thumbnail)
            (folder / RECORD).unlink(missing_ok=True)
        if earlier is not None and earlier.label_file != path.name:
            (folder / earlier.label_file).unlink()
        return Record(self.settings, inputs, records.file_digest(path), "", path.name, rows, notes)


def _with_scores(rows: list[dict[str, Any]], evaluation: "Evaluation") -> list[dict[str, Any]]:
    """Give each row the scores of the true class that it stands for. A loop's are of all frames."""

    def scores(true: int) -> dict[str, Any]:
        named = {
            key: getattr(evaluation, key)[true] for key in ("dice", "detection", "false_alarms")
        }
        rounded = {key: None if math.isnan(v) else round(v, 6) for key, v in named.items()}
        return {"true_class": true, **rounded}

    by_truth = {true: scores(true) for true in evaluation.classes}
    scored = [row | by_truth.get(evaluation.renaming.get(row["class"], 0), {}) for row in rows]
    found = set(evaluation.renaming.values())
    return scored + [{"voxels": 0} | by_truth[true] for true in by_truth if true not in found]
