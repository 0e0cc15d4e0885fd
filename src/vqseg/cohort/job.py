"""One case of a batch run, from its files to its folder. This is what a worker does."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from vqseg.atomic import file_digest, rename_aside, replacing, sparing
from vqseg.cohort import records
from vqseg.cohort.records import LABELS, MASK, RECORD, THUMBNAIL, Record
from vqseg.image import Labels
from vqseg.io.cases import Case, folder_name
from vqseg.model import Model
from vqseg.version import __version__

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
    save_mask: bool = False
    object_class: int | None = None
    settings: str = field(init=False)  # a digest of all but the inputs that could change a result

    def __post_init__(self) -> None:
        described = None
        if (model := self.model) is not None:
            arrays = {k: hashlib.sha256(v.tobytes()).hexdigest() for k, v in model.arrays.items()}
            names = {str(value): name for value, name in model.class_names.items()}
            classes = list(map(int, model.classes))
            described = [model.kind, model.features, arrays, dict(model.settings), names, classes]
        self.settings = records.digest(
            __version__, self.preset, described, self.classes, self.spacing, self.seed,
            self.save_mask, self.object_class,
        )  # fmt: skip

    def folder(self, case: Case) -> Path:
        return self.output / folder_name(case)

    def untouched(self, case: Case) -> Record | None:
        """The case's record, if the files' sizes and times alone show that it still holds."""
        folder = self.folder(case)
        record = Record.load(folder)
        if record is None or record.settings != self.settings:
            return None
        try:
            stamp = record.whole_stamp(records.input_stamp(case), folder)
        except OSError:
            return None
        return record if stamp == record.stamp else None

    def __call__(self, case: Case) -> tuple[Record, bool]:
        """Bring the case's folder up to date. Also says whether that took a segmentation."""
        folder = self.folder(case)
        records.remove_partial_files(folder)
        stamp, inputs = records.input_stamp(case), records.input_digest(case)
        record = Record.load(folder)
        is_new = (
            record is None
            or (record.settings, record.inputs) != (self.settings, inputs)
            or record.unchanged(folder) != list(record.digests)
        )
        if record is None or is_new:
            record = self._segment(case, folder, inputs)
        record = replace(record, stamp=record.whole_stamp(stamp, folder))
        record.save(folder)
        return record, is_new

    def _segment(self, case: Case, folder: Path, inputs: str) -> Record:
        # Only workers come here: the process that hands out the cases never loads the kernels.
        from vqseg.analysis.masks import object_mask
        from vqseg.cohort.rows import case_rows
        from vqseg.io.encode import encode_picture
        from vqseg.io.write import default_extension
        from vqseg.pipeline.cases import open_scan
        from vqseg.pipeline.measure import measure
        from vqseg.report.overlay import Painter

        scan = open_scan(case, self.spacing)
        result = scan.segment(
            self.preset, classes=self.classes, scribbles=case.scribbles, box=case.box,
            model=self.model, seed=self.seed,
        )  # fmt: skip
        labels, extension = result.labels, default_extension(result.labels)
        rows, remarks = case_rows(result, scan, case.labels)
        beats = measure(labels, without=result.background, beats=True) if labels.frames > 1 else []
        painter = Painter(scan.image, labels, THUMBNAIL_SIZE, most_views=1)
        thumbnail = encode_picture(painter.overlay(painter.views[0]), "jpeg")

        maps = {(label_file := LABELS + extension): labels}
        if self.save_mask:
            maps[MASK + extension] = object_mask(result, self.object_class)
        kept = _store(folder, maps, thumbnail)
        others = {name: file_digest(folder / name) for name in (*maps, THUMBNAIL)}
        return Record(
            settings=self.settings,
            inputs=inputs,
            labels=others.pop(label_file),
            stamp="",
            label_file=label_file,
            rows=rows,
            notes=[*result.notes, *remarks],
            others=others,
            kept=[path.name for path in kept],
            beats=beats,
            checks={name: round(float(value), 6) for name, value in result.checks.items()},
            background=result.background,
        )


def _store(folder: Path, maps: dict[str, Labels], thumbnail: bytes) -> list[Path]:
    """Replace the folder's earlier result. Returns what was in the way, and is now set aside."""
    from vqseg.io.write import write

    earlier = Record.load(folder)
    recorded = {folder / name: sha for name, sha in earlier.digests.items()} if earlier else {}
    with sparing(set_aside=True, recorded=recorded) as kept:
        for name, labels in maps.items():
            write(labels, folder / name)
        with replacing(folder / THUMBNAIL) as temporary:
            temporary.write_bytes(thumbnail)
    if earlier is None and (folder / RECORD).exists():
        kept.append(rename_aside(folder / RECORD, "earlier"))
    for path, sha in recorded.items():
        if path.name not in (*maps, THUMBNAIL) and path.is_file():
            if file_digest(path) == sha:
                path.unlink()
            else:
                kept.append(rename_aside(path, "edited"))
    return kept
