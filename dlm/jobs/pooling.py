"""One run or several as one predictor: its scores by the number of samples, before and after a temperature."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from dlm.calibration import best_temperature
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.record import columns
from dlm.jobs.scales import TEST_SIZES
from dlm.objectives import log_mean_exp
from dlm.posterior import MeanField


def scores(prepared: PreparedRun, posteriors: Sequence[MeanField]) -> dict[str, Any]:
    """A row for each number of ``samples``, to which every run adds equally many samples.

    A row is the mean over disjoint groups of 100 samples in all. A deterministic network has one sample.
    """
    each = TEST_SIZES[-1] // len(posteriors) if len(posteriors[0].mu) else 1

    def log_probabilities(batches: Any) -> Tensor:
        """(runs, samples, examples, classes). The first run has the noise of its other measurements."""
        purposes = ["test", *(f"test {place}" for place in range(1, len(posteriors)))]
        passes = (prepared.outputs(q, batches, each, name, prepared.run.end) for q, name in zip(posteriors, purposes))
        return torch.stack([torch.cat([logits.log_softmax(-1).cpu() for logits, _ in one], 1) for one in passes])

    subset = prepared.subset
    test, y = log_probabilities(prepared.test), torch.tensor(subset.test.y)
    if subset.has_spare_rows:
        choice, choice_y = log_probabilities(prepared.batches(subset.validation)), torch.tensor(subset.validation.y)
        reported = slice(None)
    else:
        choice, choice_y, reported = test[:, :, ::2], y[::2], slice(1, None, 2)

    def of_group(draws: slice) -> dict[str, float]:
        log_p, fitted_on = (log_mean_exp(part[:, draws].flatten(0, 1)).double() for part in (test, choice))
        temperature = best_temperature(lambda divisor: nll(fitted_on / divisor, choice_y))
        return {
            "test_nll": nll(log_p, y),
            "accuracy": (log_p.argmax(-1) == y).double().mean().item(),
            "temperature": temperature,
            "untempered_nll": nll(log_p[reported], y[reported]),
            "tempered_nll": nll(log_p[reported] / temperature, y[reported]),
        }

    rows = []
    for size in (size for size in TEST_SIZES if size <= each):
        groups = columns([of_group(slice(start, start + size)) for start in range(0, each - size + 1, size)])
        rows.append({"samples": size * len(posteriors)} | {name: fmean(values) for name, values in groups.items()})
    return columns(rows) | {"spare_rows": subset.has_spare_rows}


def nll(logits: Tensor, y: Tensor) -> float:
    return torch.nn.functional.cross_entropy(logits, y).item()
