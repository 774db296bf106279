"""Claim 26 on a model whose expectations need no sampling: p(y | θ) = sigmoid(θ), with θ ~ N(1, σ²)."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dlm.datasets.splits import Array
from dlm.paper.criteria import Claim
from dlm.paper.results import Results
from dlm.paper.study import EVERY_SCALE, Study
from dlm.paper.verdicts import Part, Verdict

SAMPLES = (1, 2, 3, 4)
SIGMAS = (0.5, 1.0, 2.0)


def quadrature(sigma: float, nodes: int = 20) -> tuple[Array, Array]:
    """The likelihood at the nodes of a Gauss–Hermite rule, and their weights."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    return 1 / (1 + np.exp(-1 - sigma * points)), weights / weights.sum()


def losses(sigma: float) -> tuple[float, float]:
    """The true elbo and dlm losses."""
    p, weights = quadrature(sigma)
    return -float(weights @ np.log(p)), -float(np.log(weights @ p))


def estimates(sigma: float, samples: int) -> tuple[Array, Array, Array]:
    """Eq. (4) and (5) for every M-tuple of nodes, and each tuple's weight."""
    p, weights = quadrature(sigma)
    elbo = -reduce(np.add.outer, [np.log(p)] * samples) / samples
    dlm = -np.log(reduce(np.add.outer, [p] * samples) / samples)
    return elbo.ravel(), dlm.ravel(), reduce(np.multiply.outer, [weights] * samples).ravel()


def checks() -> dict[str, list[bool]]:
    """Each statement of the claim, for each σ."""
    found: dict[str, list[bool]] = {}
    for sigma in SIGMAS:
        true_elbo, true_dlm = losses(sigma)
        drawn = [estimates(sigma, samples) for samples in SAMPLES]
        bias = [weight @ dlm - true_dlm for _, dlm, weight in drawn]
        for label, holds in {
            "the dlm loss is at most the elbo loss, for every set of weight samples": all(
                (dlm <= elbo + 1e-12).all() for elbo, dlm, _ in drawn
            ),
            "with one sample they are equal": np.allclose(*drawn[0][:2], rtol=0, atol=1e-12),
            "the elbo estimate is unbiased": all(abs(w @ elbo - true_elbo) < 1e-10 for elbo, _, w in drawn),
            "the dlm estimate is biased upward": min(bias) > 0,
            "its bias falls with more samples": (np.diff(bias) < 0).all(),
        }.items():
            found.setdefault(label, []).append(bool(holds))
    return found


class AgainstExactValues:
    """The comparison behind claim 26. It needs no runs."""

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        return [
            Part(label, label, Verdict.SUPPORTED if all(held) else Verdict.CONTRADICTED, count=(sum(held), len(held)))
            for label, held in checks().items()
        ]


STUDIES: list[Study] = []
CLAIMS = [
    Claim(
        26,
        Study("objectives", [], scales=EVERY_SCALE),
        "The dlm loss is at most the elbo loss, and only the estimate of the dlm loss is biased",
        [AgainstExactValues()],
        settings=(),
        pooled=True,
    ),
]
