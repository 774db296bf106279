"""What the campaign holds, and its order."""

import pytest

from dlm.jobs.launch.missing import missing
from dlm.jobs.run import Run
from dlm.paper import campaign, scoreboard
from dlm.paper import variants as v
from dlm.paper.studies import CLAIMS, QUESTIONS, STUDIES, bases, counted_seeds

LATER_QUESTIONS = [question for question in QUESTIONS.values() if question.number >= 18]


@pytest.mark.parametrize("scale", ["small", "matched", "paper"])
def test_it_holds_every_run_that_its_jobs_rest_on(scale):
    """Only the campaign is published, and a record is of no use without those of its inputs."""
    jobs = campaign.at_scale(scale)
    assert {run for job in jobs for run in job.inputs} - set(jobs) == set()


@pytest.mark.parametrize("scale", ["small", "matched", "paper"])
def test_no_later_seed_counts_for_an_earlier_claim_and_no_earlier_seed_for_a_later_question(scale):
    for claim in (*CLAIMS.values(), *QUESTIONS.values()):
        for base in bases(claim.settings, scale):
            if base.on_images:
                counted = counted_seeds(base, range(40), claim.seeds)
                assert counted and {seed >= 10 for seed in counted} == {claim in LATER_QUESTIONS}


def test_a_matched_seed_is_annealed_and_measured_before_the_next_so_that_few_weights_wait(store):
    seeds = [job.run.seed for job in missing(STUDIES["annealing"].jobs("matched"), store)]
    assert seeds == sorted(seeds) and len(set(seeds)) > 1


def test_the_campaign_holds_what_the_later_questions_read(store):
    planned, asked = set(campaign.publishable()), set()
    store.find = asked.add
    store.seeds = lambda base: range(40)
    for scale in "small", "matched":
        scoreboard.judgements(store, scale, LATER_QUESTIONS)
    assert asked and asked <= planned


def test_a_matched_pair_is_measured_for_the_questions_on_draws_and_overfitting():
    base, jobs = Run("cifar10", scale="matched"), campaign.at_scale("matched")
    assert all(measure(run).job(base) in jobs for measure in (v.by_test_draws, v.on_training_set) for run in v.PAIR)


def test_the_command_prices_the_matched_scale(dlm_command):
    status, out, _ = dlm_command("run obs1 --scale matched --dataset cifar10 --seeds 1 --retrain --dry-run")
    minutes = [float(line.split()[0]) for line in out.splitlines() if "cifar10-matched-alexnet" in line]
    assert status == 0 and len(minutes) == 2 and min(minutes) > 30
