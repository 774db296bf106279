"""One look for all figures. Every seed is drawn: thin lines or dots, with the mean in bold."""

import io
import string
import textwrap
from base64 import b64encode
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.display import display, update_display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from dlm.paper import variants
from dlm.paper.labelled import Measured, Variant
from dlm.paper.quantities import MEASURES
from dlm.paper.results import Results
from dlm.report import findings, prose
from dlm.report.colours import AMBER, BLACK, BLUE, GREY, RED, SKY, Looks
from dlm.support.intervals import MIN_SEEDS, interval, name_seeds

ON_A_PATH = {
    "test_nll": (BLACK, "-"),
    "elbo_objective": (BLUE, "-"),
    "dlm_objective": (RED, "-."),
    "elbo_loss": (SKY, "--"),
    "dlm_loss": (AMBER, ":"),
}
LEGEND_WIDTH = 100  # characters
BLANK = {"facecolor": "white", "edgecolor": "none", "pad": 1}
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "savefig.dpi": 160,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 2.6,
    "text.parse_math": False,  # a user's file name may hold dollar signs
}


class Picture:
    """A figure of titled panels, two to a row. Several panels are lettered, with ``letters`` to follow the paper."""

    @mpl.rc_context(STYLE)
    def __init__(self, *titles: str, height: float = 3.2, letters: str = string.ascii_lowercase) -> None:
        if len(titles) > 1:
            titles = tuple(f"({letter}) {title}" for letter, title in zip(letters[: len(titles)], titles, strict=True))
        columns = min(2, len(titles))
        rows = -(-len(titles) // columns)
        self.figure = Figure((7.4 if columns == 2 else 6.4, height * rows), layout="constrained")
        self.style = Looks()
        axes = (self.figure.add_subplot(rows, columns, place + 1, title=title) for place, title in enumerate(titles))
        self.panels = [Panel(each, self.style) for each in axes]

    def __getitem__(self, index: int) -> "Panel":
        return self.panels[index]

    def png(self) -> bytes:
        self.save(buffer := io.BytesIO(), format="png", metadata={"Software": None})
        return buffer.getvalue()

    @mpl.rc_context(STYLE)
    def save(self, path: str | Path | BinaryIO, **options: Any) -> None:
        """Write it in any of matplotlib's formats, with one legend below the panels. ``options`` go to ``savefig``."""
        entries: dict[str, Any] = {}
        for panel in self.panels:
            handles, labels = panel.axes.get_legend_handles_labels()
            entries.update(zip(labels, handles))
            if panel.axes.get_xscale() == "log":  # its usual labels are TeX, which is switched off
                panel.axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
            if not panel.axes.has_data():
                panel.axes.text(0.5, 0.5, "not run", ha="center", color=GREY, transform=panel.axes.transAxes)
                panel.axes.set(xticks=[], yticks=[])
        if entries and not self.figure.legends:
            columns = min(4, max(1, LEGEND_WIDTH // (max(map(len, entries)) + 8)))
            self.figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)
        for text in self.figure.findobj(Text):
            text.set_parse_math(False)
        self.figure.savefig(path, **options)

    def show(self, name: str, caption: str, *, top: bool = False, scale: str | None = None, source: str = "") -> None:
        """The picture, with the caption as its alt text too. With ``top`` it goes below the page's answer.

        The caption ends with ``source``, or else with what was drawn: its seeds, and its scale or the page's.
        """
        if not any(panel.axes.has_data() for panel in self.panels):
            display(prose.page(f"{prose.badge('not run')} **{name}** will appear here once its runs are stored."))
            return
        page = findings.Page.current
        source = source or source_of(self.panels, scale or (page.scale if page else None))
        bundle = {"image/png": b64encode(self.png()).decode(), "text/plain": name}
        metadata = {"image/png": {"alt": f"{name}. {caption}"}}
        below = prose.page('<div class="figure-caption">', f"**{name}.** {caption} {source}".strip(), "</div>")
        if top:
            update_display(bundle, display_id=findings.FIGURE, metadata=metadata, raw=True)
            update_display(below, display_id=findings.CAPTION)
        else:
            display(bundle, metadata=metadata, raw=True)
            display(below)


class Panel:
    """One set of axes, which remembers the seeds drawn in it."""

    def __init__(self, axes: Axes, style: Looks) -> None:
        self.axes, self.style = axes, style
        self.scales: set[str] = set()  # of the results that it was given
        self.has_lines = self.is_cropped = False
        self.seeds: list[set[int]] = []  # of each series
        self.paired = False  # some seed is drawn, but left out of its curve's mean

    def lines(
        self, rows: pd.DataFrame, x: str, y: str, shared: Collection[int] = (), along: str = "", **look: Any
    ) -> None:
        """A thin line for each ``seed`` in the rows, and in bold the mean over the ``shared`` seeds, or else all.

        Where the seeds differ in ``x`` too, ``along`` names the column that they have in common.
        """
        if rows.empty:
            return
        self.seeds.append(set(rows["seed"]))
        self.has_lines |= rows["seed"].nunique() > 1
        thin: dict[str, Any] = look | {"label": None, "marker": None, "linewidth": 0.7, "alpha": 0.45}
        for _, own in rows.groupby("seed"):
            self.axes.plot(own[x], own[y], **thin)
        averaged = rows[rows["seed"].isin(shared)] if shared else rows
        mean = averaged.groupby(along or x, sort=False)[[x, y]].mean()
        self.axes.plot(mean[x], mean[y], linewidth=1.8, **look)

    def curves(self, results: Results, measure: str, drawn: Sequence[Variant]) -> None:
        """Learning curves. A continuation starts where its parent ends. The axis leaves out the first drop.

        Seeds differ by as much as most variants do, so the means are over the seeds that all the stored runs share.
        """
        present = [variant for variant in drawn if results.seeds(variant)]
        absent = [variant.label for variant in drawn if variant not in present]
        shared = results.seeds(*present)
        self.paired |= bool(shared) and any(results.seeds(variant) != shared for variant in present)
        self.scales.add(results.base.scale)
        curves = [_curve(results, variant) for variant in present]
        for variant, rows in zip(present, curves):
            self.lines(rows, "epoch", measure, shared, **self.style(variant))
        if present and absent:
            note = textwrap.fill(f"not run: {'; '.join(absent)}", 36)
            self.axes.text(1, 1, note, color=GREY, ha="right", va="top", transform=self.axes.transAxes, bbox=BLANK)
        self._leave_out_the_start([rows.loc[rows["settled"], measure] for rows in curves])
        self.axes.set(xlabel="epoch", ylabel=MEASURES[measure])

    def differences(self, results: Results, measure: str, pairs: Sequence[tuple[Variant, Variant]]) -> None:
        """For each pair, the first's curve minus the second's, seed by seed, in a colour that no run has."""
        settled = []
        self.scales.add(results.base.scale)
        for first, second in pairs:
            if results.seeds(first, second):
                rows = _curve(results, first).merge(_curve(results, second), on=["seed", "epoch"], suffixes=("", "_2"))
                rows["difference"] = rows[measure] - rows[f"{measure}_2"]
                label = " minus ".join(f"({run})" if "," in run.label else run.label for run in (first, second))
                self.lines(rows, "epoch", "difference", color=self.style.spare(label), label=label)
                settled.append(rows.loc[rows["settled"], "difference"])
        if settled:
            self.axes.axhline(0, color=GREY, linewidth=1)
            self._leave_out_the_start([*settled, pd.Series([0.0])])
        self.axes.set(xlabel="epoch", ylabel="difference (nats)")

    def path(self, results: Results, path: Measured, measures: Iterable[str] = ON_A_PATH) -> None:
        """Each measure along a path, less its value at the start, so that all share one axis."""
        if not (rows := results.of(path)).empty:
            self.scales.add(results.base.scale)
            for measure in measures:
                rows["change"] = rows[measure] - rows["seed"].map(results.value(path, measure, alpha=0))
                colour, line = ON_A_PATH[measure]
                self.lines(rows, "alpha", "change", label=MEASURES[measure], color=colour, ls=line)
        self.axes.set(xlabel="position on the path, α", ylabel="change from the start (nats)")

    def dots(self, groups: Mapping[str, pd.Series], xlabel: str, *, zero: bool = False) -> None:
        """A row for each group: a dot for each seed, and their mean with its 95% interval."""
        estimates = {label: interval(values) for label, values in groups.items()}
        if not any(found.values for found in estimates.values()):
            return
        for row, found in enumerate(estimates.values()):
            self.seeds.append(set(found.seeds))
            if not found.values:
                where = self.axes.get_yaxis_transform()
                self.axes.text(0.5, row, "not run", color=GREY, ha="center", va="center", transform=where, bbox=BLANK)
                continue
            if len(found.values) >= MIN_SEEDS:
                self.axes.hlines(row, found.low, found.high, color=SKY, alpha=0.5, linewidth=9, label="95% interval")
                self.axes.plot(found.mean, row, "|", color=BLUE, markersize=15, markeredgewidth=2.5, label="mean")
            offsets = np.linspace(-0.2, 0.2, len(found.values) + 2)[1:-1]
            self.axes.scatter(found.values, row + offsets, s=14, color=BLACK, linewidths=0, zorder=3, label="one seed")
        if zero:
            self.axes.axvline(0, color=GREY, linewidth=1)
        self.axes.set_yticks(range(len(groups)), list(groups))
        self.axes.set(xlabel=xlabel, ylim=(len(groups) - 0.5, -0.5))
        self.axes.locator_params("x", nbins=5)

    def series(self, groups: Mapping[str, Mapping[str, pd.Series]], colours: Sequence[str], xlabel: str) -> None:
        """As ``dots``, for several labelled series with the same rows, each in a colour of its own."""
        rows = list(next(iter(groups.values())))
        offsets = np.linspace(-0.5, 0.5, len(groups) + 2)[1:-1]
        for (label, by_row), colour, offset in zip(groups.items(), colours, offsets, strict=True):
            for row, name in enumerate(rows):
                if not (found := interval(by_row[name])).values:
                    continue
                self.seeds.append(set(found.seeds))
                if len(found.values) >= MIN_SEEDS:
                    self.axes.hlines(row + offset, found.low, found.high, color=colour, alpha=0.35, linewidth=6)
                heights = [row + offset] * len(found.values)
                self.axes.scatter(found.values, heights, s=11, color=colour, linewidths=0, zorder=3, label=label)
        if self.axes.has_data():
            self.axes.axvline(0, color=GREY, linewidth=1)
            self.axes.set_yticks(range(len(rows)), rows)
            self.axes.set(xlabel=xlabel, ylim=(len(rows) - 0.5, -0.5))

    def by_eta(self, fits: pd.DataFrame, ylabel: str) -> None:
        """Each objective's test loss against η, from the rows of a sweep."""
        if fits.empty:
            return
        self._test_loss_against("eta", fits)
        self.axes.set(xlabel="η", ylabel=ylabel, xscale="log", xticks=sorted(set(fits["eta"])))

    def by_kl(self, fits: pd.DataFrame) -> None:
        """Each objective's test loss against its KL divergence, with each η marked above its runs."""
        if fits.empty:
            return
        self._test_loss_against("kl", fits)
        self.axes.set(xlabel=MEASURES["kl"], ylabel="test loss", xscale="log")
        places, above = fits.groupby("eta")["kl"].mean(), self.axes.secondary_xaxis("top", xlabel="η")
        above.set_xticks(places, [f"{eta:g}" for eta in places.index], fontsize=8)
        above.minorticks_off()

    def _test_loss_against(self, x: str, fits: pd.DataFrame) -> None:
        for variant in variants.PAIR:
            own = fits[fits["objective"] == variant.settings["objective"]]
            self.lines(own, x, "test_nll", along="eta", marker="o", markersize=4, **self.style(variant))

    def _leave_out_the_start(self, settled: list[pd.Series]) -> None:
        values = pd.concat(settled) if settled else pd.Series([0.0])
        if (margin := 0.06 * (values.max() - values.min())) > 0:
            self.is_cropped = True
            self.axes.set_ylim(values.min() - margin, values.max() + margin)


def source_of(panels: Sequence[Panel], scale: str | None) -> str:
    """How to read the lines, and the scale and the seeds behind them."""
    series = [seeds for panel in panels for seeds in panel.seeds if seeds]
    drawn, fewest = set[int]().union(*series), min(map(len, series), default=0)
    scales = sorted({each for panel in panels for each in panel.scales}) or ([scale] if scale else [])
    facts = [f"{prose.listing(scales)} scale{'s' * (len(scales) > 1)}"] if scales else []
    if drawn:
        facts.append(name_seeds(drawn))
    source = ", ".join(facts).capitalize()
    if fewest < len(drawn):
        source += f". Some of the results have only {fewest} of these seeds"
    if any(panel.paired for panel in panels):
        source += ". In each panel, the bold curves average only the seeds that all its curves share"
    lines = "Thin lines are single seeds, and bold lines are their mean. " * any(panel.has_lines for panel in panels)
    cropped = "The first epochs may lie outside the axes. " * any(panel.is_cropped for panel in panels)
    return f"{lines}{cropped}{source}." if source else ""


def figure_1(settings: Sequence[Results], *compared: Variant, reference: Variant = variants.ELBO) -> Picture:
    """The paper's Figure 1: in each setting, the test loss of each of ``compared`` (or of DLM) minus ELBO's.

    The rows name their scales if those differ.
    """

    def title(results: Results) -> str:
        return results.title + f", {results.base.scale} scale" * (len({each.base.scale for each in settings}) > 1)

    compared = compared or (variants.DLM,)
    gaps = {
        title(results) if len(compared) == 1 else f"{each}: {title(results)}": results.above(each, reference)
        for results in settings
        for each in compared
    }
    picture = Picture("", height=1.5 + 0.3 * len(gaps))
    whose = f"{compared[0]}'s test" if len(compared) == 1 else "test"
    picture[0].dots(gaps, f"{whose} loss minus {reference}'s (nats):\nto the right, {reference} is better", zero=True)
    picture[0].scales = {results.base.scale for results in settings}
    return picture


def _curve(results: Results, variant: Variant) -> pd.DataFrame:
    """A run's rows, with the epochs counted on from its parent's. It has ``settled`` after its first sixth."""
    run, rows = variant.job(results.base), results.of(variant)
    rows["epoch"] += run.start
    return rows.assign(settled=rows["epoch"] >= run.length / 6)
