"""Several posteriors over one small MLP, stepped as one. Alone, each would spend its time on Python's overhead."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dlm import evaluation, objectives, regularizers, training
from dlm.engine.batched_mlp import BatchedMLP
from dlm.engine.batches import Batches, Data
from dlm.engine.step import Objective, Recipe
from dlm.likelihoods import Likelihood
from dlm.posterior import MIN_SIGMA, MeanField
from dlm.schedules import Clock, Schedule

PLAIN_RHO = -20.0  # σ is then at its floor, where it has no gradient, so the network is deterministic


class Stack(BatchedMLP):
    """``mu`` and ``rho`` have a row for each member. All members get the same noise."""

    def __init__(self, members: list[MeanField], etas: list[float]) -> None:
        super().__init__(members[0].module)
        self.mu = nn.Parameter(torch.stack([q.mu.detach() for q in members]))
        self.rho = nn.Parameter(torch.stack([q.rho.detach() for q in members]))
        self.etas = self.mu.new_tensor(etas)

    @property
    def sigma(self) -> Tensor:
        """Within 1e-7 of softplus, whose log1p is several times slower."""
        return (1 + self.rho.exp()).log().clamp(min=MIN_SIGMA)

    def noise(self, samples: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randn(samples, self.mu.shape[1], generator=generator, dtype=self.mu.dtype, device=self.mu.device)

    def outputs(self, noise: Tensor, *inputs: Any, **options: Any) -> Tensor:
        """The outputs of all the first member's weight samples, then those of the second member, and so on."""
        return self.outputs_at(torch.addcmul(self.mu[:, None], self.sigma[:, None], noise).flatten(0, 1), inputs[0])

    def finish_gradients(self, examples: int, prior_variance: float, max_norm: float, *_: Any) -> None:
        """Add the gradient of each member's η·KL/N, and clip each member's whole gradient to ``max_norm``."""
        of_mu, of_rho = self.mu.grad, self.rho.grad
        assert of_mu is not None and of_rho is not None
        kl = regularizers.kl(self.mu, self.variance, prior_variance=prior_variance)
        for gradient, of_kl in zip((of_mu, of_rho), torch.autograd.grad(kl, (self.mu, self.rho))):
            gradient.addcmul_(of_kl, self.etas[:, None] / examples)
        factor = (max_norm / (of_mu.norm(dim=1).hypot(of_rho.norm(dim=1)) + 1e-6)).clamp(max=1)[:, None]
        of_mu.mul_(factor)
        of_rho.mul_(factor)


def fit(
    members: list[MeanField],
    data: Data,
    losses: list[Objective],
    etas: list[float],
    *,
    seed: int,
    epochs: int,
    lr: float,
    schedule: Schedule,
    samples: int,
    prior_variance: float,
    examples: int,
    likelihood: Likelihood,
    validation: Data,
    patience: int,
    max_gradient_norm: float,
) -> list[list[float]]:
    """Leave each member as ``training.fit`` would with these arguments, and return its validation losses."""

    losses = list(map(objectives.taking_any, losses))

    def total(log_lik: Tensor, outputs: Tensor, targets: Tensor, progress: float) -> Tensor:
        parts = zip(losses, log_lik.chunk(len(losses)), outputs.chunk(len(losses)))
        return torch.stack(
            [loss(own, outputs=out, targets=targets, progress=progress) for loss, own, out in parts]
        ).sum()

    stack = Stack(members, etas)  # it adds each member's own KL term, so the recipe has none
    recipe = Recipe(objective=total, likelihood=likelihood, eta=0, samples=samples, seed=seed, examples=examples)
    optimizer = training.adam(stack, lr)
    optimizer.register_step_pre_hook(partial(stack.finish_gradients, examples, prior_variance, max_gradient_norm))
    batches = Batches(data)
    trained = training.train(
        stack, batches, recipe, optimizer, range(1, epochs + 1), Clock(steps=epochs * batches.count)
    )
    curves: list[list[float]] = [[] for _ in members]
    going = list(range(len(members)))
    for epoch in range(epochs):
        optimizer.param_groups[0]["lr"] = lr * schedule(epoch / epochs)
        next(trained)
        results = evaluation.frozen_pass(stack, Batches(validation), training.VALIDATION_SAMPLES, seed)
        log_liks = evaluation.log_likelihoods(results, likelihood).chunk(len(members))
        for place in going:
            curves[place].append(objectives.dlm_loss(log_liks[place]).item())
            if curves[place][-1] == min(curves[place]):
                members[place].mu.data.copy_(stack.mu[place].detach())
                members[place].rho.data.copy_(stack.rho[place].detach())
        if not (going := [place for place in going if epoch - curves[place].index(min(curves[place])) < patience]):
            break
    return curves
