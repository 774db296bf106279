"""One epoch of mean-field training in each library, on the same network, batches and M.

Each peer follows its own documentation. All get channels-last images. The peers that swap layers leave
BatchNorm's weights as point estimates, and IVON can train the elbo objective only, so all peers train that.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import dlm
from benchmarks import baseline

Epoch = Callable[[Tensor, Tensor, int], object]  # images, labels, batch size
EXAMPLES = 50_000  # N, which only scales the KL term


def ours(network: nn.Module, samples: int, **options: Any) -> Epoch:
    fit = partial(dlm.fit, dlm.MeanField(network), epochs=1, samples=samples, lr=0.001)
    # This is one epoch of many, so it goes without the pass that gathers BatchNorm's statistics at the end of a fit.
    return lambda x, y, batch: fit((x, y), batch_size=batch, batch_statistics=True, **options)


def plain_loop(network: nn.Module, samples: int) -> Epoch:
    return baseline.Loop(network, samples).epoch


def ordinary(network: nn.Module, samples: int) -> Epoch:
    model = baseline.plain(network)
    optimizer = torch.optim.Adam(model.parameters())

    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        for _ in range(samples):
            cross_entropy(model(x), y).backward()
        optimizer.step()

    return partial(_epoch, step)


def bayesian_torch(network: nn.Module, samples: int) -> Epoch:
    from bayesian_torch.models.dnn_to_bnn import dnn_to_bnn, get_kl_loss

    model = baseline.plain(network)
    prior = {"prior_mu": 0.0, "prior_sigma": 0.05**0.5, "posterior_mu_init": 0.0, "posterior_rho_init": -5.0}
    dnn_to_bnn(model, prior | {"type": "Reparameterization", "moped_enable": False})
    optimizer = torch.optim.Adam(model.parameters())

    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        loss = torch.stack([cross_entropy(model(x), y) for _ in range(samples)]).mean()
        (loss + get_kl_loss(model) / len(y)).backward()
        optimizer.step()

    return partial(_epoch, step)


def torch_uncertainty(network: nn.Module, samples: int) -> Epoch:
    from torch_uncertainty.layers.bayesian import BayesConv2d, BayesLinear
    from torch_uncertainty.losses import ELBOLoss

    model = baseline.plain(network)
    layer: Any
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d):
            shape = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, layer.padding
            model.set_submodule(name, BayesConv2d(*shape, bias=layer.bias is not None))
        elif isinstance(layer, nn.Linear):
            model.set_submodule(name, BayesLinear(layer.in_features, layer.out_features))
    loss = ELBOLoss(model, nn.CrossEntropyLoss(), kl_weight=0.1 / EXAMPLES, num_samples=samples)
    optimizer = torch.optim.Adam(model.parameters())

    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return partial(_epoch, step)


def posteriors(network: nn.Module, samples: int) -> Epoch:
    import posteriors as library
    import torchopt

    model = baseline.plain(network)
    torch.func.replace_all_batch_norm_modules_(model)  # vmap cannot update running statistics

    def log_posterior(weights: dict[str, Tensor], batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        logits = torch.func.functional_call(model, weights, batch[0])
        prior = library.diag_normal_log_prob(weights, sd_diag=0.05**0.5, normalize=False)
        return -cross_entropy(logits, batch[1]) + prior / EXAMPLES, logits

    options = {"temperature": 1 / EXAMPLES, "n_samples": samples, "init_log_sds": -5.0}
    transform = library.vi.diag.build(log_posterior, torchopt.adam(lr=0.001), **options)
    state = transform.init(dict(model.named_parameters()))

    def step(x: Tensor, y: Tensor) -> None:
        nonlocal state
        state, _ = transform.update(state, (x, y))

    return partial(_epoch, step)


def ivon(network: nn.Module, samples: int) -> Epoch:
    from ivon import IVON

    model = baseline.plain(network)
    optimizer = IVON(model.parameters(), lr=0.1, ess=EXAMPLES, mc_samples=samples)

    def step(x: Tensor, y: Tensor) -> None:
        for _ in range(samples):
            with optimizer.sampled_params(train=True):
                optimizer.zero_grad()
                cross_entropy(model(x), y).backward()
        optimizer.step()

    return partial(_epoch, step)


def under_autocast(build: Callable[[nn.Module, int], Epoch], network: nn.Module, samples: int) -> Epoch:
    """A peer in bfloat16. Autocast must not keep its casts, since a peer changes its weights within the epoch."""
    return torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(build(network, samples))


def _epoch(step: Callable[[Tensor, Tensor], None], x: Tensor, y: Tensor, batch: int) -> None:
    for rows in torch.randperm(len(x)).split(batch):
        step(x[rows].contiguous(memory_format=torch.channels_last), y[rows])


OWN: dict[str, Callable[[nn.Module, int], Epoch]] = {
    "dlm": ours,
    "dlm objective": partial(ours, objective="dlm"),
    "plain loop": plain_loop,
    "M ordinary passes": ordinary,
}
PEERS = {
    "bayesian-torch": bayesian_torch,
    "torch-uncertainty": torch_uncertainty,
    "posteriors": posteriors,
    "IVON": ivon,
}
IN_BFLOAT16: dict[str, Callable[[nn.Module, int], Epoch]] = {
    "dlm objective, bfloat16": partial(ours, objective="dlm", precision="bfloat16"),
    **{f"{name}, autocast": partial(under_autocast, build) for name, build in PEERS.items()},
}
