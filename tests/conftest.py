import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from vqseg.cli.app import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real scans."""
    folder = os.environ.get("VQSEG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("VQSEG_DATA does not name the folder of real scans")
    return Path(folder)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@dataclass
class Run:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the vqseg command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code, *capsys.readouterr())

    return run
