"""Measurements on trained posteriors.

``Measurement(kind, inputs)`` calls ``KINDS[kind]``, with the first input prepared and a posterior for each input.
What that function returns becomes the ``values`` of a record.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from dlm import calibration, evaluation, likelihoods, objectives
from dlm.datasets import builtin
from dlm.datasets.splits import Split
from dlm.engine import precision, weights
from dlm.engine.batches import Batches
from dlm.engine.randomness import stream
from dlm.jobs import pooling
from dlm.jobs.job import Outcome
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun, means
from dlm.jobs.record import columns
from dlm.jobs.run import Measurement
from dlm.jobs.scales import TEST_SAMPLES, TEST_SIZES
from dlm.jobs.store import Store
from dlm.posterior import MeanField
from dlm.support.errors import InputError

Values = dict[str, Any]
VARIANCE_FACTORS = (0, 0.25, 0.5, 1, 1.5, 2)
HARDEST_PERCENT = (0, 1, 2, 5, 10, 20, 30, 50, 70, 90)
GRADIENT_DRAWS = 40


def make(job: Measurement, store: Store, machine: Machine, deadline: float) -> Outcome:
    prepared = PreparedRun(job.run, torch.device(machine.device), machine.precision)
    data = prepared.subset.describe()
    store.check_unchanged(job.run, data)
    posteriors = [prepared.trained(run, store) for run in job.inputs]
    inputs = [weights.digest(q.state_dict()) for q in posteriors]
    return Outcome(data=data, inputs=inputs, values=KINDS[job.kind](prepared, *posteriors))


def path(prepared: PreparedRun, start: MeanField, end: MeanField) -> Values:
    """The paper's path: linear in μ and σ², at 11 points that share their crops and noise."""
    return _along(prepared, start, end, range(11), "variance")


def rho_path(prepared: PreparedRun, start: MeanField, end: MeanField) -> Values:
    """The path of the authors' code: linear in μ and ρ, from α = −0.2 to 1.1."""
    return _along(prepared, start, end, range(-2, 12), "rho")


def _along(prepared: PreparedRun, start: MeanField, end: MeanField, tenths: range, linear_in: str) -> Values:
    points = ((tenth / 10, start.interpolate(end, tenth / 10, linear_in=linear_in)) for tenth in tenths)
    return columns([{"alpha": alpha, **prepared.measure(q, prepared.run.end)} for alpha, q in points])


def samples(prepared: PreparedRun, q: MeanField) -> Values:
    """Test NLL against the number of samples: the mean over disjoint groups of 100 samples."""
    return {"samples": list(TEST_SIZES), "test_nll": _nll_by_draws(prepared, q, prepared.test)}


def train_samples(prepared: PreparedRun, q: MeanField) -> Values:
    """The same on the training set, without augmentation, to set beside the test set's."""
    unaugmented = prepared.batches(prepared.subset.train)
    return {"samples": list(TEST_SIZES), "train_nll": _nll_by_draws(prepared, q, unaugmented)}


def official(prepared: PreparedRun, q: MeanField) -> Values:
    """``samples`` on those test images alone whose labels are official."""
    test = prepared.subset.test
    kept = test[builtin.has_official_label(prepared.run.dataset)[: len(test)]]
    nll = _nll_by_draws(prepared, q, prepared.batches(kept))
    return {"samples": list(TEST_SIZES), "test_nll": nll, "images": len(kept)}


def pooled(prepared: PreparedRun, *posteriors: MeanField) -> Values:
    """The scores of the runs' averaged probabilities, by the number of samples, and after a temperature."""
    _needs_classes(prepared, "pooling with a temperature")
    return pooling.scores(prepared, posteriors)


def _nll_by_draws(prepared: PreparedRun, q: MeanField, batches: Batches) -> list[float]:
    log_lik = evaluation.log_likelihoods(_outputs(prepared, q, batches, TEST_SIZES[-1]), prepared.likelihood)
    nll = [torch.stack([objectives.dlm_loss(group) for group in log_lik.split(m)]).mean() for m in TEST_SIZES]
    return [value.item() + prepared.log_unit for value in nll]


