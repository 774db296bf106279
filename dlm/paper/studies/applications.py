"""The results that the paper's §3 cites, and where DLM wins: Q10 to Q13, and Q15 to Q17."""

from functools import partial
from typing import Any

import pandas as pd

from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive
from dlm.paper.labelled import Swept
from dlm.paper.results import Results, by_seed
from dlm.paper.seeds import FIVE_SEEDS, FRESH_SPLITS
from dlm.paper.settings import TABLES
from dlm.paper.study import Study
from dlm.paper.sweep import CLASSES, GP, MODELS, NETWORK, ONE_NOISE, OWN_NOISE

_sweep = partial(Study, scales=["small"], stage=4, any_data=False)
STUDIES = [
    WHEN := _sweep("when", [v.TABLE_FITS], TABLES, FRESH_SPLITS),
    TOPICS := _sweep("topics", [v.TOPIC_FITS], [("reuters", "mlp")], FIVE_SEEDS),
    COMPLETION := _sweep("completion", [v.COMPLETION_FITS], [("digits", "mlp")], FIVE_SEEDS),
    RANK_1 := _sweep("rank1", [v.RANK_1_FITS]),
]


def tuned(results: Results, sweep: Swept, objective: str, measure: str = "test_nll", **where: str) -> pd.Series:
    """By seed, a measure of the objective's fit whose η has the lowest validation loss."""
    found = {}
    for seed, record in results.records(sweep).items():
        wanted = where | {"objective": objective}
        fits = [row for row in sweep.rows(record) if wanted.items() <= row.items()]
        best = fits[0] if len(fits) == 1 else min(fits, key=lambda fit: fit["validation_nll"])
        found[seed] = best[measure]
    return by_seed(found)


def lead(results: Results, sweep: Swept, **where: str) -> pd.Series:
    """By seed, ELBO's test loss minus DLM's, each at its best η."""
    return tuned(results, sweep, "elbo", **where) - tuned(results, sweep, "dlm", **where)


def table_lead(results: Results, model: str, likelihood: str) -> pd.Series:
    return lead(results, v.TABLE_FITS, model=model, likelihood=likelihood)


def mending_gain(results: Results) -> pd.Series:
    """By split, the test loss of a DLM network with one noise minus that of an ELBO network that predicts its noise."""
    rigid = tuned(results, v.TABLE_FITS, "dlm", model=NETWORK, likelihood=ONE_NOISE)
    return rigid - tuned(results, v.TABLE_FITS, "elbo", model=NETWORK, likelihood=OWN_NOISE)


def _leads(model: str) -> Positive:
    label = f"DLM leads in the {model} with fixed noise"
    return Positive(model, label, lambda results: table_lead(results, model, ONE_NOISE), model=model)


def _lead_falls(model: str, likelihood: str) -> Positive:
    other = "input-dependent noise" if likelihood == OWN_NOISE else likelihood
    return Positive(
        model,
        f"in the {model}, the lead is larger with fixed noise than with {other}",
        lambda results: table_lead(results, model, ONE_NOISE) - table_lead(results, model, likelihood),
        model=model,
    )


def _claim(id: str, study: Study, text: str, *comparisons: Positive, **options: Any) -> Claim:
    return Claim(id, study, text, comparisons, settings=study.settings, not_at=["matched", "paper"], **options)


def _on_tables(id: str, text: str, *comparisons: Positive) -> Claim:
    """Supported if four of the six tables support it, for each model, and none contradicts it."""
    return _claim(id, WHEN, text, *comparisons, pooled=True, enough=4)


CLAIMS = APPLICATIONS = [
    _on_tables("Q10", "DLM wins in a sparse Gaussian process", _leads(GP)),
    _on_tables("Q11", "DLM also wins in a regression network with fixed noise", _leads(NETWORK)),
    _on_tables(
        "Q12",
        "DLM wins by modelling the missing noise, so its lead shrinks with input-dependent noise",
        *(_lead_falls(model, OWN_NOISE) for model in MODELS),
    ),
    _on_tables(
        "Q13",
        "DLM's lead is smaller in classification than in regression with fixed noise",
        *(_lead_falls(model, CLASSES) for model in MODELS),
    ),
    _claim(
        "Q15",
        TOPICS,
        "DLM wins in a correlated topic model",
        Positive("lead", "DLM has the lower loss on held-out words", lambda results: lead(results, v.TOPIC_FITS)),
    ),
    _claim(
        "Q16",
        COMPLETION,
        "DLM wins when the likelihood wrongly takes pixels as independent",
        Positive("lead", "DLM has the lower loss on lower halves", lambda results: lead(results, v.COMPLETION_FITS)),
    ),
    _claim(
        "Q17",
        RANK_1,
        "DLM loses in a rank-1 network",
        Positive("gap", "DLM has the higher test loss", lambda results: -lead(results, v.RANK_1_FITS)),
    ),
]
