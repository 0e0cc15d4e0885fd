"""The convergence theory: its accuracy, its speed beside plain SciPy, and vqseg reproduce."""

import sys
import tempfile
from functools import partial

import numpy as np
from harness import best_time, duration, print_table, run_measured
from scipy import integrate, optimize
from sklearn.cluster import KMeans

from vqseg import L2LVQ, theory
from vqseg.phantoms.speckle import lesion_phantom

DENSITY = theory.contaminated_rayleigh()


def accuracy():
    reference = theory.analyse(DENSITY)
    windows = theory.windows(lesion_phantom().image)

    rows = []
    for count in (3_000, 30_000, 300_000):
        found = [theory.analyse(DENSITY.rvs(count, random_state=seed)) for seed in range(100)]
        errors = np.array([each.eigenvalues[0] for each in found]) - reference.eigenvalues[0]
        stated = np.array([each.eigenvalue_uncertainty[0] for each in found])
        covered = np.mean(np.abs(errors) < 2 * stated)
        real = np.sqrt(np.mean(errors**2))
        rows.append([f"{count:,}", f"{real:.4f}", f"{stated.mean():.4f}", f"{covered:.0%}"])
    header = ["Samples", "RMS error", "Stated uncertainty", "Within two of it"]
    print_table("B's least eigenvalue, from 100 sets of samples", header, rows)

    rows = []
    for name, convergence, draw in [
        ("Reference", reference, lambda count, seed: DENSITY.rvs((count, 1), random_state=seed)),
        ("Windows", theory.analyse(windows), lambda count, seed: windows),
    ]:
        for schedule in ("constant", "1/n"):
            advice = theory.recommend(convergence, 0.03, schedule=schedule)
            fits = [
                L2LVQ(**advice.parameters, random_state=seed).fit(draw(advice.n_samples, seed))
                for seed in range(100)
            ]
            hits = np.mean([relative_errors(fit, convergence) < 0.03 for fit in fits], axis=0)
            rows.append([name, schedule, f"{advice.step:.3g}", f"{advice.n_samples:,}",
                         ", ".join(f"{hit:.0%}" for hit in hits)])  # fmt: skip
    header = ["Data", "Schedule", "Step", "Samples", "Each prototype within 3 %"]
    print_table("100 fits as recommended", header, rows)

    fits = [L2LVQ(2).fit(DENSITY.rvs((2_000_000, 1), random_state=seed)) for seed in range(10)]
    worst = np.max([relative_errors(fit, reference) for fit in fits])
    print(f"Ten default fits on two million samples: at worst {worst:.2%} from stationary.\n")


def relative_errors(fit, convergence):
    squares = fit.prototypes_.astype(float) ** 2
    errors = squares[np.argsort(squares.sum(axis=1))] - convergence.weights
    return np.linalg.norm(errors, axis=1) / np.linalg.norm(convergence.weights, axis=1)


def speed():
    windows = theory.windows(lesion_phantom(1).image)
    many = theory.windows(lesion_phantom(1, shape=(810, 810)).image, most=655_360)
    of_windows = theory.analyse(windows)
    scalar = theory.LearningCurve(theory.analyse(DENSITY), [0.2, 1.0], 0.002)
    curve = theory.LearningCurve(of_windows, 0.05 * of_windows.weights, 0.001)
    times = np.geomspace(100, 100_000, 50)
    jobs = [
        *[(f"Analyse a density, {count} prototypes", partial(theory.analyse, DENSITY, count),
           "`quad` and `fsolve`", partial(by_quadrature, count)) for count in (2, 8)],
        *[(f"Analyse {len(samples):,} windows, 2 prototypes", partial(theory.analyse, samples),
           "`KMeans` and differences", partial(by_differences, samples))
          for samples in (windows[::10], windows, many)],
        ("J(t) of the windows at 50 times", partial(curve.mean_square_error, times),
         "`solve_ivp` on eq. 22", partial(by_integration, curve, times)),
        *[(f"Simulate {name}, 200 × 30,000", partial(theory.simulate, each, [30_000], 200),
           "NumPy, all runs at once", partial(by_numpy, each, 30_000, 200))
          for name, each in [("a density", scalar), ("windows", curve)]],
    ]  # fmt: skip
    rows = []
    for name, ours, baseline, theirs in jobs:
        our_time, their_time = best_time(ours, 2, warm=False), best_time(theirs, 1, warm=False)
        ratio = f"{their_time / our_time:.3g}×"
        rows.append([name, duration(our_time), baseline, duration(their_time), ratio])
    print_table("Speed", ["Job", "vqseg", "Baseline", "Its time", "Ratio"], rows)


def by_quadrature(count):
    def pull(weights):
        cuts = [0, *np.sqrt((weights[1:] + weights[:-1]) / 2), 30]
        return [
            integrate.quad(lambda x, w=w: (w - x * x) * DENSITY.pdf(x), *cuts[k : k + 2])[0]
            for k, w in enumerate(weights)
        ]

    weights = optimize.fsolve(pull, np.geomspace(2 / count, 12 * count**0.7, count))
    return optimize.approx_fprime(weights, pull)


def by_differences(samples):
    """One start, one-sided differences of eq. 10 and no uncertainty: less than ``analyse`` does."""
    squares = np.square(samples, dtype=float)

    def pull(flat):
        weights = flat.reshape(2, -1)
        wins = (squares @ weights.T - np.square(weights).sum(axis=1) / 2).argmax(axis=1)
        cells = np.equal.outer([0, 1], wins).astype(float)
        return (cells.sum(axis=1)[:, None] * weights - cells @ squares).ravel() / len(squares)

    weights = KMeans(2, random_state=0).fit(squares).cluster_centers_.ravel()
    return optimize.approx_fprime(weights, pull, 0.05 * weights)


def by_integration(curve, times):
    B, D, step = curve.convergence.B, curve.convergence.D, curve.law.step

    def slope(time, flat):
        drift = B @ flat.reshape(B.shape)
        return (step**2 * D - step * (drift + drift.T)).ravel()

    first = np.outer(curve.initial_error, curve.initial_error).ravel()
    return integrate.solve_ivp(slope, (0, times[-1]), first, t_eval=times)


def by_numpy(curve, length, runs):
    rng, convergence, each = np.random.default_rng(0), curve.convergence, np.arange(runs)
    weights = np.tile(convergence.weights + curve.initial_error, (runs, 1, 1))
    for _ in range(length // 100):
        samples, visits = convergence.draw(100 * runs, rng)
        for squares in np.square(samples[visits]).reshape(100, runs, 1, -1):
            offsets = squares - weights
            winners = np.einsum("rpf,rpf->rp", offsets, offsets).argmin(axis=1)
            weights[each, winners] += curve.law.step * offsets[each, winners]
    return weights


def command():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("First, compiling", "Later"):
            seconds, peak = run_measured(
                sys.executable, "-m", "vqseg", "reproduce", "-o", folder,
                env={"NUMBA_CACHE_DIR": folder},
            )  # fmt: skip
            rows.append([name, duration(seconds), f"{peak:.0f} MB"])
    print_table("vqseg reproduce", ["Run", "Time", "Peak memory"], rows)


def main(*sections):
    known = {section.__name__: section for section in (accuracy, speed, command)}
    for name in sections or known:
        known[name]()
