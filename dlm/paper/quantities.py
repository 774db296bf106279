"""The quantities that the claims are about. Each is a Series by seed, unless it says otherwise."""

import math
from collections.abc import Sequence

import pandas as pd

from dlm.jobs.scales import ETA
from dlm.paper import variants
from dlm.paper.labelled import Measured, Variant
from dlm.paper.results import Results, by_seed
from dlm.paper.variants import DLM, ELBO, FIGURE_3, TO_DLM

# The columns of a learning curve, in the reader's words.
MEASURES = {
    "test_nll": "test loss",
    "accuracy": "accuracy",
    "brier": "Brier score",
    "calibration_error": "calibration error",
    "rmse": "RMSE",
    "elbo_loss": "elbo loss",
    "dlm_loss": "dlm loss",
    "kl": "KL per example",
    "elbo_objective": "elbo objective",
    "dlm_objective": "dlm objective",
    "smoothed_dlm_objective": "smoothed dlm objective",
    "mu_norm": "norm of the means",
    "sigma_max": "largest standard deviation",
}
SCORES = ("test_nll", "accuracy", "brier", "calibration_error", "rmse")
LEARNT = 0.05  # nats by which a test loss must fall
NARROW = 0.001  # nats of disagreement, below which the two objectives are nearly one function


def gap(results: Results, elbo: Variant = ELBO, dlm: Variant = DLM) -> pd.Series:
    """DLM's test loss minus ELBO's, over the last five epochs."""
    return results.above(dlm, elbo)


def loss_with(results: Results, variant: Variant, draws: int | None) -> pd.Series:
    """The test loss at the final weights with this many test samples, or with None, the run's own over five epochs."""
    if not draws:
        return results.late(variant, "test_nll")
    return results.value(variants.by_test_draws(variant), "test_nll", samples=draws)


def gap_with(results: Results, draws: int, elbo: Variant = ELBO, dlm: Variant = DLM) -> pd.Series:
    return loss_with(results, dlm, draws) - loss_with(results, elbo, draws)


def disagreement(results: Results, variant: Variant) -> pd.Series:
    """The elbo loss minus the dlm loss. It is 0 only if all samples predict alike."""
    return results.late(variant, "elbo_loss") - results.late(variant, "dlm_loss")


def disagreement_ratio(results: Results) -> pd.Series:
    """How many times as much DLM's samples disagree as ELBO's."""
    return disagreement(results, DLM) / disagreement(results, ELBO)


def caution(results: Results) -> str:
    """Why the pair's runs cannot tell the objectives apart, if they cannot."""
    if not (seeds := results.seeds(ELBO, DLM)):
        return ""
    classes = results.records(ELBO)[seeds[0]].data.classes
    untrained = min(results.value(ELBO, "test_nll", epoch=0).mean(), math.log(classes) if classes else math.inf)
    if min(results.late(variant, "test_nll").mean() for variant in (ELBO, DLM)) > untrained - LEARNT:
        return (
            f"Nothing was learnt: neither run's test loss ends {LEARNT} nats below that of guessing. "
            "Try more epochs, or a larger scale."
        )
    if max(disagreement(results, variant).max() for variant in (ELBO, DLM)) < NARROW:
        return (
            f"The posteriors never widened: the two losses differ by under {NARROW} nats, so the objectives were "
            "nearly one function. Try more epochs."
        )
    return ""


def kl_parts(results: Results, variant: Variant) -> pd.DataFrame:
    """The run's rows, with η·KL/N as ``kl_term``, split into what the ``means`` and the ``variances`` add."""
    if not (records := results.records(variant)):
        return pd.DataFrame(columns=["seed", "epoch", "kl_term", "means", "variances"])
    rows = results.of(variant)
    examples, prior = next(iter(records.values())).data.train, variant.job(results.base).prior_variance
    kl_term, means = ETA * rows["kl"], ETA * rows["mu_norm"] ** 2 / (2 * prior * examples)
    return rows[["seed", "epoch"]].assign(kl_term=kl_term, means=means, variances=kl_term - means)


def chosen(results: Results, candidates: Sequence[Variant]) -> dict[int, Variant]:
    """In each seed that has them all, the candidate that is best on the validation rows."""
    losses = {each: results.value(variants.validation(each), "validation_nll") for each in candidates}
    seeds = results.seeds(*map(variants.validation, candidates))
    return {seed: min(candidates, key=lambda each: losses[each][seed]) for seed in seeds}


