"""One case of a batch run, from its files to its folder. This is what a worker does."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from vqseg import presets
from vqseg.core.files import atomic_write, file_digest, protect_edits, rename_aside
from vqseg.core.model import Model
from vqseg.core.outputs import OUTPUTS
from vqseg.core.version import build_version
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.pipeline.batch import records
from vqseg.pipeline.batch.derivatives import BidsPlace
from vqseg.pipeline.batch.layout import Files, Place
from vqseg.pipeline.batch.records import Record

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
            build_version(), self.preset, described, self.classes, self.spacing, self.seed,
            self.save_mask, self.object_class,
        )  # fmt: skip

    def place(self, case: Case) -> Place:
        if isinstance(case, BidsCase):
            return BidsPlace(self.output / case.folder, case=case)
        has_anatomy = self.preset and presets.abilities(self.preset).own_classes
        maps = ("mask",) * self.save_mask + tuple(
            name
            for name, output in OUTPUTS.items()
            if has_anatomy and output.bids and name != "mask"
        )
        return Place(self.output / folder_name(case), maps)

    def untouched(self, case: Case) -> Record | None:
        """The case's record, if the files' sizes and times alone show that it still holds."""
        place = self.place(case)
        record = Record.load(place)
        if record is None or record.settings != self.settings:
            return None
        try:
            stamp = record.whole_stamp(records.input_stamp(case), place.folder)
        except OSError:
            return None
        return record if stamp == record.stamp else None

    def __call__(self, case: Case) -> tuple[Record, bool]:
        """Bring the case's results up to date. Also says whether that took a segmentation."""
        place = self.place(case)
        stamp, inputs = records.input_stamp(case), records.input_digest(case)
        record = Record.load(place)
        is_new = (
            record is None
            or (record.settings, record.inputs) != (self.settings, inputs)
            or record.unchanged(place.folder) != list(record.digests)
        )
        if record is None or is_new:
            record = self._segment(case, place, inputs)
        record = replace(record, stamp=record.whole_stamp(stamp, place.folder))
        record.save(place)
        return record, is_new

    def _segment(self, case: Case, place: Place, inputs: str) -> Record:
        # Only workers come here: the process that hands out the cases need not load these.
        from vqseg.analysis.masks import object_mask
        from vqseg.analysis.measure import measure
        from vqseg.analysis.report.anatomy import thumbnail
        from vqseg.analysis.volumes import has_volumes, volumes
        from vqseg.core.result import cache_maps
        from vqseg.io.write import default_extension
        from vqseg.pipeline.batch.rows import case_rows
        from vqseg.pipeline.cases import open_scan

        scan = open_scan(case, self.spacing)
        result = scan.segment(
            self.preset, classes=self.classes, scribbles=case.scribbles, click=case.click,
            box=case.box, model=self.model, seed=self.seed,
        )  # fmt: skip
        result = cache_maps(result)
        labels, extension = result.labels, default_extension(result.labels)
        rows, remarks = case_rows(result, scan, case.labels)
        beats = measure(labels, without=result.background, beats=True) if labels.frames > 1 else []
        mask = object_mask(result, self.object_class) if self.save_mask else None
        files = place.files(result, mask, extension)
        files[place.thumbnail.name] = thumbnail(result, scan.image, THUMBNAIL_SIZE)
        sizes = volumes(result) if has_volumes(labels) else {}

        kept = _store(place, files)
        others = {name: file_digest(place.folder / name) for name in files}
        label_file = next(iter(files))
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
            volumes=sizes,
        )


def _store(place: Place, files: Files) -> list[Path]:
    """Replace the case's earlier result. Returns what was in the way, and is now set aside."""
    from vqseg.io.write import write

    folder, earlier = place.folder, Record.load(place)
    recorded = {folder / name: sha for name, sha in earlier.digests.items()} if earlier else {}
    with protect_edits(set_aside=True, recorded=recorded) as kept:
        for name, item in files.items():
            if isinstance(item, bytes):
                with atomic_write(folder / name) as temporary:
                    temporary.write_bytes(item)
            else:
                write(item, folder / name)
    if earlier is None and place.record.exists():
        kept.append(rename_aside(place.record, "earlier"))
    for path, sha in recorded.items():
        if path.name not in files and path.is_file():
            if file_digest(path) == sha:
                path.unlink()
            else:
                kept.append(rename_aside(path, "edited"))
    return kept
