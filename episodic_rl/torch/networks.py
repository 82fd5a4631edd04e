"""Classic DQN's inputs, and the network that it builds when it is not given one."""

import math

import torch
from torch import Tensor, nn

from episodic_rl import images
from episodic_rl.arrays import Nested
from episodic_rl.images import Input
from episodic_rl.spaces import Leaf, Spec


def as_input(leaf: Leaf, described: Input, x: Tensor) -> Tensor:
    """Returns `float32`: pictures scaled to [0, 1], codes one-hot on a new last axis."""
    if leaf.categorical:
        codes = x.long() - torch.tensor(leaf.low, dtype=torch.long, device=x.device)
        return nn.functional.one_hot(codes, _classes(leaf)).float()
    return x.float() / max(1, int(leaf.high.max())) if described["kind"] == "image" else x.float()


class Picture(nn.Module):
    """A CNN over pictures in any channel order. Stacked frames become channels."""

    def __init__(self, shape: tuple[int, ...], stack: int, convolutions: list[list[int]]) -> None:
        super().__init__()
        order, (height, width, channels) = images.layout(shape)
        self._shape, self._order = (stack, *shape), [axis + 2 for axis in (*order[2:], *order[:2])]
        layers: list[nn.Module] = []
        channels *= stack
        for features, kernel, stride in convolutions:
            layers += [nn.Conv2d(channels, features, kernel, stride), nn.ReLU()]
            channels = features
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        self.layers, self.features = nn.Sequential(*layers), channels * height * width

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self._shape).permute(0, 1, *self._order).flatten(1, -3)
        return self.layers(x).flatten(1)


class QNetwork(nn.Module):
    """A CNN for each picture, then two normalised hidden layers over everything."""

    def __init__(
        self, spec: Spec, inputs: list[Input], stack: int, actions: int, width: int
    ) -> None:
        super().__init__()
        self._spec, self.encoders, features = spec, nn.ModuleList(), 0
        for leaf, described in zip(spec.leaves, inputs):
            layers = described["convolutions"]
            picture = Picture(leaf.shape, stack, layers) if layers else None
            self.encoders.append(picture or nn.Identity())
            size = stack * math.prod(leaf.shape) * (_classes(leaf) if leaf.categorical else 1)
            features += picture.features if picture else size
        self.head = nn.Sequential(
            *(nn.Linear(features, width), nn.LayerNorm(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU()),
            nn.Linear(width, actions),
        )

    def forward(self, obs: Nested) -> Tensor:
        leaves = zip(self.encoders, self._spec.flatten(obs))
        features = [encode(x).reshape(x.shape[0], -1) for encode, x in leaves]
        return self.head(torch.cat(features, dim=1))


def _classes(leaf: Leaf) -> int:
    return int((leaf.high - leaf.low).max()) + 1
