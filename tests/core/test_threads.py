import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vqseg
from vqseg.core.threads import parallel_map, thread_limit


def label(seed=0):
    image = np.random.default_rng(seed).rayleigh(np.repeat([10, 30], 100), (260, 200))
    with thread_limit(2):
        return vqseg.segment(image.astype(np.uint8), "l2lvq").labels.array


def test_order_is_kept_and_errors_reach_the_caller():
    with thread_limit(4):
        assert parallel_map(lambda n: parallel_map(abs, [-n, n]), range(50))[7] == [7, 7]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda n: 1 / (n - 30), range(50))


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(label, range(8))), list(map(label, range(8))))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_calls_from_child_processes(method, rng):
    image = rng.rayleigh(np.repeat([10, 30], 100), (260, 200)).astype(np.uint8)
    expected = vqseg.segment(image, "l2lvq").labels.array  # the parent's threads now exist
    with multiprocessing.get_context(method).Pool(1) as pool:
        result = pool.apply_async(vqseg.segment, (image, "l2lvq")).get(timeout=120)
    np.testing.assert_array_equal(result.labels.array, expected)
