import gc
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from vqseg.cli.app import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# No test downloads DINOv2, or finds a copy by chance. Those that need it take this folder.
REAL_WEIGHTS = os.environ.pop("VQSEG_WEIGHTS", None)
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).with_name("no-cache"))}
# Tests may import PyTorch before vqseg can ask its threads not to spin beside the other workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ["MPLBACKEND"] = "agg"  # the manual's plots need no window
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the workers; more would spin likewise
gc.set_threshold(700, 100)  # as the command does


@pytest.fixture(scope="module", autouse=True)
def _freeze_earlier_objects():
    """Spare the garbage collector all that is imported. napari calls it for each layer it drops."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real scans."""
    folder = os.environ.get("VQSEG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("VQSEG_DATA does not name the folder of real scans")
    return Path(folder)


@pytest.fixture(scope="session")
def real_weights():
    """The folder of DINOv2-small."""
    return Path(REAL_WEIGHTS) if REAL_WEIGHTS else pytest.skip("VQSEG_WEIGHTS is not set")


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A folder with a small, random transformer in the format of Hugging Face's DINOv2."""
    from safetensors.numpy import save_file

    rng, width = np.random.default_rng(0), 128
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "embeddings.position_embeddings": rng.normal(0, 0.1, (1, 26, width)),
        "embeddings.patch_embeddings.projection.weight": rng.normal(0, 0.004, (width, 3, 14, 14))
        + rng.normal(0, 0.003, (width, 1, 1, 1)),
        "embeddings.patch_embeddings.projection.bias": rng.normal(size=width),
    }
    linear = {f"attention.attention.{name}": (1, 1) for name in ("query", "key", "value")}
    linear |= {"attention.output.dense": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for block in (f"encoder.layer.{number}." for number in range(3)):
        for name, shape in linear.items():
            matrix = rng.normal(0, (width * shape[1]) ** -0.5, np.multiply(shape, width))
            weights[f"{block}{name}.weight"] = matrix
            weights[f"{block}{name}.bias"] = rng.normal(0, 0.1, len(matrix))
        for number in "12":
            weights[f"{block}norm{number}.weight"] = rng.uniform(0.5, 1.5, width)
            weights[f"{block}norm{number}.bias"] = rng.normal(0, 0.2, width)
            weights[f"{block}layer_scale{number}.lambda1"] = rng.uniform(0.2, 1, width)
    folder = tmp_path_factory.mktemp("weights")
    save_file({name: w.astype("f4") for name, w in weights.items()}, folder / "model.safetensors")
    return folder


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


@pytest.fixture
def brief(monkeypatch, tmp_path):
    """Shorten full training to a few steps, and return the folder of its checkpoints."""
    pytest.importorskip("torch")
    from vqseg.networks.training import fine_tuner
    from vqseg.presets.outline.trained import fine_tuning

    for name, value in (("_STEPS", {1: 50}), ("_COPIES", 10), ("_BATCH", 2)):
        monkeypatch.setattr(fine_tuning, name, value)
    monkeypatch.setattr(fine_tuner, "_checkpoint_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"
