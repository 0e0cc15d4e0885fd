"""Suit PyTorch to the processor, and to whatever else is running on it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


def has_bfloat16() -> bool:
    """Tell whether training will run on a CPU that has instructions for bfloat16."""
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    return not torch.cuda.is_available() and is_supported()


@contextmanager
def sleeping_threads() -> Iterator[None]:
    """Have PyTorch's threads sleep while they wait for each other, instead of spinning.

    On a busy machine, spinning keeps the awaited thread from running. ``OMP_WAIT_POLICY`` comes too
    late once PyTorch is imported, but GNU OpenMP also stops spinning while it has more threads than
    there are cores (see ``GOMP_SPINCOUNT`` in its manual). So this keeps an idle team of them.
    """

    def start_team() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next one
        torch.set_num_threads((os.cpu_count() or 1) + 1)
        torch.zeros(1 << 20).add_(1)

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(1) as owner:  # the team lasts as long as the thread that starts it
        owner.submit(start_team).result()
        torch.set_num_threads(threads)
        yield
