"""The convergence analysis of the L2 learning vector quantizer.

Equation numbers are those of section 3 of Kotropoulos, Pitas and co-authors.

>>> convergence = analyse(contaminated_rayleigh(), n_prototypes=2)
>>> convergence.weights.ravel().round(4)
array([ 2.2136, 17.0424])
>>> curve = LearningCurve(convergence, initial_error=[0.2, 1.0], step=0.002)
>>> round(float(curve.mean_square_error(100_000)), 3)
0.169
"""

from vqseg.prototypes.theory.analysis import analyse
from vqseg.prototypes.theory.convergence import Convergence
from vqseg.prototypes.theory.curve import LearningCurve
from vqseg.prototypes.theory.distributions import contaminated_rayleigh, rayleigh
from vqseg.prototypes.theory.recommendation import Recommendation, recommend
from vqseg.prototypes.theory.samples import windows
from vqseg.prototypes.theory.simulation import Simulation, simulate

__all__ = [
    "Convergence",
    "LearningCurve",
    "Recommendation",
    "Simulation",
    "analyse",
    "contaminated_rayleigh",
    "rayleigh",
    "recommend",
    "simulate",
    "windows",
]
