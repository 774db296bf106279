"""A faster posterior for the many small fits of ``dlm compare`` and of the sweeps."""

from typing import Any

import torch
from torch import Tensor, nn

from dlm.posterior import MeanField


class BatchedMLP(MeanField):
    """A posterior over ``networks.mlp`` that takes all its weight samples through each layer at once, for speed."""

    def outputs(self, noise: Tensor, *inputs: Any, **options: Any) -> Tensor:
        return self.outputs_at(torch.addcmul(self.mu, self.sigma, noise), inputs[0])

    def outputs_at(self, thetas: Tensor, x: Tensor) -> Tensor:
        """The network's outputs for each row of flat weights in ``thetas``."""
        drawn = iter(thetas.split([weight.numel() for weight in self.module.parameters()], 1))
        x = x.flatten(1).expand(len(thetas), -1, -1)  # (samples, batch, features)
        for layer in list(self.module.children())[1:]:
            if isinstance(layer, nn.Linear):
                weight, bias = next(drawn).view(-1, *layer.weight.shape), next(drawn)
                x = torch.baddbmm(bias[:, None], x, weight.mT)
            else:
                x = layer(x)
        return x
