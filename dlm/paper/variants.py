"""The runs of the book, and the measurements on them, by name."""

from collections.abc import Callable, Iterable
from typing import Any

from dlm.jobs.scales import ETA, SMOOTHING, Scale
from dlm.paper import sweep
from dlm.paper.labelled import Item, Measured, Rows, Swept, Variant, as_rows

ELBO = Variant("ELBO", objective="elbo")
DLM = Variant("DLM", objective="dlm")
PAIR = (ELBO, DLM)
PLAIN = Variant("Plain network", plain=True)
POOL = 5  # runs

ELBO_FROM_ELBO = Variant("ELBO from ELBO", objective="elbo", parent=ELBO)
DLM_FROM_ELBO = Variant("DLM from ELBO", objective="dlm", parent=ELBO)
ELBO_WITHOUT_KL = Variant("ELBO without KL", objective="elbo", eta=0.0, parent=ELBO)
DLM_WITHOUT_KL = Variant("DLM without KL", objective="dlm", eta=0.0, parent=ELBO)

ELBO_SMOOTHED_AFTER = ELBO.but("smoothed after averaging", smoothing=SMOOTHING, smooth_after=True)
BETWEEN = tuple(Variant(f"t = {t}", objective="power", power=t) for t in (0.25, 0.5))

ETAS = sweep.ETAS
FINER_ETAS = (0.01, 0.03, ETA, 0.2, 0.4, 1.0)
PRIORS = {"mean": "learnt mean", "mv": "learnt mean and variance", "eb": "empirical Bayes"}
FEWER_ROWS, MORE_ROWS = 0.25, 4.5  # times the scale's own


def smoothed(variant: Variant) -> Variant:
    return variant.but("smoothed", smoothing=SMOOTHING)


def bounded(variant: Variant, bound: float, *, paper_cap: bool = False) -> Variant:
    """No KL term, and ‖μ‖₂ ≤ ``bound``. The variances are capped as in the authors' code, or as the paper says."""
    if paper_cap:
        return variant.but(f"bound {bound}, the paper's cap", eta=0.0, bound=bound, variance_bound="paper")
    return variant.but(f"bound {bound}", eta=0.0, bound=bound)


def with_prior(variant: Variant, regularizer: str) -> Variant:
    return variant.but(PRIORS[regularizer], regularizer=regularizer)


def with_eta(variant: Variant, eta: float) -> Variant:
    return variant.but(f"η = {eta:g}", eta=eta)


def with_20_draws(variant: Variant) -> Variant:
    return variant.but("20 draws", samples=20)


def wide_start(variant: Variant) -> Variant:
    return variant.but("wide start", start_std=0.2)


def early(variant: Variant) -> Variant:
    """It has the same random streams, so it is the full run after its second epoch."""
    return variant.but("after 2 epochs", epochs=2)


def for_200_epochs(variant: Variant) -> Variant:
    return variant.but("200 epochs", epochs=200)


def annealed(variant: Variant) -> Variant:
    """Ten more epochs under its own objective, in which the rate falls to 0."""
    return variant.but("annealed", schedule="anneal", epochs=10, parent=variant)


def resized(variant: Variant, factor: float, scale: Scale) -> Variant:
    """On ``factor`` times the scale's training rows, with the scale's number of steps and its η/N."""
    usual = scale.train or 50_000
    rows, steps = round(factor * usual), scale.epochs * usual // scale.batch_size
    return variant.but(f"{rows:,} examples", train_size=rows, steps=steps, epochs=None, eta=ETA * rows / usual)


def with_etas(etas: Iterable[float]) -> list[Variant]:
    return [with_eta(run, eta) for eta in etas for run in PAIR]


def measured(runs: Iterable[Variant], *measurements: Callable[[Variant], Item]) -> list[Item]:
    """The runs, and each measurement on each of them."""
    runs = list(runs)
    return [*runs, *(measure(run) for measure in measurements for run in runs)]


def path(start: Variant, end: Variant) -> Measured:
    """Every measure of a learning curve, by ``alpha``, on the line between two posteriors' means and variances."""
    return Measured(f"{start} → {end}", "path", (start, end))


def rho_path(start: Variant, end: Variant) -> Measured:
    """The same on the path of the authors' code, which is linear in ρ."""
    return Measured(f"{start} → {end}, linear in ρ", "rho_path", (start, end))


def by_test_draws(variant: Variant) -> Measured:
    """``test_nll`` by ``samples``, the number of samples: 1, 2, 5, 10, 20, 50 and 100."""
    return Measured(f"{variant}: test loss by draws", "samples", (variant,))


