"""Fine-tune a trained U-Net on new classes, on a fixed schedule that can be resumed."""

import copy
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.files import atomic_write
from vqseg.core.threads import thread_count
from vqseg.networks.training.network import Network
from vqseg.networks.training.processor import has_bfloat16, sleeping_threads
from vqseg.networks.training.trainer import Examples, Trainer
from vqseg.networks.unet import Layout

Arrays = Mapping[str, np.ndarray]

_ROUND = 100  # steps between checkpoints
_DECAY, _SETTLED = 0.4, 0.15  # as in Trainer
_KEPT_FOR = 30 * 24 * 3600  # seconds, after which an abandoned checkpoint is deleted


@sleeping_threads()
def fine_tune_network(
    layout: Layout,
    encoder: Arrays,
    make_examples: Callable[[int, bool], Examples],
    steps: int,
    rate: float,
    seed: int,
    name: str,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Train at a constant rate while some examples are held out; then on all, as it falls to 0.

    Parameters
    ----------
    encoder
        The arrays of the U-Net to start from. Its prototypes are made anew.
    make_examples
        Gives the examples from a step on, with or without the held-out ones. If they depend on
        nothing else, a resumed run ends exactly as an uninterrupted one.
    name
        Identifies the job. An interrupted one of the same name is resumed from the user's cache.

    Returns
    -------
    tuple
        The arrays of a network that has not seen the held-out examples, and the final arrays.
    """
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = Network(layout)
    network.load_encoder(encoder)
    threads = max(thread_count() // 4, 1)  # in these small batches, waking more costs too much
    trainer = Trainer(
        network,
        steps,
        rate,
        decay=_DECAY,
        settled=_SETTLED,
        bfloat16=has_bfloat16(),
        threads=threads,
    )
    # A running mean of the weights is as good as they would be once the rate had fallen.
    mean = copy.deepcopy(network)
    parts, path = [network, mean, *trainer.optimisers], _checkpoint_folder() / f"{name}.pt"
    if saved := _read_checkpoint(path, trainer.device):
        trainer.step = saved["step"]
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        progress.announce(f"Resuming an interrupted training at step {trainer.step}")
    held_out_steps = round((1 - _DECAY) * steps)
    while trainer.step < steps:
        holds_out = trainer.step < held_out_steps
        for _ in trainer.run(make_examples(trainer.step, holds_out), every=10):
            if holds_out:
                _update_mean(mean, network)
            if trainer.step % _ROUND == 0 or trainer.step == held_out_steps:
                break
        _write_checkpoint(path, {"step": trainer.step, "parts": [p.state_dict() for p in parts]})
    progress.announce("Training", steps, steps)
    return mean.to_arrays(), network.to_arrays()


def discard_checkpoint(name: str) -> None:
    """Delete a finished job's checkpoint, and any that were abandoned long ago."""
    for path in _checkpoint_folder().glob("*.pt"):
        with suppress(OSError):
            if path.stem == name or time.time() - path.stat().st_mtime > _KEPT_FOR:
                path.unlink()


def _checkpoint_folder() -> Path:
    return user_cache_path("vqseg") / "checkpoints"


def _read_checkpoint(path: Path, device: torch.device) -> dict | None:
    with suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        return torch.load(path, device, weights_only=True)
    return None


def _write_checkpoint(path: Path, state: dict) -> None:
    # A read-only or full home folder must not stop the training.
    with suppress(OSError, InputError, RuntimeError), atomic_write(path) as temporary:
        torch.save(state, temporary)


def _update_mean(mean: Network, network: Network) -> None:
    for old, new in zip(mean.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, 0.2)
