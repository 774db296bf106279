"""One look for all figures. Every seed is drawn: thin lines or dots, with the mean in bold."""

import io
import textwrap
from base64 import b64encode
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from dlm.experiments import studies
from dlm.experiments.evidence import Evidence, Seed
from dlm.report import prose

Line = tuple[Sequence[float], Sequence[float]]

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, RED, SKY, AMBER, GREEN, PINK, BLACK, GREY = (
    "#0072B2", "#D55E00", "#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#222222", "#888888",
)  # fmt: skip
COLOURS = {
    "E": BLUE,
    "D": RED,
    "EE": SKY,
    "DE": AMBER,
    "E0": GREEN,
    "D0": PINK,
    "t=0.25": GREEN,
    "t=0.5": PINK,
    "mv": PINK,
    "eb": AMBER,
    "b2": PINK,
    "b3": AMBER,
    "b4": SKY,
    "η=1": PINK,
    "smoothed after": PINK,
    "E early": SKY,
    "D early": AMBER,
}
BLANK = {"facecolor": "white", "edgecolor": "none", "pad": 1}
MEASURES = {  # on a path: its name, colour and line
    "T": ("test NLL, T", BLACK, "-"),
    "Je": ("elbo objective, Je", BLUE, "-"),
    "Jd": ("dlm objective, Jd", RED, "-."),
    "Le": ("elbo loss, Le", SKY, "--"),
    "Ld": ("dlm loss, Ld", AMBER, ":"),
}
mpl.rcParams.update(
    {
        "font.size": 10,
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
)


class Picture:
    """A figure of titled panels, two to a row, which remembers the seeds drawn in it."""

    def __init__(self, *titles: str, height: float = 3.2) -> None:
        columns = min(2, len(titles))
        rows = -(-len(titles) // columns)
        self.figure = Figure((7.4 if columns == 2 else 6.4, height * rows), layout="constrained")
        self.panels = [Panel(self.figure.add_subplot(rows, columns, i + 1, title=t)) for i, t in enumerate(titles)]

    def __getitem__(self, index: int) -> "Panel":
        return self.panels[index]

    def png(self, **metadata: str) -> bytes:
        """One legend below all panels, where it hides no data."""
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
            columns = 3 if len(entries) in (5, 6) else 4
            self.figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None, **metadata})
        return buffer.getvalue()

    def show(self, name: str, caption: str, scale: str | None = None) -> None:
        """The picture, with the caption as its alt text too; or a note, if it has nothing to show."""
        if not any(panel.axes.has_data() for panel in self.panels):
            display(prose.page(f"{prose.badge('not run')} **{name}** will appear here once its runs are stored."))
            return
        series = [seeds for panel in self.panels for seeds in panel.seeds if seeds]
        drawn, fewest = set[int]().union(*series), min(map(len, series), default=0)
        source = ", ".join([f"{scale} scale"] * bool(scale) + [prose.seeds(drawn)] * bool(drawn))
        source += f"; some series have only {fewest} of them" * (fewest < len(drawn))
        source += ", so a panel's bold curves average the seeds they all have" * any(p.paired for p in self.panels)
        source = source and f" {source[0].upper()}{source[1:]}."
        bundle = {"image/png": b64encode(self.png()).decode(), "text/plain": name}
        display(bundle, metadata={"image/png": {"alt": f"{name}. {caption}"}}, raw=True)
        display(prose.page('<div class="figure-caption">', f"**{name}.** {caption}{source}", "</div>"))


