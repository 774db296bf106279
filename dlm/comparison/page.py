"""The one-file report of ``dlm compare``. Unlike the chapters, it needs no more than matplotlib."""

import io
from base64 import b64encode
from collections.abc import Callable
from html import escape
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlm.comparison.contest import Contest, label
from dlm.comparison.fits import BINS, BOOSTING, LEVELS, LINEAR, PLAIN

COLOURS = {"elbo": "#0072B2", "dlm": "#D55E00", LINEAR: "#222222", PLAIN: "#888888", BOOSTING: "#009E73"}
SPARE_COLOURS = ("#CC79A7", "#E69F00", "#56B4E9")
LOOK: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 46em; margin: auto;
       padding: 1em; overflow-wrap: anywhere }
.answer { font-size: 1.2em; background: #eef5fa; border-left: 4px solid #0072B2; padding: .8em }
.scores { overflow-x: auto } img { max-width: 100% } table { border-collapse: collapse; white-space: nowrap }
th, td { padding: .3em .7em; text-align: right; border-bottom: 1px solid #ddd } tbody th { text-align: left }
"""
METHOD = """The test loss is the negative log-likelihood of a row, in nats. Lower is better. Each split holds out
different rows for testing. Some of the remaining rows are validation rows, which choose each model's stopping point
and each objective's η (eta), the weight of the KL term. The 95% interval allows for the training rows that the splits
share (Nadeau and Bengio's correction). The deterministic network is the same network without a posterior. Gradient
boosting is scikit-learn's. It is only a baseline, and cannot be saved."""


def page(title: str, contest: Contest, reading: list[str], remarks: list[str]) -> str:
    """``reading`` says what was read. ``remarks`` say how the rows were split, and which model was saved."""
    check = ("Calibration", _calibration) if contest.classifies else ("Coverage", _coverage)
    figures = ("Learning curves", _learning_curves), check, ("Loss against η", _loss_against_eta)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><link rel="icon" href="data:,"><style>{STYLE}</style></head><body>
<h1>{escape(title)}</h1>
<p class="answer">{escape(contest.sentence)}</p>
<div class="scores">{contest.table.to_html(border=0, justify="right")}</div>
{_list([remarks[0], *contest.cautions, *remarks[1:]])}
{"".join(_figure(heading, draw, contest) for heading, draw in figures)}
<h2>What was read</h2>{_list(reading)}
<h2>Method</h2><p>{METHOD}</p>
</body></html>
"""


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _figure(heading: str, draw: Callable[[Axes, Contest, dict[str, str]], str], contest: Contest) -> str:
    """``draw`` returns the caption."""
    spare, buffer = cycle(SPARE_COLOURS), io.BytesIO()
    colours = {model: COLOURS.get(model) or next(spare) for model in contest.means.index}
    with mpl.rc_context(LOOK):
        figure = Figure((7, 3.6), layout="constrained")
        axes = figure.add_subplot()
        caption = escape(draw(axes, contest, colours))
        lines = {label(model): line for line in axes.lines if (model := line.get_gid())}
        figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=4)
        figure.savefig(buffer, format="png", dpi=130)
    source = f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
    return f'<h2>{heading}</h2><img alt="{caption}" src="{source}"><p>{caption}</p>\n'


def _learning_curves(axes: Axes, contest: Contest, colours: dict[str, str]) -> str:
    networks = contest.chosen.dropna(subset="step")
    lowest, starts = [], []
    for fit in networks.itertuples():
        steps, losses = fit.steps_in_round * np.arange(1, len(fit.losses) + 1), fit.losses
        axes.plot(steps, losses, color=colours[fit.model], linewidth=1, alpha=0.7, gid=fit.model)
        axes.plot(fit.step, min(losses), "o", color=colours[fit.model], markersize=4)
        lowest.append(min(losses))
        starts.append(losses[0])
    low, high = min(lowest), max(starts)
    room = max(high - low, 0.1)
    axes.set(xlabel="step", ylabel="validation loss (nats)", ylim=(low - room / 10, high + room / 3))
    return "The validation loss of each split, at its chosen η. The weights at the dot were kept."


def _calibration(axes: Axes, contest: Contest, colours: dict[str, str]) -> str:
    for model, fits in contest.chosen.groupby("model", sort=False):
        names = "rows", "confidence", "right"
        sums = pd.DataFrame({name: [fits[f"{name}_{index}"].sum() for index in range(BINS)] for name in names})
        sums = sums[sums["rows"] >= 5]
        axes.plot(
            sums["confidence"] / sums["rows"], sums["right"] / sums["rows"], "o-", color=colours[model], gid=model
        )
    axes.axline((1, 1), slope=1, color="#bbbbbb", linestyle=":")
    axes.set(xlabel="probability given to the predicted class", ylabel="share that was right")
    return "Test rows, in confidence bins of five rows or more. Below the dotted line a model is overconfident."


def _coverage(axes: Axes, contest: Contest, colours: dict[str, str]) -> str:
    for model, means in contest.means.iterrows():
        held = [100 * means[f"coverage_{level}"] for level in LEVELS]
        axes.plot(LEVELS, held, "o-", color=colours[model], gid=model)
    axes.axline((50, 50), slope=1, color="#bbbbbb", linestyle=":")
    axes.set(xlabel="stated probability of the interval (%)", ylabel="test rows inside it (%)")
    return (
        "The coverage of each model's uncorrected intervals. Below the dotted line they are too narrow. "
        "The 90% intervals in the table and in dlm predict are corrected for this on the validation rows."
    )


def _loss_against_eta(axes: Axes, contest: Contest, colours: dict[str, str]) -> str:
    for model in contest.objectives:
        means = contest.fits[contest.fits["model"] == model].groupby("eta")[["test_nll", "validation_nll"]].mean()
        etas = [f"{eta:g}" for eta in means.index]
        axes.plot(etas, means["test_nll"], "o-", color=colours[model], gid=model)
        axes.plot(etas, means["validation_nll"], "o--", color=colours[model], markerfacecolor="white")
    for model in contest.baselines:
        axes.axhline(contest.means["test_nll"][model], color=colours[model], linewidth=1, gid=model)
    axes.set(xlabel="η, the weight of the KL term", ylabel="loss (nats)")
    return "Means over the splits. Solid lines are test losses, and dashed ones the validation losses that chose η."
