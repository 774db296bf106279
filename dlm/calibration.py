"""Uncertainty for a module that is already trained, fitted by the dlm loss on held-out data."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import torch
from scipy.optimize import minimize_scalar
from torch import nn
from tqdm import tqdm

from dlm import evaluation, likelihoods, objectives
from dlm.engine import examination
from dlm.engine.batches import Batch, Batches, Data, batch_size_for, columns_of
from dlm.engine.precision import outputs
from dlm.engine.randomness import global_stream, stream
from dlm.engine.step import Objective
from dlm.evaluation import Results, choose, nll
from dlm.likelihoods import Likelihood
from dlm.posterior import MeanField, Names

START = 0.05  # each standard deviation, relative to its tensor's root mean square
RATE = 0.15  # Adam's first learning rate, for the logs of the σ and of the temperature. It falls linearly to 0.


def calibrate(
    module: nn.Module,
    data: Data,
    *,
    likelihood: str | Likelihood | None = None,
    bayesian: Names = None,
    objective: str | Objective = "dlm",
    steps: int = 150,
    samples: int = 10,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> MeanField:
    """A posterior whose means are the trained ``module``'s weights, with variances that suit held-out ``data``.

    It fits one standard deviation for each weight tensor, and one temperature. If the result scores no better on
    ``data`` than a temperature alone, the standard deviations are set to 0. To load a saved result, wrap the module
    with ``MeanField.from_pretrained``.

    Args:
        module: The trained module. It is copied, and runs as in ``eval()`` mode.
        data: Examples in any form that ``fit`` takes. The module must not have been trained on it.
        likelihood: One of dlm's own. The default is ``"categorical"`` for integer targets, and else ``"gaussian"``.
        bayesian: The layers or weights that get a variance, as for ``MeanField``. By default all of them do.
        objective: The loss to minimize, as for ``fit``. The elbo loss would only shrink the standard deviations.
        steps: The number of Adam's steps, each of which takes one batch.
        samples: The number of weight samples in each step.
        batch_size: The number of examples in a batch, by default 128. A DataLoader keeps its own batch size.
        seed: The seed for the batches and the weight samples.
        progress: Whether to show a progress bar. By default it is shown only on a terminal.
    """
    if steps < 0:
        raise ValueError(f"steps must be at least 0, not {steps}")
    loss = objectives.taking_any(choose("objective", objective, objectives.BY_NAME))
    q, batch_size = MeanField.from_pretrained(module, bayesian=bayesian), batch_size_for(data, batch_size)
    batches, shuffled = Batches(data, batch_size), Batches(data, batch_size, shuffle=True)
    q.set_sigma(torch.zeros_like(q.mu))
    at_mean = evaluation.frozen_pass(q, batches, 1, seed)
    function = _likelihood(likelihood, at_mean)
    *first, _ = next(batches.draw(stream(seed, "examination", 0, q.mu.device), q.mu))
    function = examination.settled(function, *at_mean[0], partial(evaluation.outputs_with_graph, q, first))
    q.likelihood, q.inputs, q.columns = tempered(function, at_mean), batches.inputs, columns_of(data)
    if not len(q.mu):
        return q

    # With σ at each tensor's root mean square, the relative standard deviations scale the noise.
    tensors = q.mu.detach().split(q._layout.sizes)
    sizes = torch.tensor(q._layout.sizes, device=q.mu.device)
    unit = torch.stack([tensor.square().mean().sqrt() for tensor in tensors]).repeat_interleave(sizes)
    q.requires_grad_(False).set_sigma(unit)
    log_spread = nn.Parameter(q.mu.new_full((len(tensors),), math.log(START)))
    log_temperature = nn.Parameter(q.mu.new_tensor(math.log(likelihoods.options(q.likelihood)["temperature"])))
    adam, generator = torch.optim.Adam([log_spread, log_temperature]), stream(seed, "calibration", 0, q.mu.device)
    drawn = islice(_endless(shuffled, generator, q), steps)
    bar = tqdm(drawn, total=steps, unit="step", leave=False, disable=None if progress is None else not progress)
    with evaluation.mode(q, training=False), torch.enable_grad(), global_stream(seed, "calibration", 0, q.mu.device):
        for step, (*inputs, y) in enumerate(bar):
            if likelihoods.family(function) is likelihoods.categorical and (y == likelihoods.NO_LABEL).all():
                continue
            noise = q.noise(samples, generator) * log_spread.exp().repeat_interleave(sizes)
            cut = noise.detach().requires_grad_()  # activation checkpointing may send it several gradients
            sampled = outputs(q, cut, inputs, "float32")
            log_lik = evaluation.log_likelihoods([(sampled, y)], partial(function, temperature=log_temperature.exp()))
            adam.zero_grad()
            loss(log_lik, outputs=sampled, targets=y, progress=step / steps).backward()
            noise.backward(cut.grad)
            adam.param_groups[0]["lr"] = RATE * (1 - step / steps)
            adam.step()

    q.requires_grad_(True).set_sigma(unit * log_spread.exp().repeat_interleave(sizes))
    results = evaluation.frozen_pass(q, batches, samples, seed)
    with_spread = tempered(function, results)
    if nll(results, with_spread) < nll(at_mean, q.likelihood):
        q.likelihood = with_spread
    else:
        q.set_sigma(torch.zeros_like(q.mu))
    return q


def tempered(likelihood: Likelihood, results: Results) -> Likelihood:
    """``likelihood`` at the temperature that gives ``results`` their lowest loss."""
    best = best_temperature(lambda temperature: nll(results, partial(likelihood, temperature=temperature)))
    return partial(likelihood, temperature=best)


def best_temperature(loss_at: Callable[[float], float]) -> float:
    return math.exp(minimize_scalar(lambda log_t: loss_at(math.exp(log_t)), bounds=(-20, 20), method="bounded").x)


def _likelihood(given: str | Likelihood | None, results: Results) -> Likelihood:
    y = torch.cat([y.flatten() for _, y in results])
    if given is None and y.is_floating_point() and ((y >= 0) & (y <= 1)).all():
        raise ValueError("targets from 0 to 1 may be labels or amounts: pass likelihood='bernoulli' or 'gaussian'")
    default = "gaussian" if y.is_floating_point() else "categorical"
    function = choose("likelihood", given or default, likelihoods.BY_NAME)
    if likelihoods.family(function) not in likelihoods.BY_NAME.values():
        raise ValueError("calibrate needs one of dlm's own likelihoods, which have a temperature")
    scores = evaluation.score(results, function)
    if math.isnan(scores["nll"]):
        raise ValueError("the module's loss on this data is NaN: check the data")
    if scores.get("accuracy") == 1:
        raise ValueError(
            f"The model classifies all {len(y):,} calibration examples correctly, so no temperature can be fitted. "
            "Use more examples, and none that it was trained on."
        )
    return function


def _endless(batches: Batches, generator: torch.Generator, q: MeanField) -> Iterator[Batch]:
    while True:
        yield from batches.draw(generator, q.mu)
