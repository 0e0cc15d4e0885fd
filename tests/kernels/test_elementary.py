import numba
import numpy as np

from vqseg.kernels.elementary import fast_exp, fast_log


@numba.njit
def both(values):
    exps, logs = np.empty_like(values), np.empty_like(values)
    for i, value in enumerate(values):
        exps[i] = fast_exp(value)
        logs[i] = fast_log(exps[i])
    return exps, logs


def test_exp_and_log_match_numpy():
    values = np.linspace(-60, 60, 20001, dtype=np.float32)
    exps, logs = both(values)
    np.testing.assert_allclose(exps, np.exp(values.astype(float)), rtol=1e-5)
    np.testing.assert_allclose(logs, np.log(exps.astype(float)), atol=1e-5)


def test_exp_saturates():
    exps, _ = both(np.array([-np.inf, -1e9, 1e9], np.float32))
    np.testing.assert_allclose(exps, np.exp([-60, -60, 60]), rtol=1e-5)
