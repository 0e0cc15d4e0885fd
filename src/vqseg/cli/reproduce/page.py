"""Run every experiment, and write the page."""

from pathlib import Path

from vqseg import theory
from vqseg.analysis.report.html import figure_uri, write_page
from vqseg.cli.reproduce import annealing, figures, learning
from vqseg.cli.reproduce.methods import BASELINE, BEST, MEMORISING, NETWORK, READINGS, TABLE, Scene
from vqseg.cli.reproduce.table import PAPER_FALSE_ALARMS, PRINTED, Row, compare
from vqseg.core import progress
from vqseg.core.files import PathLike, atomic_write, protect_edits, refuse_unless_ours
from vqseg.phantoms.brain import brain_phantom

_READING_SEEDS, _MEMORISING_SEEDS = 20, 4  # paired with the filter, fewer phantoms are enough


def reproduce(path: PathLike, seeds: range) -> dict[str, Row]:
    """Write the page, with Table 1 over the phantoms of ``seeds``. Returns the table."""
    refuse_unless_ours(Path(path))
    with protect_edits():
        with atomic_write(path) as placeholder:  # an unwritable place is refused before the work
            placeholder.touch()
        return _write(path, seeds)


def _write(path: PathLike, seeds: range) -> dict[str, Row]:
    table = compare(TABLE, seeds, "Measuring Table 1")
    references = {name: TABLE[name] for name in (BASELINE, NETWORK)}
    readings: dict[str, tuple[Row, int]] = {}
    for methods, most in [(READINGS, _READING_SEEDS), (MEMORISING, _MEMORISING_SEEDS)]:
        rows = compare(references | methods, seeds[:most], "Trying other readings of the network")
        readings |= {name: (rows[name], len(seeds[:most])) for name in methods}
    experiments = learning.experiments(seeds[0])

    progress.announce("Annealing on the brain phantom")
    brain = brain_phantom(seeds[0])
    tree = annealing.grow_tree(brain, seeds[0])
    routes = annealing.compare_routes(brain, seeds[0])

    progress.announce("Drawing the page")
    drawn = {
        "roc": figures.roc_curves(table),
        "classes": figures.class_maps(Scene(seeds[0])),
        "learning": figures.learning_curves(experiments),
        "tree": figures.annealing_tree(tree),
        "routes": figures.route_maps(brain, routes),
    }
    reference = experiments[0].curve.convergence
    write_page(
        path, "cli/reproduce/page.html",
        title="The sources' results, measured again",
        figures={name: figure_uri(figure) for name, figure in drawn.items()},
        seeds=seeds, table=table, printed=PRINTED, paper_rate=PAPER_FALSE_ALARMS,
        network=NETWORK, baseline=BASELINE, best=BEST, readings=readings, faithful=list(READINGS),
        experiments=experiments, runs=learning.RUNS, reference=reference,
        advice=[theory.recommend(reference, 0.03, schedule=s) for s in ("constant", "1/n")],
        splits=tree.splits, routes=routes, tissues=list(annealing.TISSUES.values()),
    )  # fmt: skip
    return table
