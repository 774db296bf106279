"""The directive ``{benchmark} NAME``: a table of the manual, rendered from a benchmark's stored output."""

import json
from statistics import fmean
from typing import Any

import pandas as pd
from dlm.support.paths import PUBLISHED
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

MODELS = {
    "elbo": "ELBO",
    "dlm": "DLM",
    "linear": "Linear model",
    "plain network": "Deterministic network",
    "gradient boosting": "Gradient boosting",
}
MC_DROPOUT = {"yacht": "1.25", "concrete": "2.93", "energy": "1.21"}  # as published


def stored(name: str) -> dict[str, Any]:
    return json.loads((PUBLISHED / f"{name}.json").read_bytes())


def compare() -> pd.DataFrame:
    def column(name: str, result: dict[str, Any]) -> dict[str, str]:
        scores = result["scores"]
        coverages = [f"{scores[each]['coverage']:.0%}" for each in ("elbo", "dlm") if "coverage" in scores[each]]
        return {
            "Rows": f"{result['rows']:,}",
            **{label: f"{scores[model]['nll']:.3f}" for model, label in MODELS.items()},
            "MC dropout, published": MC_DROPOUT.get(name, ""),
            "Winner": result["winner"],
            "In 90% interval: ELBO, DLM": ", ".join(coverages),
            "CPU minutes": f"{result['cpu_seconds'] / 60:.1f}",
        }

    return pd.DataFrame({name: column(name, result) for name, result in stored("tables").items()})


def losses(*sections: str) -> pd.DataFrame:
    """Means over the seeds."""
    rows = {model: by_way for section in sections for model, by_way in stored("uncertainty")[section].items()}
    means = {model: {way: f"{fmean(seeds):.3f}" for way, seeds in by_way.items()} for model, by_way in rows.items()}
    return pd.DataFrame(means).T.fillna("not run")


TABLES = {
    "compare": compare,
    "calibration": lambda: losses("resnet", "alexnet"),
    "batchnorm": lambda: losses("batchnorm"),
}


class Benchmark(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        return self.parse_text_to_nodes(TABLES[self.arguments[0]]().to_markdown(disable_numparse=True))


def setup(app: Sphinx) -> None:
    app.add_directive("benchmark", Benchmark)
