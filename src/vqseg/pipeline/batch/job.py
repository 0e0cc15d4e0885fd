"""The settings of a batch run, and whether a case's results are up to date with them."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqseg import presets
from vqseg.analysis.report.privacy import shorten_paths
from vqseg.core.model import Model
from vqseg.core.outputs import OUTPUTS
from vqseg.core.version import build_version
from vqseg.io.datasets.bids import BidsCase
from vqseg.io.datasets.cases import Case, folder_name
from vqseg.pipeline.batch.records import Place, Record, digest, stamp_inputs


@dataclass
class Job:
    """What is done to every case, and where the results go. See ``batch``.

    Attributes
    ----------
    requested
        The groups of slow maps, as for ``Result.request``.
    source_folder
        The data set's folder, or the table's.
    settings
        A digest of all but the inputs that could change a result.
    """

    output: Path
    preset: str | None
    model: Model | None = None
    classes: int | None = None
    spacing: list[float] | None = None
    seed: int = 0
    save_mask: bool = False
    object_class: int | None = None
    requested: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    ventricle: bool = False
    source_folder: Path | None = None
    settings: str = field(init=False)

    def __post_init__(self) -> None:
        self.settings = digest(
            build_version(), self.preset, self.model and _describe_model(self.model), self.classes,
            self.spacing, self.seed, self.save_mask, self.object_class, self.requested,
            self.features, self.ventricle,
        )  # fmt: skip

    def place(self, case: Case) -> Place:
        if isinstance(case, BidsCase):
            return Place(self.output / case.folder, case.name)
        maps = ["mask"] * self.save_mask
        if self.preset and presets.abilities(self.preset).own_classes:
            maps += [name for name, output in OUTPUTS.items() if output.bids and name != "mask"]
        return Place(self.output / folder_name(case), maps=tuple(maps))

    def shorten_paths(self, message: str) -> str:
        return shorten_paths(message, self.output, self.source_folder)

    def find_current_record(self, case: Case) -> Record | None:
        """Give the case's record, if the files' sizes and times alone show that it still holds."""
        place = self.place(case)
        record = Record.load(place)
        if record is None or record.settings != self.settings:
            return None
        try:
            stamp = record.stamp_files(stamp_inputs(case), place)
        except OSError:
            return None
        return record if stamp == record.stamp else None


def _describe_model(model: Model) -> list[Any]:
    arrays = {k: hashlib.sha256(v.tobytes()).hexdigest() for k, v in model.arrays.items()}
    names = {str(value): name for value, name in model.class_names.items()}
    classes = list(map(int, model.classes))
    return [model.kind, model.features, arrays, dict(model.settings), names, classes]
