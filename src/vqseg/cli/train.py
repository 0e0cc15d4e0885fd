"""vqseg train"""

from pathlib import Path
from typing import Any

import click

from vqseg.cli import common

_WORST_CASES = 3


@click.command()
@click.argument("cases", type=Path)
@common.output("File to write.", "MODEL")
@common.preset
@click.option("--quick", is_flag=True, help="ultrasound, outline: prototypes only, in seconds.")
@common.file("--weights", "A folder with DINOv2-small, which is otherwise downloaded once.", "DIR")
@common.count("--folds", "Folds of cross-validation; 0 skips it.", 0, default=3)
@common.spacing
@common.seed
@common.jobs
@common.scheduler
def train(cases: Path, output: Path, preset: str | None, folds: int, **options: Any) -> None:
    """Learn a model from labelled scans.

    CASES is a table with the columns case, image (or image_t1, image_t2, ...), labels and
    optionally mask; or a folder of scans.
    """
    from statistics import fmean

    from vqseg.core.files import check_outputs
    from vqseg.io.tables import as_text
    from vqseg.pipeline.cases import as_cases
    from vqseg.pipeline.train import run_training

    listed = as_cases(cases, preset)
    check_outputs([output], [cases, *(path for case in listed for path in case.files)])
    with common.showing_progress():
        training = run_training(listed, preset, folds, **options)
    model = training.model
    model.save(output)
    common.print_notes(training.notes)
    print(f"Wrote {output}, learned from {training.scans} scan{'s' * (training.scans > 1)}.")
    if validation := model.settings.get("cross_validation"):
        rows = []
        for key, dice in validation["dice"].items():
            value = int(key)
            worst, case = min((s[value], name) for name, s in training.scores.items() if value in s)
            name = model.class_names.get(value)
            rows.append({"class": value, "name": name, "mean": dice, "worst": worst, "in": case})
        if validation["folds"] > 1:
            print(f"Cross-validated Dice, {validation['folds']} folds:\n{as_text(rows)}")
        else:
            print(f"Dice on {validation['scans']} held-out scan(s):\n{as_text(rows)}")
        means = sorted((fmean(s.values()), name) for name, s in training.scores.items() if s)
        worst_cases = ", ".join(f"{name} ({dice:.2f})" for dice, name in means[:_WORST_CASES])
        print(f"Worst cases, whose labels are worth a look: {worst_cases}")
    elif folds:
        common.print_notes(["There are too few scans to hold any out for validation."])
