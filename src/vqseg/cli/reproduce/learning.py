"""Predicted and simulated learning, on a scalar density and on the phantom's own windows."""

from dataclasses import dataclass

import numpy as np

from vqseg import theory
from vqseg.core import progress
from vqseg.phantoms.speckle import lesion_phantom

RUNS = 400


@dataclass(frozen=True)
class Experiment:
    title: str
    curve: theory.LearningCurve
    simulation: theory.Simulation

    @property
    def worst_gap(self) -> float:
        """The furthest that the simulated J lies from the predicted one, in standard errors."""
        simulation = self.simulation
        gaps = simulation.mean_square_error - self.curve.mean_square_error(simulation.times)
        return float(np.abs(gaps / simulation.mean_square_error_uncertainty).max())


def experiments(seed: int) -> list[Experiment]:
    """The first is the reference case."""
    scalar = theory.analyse(theory.contaminated_rayleigh())
    blocks = theory.analyse(theory.windows(lesion_phantom(seed).image))
    cases = [
        ("Contaminated Rayleigh, α = 0.002", 100_000,
         theory.LearningCurve(scalar, [0.2, 1.0], 0.002)),
        ("Contaminated Rayleigh, α = 1/n from t = 2,000", 100_000,
         theory.LearningCurve(scalar, [0.2, 1.0], 1, "1/n", start=2000)),
        ("The phantom's 7×7 windows, α = 0.001", 30_000,
         theory.LearningCurve(blocks, 0.05 * blocks.weights, 0.001)),
    ]  # fmt: skip
    return [
        Experiment(title, curve, theory.simulate(curve, np.geomspace(100, last, 13), RUNS, seed))
        for title, last, curve in progress.track(cases, "Simulating learning", len(cases))
    ]
