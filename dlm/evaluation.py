"""Passes with the posterior frozen, and what is measured on them."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dlm import likelihoods, objectives
from dlm.engine import examination, nested
from dlm.engine.batches import Batch, Batches, Data, batch_size_for, columns_of
from dlm.engine.precision import outputs, without_tf32
from dlm.engine.randomness import global_stream, stream
from dlm.likelihoods import Likelihood
from dlm.posterior import MeanField

BINS = 15
LEVEL = 0.9
Results = list[tuple[Any, Tensor]]  # each batch's outputs and targets
Terms = dict[str, Tensor]  # what each example of a batch adds to the scores


def evaluate(
    q: MeanField,
    data: Data,
    *,
    samples: int = 10,
    batch_size: int | None = None,
    likelihood: str | Likelihood | None = None,
    seed: int = 0,
    level: float = LEVEL,
) -> dict[str, float]:
    """Score ``q`` on ``data``. Probabilities are averaged over weight samples, which are drawn anew for each batch.

    The result is a dict that holds ``nll``, the test loss of eq. (2). The categorical likelihood adds ``accuracy``,
    ``brier`` and ``calibration_error``, which uses 15 equal bins of confidence. If each token or pixel has a label,
    all four scores are means over those labels. The Bernoulli likelihood adds the same three scores, and treats each
    label as a choice between two classes. The Gaussian likelihood adds ``rmse`` and ``coverage``, which is the share
    of targets inside the central predictive interval of probability ``level``.

    ``data``, ``batch_size`` and ``likelihood`` are as for ``fit``.
    """
    check_level(level)
    function = likelihood_for(q, likelihood)
    if level != LEVEL and likelihoods.family(function) is not likelihoods.gaussian:
        raise ValueError("level applies to the likelihood 'gaussian' alone: leave it out")
    q._wrapped.check_statistics()
    columns_of(data, q.columns)
    batches = Batches(data, batch_size_for(data, batch_size))
    terms: list[Terms] = []
    with closing(sampled_outputs(q, batches, samples, seed)) as each_batch:  # one batch's outputs are held at a time
        for drawn, (*inputs, y) in each_batch:
            if not terms:
                function = examination.settled(function, drawn, y, partial(outputs_with_graph, q, inputs))
            terms.append(_terms(drawn, y, function, level))
    return _scores(terms)


def sampled_outputs(
    q: MeanField,
    batches: Batches,
    samples: int,
    seed: int,
    purpose: str = "test",
    epoch: int = 0,
    precision: str = "float32",
) -> Generator[tuple[Any, Batch], None, None]:
    """Each batch's outputs, and the batch. The same seed, purpose and epoch give the same crops and noise."""
    device = q.mu.device
    generator = stream(seed, f"evaluation of {purpose}", epoch, device)
    with mode(q, training=False), global_stream(seed, purpose, epoch, device):
        for batch in batches.draw(stream(seed, f"batches of {purpose}", epoch, device), q.mu):
            yield outputs(q, q.noise(samples, generator), batch[:-1], precision), batch


def frozen_pass(q: MeanField, batches: Batches, samples: int, seed: int, *others: Any, **options: Any) -> Results:
    """All that ``sampled_outputs`` gives, with the batches' targets."""
    return [(drawn, batch[-1]) for drawn, batch in sampled_outputs(q, batches, samples, seed, *others, **options)]


def outputs_with_graph(q: MeanField, inputs: Batch) -> Any:
    """The outputs at μ, with the graph that shows which operation made them."""
    with mode(q, training=False), global_stream(0, "examination", device=q.mu.device), torch.enable_grad():
        return outputs(q, torch.zeros_like(q.mu)[None], inputs, "float32")


@contextmanager
def mode(q: MeanField, *, training: bool) -> Iterator[None]:
    """Training mode with gradients, or evaluation mode without. The earlier mode returns, even after an error."""
    was_training = q.training
    try:
        q.train(training)
        with torch.set_grad_enabled(training), without_tf32():
            yield
    finally:
        q.train(was_training)


def log_likelihoods(results: Results, likelihood: Likelihood) -> Tensor:
    """(M, examples) in float64, so that means lose no digits. They are on the CPU, since some devices lack float64."""
    labelled = (_by_label(drawn, y, likelihood) for drawn, y in results)
    return torch.cat([function(drawn, y) for drawn, y, function in labelled if nested.length(y)], 1).cpu().double()


def nll(results: Results, likelihood: Likelihood) -> float:
    """Eq. (2): the loss of the samples' averaged probabilities."""
    return objectives.dlm_loss(log_likelihoods(results, likelihood)).item()


