"""Encoders of dense features, applied to each position by itself."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from m3n_torch.core.errors import InputError


class MLP(nn.Module):
    """A multilayer perceptron over the flattened features `[B,T,*input_shape]` of each position.

    >>> MLP((16, 8), output_size=26)(torch.rand(2, 5, 16, 8), torch.ones(2, 5)).shape
    torch.Size([2, 5, 26])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        output_size: int,
        hidden_sizes: Sequence[int] = (256,),
        dropout: float = 0.1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        sizes = [math.prod(input_shape), *hidden_sizes]
        self.layers = nn.Sequential()
        for size, next_size in pairwise(sizes):
            self.layers.extend([nn.Linear(size, next_size, bias), nn.ReLU(), nn.Dropout(dropout)])
        self.layers.append(nn.Linear(sizes[-1], output_size, bias))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        # A NaN in the padding would reach the weights' gradient through 0 * NaN.
        return self.layers(torch.where(mask.bool()[..., None], features.flatten(2), 0))


class Linear(MLP):
    """One weight vector per output: with a `ChainLayer` and the hinge, the classic linear M3N."""

    def __init__(self, input_shape: Sequence[int], output_size: int, bias: bool = True) -> None:
        super().__init__(input_shape, output_size, hidden_sizes=(), bias=bias)


class ImageCNN(nn.Module):
    """A convolutional network over the image at each position.

    Args:
        input_shape: `(height, width)` or `(channels, height, width)`.
        output_size: Size of the vector made of each image.
        channels: Width of each stage. A stage is two 3x3 convolutions and a 2x2 max pool.
        hidden_size: Width of the fully connected layer.
        dropout: Rate before and after that layer.
        distortion: While training, each image gets a random affine map whose entries differ from
            the identity's by up to this much. 0 leaves the images alone.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        output_size: int,
        channels: Sequence[int] = (32, 64),
        hidden_size: int = 256,
        dropout: float = 0.3,
        distortion: float = 0.0,
    ) -> None:
        super().__init__()
        if len(input_shape) not in (2, 3):
            raise InputError(
                "ImageCNN needs a [height, width] or [channels, height, width] image at each "
                f"position, but the features there have shape {list(input_shape)}"
            )
        self.image_shape = (1, *input_shape)[-3:]
        self.distortion = distortion

        depth, height, width = self.image_shape
        self.layers = nn.Sequential()
        for size in channels:
            for size_in in (depth, size):
                self.layers.extend([nn.Conv2d(size_in, size, 3, padding=1), nn.ReLU()])
            self.layers.append(nn.MaxPool2d(2, ceil_mode=True))
            depth, height, width = size, math.ceil(height / 2), math.ceil(width / 2)
        self.layers.extend([nn.Flatten(), nn.Dropout(dropout)])
        self.layers.extend([nn.Linear(depth * height * width, hidden_size), nn.ReLU()])
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.layers.extend([nn.Dropout(dropout), nn.Linear(hidden_size, output_size)])

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        mask = mask.bool()
        images = features[mask].reshape(-1, *self.image_shape)
        if self.training and self.distortion and len(images):
            images = _distort(images, self.distortion)
        # The CPU's convolutions and pools are faster with the channels innermost.
        encoded = self.layers(images.to(memory_format=torch.channels_last))
        return encoded.new_zeros(*mask.shape, encoded.shape[1]).index_put((mask,), encoded)


def _distort(images: Tensor, amount: float) -> Tensor:
    noise = images.new_empty(len(images), 2, 3).uniform_(-amount, amount)
    maps = torch.eye(2, 3).to(images) + noise
    grid = nn.functional.affine_grid(maps, list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, align_corners=False)
