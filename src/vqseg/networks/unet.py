"""The layout of the small U-Net that learns features, shared by training and by inference."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """A convolution, batch normalisation and a ReLU.

    A layer with a ``skip`` is doubled in size before its ReLU, and added to that layer's output.
    """

    inputs: int
    outputs: int
    kernel: int = 3
    stride: int = 1
    skip: int | None = None

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride) // 2


@dataclass(frozen=True)
class Layout:
    """A U-Net in 2-D or 3-D whose last features go to a GRBF layer.

    Attributes
    ----------
    inputs
        The names of its input channels, in order.
    widths, depths
        For each level from the finest: its channels, and its convolutions on the way down.
    stride
        Input voxels along each axis for one voxel of the finest level, and so of the output.

    References
    ----------
    Ronneberger, Fischer and Brox, MICCAI 2015, LNCS 9351:234.
    """

    ndim: int
    inputs: tuple[str, ...]
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    stride: int
    prototypes: int
    classes: int

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the prototypes' columns."""
        return tuple(f"learned {number}" for number in range(self.widths[0]))

    def layers(self) -> list[Layer]:
        layers, skips = [Layer(len(self.inputs), self.widths[0], self.stride + 2, self.stride)], []
        for level, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            if level:
                skips.append(len(layers) - 1)
                layers.append(Layer(layers[-1].outputs, width, kernel=2, stride=2))
            layers += [Layer(width, width)] * depth
        for skip in reversed(skips):
            width = layers[skip].outputs
            layers += [Layer(layers[-1].outputs, width, kernel=1, skip=skip), Layer(width, width)]
        return layers

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Give the shapes of the arrays that hold such a network.

        A layer's ``norm`` has the rows scale, shift, mean and variance. ``outputs`` holds each
        prototype's weight in each class.
        """
        shapes: dict[str, tuple[int, ...]] = {
            "prototypes": (self.prototypes, self.widths[0]),
            "outputs": (self.prototypes, self.classes),
        }
        for number, layer in enumerate(self.layers()):
            shapes[f"kernel{number}"] = (layer.outputs, layer.inputs, *[layer.kernel] * self.ndim)
            shapes[f"norm{number}"] = (4, layer.outputs)
        return shapes