class Panel:
    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        self.seeds: list[set[int]] = []  # of each series
        self.paired = False  # some seed is drawn, but left out of its curve's mean

    def lines(self, by_seed: Mapping[int, Line], shared: Collection[int] = (), **look: Any) -> None:
        """``by_seed`` holds each seed's x and y values. The bold mean is over the ``shared`` seeds, or else all."""
        self.seeds.append(set(by_seed))
        thin: dict[str, Any] = look | {"label": None, "marker": None, "linewidth": 0.7, "alpha": 0.45}
        for x, y in by_seed.values():
            self.axes.plot(x, y, **thin)
        if by_seed:
            self.axes.plot(*np.mean([by_seed[seed] for seed in shared or by_seed], axis=0), linewidth=1.8, **look)

    def curves(self, cell: Evidence, measure: str, names: Iterable[str], **labels: str) -> None:
        """Learning curves. A continuation starts where its parent ends. The axis leaves out the first drop.

        Seeds differ by as much as most variants do, so the means are over the seeds that all the stored runs share.
        """
        stored = {name: cell.seeds(name) for name in names}
        present = [name for name in stored if stored[name]]
        absent = [name for name in stored if not stored[name]]
        shared = cell.seeds(*present)
        self.paired |= bool(shared) and any(stored[name] != shared for name in present)
        settled: list[float] = []
        for name in present:
            run = studies.run(name, cell.cell)
            by_seed = cell.each(partial(_curve, measure=measure, name=name, start=run.start))
            self.lines(by_seed, shared, **style(name, labels.get(name)))
            settled += [y for xs, ys in by_seed.values() for x, y in zip(xs, ys) if x >= run.length / 6]
        if present and absent:
            note = textwrap.fill(f"not run: {', '.join(absent)}", 32)
            self.axes.text(1, 1, note, color=GREY, ha="right", va="top", transform=self.axes.transAxes, bbox=BLANK)
        if settled and (margin := 0.06 * (max(settled) - min(settled))):
            self.axes.set_ylim(min(settled) - margin, max(settled) + margin)
        self.axes.set(xlabel="epoch", ylabel=MEASURES[measure][0] if measure in MEASURES else measure)

    def path(self, cell: Evidence, name: str, measures: Iterable[str] = MEASURES) -> None:
        """Each measure along a path, less its value at α = 0, so that all share one axis."""
        for measure in measures:
            title, colour, line = MEASURES[measure]
            self.lines(cell.each(partial(_change, measure=measure, name=name)), label=title, color=colour, ls=line)
        self.axes.set(xlabel="α", ylabel="change from α = 0 (nats)")

    def dots(self, groups: Mapping[str, Mapping[int, float]], xlabel: str, zero: bool = False) -> None:
        """A row for each group: a dot for each seed, and a bar at their mean. A run's name gets its colour."""
        if not any(groups.values()):
            return
        for row, (name, values) in enumerate(groups.items()):
            self.seeds.append(set(values))
            colour = style(name)["color"] if name.partition(" ")[0] in COLOURS else BLACK
            offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
            self.axes.scatter(list(values.values()), row + offsets, s=22, color=colour, alpha=0.75, linewidths=0)
            if values:
                self.axes.vlines(np.mean(list(values.values())), row - 0.3, row + 0.3, color=colour, linewidth=2)
            else:
                where = self.axes.get_yaxis_transform()
                self.axes.text(0.5, row, "not run", color=GREY, ha="center", va="center", transform=where, bbox=BLANK)
        if zero:
            self.axes.axvline(0, color=GREY, linewidth=1)
        self.axes.set_yticks(range(len(groups)), list(groups))
        self.axes.set(xlabel=xlabel, ylim=(len(groups) - 0.5, -0.5))
        self.axes.locator_params("x", nbins=5)


def style(name: str, label: str | None = None) -> dict[str, Any]:
    """The elbo objective is solid and the dlm objective dash-dotted, as in the paper; a variant has its colour."""
    colour = COLOURS.get(name) or COLOURS.get(name.partition(" ")[2], GREEN)
    line = {"E": "-", "D": "-."}.get(name[0], "--")
    return {"color": colour, "linestyle": line, "label": label or {"E": "E (ELBO)", "D": "D (DLM)"}.get(name, name)}


def _curve(seed: Seed, measure: str, name: str, start: int) -> tuple[list[float], list[float]]:
    return [start + epoch for epoch in seed[name]["epoch"]], seed.curve(measure, name)


def _change(seed: Seed, measure: str, name: str) -> tuple[list[float], list[float]]:
    alphas, values = seed[name]["alpha"], seed.curve(measure, name)
    return alphas, [value - values[alphas.index(0)] for value in values]
