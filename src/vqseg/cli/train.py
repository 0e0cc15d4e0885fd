"""vqseg train"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqseg.cli import common

if TYPE_CHECKING:
    from vqseg.pipeline.train import Training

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
    from vqseg.core.files import check_outputs
    from vqseg.pipeline.cases import as_cases
    from vqseg.pipeline.train import run_training

    listed = as_cases(cases, preset)
    check_outputs([output], [cases, *(path for case in listed for path in case.files)])
    with common.showing_progress():
        training = run_training(listed, preset, folds, **options)
    training.model.save(output)
    common.print_notes(training.notes)
    print(f"Wrote {output}, learned from {training.scans} scan{'s' * (training.scans > 1)}.")
    if validation := training.model.settings.get("cross_validation"):
        _print_validation(training, validation)
    elif folds:
        common.print_notes(["There are too few scans to hold any out for validation."])


def _print_validation(training: "Training", validation: dict[str, Any]) -> None:
    """Print each class's mean and worst Dice on held-out scans, and name the worst cases."""
    from statistics import fmean

    from vqseg.io.tables import as_text

    rows, by_case = [], training.scores.items()
    for key, mean in validation["dice"].items():
        value = int(key)
        worst, case = min((dice[value], case) for case, dice in by_case if value in dice)
        name = training.model.class_names.get(value)
        rows.append({"class": value, "name": name, "mean": mean, "worst": worst, "in": case})
    if validation["folds"] > 1:
        print(f"Cross-validated Dice, {validation['folds']} folds:\n{as_text(rows)}")
    else:
        print(f"Dice on {validation['scans']} held-out scan(s):\n{as_text(rows)}")
    means = sorted((fmean(dice.values()), case) for case, dice in by_case if dice)
    worst_cases = ", ".join(f"{case} ({mean:.2f})" for mean, case in means[:_WORST_CASES])
    print(f"Worst cases, whose labels are worth a look: {worst_cases}")
