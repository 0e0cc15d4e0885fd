"""The network in PyTorch, its export, and the training loop."""

import numpy as np
import pytest

from vqseg.core import progress
from vqseg.networks.inference import Encoder
from vqseg.networks.unet import Layout

torch = pytest.importorskip("torch")

from vqseg.networks.training.network import Network  # noqa: E402
from vqseg.networks.training.trainer import (  # noqa: E402
    Trainer,
    orthogonalise,
    segmentation_loss,
)


class Stripes:
    """A bright band in noise. A batch depends only on the trainer's step."""

    def __init__(self, trainer):
        self.trainer, self.ndim = trainer, trainer.network.layout.ndim

    def batch(self):
        rng = np.random.default_rng(self.trainer.step)
        band = np.zeros((4, 1, *[8] * self.ndim), np.float32)
        for each in band:
            each[0, rng.integers(1, 5) :][:3] = 1
        noise = rng.normal(0, 0.4, band.shape).astype(np.float32)
        return band + noise, np.concatenate([1 - band, band], axis=1)

    def answered(self, probabilities):
        pass


def trainer_for(ndim, checkpoint=None, seed=0):
    torch.manual_seed(seed)
    layout = Layout(ndim, ("grey",), (8, 8), (1, 1), stride=1, prototypes=4, classes=2)
    return Trainer(Network(layout), 60, 0.03, checkpoint)


@pytest.mark.parametrize("ndim", [2, 3])
def test_it_learns_and_the_export_gives_pytorchs_outputs(ndim):
    trainer, heard = trainer_for(ndim), []
    with progress.listening(lambda *news: heard.append(news)):
        first, *_, last = trainer.run(Stripes(trainer), every=10)
    assert last < first / 3
    assert heard[-1] == ("Training", 59, 60)

    network, (inputs, shares) = trainer.network.cpu().eval(), Stripes(trainer).batch()
    arrays = network.to_arrays()
    exported = Encoder(network.layout, arrays).probabilities({"grey": inputs[0, 0]})
    assert ((exported[1] > 0.5) == shares[0, 1]).mean() > 0.9
    for tolerance in (5e-3, 1e-5):  # with the kernels as trained, and as stored in half precision
        expected = network(torch.from_numpy(inputs))[0].detach().numpy()
        np.testing.assert_allclose(exported, expected, atol=tolerance)
        network.load_arrays(arrays)


def test_a_run_resumes_as_if_it_had_never_stopped(tmp_path):
    whole = trainer_for(2)
    list(whole.run(Stripes(whole), every=20))
    stopped = trainer_for(2, tmp_path / "run.pt")
    next(stopped.run(Stripes(stopped), every=20))
    resumed = trainer_for(2, tmp_path / "run.pt", seed=1)
    assert resumed.step == 20
    list(resumed.run(Stripes(resumed), every=20))
    np.testing.assert_allclose(
        *(each.network.to_arrays()["prototypes"] for each in (whole, resumed)), atol=1e-4
    )


def test_the_loss_is_cross_entropy_plus_dice_on_labelled_cells():
    chances = torch.tensor([0.2, 0.7, 0.9]).repeat(1000)
    probabilities = torch.stack([1 - chances, chances])[None, :, None]
    shares = torch.tensor([[1.0, 0, 0], [0, 1, 0]]).repeat(1, 1000)[None, :, None]
    expected = -np.log([0.8, 0.7]).mean() + 1 - 2 * 0.7 / (0.2 + 0.7 + 1)
    assert segmentation_loss(probabilities, shares).item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_updates_are_near_the_polar_factor(rng, shape):
    matrix = rng.normal(size=shape) * np.geomspace(1, 30, shape[1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalise(torch.tensor(matrix).float()).numpy() @ right.T
    np.testing.assert_allclose(values, np.eye(8), atol=0.35)