def on_official_labels(variant: Variant) -> Measured:
    """The same without the model-labelled test images."""
    return Measured(f"{variant}: test loss on official labels", "official", (variant,))


def scores(variant: Variant) -> Measured:
    """By ``samples``: ``test_nll`` and ``accuracy``; and ``untempered_nll`` and ``tempered_nll`` to compare."""
    return Measured(f"{variant}: final scores", "pooled", (variant,))


def pool(variant: Variant) -> Measured:
    """The same for the averaged probabilities of five runs, from this seed up. ``samples`` counts all their samples."""
    return Measured(f"{variant}: pool of five", "pooled", (variant,), shifts=tuple(range(POOL)))


def members(variant: Variant) -> list[Measured]:
    """The ``scores`` of each run of a pool."""
    return [Measured(f"{variant}: run {i + 1} of five", "pooled", (variant,), shifts=(i,)) for i in range(POOL)]


def on_training_set(variant: Variant) -> Measured:
    """``train_nll`` by ``samples``, without augmentation."""
    return Measured(f"{variant}: training loss by draws", "train_samples", (variant,))


def validation(variant: Variant) -> Measured:
    """``validation_nll`` and ``test_nll``. Without ``spare_rows`` they come from the two halves of the test set."""
    return Measured(f"{variant}: validation loss", "validation", (variant,))


def gradients(variant: Variant) -> Measured:
    """``effective_samples``, and signal-to-noise ratios from ``elbo_mu_snr`` to ``dlm_rho_snr``."""
    return Measured(f"{variant}: gradients", "gradients", (variant,))


def _by_run(values: dict[str, Any], *names: str) -> Rows:
    """Values that are stored as ELBO's, then DLM's."""
    return as_rows({"run": [ELBO.label, DLM.label], **{name: values[name] for name in names}})


def _by_run_and(values: dict[str, Any], axis: str, stored: str, measure: str) -> Rows:
    """A curve for each of ELBO and DLM."""
    return [
        {"run": row["run"], axis: at, measure: value}
        for row in _by_run(values, stored)
        for at, value in zip(values[axis], row[stored], strict=True)
    ]


def _swapped(values: dict[str, Any]) -> Rows:
    return [
        {"means": means.label, "variances": variances.label, "test_nll": loss}
        for means, losses in zip(PAIR, values["test_nll"], strict=True)
        for variances, loss in zip(PAIR, losses, strict=True)
    ]


# Measurements on the pair. Those of one kind are views of one record.
TEMPERED = Measured(
    "temperature scaling", "gap", PAIR, lambda values: _by_run(values, "temperature", "nll", "tempered_nll")
)
WITHOUT_HARDEST = Measured(
    "the gap without the hardest examples",
    "gap",
    PAIR,
    lambda values: as_rows({"hardest_percent": values["hardest_percent"], "gap": values["difference"]}),
)
FOREIGN = Measured(
    "entropy on foreign data", "foreign", PAIR, lambda values: _by_run(values, "entropy", "foreign_entropy", "auroc")
)
SWAPPED = Measured("means and variances exchanged", "swap", PAIR, _swapped)
SCALED_VARIANCES = Measured(
    "variances scaled", "swap", PAIR, lambda values: _by_run_and(values, "variance_factor", "scaled_nll", "test_nll")
)

# A deterministic network's test loss with a temperature (tempered_nll), and with variances too (dlm_nll, elbo_nll).
CALIBRATED = Measured("a spread fitted on held-out rows", "calibrated", (PLAIN,))

# The three paths of the paper's Figure 3, our control for its second, and the path of its Figure 4(b).
TO_DLM = path(ELBO, DLM)
TO_DLM_FROM_ELBO = path(ELBO, DLM_FROM_ELBO)
TO_DLM_WITHOUT_KL = path(ELBO, DLM_WITHOUT_KL)
FIGURE_3 = (TO_DLM, TO_DLM_FROM_ELBO, TO_DLM_WITHOUT_KL)
BETWEEN_CONTINUATIONS = path(ELBO_FROM_ELBO, DLM_FROM_ELBO)
BETWEEN_RUNS_WITHOUT_KL = path(ELBO_WITHOUT_KL, DLM_WITHOUT_KL)

# The experiments on §3. Every row has an objective, an eta and a test_nll, and a validation_nll if η is chosen.
TABLE_FITS = Swept("the fits on a table", "tables")
TOPIC_FITS = Swept("the topic model's fits", "topics")
COMPLETION_FITS = Swept("the fits that complete a digit", "completion")
RANK_1_FITS = Swept("the rank-1 networks", "rank1")