def chosen_loss(results: Results, candidates: Sequence[Variant], draws: int | None = None) -> pd.Series:
    """The test loss of the chosen candidate, as ``loss_with`` takes it.

    Where half the test set had to serve for validation, only the loss on the other half is fair, and that
    is measured with the usual number of samples alone.
    """
    losses = {}
    for seed, best in chosen(results, candidates).items():
        halves = variants.validation(best)
        if results.value(halves, "spare_rows")[seed]:
            losses[seed] = loss_with(results, best, draws).get(seed, math.nan)
        elif not draws:
            losses[seed] = results.value(halves, "test_nll")[seed]
    return by_seed(losses)


def gap_at_best_eta(results: Results, etas: Sequence[float], draws: int | None = None) -> pd.Series:
    elbo, dlm = (chosen_loss(results, [variants.with_eta(each, eta) for eta in etas], draws) for each in (ELBO, DLM))
    return dlm - elbo


def over_etas(results: Results, etas: Sequence[float], draws: int | None = None) -> pd.DataFrame:
    """A row for each ``objective``, ``seed`` and ``eta``, in the seeds that have them all.

    It holds the run's ``kl`` over its last five epochs, and its ``test_nll`` as ``loss_with`` takes it.
    """
    runs = [variants.with_eta(each, eta) for each in (ELBO, DLM) for eta in etas]
    seeds = results.seeds(*(map(variants.by_test_draws, runs) if draws else runs))
    rows = []
    for run in runs:
        kl, loss = results.late(run, "kl"), loss_with(results, run, draws)
        rows += [(run.settings["objective"], seed, run.settings["eta"], kl[seed], loss[seed]) for seed in seeds]
    return pd.DataFrame(rows, columns=["objective", "seed", "eta", "kl", "test_nll"])


def first_epochs(results: Results, variant: Variant, measure: str) -> pd.Series:
    """The mean over epochs 1 and 2, or epoch 1 of a run that has no more."""
    epochs = range(1, min(2, variant.job(results.base).length) + 1)
    return sum(results.value(variant, measure, epoch=epoch) for epoch in epochs) / len(epochs)


def swap_effect(results: Results, half: str) -> pd.Series:
    """What DLM's "means", or its "variances", add to the test loss, averaged over the other half's two sources."""
    other = {"means": "variances", "variances": "means"}[half]

    def loss(own: Variant, rest: Variant) -> pd.Series:
        return results.value(variants.SWAPPED, "test_nll", **{half: own.label, other: rest.label})

    return sum(loss(DLM, rest) - loss(ELBO, rest) for rest in (ELBO, DLM)) / 2


def follows_test_loss(results: Results, path: Measured, measure: str) -> pd.Series:
    """Whether, from the start of the path to its end, the measure moves the way the test loss does."""
    return results.change(path, measure) * results.change(path, "test_nll") > 0


def eta_range(results: Results, loss: str, paths: Sequence[Measured] = FIGURE_3) -> pd.DataFrame:
    """By seed, the η ≥ 0 from ``low`` to ``high`` for which loss + η·KL/N follows the test loss on all the paths.

    There is no such η where ``low`` is not below ``high``.
    """
    changes = [[results.change(path, measure) for measure in ("test_nll", loss, "kl")] for path in paths]
    ranges = {}
    for seed in results.seeds(*paths):
        low, high = 0.0, math.inf
        for test, fit, kl in ([change[seed] for change in on_path] for on_path in changes):
            if test * kl > 0:  # we need test·(fit + η·kl) > 0
                low = max(low, -fit / kl)
            elif test * kl < 0:
                high = min(high, -fit / kl)
            elif test * fit <= 0:
                high = 0.0
        ranges[seed] = low, high
    return pd.DataFrame(list(ranges.values()), pd.Index(list(ranges), dtype=int, name="seed"), ["low", "high"])


def observation_2_or_4(results: Results) -> pd.Series:
    """Whether from ELBO to DLM the dlm objective rises, or the elbo objective alone follows the test loss."""
    elbo, dlm = (follows_test_loss(results, TO_DLM, name) for name in ("elbo_objective", "dlm_objective"))
    return (results.change(TO_DLM, "dlm_objective") > 0) | (elbo & ~dlm)
