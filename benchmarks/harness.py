"""Timing, memory and tables for the benchmarks."""

import os
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path


def data_folder():
    """The folder of real scans, or None after saying that there is none."""
    folder = os.environ.get("VQSEG_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    print("Skipped: VQSEG_DATA does not name the folder of real scans.\n")
    return None


def cpu_time():
    """The CPU seconds of this process, and of its children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


# On a busy machine only CPU times can be compared.
clock = cpu_time if os.environ.get("VQSEG_CLOCK") == "cpu" else time.perf_counter


def best_time(job, repeats=5, warm=True):
    """The least of ``repeats`` timings of ``job()``, in seconds, after one call to warm up."""
    if warm:
        job()
    timings = []
    for _ in range(repeats):
        start = clock()
        job()
        timings.append(clock() - start)
    return min(timings)


def run_measured(*command, env=None):
    """Run a command; return its seconds and its peak resident memory in MB."""
    # A child starts with its parent's peak, so a small process in between does the measuring.
    probe = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", probe, *map(str, command)],
        env=os.environ | (env or {}), capture_output=True, text=True,
    )  # fmt: skip
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_table(title, header, rows):
    """Print a Markdown table."""
    print(f"### {title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)