def validation(prepared: PreparedRun, q: MeanField) -> Values:
    """NLL on the rows that a choice may use, and on those that then report it."""
    choice, report, spare = _choice_and_report(prepared)
    return {"validation_nll": _nll(prepared, q, choice), "test_nll": _nll(prepared, q, report), "spare_rows": spare}


def gap(prepared: PreparedRun, first: MeanField, second: MeanField) -> Values:
    """Two posteriors' NLL after temperature scaling, and their difference without the hardest examples."""
    _needs_classes(prepared, "temperature scaling")
    choice, report, spare = _choice_and_report(prepared)

    rows, losses = [], []
    for q in first, second:
        tempered = calibration.tempered(prepared.likelihood, _outputs(prepared, q, choice))
        results = _outputs(prepared, q, report)
        before, after = (evaluation.nll(results, each) for each in (prepared.likelihood, tempered))
        rows.append({**likelihoods.options(tempered), "nll": before, "tempered_nll": after})
        losses.append(-objectives.log_mean_exp(evaluation.log_likelihoods(results, prepared.likelihood)))
    difference = (losses[1] - losses[0])[(losses[0] + losses[1]).argsort(descending=True)]
    rest = [difference[len(difference) * percent // 100 :].mean().item() for percent in HARDEST_PERCENT]
    return columns(rows) | {"hardest_percent": list(HARDEST_PERCENT), "difference": rest, "spare_rows": spare}


def calibrated(prepared: PreparedRun, q: MeanField) -> Values:
    """A deterministic network's NLL as it is, with a temperature, and with variances fitted by each loss."""
    _needs_classes(prepared, "calibration")
    choice, report, spare = _choice_and_report(prepared)
    network = deepcopy(q.module)
    torch.nn.utils.vector_to_parameters(means(q).detach(), network.parameters())
    plain = _outputs(prepared, q, report)
    tempered = calibration.tempered(prepared.likelihood, _outputs(prepared, q, choice))
    values = {"untempered_nll": evaluation.nll(plain, q.likelihood), "tempered_nll": evaluation.nll(plain, tempered)}
    options: Values = {"seed": prepared.run.seed} | ({"steps": 2} if prepared.run.scale == "smoke" else {})
    for loss in "dlm", "elbo":
        fitted = calibration.calibrate(network, choice.data, objective=loss, progress=False, **options)
        values[f"{loss}_nll"] = evaluation.nll(_outputs(prepared, fitted, report, TEST_SIZES[-1]), fitted.likelihood)
    return values | {"spare_rows": spare}


def foreign(prepared: PreparedRun, *posteriors: MeanField) -> Values:
    """Predictive entropy on the test set and on data from elsewhere, and how well it tells them apart."""
    from sklearn.metrics import roc_auc_score

    _needs_classes(prepared, "predictive entropy")
    own = prepared.subset.test
    if prepared.images:
        other = prepared.run.foreign.subset()
        x, origin = other.test.x, {"name": prepared.run.foreign.dataset, **asdict(other.describe())}
    else:
        order = torch.rand(own.x.shape, generator=stream(0, "foreign")).argsort(0)
        x, origin = torch.tensor(own.x).gather(0, order).numpy(), {"name": "the test rows, each column shuffled"}
    elsewhere = prepared.batches(Split(x, own.y[:1].repeat(len(x))))

    def entropy(q: MeanField, batches: Batches) -> Tensor:
        predicted = torch.cat([logits.softmax(-1).mean(0) for logits, _ in _outputs(prepared, q, batches)])
        return torch.special.entr(predicted).sum(-1).cpu()

    rows = []
    for q in posteriors:
        home, away = entropy(q, prepared.test), entropy(q, elsewhere)
        auroc = float(roc_auc_score([0] * len(home) + [1] * len(away), torch.cat([home, away])))
        rows.append({"entropy": home.mean().item(), "foreign_entropy": away.mean().item(), "auroc": auroc})
    return columns(rows) | {"foreign": origin}


@torch.no_grad()
def swap(prepared: PreparedRun, *pair: MeanField) -> Values:
    """``test_nll[i][j]`` has posterior i's means and j's variances. Also scaled variances, and σ by layer."""

    def nll(means: MeanField, sigma: Tensor) -> float:
        q = deepcopy(means)
        q.set_sigma(sigma)
        return _nll(prepared, q, prepared.test)

    layers = [{name: s for name, s in q.by_name(q.sigma).items() if s.ndim > 1} for q in pair]
    return {
        "test_nll": [[nll(means, variances.sigma) for variances in pair] for means in pair],
        "variance_factor": list(VARIANCE_FACTORS),
        "scaled_nll": [[nll(q, q.sigma * factor**0.5) for factor in VARIANCE_FACTORS] for q in pair],
        "layer": list(layers[0]),
        "mean_sigma": [[sigma.mean().item() for sigma in by_name.values()] for by_name in layers],
    }


def gradients(prepared: PreparedRun, q: MeanField) -> Values:
    """Both losses' gradients at one posterior, over the same fresh batches and noise.

    The signal-to-noise ratio is ‖E g‖ / √(E‖g − E g‖²), with ‖E g‖² corrected for the finite samples.
    """
    generator = stream(prepared.run.seed, "gradients", 0, prepared.device)
    batches = (batch for _ in range(GRADIENT_DRAWS) for batch in prepared.train.draw(generator, q.mu))
    drawn: dict[str, list[Tensor]] = {}
    effective = []
    for x, y in islice(batches, GRADIENT_DRAWS):
        outputs = precision.outputs(q, q.noise(prepared.run.samples, generator), [x], prepared.precision)
        log_lik = prepared.likelihood(outputs, y)
        effective.append(objectives.effective_samples(log_lik).item())
        for name, loss in ("elbo", objectives.elbo_loss), ("dlm", objectives.dlm_loss):
            pair = torch.autograd.grad(loss(log_lik), [q.mu, q.rho], retain_graph=True)
            for part, gradient in zip(("mu", "rho"), pair):
                drawn.setdefault(f"{name}_{part}_snr", []).append(gradient)

    def ratio(draws: Tensor) -> float:
        noise = draws.var(0).sum()
        return (draws.mean(0).square().sum() / noise - 1 / len(draws)).clamp(min=0).sqrt().item()

    ratios = {name: ratio(torch.stack(draws).double()) for name, draws in drawn.items()}
    return {"effective_samples": sum(effective) / len(effective), **ratios}


def _choice_and_report(prepared: PreparedRun) -> tuple[Batches, Batches, bool]:
    """Spare training rows and the test set; or, where the scale leaves too few, the test set's two halves."""
    spare, test = prepared.subset.validation, prepared.subset.test
    if prepared.subset.has_spare_rows:
        return prepared.batches(spare), prepared.test, True
    return prepared.batches(test[::2]), prepared.batches(test[1::2]), False


def _needs_classes(prepared: PreparedRun, what: str) -> None:
    if not prepared.subset.classes:
        raise InputError(f"{what} is measured for classification only: choose another data set or study")


def _outputs(prepared: PreparedRun, q: MeanField, batches: Batches, draws: int = TEST_SAMPLES) -> list[Any]:
    return prepared.outputs(q, batches, draws, "test", prepared.run.end)


def _nll(prepared: PreparedRun, q: MeanField, batches: Batches) -> float:
    return prepared.score(_outputs(prepared, q, batches))["nll"]


KINDS: dict[str, Callable[..., Values]] = {
    "path": path,
    "rho_path": rho_path,
    "samples": samples,
    "train_samples": train_samples,
    "official": official,
    "pooled": pooled,
    "validation": validation,
    "gap": gap,
    "calibrated": calibrated,
    "foreign": foreign,
    "swap": swap,
    "gradients": gradients,
}
