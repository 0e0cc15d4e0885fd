"""The page's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from vqseg.cli.reproduce.annealing import Routes, Tree, coronal
from vqseg.cli.reproduce.learning import Experiment
from vqseg.cli.reproduce.methods import BEST, NETWORK, Scene
from vqseg.cli.reproduce.table import PAPER_FALSE_ALARMS, PRINTED, ROC_FALSE_ALARMS, Row
from vqseg.io.display import BASE_COLOURS, colour_table
from vqseg.phantoms.phantom import Phantom
from vqseg.pipeline.segment import segment
from vqseg.theory import LearningCurve, Simulation

_WIDTH = 11  # inches
RED, GREEN, BLUE, _, SKY, PINK, ORANGE = BASE_COLOURS


def roc_curves(rows: Mapping[str, Row]) -> Figure:
    figure, (whole, detail) = _panels(1, 2, 4.6)
    colours = ["grey", SKY, ORANGE, BLUE, RED, PINK, "black", GREEN]
    for axes in (whole, detail):
        for (name, row), colour in zip(rows.items(), colours, strict=True):
            style = ":" if row.own and name not in (NETWORK, BEST) else "-"
            axes.plot(ROC_FALSE_ALARMS, row.curve, style, color=colour, label=name)
            if name in PRINTED:
                axes.plot(PAPER_FALSE_ALARMS, PRINTED[name].detection, "D", color=colour, ms=5)
        axes.set(xlabel="False alarms (%)", ylabel="Detection (%)")
    whole.plot([], [], "D", color="grey", ms=5, label="Printed in the paper")
    whole.set(xlim=(0, 100), ylim=(0, 101))
    whole.legend(frameon=False)
    detail.set(xlim=(10, 20), ylim=(25, 62), title="Near the paper's false alarms")
    return figure


def class_maps(scene: Scene) -> Figure:
    figure, panels = _panels(2, 5, 4.9)
    _show(panels[0], scene.image.array, "Phantom")
    _show(panels[1], scene.lesion, "Truth")
    for count, axes in enumerate(panels[2:-1], 2):
        labels = segment(scene.image, "l2lvq", classes=count).labels.array
        _show(axes, labels, f"L2 LVQ, {count} classes", "viridis")
    _show(panels[-1], segment(scene.image, "ultrasound").labels.array, BEST, "viridis")
    return figure


def learning_curves(experiments: Sequence[Experiment]) -> Figure:
    figure, panels = _panels(2, len(experiments), 6.8)
    for experiment, top, bottom in zip(experiments, *np.split(panels, 2), strict=True):
        simulation = experiment.simulation
        times = np.geomspace(simulation.times[0], simulation.times[-1], 100)
        _mean_square_error(top, experiment.curve, simulation, times)
        _mean_error(bottom, experiment.curve, simulation, times)
        top.set_title(experiment.title, fontsize=10)
        bottom.set(xlabel="Samples presented")
    panels[0].set(ylabel="Mean square error J(t)")
    panels[len(experiments)].set(ylabel="Fraction of the initial error left")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    return figure


def annealing_tree(tree: Tree) -> Figure:
    figure, (axes,) = _panels(1, 1, 4.4)
    widths = [stage.width for stage in tree.stages]
    axes.plot(widths, [stage.prototypes[:, 0] for stage in tree.stages], color=BLUE, lw=1.2)
    places, critical, observed = map(np.array, zip(*tree.splits, strict=True))
    heights = places[:, 0]
    axes.plot(critical, heights, "|", color=RED, ms=26, mew=1.5, label="Predicted critical width")
    axes.plot(observed, heights, "o", color="black", ms=4, label="Observed split")
    axes.set(xscale="log", xlim=(widths[0], widths[-1]), xticks=[2, 1.5, 1, 0.7, 0.5, 0.3, 0.2])
    axes.set(xlabel="Width ρ, falling", ylabel="Each prototype's T1, standardised")
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.legend(frameon=False, loc="upper left", labelspacing=1.4)
    return figure


def route_maps(phantom: Phantom, routes: Routes) -> Figure:
    figure, panels = _panels(1, 5, 2.4)
    _show(panels[0], coronal(phantom.image.array[0]), "T1")
    maps = {"Truth": phantom.truth.array, "Labelled for the GRBF": routes.strokes}
    maps |= {route: labels.array for route, labels in routes.labels.items()}
    for axes, (title, labels) in zip(panels[1:], maps.items(), strict=True):
        _show(axes, colour_table()[coronal(labels)], title)
    return figure


def _mean_square_error(
    axes: Axes, curve: LearningCurve, simulation: Simulation, times: np.ndarray
) -> None:
    predicted = curve.mean_square_error(times)
    axes.plot(times, predicted, color=BLUE, label="Predicted")
    axes.fill_between(
        times, *curve.bounds(times), color=SKY, alpha=0.25, lw=0, label="Valid bounds"
    )
    if curve.schedule == "constant":
        lower, upper = curve.paper_bounds(times)
        axes.plot(times, lower, "--", color=RED, label="Eq. 24, lower")
        axes.plot(times, upper, ":", color=RED, label="Eq. 24, upper")
    _dots(axes, simulation.times, simulation.mean_square_error,
          simulation.mean_square_error_uncertainty)  # fmt: skip
    axes.set(xscale="log", yscale="log", ylim=(predicted.min() / 25, predicted.max() * 4))


def _mean_error(
    axes: Axes, curve: LearningCurve, simulation: Simulation, times: np.ndarray
) -> None:
    """Projected on the initial error, since the norm of a noisy mean is biased."""
    direction = curve.initial_error / np.square(curve.initial_error).sum()
    axes.plot(times, np.tensordot(curve.mean_error(times), direction), color=BLUE)
    runs = np.tensordot(simulation.errors, direction)
    _dots(axes, simulation.times, runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(len(runs)))
    axes.set(xscale="log", ylim=(-0.1, 1.1))


def _dots(axes: Axes, times: np.ndarray, means: np.ndarray, uncertainties: np.ndarray) -> None:
    axes.errorbar(
        times, means, 2 * uncertainties, fmt="o", color="black", ms=3, lw=1,
        label="Simulated, ± 2 standard errors",
    )  # fmt: skip


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _show(axes: Axes, image: np.ndarray, title: str, colours: str = "gray") -> None:
    axes.imshow(image, cmap=colours, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
