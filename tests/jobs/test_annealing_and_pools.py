"""The falling rate, plain networks and pools, each against a plain computation."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.optimizer import register_optimizer_step_post_hook

from dlm.engine.randomness import stream
from dlm.jobs import pooling
from dlm.jobs.launch.missing import missing
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.worker import work
from dlm.paper import variants as v
from dlm.paper.variants import DLM, PLAIN
from dlm.support.errors import InputError
from tests.helpers import image_arrays, write_image_set

DIGITS = Run(scale="smoke")


@pytest.fixture
def made(store):
    def make(variant, base=DIGITS):
        for job in missing([variant.job(base)], store):
            work(job, store, Machine("cpu"))
        return store.find(variant.job(base))

    return make


def test_the_rate_rises_over_40_steps_and_falls_in_a_line_to_0(made):
    base, rates = DIGITS.but(batch_size=20), []
    made(DLM, base)
    with register_optimizer_step_post_hook(lambda adam, *_: rates.append(adam.param_groups[0]["lr"])):
        made(v.annealed(DLM), base)
    assert rates == pytest.approx([*np.linspace(0, 0.003, 41)[1:], *np.linspace(0.003, 0, 61)[:-1]])


def test_a_plain_network_is_adam_with_weight_decay_from_the_posteriors_start_on_its_batches(made, store):
    made(PLAIN)
    prepared = PreparedRun(DIGITS)
    start = prepared.posterior(DIGITS)
    network = start.module.requires_grad_()
    vector_to_parameters(start.mu.detach(), network.parameters())
    adam = torch.optim.Adam(network.parameters(), 0.003, weight_decay=0.1 / (0.05 * 200))
    for epoch in 1, 2:
        for x, y in prepared.train.draw(stream(0, "batches", epoch), start.mu):
            adam.zero_grad()
            cross_entropy(network(x), y).backward()
            adam.step()
    found = prepared.trained(PLAIN.job(DIGITS), store).plain
    torch.testing.assert_close(found, parameters_to_vector(network.parameters()))


def test_a_pool_averages_the_probabilities_of_five_seeds(made, store):
    values, prepared = made(v.pool(PLAIN)).values, PreparedRun(DIGITS)
    x, y = prepared.test.data
    each = [prepared.trained(PLAIN.job(DIGITS.but(seed=seed)), store)(x, samples=1)[0] for seed in range(5)]
    log_p = torch.stack(each).softmax(-1).mean(0).log()
    assert values["samples"] == [5] and values["test_nll"] == pytest.approx([cross_entropy(log_p, y).item()])
    assert values["tempered_nll"] == pytest.approx([cross_entropy(log_p / values["temperature"][0], y).item()])
    assert made(v.pool(DLM)).values["samples"] == [5, 10, 25, 50, 100]


@pytest.mark.parametrize("scale", ["smoke", "small"], ids=["spare rows", "halves"])
def test_a_pool_of_one_has_the_runs_own_loss_by_draws(scale, made):
    base = Run(scale=scale, epochs=2)
    values = made(v.scores(DLM), base).values
    assert values["test_nll"] == pytest.approx(made(v.by_test_draws(DLM), base).values["test_nll"], abs=1e-5)
    assert (values["untempered_nll"] == values["test_nll"]) == values["spare_rows"] == (scale == "smoke")


def test_the_temperature_undoes_a_known_one():
    logits = 2 * torch.randn(20_000, 5).double()
    y = torch.distributions.Categorical(logits=logits).sample()
    assert pooling.best_temperature(lambda temperature: pooling.nll(3 * logits / temperature, y)) == pytest.approx(
        3, rel=0.03
    )


def test_official_labels_leave_out_the_listed_rows_of_the_file(made):
    base, arrays = Run("stl10", scale="smoke"), image_arrays()
    write_image_set("stl10")
    with pytest.raises(InputError, match="stl10-model-labelled.txt must list"):
        made(v.on_official_labels(DLM), base)
    Path("data/stl10-model-labelled.txt").write_text("0\n1\n2\n")
    found = made(v.on_official_labels(DLM), base).values

    np.savez("data/svhn.npz", **arrays | {name: arrays[name][3:] for name in ("x_test", "y_test")})
    assert found["images"] == 27
    assert found["test_nll"] == made(v.by_test_draws(DLM), base.but(dataset="svhn")).values["test_nll"]
