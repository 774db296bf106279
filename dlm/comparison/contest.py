"""The answer of ``dlm compare``, from the scores of its fits."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from dlm.comparison.fits import BASELINES, BOOSTING, LINEAR, PLAIN, Fit
from dlm.jobs import user_code
from dlm.support.intervals import MIN_SEEDS, Estimate, interval

NEGLIGIBLE = 0.01  # nats: a change of 1% in the probability of what happened
WIDENED = 2  # the factor by which the mean σ must grow
OUTLYING = 0.25  # nats that the worst hundredth of the test rows adds to the mean
LABELS = {"elbo": "ELBO", "dlm": "DLM", LINEAR: "linear model", PLAIN: "deterministic network"}


def label(model: str) -> str:
    return LABELS.get(model, user_code.shown(model))


def overlapping_interval(differences: pd.Series, test_to_train: float) -> Estimate:
    """The t-interval over k splits that share training rows: Nadeau and Bengio's 1/k + test/train in place of 1/k."""
    plain = interval(differences)
    reach = (plain.high - plain.mean) * math.sqrt(1 + len(differences) * test_to_train)
    return replace(plain, low=plain.mean - reach, high=plain.mean + reach, p=math.nan)


class Contest:
    """``fits`` has a row for each fit. ``chosen`` keeps, for each model and split, the best on validation rows."""

    def __init__(self, results: Mapping[Fit, dict[str, Any]]) -> None:
        self.fits = pd.DataFrame(fit._asdict() | scores for fit, scores in results.items())
        self.chosen = self.fits.loc[self.fits.groupby(["model", "split"], sort=False)["validation_nll"].idxmin()]
        self.means = self.chosen.groupby("model", sort=False).mean(numeric_only=True)
        self.objectives = [model for model in self.means.index if model not in BASELINES]
        self.ranking = list(self.means["test_nll"][self.objectives].sort_values().index)
        self.splits = self.fits["split"].nunique()
        self.baselines = [model for model in self.means.index if model in BASELINES]
        self.classifies = "accuracy" in self.fits

    def lead(self, model: str, other: str) -> Estimate:
        """How much lower ``model``'s test loss is than ``other``'s."""
        losses = self.chosen.pivot(index="split", columns="model", values="test_nll")
        return overlapping_interval(losses[other] - losses[model], self.fits["test_to_train"].mean())

    def best_on_validation(self, models: list[str]) -> tuple[str, float]:
        """Of these, the model and η with the lowest mean validation loss."""
        fits = self.fits[self.fits["model"].isin(models)]
        model, eta = fits.groupby(["model", "eta"])["validation_nll"].mean().idxmin()
        return next(own for own in models if own == model), float(eta)  # a user's own name may carry its function

    @property
    def winner(self) -> str:
        """An objective that clearly beats each other one by enough to matter, "tie" or "undecided"."""
        best, *others = self.ranking
        leads = [self.lead(best, other) for other in others]
        if leads and all(lead.above_zero and lead.mean >= NEGLIGIBLE for lead in leads):
            return best
        if leads and leads[0].mean < NEGLIGIBLE and (leads[0].above_zero or leads[0].high < NEGLIGIBLE):
            return "tie"
        return "undecided"

    @property
    def sentence(self) -> str:
        if len(self.ranking) == 1:
            return f"Only {label(self.ranking[0])} was trained, so there is no winner."
        lead, (best, second) = self.lead(*self.ranking[:2]), map(label, self.ranking[:2])
        gap = f"{best}'s test loss is lower than {second}'s by {_nats(lead)}"
        if self.splits < MIN_SEEDS:
            return f"Undecided: {gap}. A confidence interval needs at least {MIN_SEEDS} splits."
        if self.winner == "undecided":
            return f"Undecided: {gap}. No objective is significantly better than all the others."
        return f"A tie: {gap}, which is too small to matter." if self.winner == "tie" else f"{best} wins: {gap}."

    @property
    def cautions(self) -> list[str]:
        best, found = self.ranking[0], []
        for baseline in self.baselines:
            if (lead := self.lead(baseline, best)).mean > 0:
                outcome = "wins" if lead.above_zero else "may do as well"
                name = "Gradient boosting" if baseline == BOOSTING else f"The {label(baseline)}"
                found.append(f"{name} {outcome}: its test loss is below {label(best)}'s by {_nats(lead)}.")
        for model in self.objectives:
            if narrow := (self.chosen[self.chosen["model"] == model]["widening"] < WIDENED).sum():
                found.append(
                    f"In {narrow} of {self.splits} splits, {label(model)}'s posterior never widened. "
                    "While a posterior is narrow, the objectives are nearly the same function."
                )
        excess = self.means["test_nll"] - self.means["trimmed_nll"]
        for model in excess.index[excess > OUTLYING]:
            found.append(
                f"A few test rows inflate the {label(model)} loss. Without the worst 1% of the rows, it is "
                f"{self.means['trimmed_nll'][model]:.3f}. Look for outliers and typos in the data."
            )
        return found

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Each model's means over the splits."""
        names = {"test_nll": "nll", "accuracy": "accuracy", "rmse": "rmse", "coverage": "coverage"}
        return self.means.filter(list(names)).rename(columns=names).to_dict("index")

    @property
    def table(self) -> pd.DataFrame:
        """The scores and the chosen settings, as text."""
        rows: dict[str, dict[str, str]] = {}
        for model, fits in self.chosen.groupby("model", sort=False):
            means = self.means.loc[model]
            row = rows[label(model)] = {"test loss": f"{means['test_nll']:.3f}"}
            if self.classifies:
                row["accuracy"] = f"{means['accuracy']:.1%}"
            else:
                row |= {"RMSE": f"{means['rmse']:.4g}", "in 90% interval": f"{means['coverage']:.1%}"}
            row["eta by split"] = "-" if model in BASELINES else " ".join(f"{eta:g}" for eta in fits["eta"])
            row["best step"] = (
                "-" if model in (LINEAR, BOOSTING) else "{:.0f} to {:.0f}".format(*fits["step"].agg(["min", "max"]))
            )
        return pd.DataFrame.from_dict(rows, orient="index")


def _nats(lead: Estimate) -> str:
    ends = "" if math.isnan(lead.low) else f" (95% interval {lead.low:.3f} to {lead.high:.3f})"
    return f"{lead.mean:.3f} nats{ends}"
