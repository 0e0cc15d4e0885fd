"""The transformer's graph against plain NumPy, and where its weights come from."""

import shutil

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.networks import pretrained


def standardise(values):
    return (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + 1e-6)


def forward(weights, grey):
    """Every block's output, in float64 from the weights as they are published."""
    side = len(grey) // 14
    rgb = (grey[..., None] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    kernel, bias = (
        weights[f"embeddings.patch_embeddings.projection.{n}"] for n in ("weight", "bias")
    )
    patches = rgb.reshape(side, 14, side, 14, 3)
    tokens = np.einsum("iyjxc,wcyx->ijw", patches, kernel, optimize=True) + bias
    first, *rest = weights["embeddings.position_embeddings"][0]
    planes = np.transpose(rest).reshape(len(first), round(len(rest) ** 0.5), -1)
    tokens += np.dstack(
        [cv2.resize(p, (side, side), interpolation=cv2.INTER_CUBIC) for p in planes]
    )
    x = np.vstack([weights["embeddings.cls_token"][0] + first, tokens.reshape(side * side, -1)])
    for block in range(sum(name.endswith("fc1.bias") for name in weights)):
        own = {name.removeprefix(f"encoder.layer.{block}."): w for name, w in weights.items()}

        def linear(values, name, own=own):
            return values @ own[f"{name}.weight"].T + own[f"{name}.bias"]

        h = standardise(x) * own["norm1.weight"] + own["norm1.bias"]
        q, k, v = (
            linear(h, f"attention.attention.{name}").reshape(len(x), -1, 64).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        h = (softmax(q @ k.swapaxes(1, 2) / 8, axis=2) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + linear(h, "attention.output.dense") * own["layer_scale1.lambda1"]
        h = linear(standardise(x) * own["norm2.weight"] + own["norm2.bias"], "mlp.fc1")
        x = x + linear(h * (1 + erf(h / 2**0.5)) / 2, "mlp.fc2") * own["layer_scale2.lambda1"]
        yield standardise(x[1:]).reshape(side, side, -1)


@pytest.mark.parametrize(
    ("source", "blocks", "error"), [("tiny_weights", (2, 3), 0.03), ("real_weights", (8, 12), 0.25)]
)
def test_the_graph_computes_what_the_weights_describe(request, rng, source, blocks, error):
    folder = request.getfixturevalue(source)
    grey = cv2.resize(rng.random((20, 20)), (112, 112)).astype(np.float32)
    outputs = list(forward(load_file(folder / "model.safetensors"), grey))
    expected = np.dstack([outputs[block - 1] for block in blocks])
    found = pretrained.load_pretrained(folder).encode(grey)
    assert np.sqrt(np.mean((found - expected) ** 2)) < error


def test_the_weights_are_downloaded_once_and_the_user_is_told(
    tiny_weights, tmp_path, monkeypatch, caplog
):
    repository, heard = tmp_path / "models--facebook--dinov2-small", []

    def download(*asked, token):
        assert "downloads DINOv2-small" in caplog.text and "Downloading DINOv2" in heard[0]
        heard.append((*asked, token))
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "main").write_text("abc")
        return shutil.copytree(tiny_weights, repository / "snapshots" / "abc") / asked[1]

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url, token: None)
    assert pretrained.needs_download()
    with progress.listening(lambda what, *_: heard.append(what)):
        assert pretrained.load_pretrained() is pretrained.load_pretrained()
    assert heard[1:] == [("facebook/dinov2-small", "model.safetensors", False)]
    assert not pretrained.needs_download()


def test_with_no_connection_it_says_what_to_do():
    with pytest.raises(pretrained.WeightsUnavailableError, match="--weights or VQSEG_WEIGHTS"):
        pretrained.load_pretrained()


def test_a_folder_with_something_else_is_refused(tiny_weights, tmp_path):
    path, weights = tmp_path / "model.safetensors", load_file(tiny_weights / "model.safetensors")
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    with pytest.raises(InputError, match=r"model\.safetensors does not exist"):
        pretrained.load_pretrained(tmp_path)
    for write in (
        lambda: path.write_bytes((tiny_weights / path.name).read_bytes()[:5000]),
        lambda: save_file({"other": np.ones(3)}, path),
        lambda: save_file(weights | {"encoder.layer.1.mlp.fc1.bias": np.ones(3, "f4")}, path),
    ):
        write()
        with pytest.raises(InputError, match="damaged or does not hold DINOv2"):
            pretrained.load_pretrained(tmp_path)
