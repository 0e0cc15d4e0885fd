import pytest

from vqseg import theory


@pytest.fixture(scope="session")
def reference():
    """Rayleigh with σ = 1 (80 %) or σ = 2 (20 %), and two prototypes."""
    return theory.analyse(theory.contaminated_rayleigh())
