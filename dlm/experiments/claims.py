"""The paper's 26 claims and our five questions, as data. Their comparisons were fixed before their runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlm.experiments import rules
from dlm.experiments.evidence import Seed
from dlm.experiments.rules import Rule, above, along, always, below, positive, size
from dlm.experiments.studies import BOUNDS, CELLS, CIFARS, MAIN, Cell, both


@dataclass(frozen=True)
class Claim:
    id: int | str
    chapter: str
    text: str
    rules: Sequence[Rule]
    cells: tuple[Cell, ...] = (MAIN,)  # each gets a verdict of its own, but all eight CELLS share one
    mark: str = ""  # † about absolute size; ‡ the paper has no experiment for it, so the test is ours


def _size_rules(run: str) -> list[Rule]:
    return [
        size(f"‖μ‖₂ of {run}", lambda s: s.late("mu_norm", run), 0.8 * 80, 1.2 * 90),
        size(f"‖σ²‖∞ of {run}", lambda s: s.late("sigma_max", run) ** 2, 0.8 * 0.25, 1.2 * 0.25),
    ]


def _bound_rules(b: str) -> list[Rule]:
    narrower = positive(f"the gap is smaller under {b}", lambda s: s.gap() - s.gap(b))
    return [*(below("T", "E", run) for run in both(b)), above("T", f"D {b}", f"E {b}"), narrower]


# fmt: off
CLAIMS = (
    Claim(1, "obs1", "ELBO reaches a lower test loss than DLM", [above("T", "D", "E")], CELLS),
    Claim(2, "obs1", "Test losses are at most about 2",
          [size("the larger T of E and D", lambda s: max(s.late("T", "E"), s.late("T", "D")), -math.inf, 2.5)],
          CELLS, "†"),
    Claim(3, "obs2", "Seeds behave alike", [rules.same_signs]),
    Claim(4, "obs2", "ELBO reaches a lower dlm objective than DLM does", [below("Jd", "E", "D")], CIFARS),
    Claim(5, "obs2", "ELBO reaches a lower elbo objective than DLM does", [below("Je", "E", "D")], CIFARS),
    Claim(6, "obs3", "DLM makes ELBO's solution worse", [above("T", "DE", "E"), above("T", "DE", "EE")], CIFARS),
    Claim(7, "obs3", "From ELBO's solution, DLM reaches the lower dlm objective", [below("Jd", "DE", "EE")]),
    Claim(8, "obs4", "From ELBO to DLM, the test loss and both objectives rise",
          along("E→D", rise="T Je Jd"), CIFARS),
    Claim(9, "obs4", "Continuing with DLM lowers its objective, yet raises the losses",
          along("E→DE", fall="Jd", rise="Je T Ld")),
    Claim(10, "no_kl", "Without the KL term both get worse, and DLM stays behind",
          [above("T", "E0", "E"), above("T", "D0", "D"), above("T", "D0", "E0")]),
    Claim(11, "no_kl", "Without the KL term, ELBO still reaches the lower dlm loss", along("E0→D0", rise="Ld")),
    Claim(12, "obs4", "Without the KL term, DLM overfits", along("E→D0", fall="Le Ld", rise="T Je Jd")),
    Claim(13, "obs4", "The elbo objective follows the test loss, and no dlm objective does",
          [always("seeds where Je follows T on all three paths, and Ld + η·KL/N for no η", rules.only_elbo_aligns)]),
    Claim(14, "c1_cifar100", "Even from ELBO's solution, DLM reaches the higher dlm objective",
          [above("Jd", "DE", "EE"),
           positive("the same over epochs 1 and 2", lambda s: rules.early(s, "Jd", "DE") - rules.early(s, "Jd", "EE"))],
          CIFARS[1:]),
    Claim(15, "c1_cifar100", "Continuing with DLM raises both objectives and the test loss",
          along("E→DE", rise="Jd Je T"), CIFARS[1:]),
    Claim(16, "c2_smoothing", "Smoothing helps DLM, but not enough",
          [below("T", "E", "D smoothed"), below("T", "D smoothed", "D")], CIFARS),
    Claim(17, "c2_smoothing", "With smoothing, ELBO no longer wins on the dlm objective",
          [above("smoothed Jd", "E smoothed", "D smoothed", tie_supports=True)]),
    Claim(18, "c3_bounded", "‖μ‖₂ is 80 to 90, and ‖σ²‖∞ is about 0.25",
          [*_size_rules("E"), *_size_rules("D")], mark="†"),
    Claim(19, "c3_bounded", "Bounds narrow the gap, but plain ELBO beats every bounded run",
          [rule for b in BOUNDS for rule in _bound_rules(b)], CIFARS),
    Claim(20, "c4_collapsed", "Collapsed priors hurt DLM; empirical Bayes helps, but not enough",
          [above("T", "D mean", "D"), above("T", "D mv", "D"), below("T", "E", "D eb"), below("T", "D eb", "D")],
          CIFARS),
    Claim(21, "c4_collapsed", "Collapsed priors help ELBO",
          [below("T", "E mean", "E"), below("T", "E mv", "E")], mark="‡"),
    Claim(22, "b2_eta", "η = 1 is worse than η = 0.1",
          [above("T", "E η=1", "E"), above("T", "D η=1", "D")], mark="‡"),
    Claim(23, "b1_bias", "Monte Carlo bias does not cause the gap",
          [positive("over half the gap remains when trained with M = 20", lambda s: s.gap("M=20") - s.gap() / 2),
           positive("over half the gap remains when tested with M = 100",
                    lambda s: rules.gap_with(s, 100) - rules.gap_with(s, 10) / 2)], mark="‡"),
    Claim(24, "b2_eta", "No choice of η lets DLM win",
          [positive("T(D) > T(E), each at its best η",
                    lambda s: s.reported(rules.best_eta(s, "D")) - s.reported(rules.best_eta(s, "E")))], mark="‡"),
    Claim(25, "obs4", "Observation 2 or 4 appears in every experiment",
          [always("paths E→D where Jd rises, or Je alone follows T", rules.observation_2_or_4)], CELLS),
    Claim(26, "objectives", "The dlm loss is the lower, and only its estimate is biased",
          [rules.against_exact_values], ()),
)
# fmt: on


def _second_minus_first(seed: Seed, name: str, value: str) -> float:
    first, second = seed[name][value]
    return second - first


def _effect(seed: Seed, of: str) -> float:
    """What D's means, or its variances, add to the test NLL, averaged over the other half's two sources."""
    (ee, ed), (de, dd) = seed["swap: E, D"]["test_nll"]
    return (dd - ee + (de - ed if of == "means" else ed - de)) / 2


def _noisier(run: str) -> Rule:
    def difference(seed: Seed) -> float:
        return seed[f"gradients: {run}"]["elbo_mu_snr"] - seed[f"gradients: {run}"]["dlm_mu_snr"]

    return positive(f"at {run}, the dlm gradient has the lower signal-to-noise ratio", difference, nats=False)


def _between(run: str) -> Rule:
    label = f"T({run}) > T of the chosen t"
    return positive(label, lambda s: s.reported(run) - s.reported(s.chosen(["t=0.25", "t=0.5"])))


# fmt: off
QUESTIONS = (
    Claim("Q1", "why_gap", "DLM's deficit is broad: more draws, a temperature or dropping a few images leave it",
          [positive("D is behind with 100 test draws", lambda s: rules.gap_with(s, 100)),
           positive("D is behind after temperature scaling",
                    lambda s: _second_minus_first(s, "gap: E, D", "tempered_nll")),
           positive("D is behind without the hardest 1% of examples", lambda s: s["gap: E, D"]["difference"][1]),
           above("accuracy", "E", "D", nats=False),
           above("calibration_error", "D", "E", nats=False),
           positive("E's entropy tells foreign data apart better",
                    lambda s: -_second_minus_first(s, "foreign: E, D", "auroc"), nats=False)]),
    Claim("Q2", "why_swap", "DLM's means and its variances each raise the test loss",
          [positive("D's means raise T", lambda s: _effect(s, "means")),
           positive("D's variances raise T", lambda s: _effect(s, "variances"))]),
    Claim("Q3", "why_gradient", "DLM's gradient is the noisier, early and late", [_noisier("D early"), _noisier("D")]),
    Claim("Q4", "why_start", "A wide start makes the gap grow",
          [positive("T(D) − T(E) is larger from the wide start", lambda s: s.gap("wide start") - s.gap())]),
    Claim("Q5", "why_between", "A loss between the two beats both", [_between("E"), _between("D")]),
)
# fmt: on
