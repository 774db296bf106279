"""Our own questions follow made-up records, whichever way those point."""

import pytest
import torch

import dlm
from dlm.engine.weights import read_posterior
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.worker import work
from dlm.paper import quantities, scoreboard
from dlm.paper import variants as v
from dlm.paper.studies import CLAIMS, QUESTIONS, annealing, why
from dlm.paper.variants import DLM, ELBO
from tests.helpers import make_up

LATER_QUESTIONS = [question for question in QUESTIONS.values() if 18 <= question.number <= 24]


def world(x, scale):
    """Records in which each hypothesis holds by ``x``, or fails if that is negative."""
    records = {}
    for variant, own in (ELBO, 0), (DLM, x):
        for eta in v.FINER_ETAS:
            run, away = v.with_eta(variant, eta), abs(eta - 0.1)
            records[run] = {"test_nll": 1 + own + away, "accuracy": -own, "calibration_error": own, "kl": 10 * own}
            records[v.validation(run)] = {"validation_nll": away, "spare_rows": True}
            records[v.by_test_draws(run)] = {"samples": [10, 100], "test_nll": [1 + 2 * own, 1 + own]}
        records[v.on_training_set(variant)] = {"samples": [100], "train_nll": [0.5]}
        records[v.wide_start(variant)] = {"test_nll": 2 + 2 * own}
        records[v.early(variant)] = {}
        for factor, loss in (v.FEWER_ROWS, 1 + own), (v.MORE_ROWS, 1):
            records[run := v.resized(variant, factor, scale)] = {}
            records[v.by_test_draws(run)] = {"samples": [100], "test_nll": [loss]}
    for run in DLM, v.early(DLM):
        records[v.gradients(run)] = {"elbo_mu_snr": 1, "dlm_mu_snr": 1 - x}
    for run, (validation, test) in zip(v.BETWEEN, [(2, 9), (1, 1 - 2 * x)]):
        records[run] = {"test_nll": test}
        records[v.validation(run)] = {"validation_nll": validation, "spare_rows": True}
    tempered = {"temperature": [1, 1], "nll": [1, 1], "tempered_nll": [1, 1 + x]}
    records[v.TEMPERED] = tempered | {"hardest_percent": [0, 1], "difference": [0, x]}
    records[v.FOREIGN] = {"entropy": [1, 1], "foreign_entropy": [1, 1], "auroc": [0.5, 0.5 - x]}
    records[v.SWAPPED] = {"test_nll": [[1, 1 + x], [1 + 2 * x, 1 + 3 * x]]}
    return records


def make_up_world(store, base, seeds, sign=1):
    for seed in seeds:
        for variant, values in world(sign * (0.1 + seed / 1000), base.settings).items():
            make_up(store, variant, base.but(seed=seed), **values)


@pytest.mark.parametrize(("sign", "expected"), [(1, "supported"), (-1, "contradicted")])
def test_every_part_of_every_question_points_the_way_of_the_records(sign, expected, store):
    make_up_world(store, Run("cifar10", scale="paper"), range(3), sign)
    found = {
        each.claim.id: each for each in scoreboard.judgements(store, "paper", QUESTIONS.values(), dataset="cifar10")
    }
    found = {id: each for id, each in found.items() if each.seeds}
    assert list(found) == [f"Q{number}" for number in (*range(1, 10), 14)]
    assert [(id, part.name) for id, each in found.items() for part in each.parts if part.verdict != expected] == []
    assert [found["Q2"].part(half).mean for half in ("means", "variances")] == pytest.approx(
        [sign * 0.202, sign * 0.101]
    )


def later_world(x):
    """Records of one seed, in which each of the later hypotheses holds by ``x``."""
    records = {v.PLAIN: {}, v.CALIBRATED: {"tempered_nll": 1, "dlm_nll": 1 - x}}
    for variant, own in (ELBO, 0), (DLM, 1):
        records[variant] = records[v.annealed(variant)] = {}
        before, after = [1 + own, 1], [-x, 1 - own * x]  # with 10 and with 100 draws
        records[v.scores(variant)] = {"samples": [10, 100], "test_nll": before, "tempered_nll": [1, 1]}
        records[v.scores(v.annealed(variant))] = {"samples": [10, 100], "test_nll": after}
        records[v.pool(variant)] = {"samples": [10], "test_nll": [own * (1 - x)]}
    records[v.pool(v.PLAIN)] = {"samples": [5], "tempered_nll": [1 - x]}
    return records


@pytest.mark.parametrize("x", [0.1, -0.1])
def test_the_later_questions_measure_what_they_say_on_their_own_seeds(x, store):
    for seed in range(25):
        for scale in "small", "matched":
            for variant, values in later_world(x if seed >= 10 else 9).items():
                make_up(store, variant, Run("cifar10", scale=scale, seed=seed), **values)
        for variant, loss in (ELBO, 1), (DLM, 1 + x):
            make_up(store, v.for_200_epochs(variant), Run("cifar10", "preresnet20", seed=seed), test_nll=loss)
    found = [each for scale in ("small", "matched") for each in scoreboard.judgements(store, scale, LATER_QUESTIONS)]
    assert [(each.claim.id, each.seeds) for each in found] == [
        ("Q18", 10), ("Q19", 10), ("Q21", 3), ("Q22", 3), ("Q23", 5), ("Q24", 3), ("Q19", 8), ("Q20", 8),
    ]  # fmt: skip
    assert [part.mean for each in found for part in each.parts] == pytest.approx([x] * 9)


