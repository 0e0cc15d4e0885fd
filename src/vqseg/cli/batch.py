"""vqseg batch"""

import sys

import typer

from vqseg.cli import common
from vqseg.cli.train import Cases, Jobs, Scheduler

MOST_NOTES = 5  # the table has them all


def batch(
    cases: Cases,
    output: common.Folder,
    preset: common.Preset = None,
    model: common.ModelFile = None,
    classes: common.Classes = None,
    spacing: common.Spacing = None,
    seed: common.Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Segment a whole study. A second run does only what is missing or has changed."""
    import vqseg

    def print_failure(case: str, cause: str) -> None:
        print(f"Failed: {case}: {cause}", file=sys.stderr)

    with common.showing_progress():
        study = vqseg.batch(
            cases, output, preset, model=model, classes=classes,
            spacing=common.parse_spacing(spacing), seed=seed, jobs=jobs, scheduler=scheduler,
            on_failure=print_failure,
        )  # fmt: skip
    common.print_notes(
        f"{note} ({count} of the cases)" for note, count in study.notes.most_common(MOST_NOTES)
    )
    print(
        f"{len(study.segmented)} segmented, {len(study.labels) - len(study.segmented)} up to date, "
        f"{len(study.failures)} failed; {len(study.outliers)} unlike the rest."
    )
    print(f"Table: {study.table}\nPage:  {study.page}")
    if study.failures:
        raise typer.Exit(1)
