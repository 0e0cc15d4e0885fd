"""The U-Net and its GRBF layer in PyTorch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from vqseg.networks.unet import Layout


class Network(nn.Module):
    """Maps (batch, inputs, *shape) to the classes' probabilities at 1 / ``stride`` of the size."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.layers = layout, layout.layers()
        convolution = nn.Conv2d if layout.ndim == 2 else nn.Conv3d
        norm = nn.BatchNorm2d if layout.ndim == 2 else nn.BatchNorm3d
        self.convolutions = nn.ModuleList(
            convolution(
                layer.inputs, layer.outputs, layer.kernel, layer.stride, layer.padding, bias=False
            )
            for layer in self.layers
        )
        self.norms = nn.ModuleList(norm(layer.outputs, momentum=0.03) for layer in self.layers)
        self.prototypes = nn.Parameter(0.4 + 0.3 * torch.randn(layout.prototypes, layout.widths[0]))
        owners = torch.arange(layout.prototypes) % layout.classes
        self.output_logits = nn.Parameter(7.0 * functional.one_hot(owners, layout.classes))

    def encode(self, values: torch.Tensor) -> torch.Tensor:
        outputs: list[torch.Tensor] = []
        for layer, convolution, norm in zip(
            self.layers, self.convolutions, self.norms, strict=True
        ):
            values = norm(convolution(values))
            if layer.skip is not None:
                # In 3-D, a 1×1×1 kernel forgets the memory format, and mixing two is very slow.
                values = values.movedim(1, -1).contiguous().movedim(-1, 1)
                values = functional.interpolate(values, scale_factor=2) + outputs[layer.skip]
            values = values.relu_()
            outputs.append(values)
        return values

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.classify(self.encode(inputs))

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        prototypes, outputs = (
            matrix.expand(len(features), -1, -1)
            for matrix in (self.prototypes, self.output_logits.softmax(1).T)
        )
        # With one width, ‖f‖² is common to all the Gaussians and leaves their softmax.
        offsets = -self.prototypes.square().sum(1, keepdim=True) / 2
        activations = torch.baddbmm(offsets, prototypes, features.flatten(2)).softmax(1)
        return outputs.bmm(activations).unflatten(2, features.shape[2:])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Give the arrays of ``Layout.shapes``. Kernels are rounded to half precision."""
        tensors = {"prototypes": self.prototypes, "outputs": self.output_logits.softmax(-1)}
        for number, (kernel, norm) in enumerate(self._parts()):
            tensors[f"kernel{number}"], tensors[f"norm{number}"] = kernel.half(), torch.stack(norm)
        return {
            name: np.array(tensor.numpy(force=True), order="C") for name, tensor in tensors.items()
        }

    @torch.no_grad()
    def load_encoder(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take all but the GRBF layer from ``to_arrays`` of a network with the same layers."""
        for number, (kernel, norm) in enumerate(self._parts()):
            kernel.copy_(torch.tensor(arrays[f"kernel{number}"]))
            for row, values in zip(norm, arrays[f"norm{number}"], strict=True):
                row.copy_(torch.tensor(values))

    @torch.no_grad()
    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.load_encoder(arrays)
        self.prototypes.copy_(torch.tensor(arrays["prototypes"]))
        self.output_logits.copy_(torch.tensor(arrays["outputs"]).log())

    def _parts(self) -> list[tuple[torch.Tensor, list[torch.Tensor]]]:
        return [
            (convolution.weight, [norm.weight, norm.bias, norm.running_mean, norm.running_var])
            for convolution, norm in zip(self.convolutions, self.norms, strict=True)
        ]