@pytest.mark.parametrize(
    ("wrong", "seeds", "expected"),
    [(2, 5, "supported"), (3, 5, "inconclusive"), (4, 5, "contradicted"), (0, 2, "awaiting seeds")],
)
def test_the_underfitting_rule_needs_ten_of_the_twelve_settings(wrong, seeds, expected, store):
    cells = [("cifar10", pair) for pair in why.BY_SIZE.values()]
    cells += [(name, pair) for name in ("cifar100", "svhn", "stl10") for pair in why.BY_ETA.values()]
    for place, (dataset, pair) in enumerate(cells):
        kl, gap = (2.8, -0.1) if place % 2 else (3.0, 0.1)
        for seed in range(30, 30 + seeds):
            for run, loss in zip(pair, (1, 1 - gap if place < wrong else 1 + gap)):
                make_up(store, run, Run(dataset, seed=seed), kl=kl if run is pair[0] else 9)
                make_up(store, v.by_test_draws(run), Run(dataset, seed=seed), samples=[100], test_nll=[loss])
    (found,) = scoreboard.judgements(store, "small", [QUESTIONS["Q25"]])
    assert (found.wording, found.parts[0].count, found.provisional) == (expected, (12 - wrong, 12), seeds < 5)


def test_each_objective_takes_the_eta_with_its_lowest_mean_loss(store):
    for seed in range(10, 15):
        base, lucky = Run("cifar10", scale="matched", seed=seed), 0.5 if seed == 10 else 2
        for variant, losses in (ELBO, (1.0, 1.2, lucky)), (DLM, (1.1, 1.1, 0.9)):
            for eta, loss in zip(annealing.TUNING_ETAS, losses):
                make_up(store, run := v.with_eta(variant, eta), base)
                make_up(store, v.annealed(run), base)
                make_up(store, v.scores(v.annealed(run)), base, samples=[100], test_nll=[loss])
    (found,) = scoreboard.judgements(store, "matched", [QUESTIONS["Q26"]])
    assert found.parts[0].values == pytest.approx([0.1] * 5)


def test_on_other_data_a_question_is_answered_at_any_scale(store):
    make_up_world(store, Run("svhn"), range(3))
    assert [each.verdict for each in scoreboard.judgements(store, "small", [QUESTIONS["Q14"]], dataset="svhn")] == [
        "supported"
    ]


def test_a_seed_whose_runs_are_not_paired_counts_for_no_verdict(store):
    make_up_world(store, Run("cifar10"), range(4))
    path = store.path(DLM.job(Run("cifar10", seed=2)), "json")
    path.write_text(path.read_text().replace('"device": "none"', '"device": "cuda:0"'))
    assert scoreboard.judgements(store, "small", [CLAIMS[1]], dataset="cifar10")[0].parts[0].seeds == [0, 1, 3]


def test_the_runs_that_suggested_a_question_cannot_confirm_it_and_its_own_change_no_claim(store):
    def seeds(claim):
        return [each.parts[0].seeds for each in scoreboard.judgements(store, "small", [claim], dataset="cifar10")]

    make_up_world(store, Run("cifar10"), [0])
    assert seeds(QUESTIONS["Q6"]) == seeds(QUESTIONS["Q7"]) == [[]] and seeds(QUESTIONS["Q14"]) == []
    make_up_world(store, Run("cifar10"), [5])
    assert seeds(QUESTIONS["Q6"]) == seeds(QUESTIONS["Q7"]) == [[5]] and seeds(CLAIMS[1]) == [[0]]


def test_more_and_fewer_examples_keep_the_steps_and_the_weight_of_the_kl_term():
    base = Run("cifar10")
    runs = [v.resized(DLM, factor, base.settings).job(base) for factor in (v.FEWER_ROWS, v.MORE_ROWS)]
    assert [(run.train_size, run.steps) for run in runs] == [(2_500, 4_800), (45_000, 4_800)]
    assert [run.eta / run.train_size for run in runs] == pytest.approx([1e-5, 1e-5])


def test_the_kl_terms_parts_are_those_of_the_trained_weights(store):
    work(run := Run(scale="smoke"), store, Machine("cpu"))
    saved, examples = read_posterior(store.posterior(run))[0], store.find(run).data.train
    variance = torch.nn.functional.softplus(saved["rho"]) ** 2
    without_means = 0.1 * dlm.regularizers.kl(0 * saved["mu"], variance).item() / examples
    parts = quantities.kl_parts(scoreboard.stored(store, run), ELBO).iloc[-1]
    assert parts["variances"] == pytest.approx(without_means, rel=1e-4) and parts["means"] > 0.01 * without_means


def test_on_regression_data_the_parts_about_classes_are_not_run(store, tmp_path):
    table = tmp_path / "line.csv"
    table.write_text("x,y\n" + "".join(f"{i},{i / 7}\n" for i in range(60)))
    base = Run(str(table), scale="smoke", target="y", task="regression")
    for variant in ELBO, DLM, v.by_test_draws(ELBO), v.by_test_draws(DLM):
        work(variant.job(base), store, Machine())
    found = scoreboard.judge(QUESTIONS["Q1"], [scoreboard.stored(store, base)], "smoke")
    assert [part.name for part in found.parts if part.seeds] == ["draws"]
