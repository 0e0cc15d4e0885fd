"""The U-Net in ONNX Runtime, against plain NumPy."""

import multiprocessing
import os

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from vqseg.core.threads import thread_limit
from vqseg.networks.inference import Encoder
from vqseg.networks.unet import Layout

PLANE = Layout(2, ("a", "b", "c"), (8, 12, 16), (0, 1, 2), stride=2, prototypes=5, classes=3)
VOLUME = Layout(3, ("a", "b"), (4, 6), (1, 1), stride=1, prototypes=4, classes=2)


def random_network(layout, side):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(0, 0.2, shape) for name, shape in layout.shapes().items()}
    arrays |= {name: abs(each) + 0.5 for name, each in arrays.items() if name.startswith("norm")}
    arrays["outputs"] = softmax(5 * arrays["outputs"], axis=1)
    return arrays, {name: rng.normal(size=[side] * layout.ndim) for name in layout.inputs}


def by_hand(layout, arrays, inputs):
    values, outputs, ndim = np.stack([inputs[name] for name in layout.inputs]), [], layout.ndim
    space = tuple(range(1, ndim + 1))
    for number, layer in enumerate(layout.layers()):
        padded = np.pad(values, [(0, 0)] + [(layer.padding,) * 2] * ndim)
        patches = sliding_window_view(padded, [layer.kernel] * ndim, space)
        patches = patches[:, *[slice(None, None, layer.stride)] * ndim]
        axes = [1, *range(2, ndim + 2)], [0, *range(ndim + 1, 2 * ndim + 1)]
        values = np.tensordot(arrays[f"kernel{number}"], patches, axes)
        scale, shift, mean, variance = arrays[f"norm{number}"]
        values = ((values.T - mean) / np.sqrt(variance + 1e-5) * scale + shift).T
        if layer.skip is not None:
            values = np.kron(values, np.ones((1, *[2] * ndim))) + outputs[layer.skip]
        outputs.append(values := values.clip(0))
    distances = np.square(values.T[..., np.newaxis, :] - arrays["prototypes"]).sum(axis=-1)
    return values, (softmax(-distances / 2, axis=-1) @ arrays["outputs"]).T


@pytest.mark.parametrize("layout", [PLANE, VOLUME])
def test_it_is_a_u_net_and_a_grbf(layout):
    arrays, inputs = random_network(layout, 16)
    features, probabilities = by_hand(layout, arrays, inputs)
    encoder = Encoder(layout, arrays)
    assert probabilities.std(axis=1).max() > 1e-3
    np.testing.assert_allclose(encoder.features(inputs), features, atol=1e-4)
    np.testing.assert_allclose(encoder.probabilities(inputs), probabilities, atol=1e-5)


@pytest.mark.parametrize("layout", [PLANE, VOLUME])
def test_in_bytes_it_is_the_same_but_for_rounding(layout):
    arrays, inputs = random_network(layout, 16)
    features, probabilities = by_hand(layout, arrays, inputs)
    peaks = Encoder(layout, arrays).peaks(inputs)
    assert peaks.shape == (len(layout.layers()),) and peaks[-1] == pytest.approx(features.max())
    encoder = Encoder(layout, arrays | {"peaks": peaks})
    assert 0 < abs(encoder.features(inputs) - features).max() < 0.03 * features.max()
    assert len(np.unique(encoder.features(inputs))) <= 256
    assert abs(encoder.probabilities(inputs) - probabilities).mean() < 0.005


def test_in_bytes_a_kernel_of_zeros_leaves_its_bias():
    arrays, inputs = random_network(PLANE, 16)
    arrays[f"kernel{len(PLANE.layers()) - 1}"][:] = 0
    features = by_hand(PLANE, arrays, inputs)[0]
    encoder = Encoder(PLANE, arrays | {"peaks": Encoder(PLANE, arrays).peaks(inputs)})
    np.testing.assert_allclose(encoder.features(inputs), features, atol=features.max() / 255)


def test_inputs_are_bound_by_name():
    arrays, inputs = random_network(PLANE, 16)
    encoder, backwards = Encoder(PLANE, arrays), dict(reversed(inputs.items()))
    assert (encoder.probabilities(backwards) == encoder.probabilities(inputs)).all()


@pytest.mark.parametrize(("layout", "side"), [(PLANE, 384), (VOLUME, 48)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_fork_change_nothing(layout, side):
    arrays, inputs = random_network(layout, side)
    encoder = Encoder(layout, arrays)
    with thread_limit(1):
        expected = encoder.probabilities(inputs)
    with thread_limit(3):
        assert (encoder.probabilities(inputs) == expected).all()
        if hasattr(os, "fork"):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: os._exit(int((encoder.probabilities(inputs) != expected).any()))
            )
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0