def _by_label(drawn: Any, y: Tensor, likelihood: Likelihood) -> tuple[Any, Tensor, Likelihood]:
    """For classes, each token or pixel counts as an example, and those without a label are left out."""
    if likelihoods.family(likelihood) is not likelihoods.categorical:
        return drawn, y, likelihood
    logits, y = likelihoods.class_logits(drawn, y, **likelihoods.options(likelihood)).flatten(1, -2), y.flatten()
    if not (is_labelled := y != likelihoods.NO_LABEL).all():
        logits, y = logits[:, is_labelled], y[is_labelled]
    return logits, y, likelihoods.categorical


def score(results: Results, likelihood: Likelihood, level: float | None = None) -> dict[str, float]:
    """What ``evaluate`` returns. With no ``level`` there is no coverage."""
    likelihood = examination.settled(likelihood, *results[0])
    return _scores([_terms(drawn, y, likelihood, level) for drawn, y in results])


def _terms(drawn: Any, y: Tensor, likelihood: Likelihood, level: float | None) -> Terms:
    drawn, y, likelihood = _by_label(drawn, y, likelihood)
    if not nested.length(y):
        return {}
    terms = {"nll": -objectives.log_mean_exp(likelihood(drawn, y).cpu().double())}
    family, options = likelihoods.family(likelihood), likelihoods.options(likelihood)
    if family is likelihoods.gaussian:
        return terms | _regression_terms(drawn, y, options, level)
    if family is likelihoods.bernoulli:  # each label is a choice between two classes
        drawn = likelihoods.class_logits(likelihoods.label_logits(drawn, **options).flatten(1)[..., None])
    return terms | _class_terms(drawn, y) if family in likelihoods.BY_NAME.values() else terms


def _class_terms(logits: Tensor, y: Tensor) -> Terms:
    probabilities, y = logits.softmax(-1).mean(0).cpu().double(), y.reshape(-1).cpu().double().round().long()
    confidence, guess = probabilities.max(-1)
    truth = torch.nn.functional.one_hot(y, probabilities.shape[1])
    brier = (probabilities - truth).square().sum(-1)
    return {"accuracy": (guess == y).double(), "brier": brier, "confidence": confidence}


def _regression_terms(drawn: Any, y: Tensor, options: dict[str, Any], level: float | None) -> Terms:
    means, log_stds = (part.cpu() for part in likelihoods.mean_and_log_std(drawn, y, **options))
    y = y.reshape(len(y), -1).cpu()
    terms = {"rmse": (means.mean(0) - y).double().square().flatten()}
    if level is not None:
        quantiles = mixture_cdf(y.double(), means.double(), log_stds.double().exp())
        terms["coverage"] = ((quantiles - 0.5).abs() <= level / 2).double().flatten()
    return terms


def _scores(batches: list[Terms]) -> dict[str, float]:
    if not (batches := [terms for terms in batches if terms]):
        raise ValueError(f"every label is {likelihoods.NO_LABEL}, so there is nothing to score")
    terms = {name: torch.cat([each[name] for each in batches]) for name in batches[0]}
    confidence = terms.pop("confidence", None)
    scores = {name: values.mean().sqrt() if name == "rmse" else values.mean() for name, values in terms.items()}
    if confidence is not None:
        bins = (confidence.nan_to_num() * BINS).long().clamp(max=BINS - 1)
        gaps = confidence.new_zeros(BINS).index_add_(0, bins, confidence - terms["accuracy"])
        scores["calibration_error"] = gaps.abs().sum() / len(confidence)
    return {name: value.item() for name, value in scores.items()}


def mixture_cdf(y: Tensor, means: Tensor, stds: Tensor) -> Tensor:
    """The probability below ``y``, under an equal mixture of the Gaussians along the first axis."""
    return torch.special.ndtr((y - means) / stds).mean(0)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9, not {level}")


def likelihood_for(q: MeanField, given: str | Likelihood | None) -> Likelihood:
    """The one that ``q`` was fitted with, options and all, unless ``given`` is another."""
    function = q.likelihood if given is None else choose("likelihood", given, likelihoods.BY_NAME)
    is_named_again = function in likelihoods.BY_NAME.values() and function is likelihoods.family(q.likelihood)
    return q.likelihood if is_named_again else function


def choose(kind: str, value: Any, known: Mapping[str, Any]) -> Any:
    """A function, given itself or by its name."""
    if callable(value):
        return value
    if value not in known:
        raise ValueError(f"unknown {kind} {value!r}: choose from {', '.join(known)}, or pass a function")
    return known[value]
