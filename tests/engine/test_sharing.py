"""What does not depend on the weight sample is computed once, with the loop's results."""

import weakref
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import dlm

X, Y = torch.randn(12, 3, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3
CALLS = []


@dataclass
class Output:
    logits: torch.Tensor
    note: str


class Network(nn.Module):
    def __init__(self, branches=False):
        super().__init__()
        self.branches = branches
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten())
        self.head = nn.Linear(8 * 36, 3)

    def forward(self, x):
        CALLS.append(len(x))
        logits = self.head(self.body(x))
        return Output(logits if self.branches and logits.sum() > 0 else 2 * logits, "kept")


def posterior(bayesian, **options):
    return dlm.MeanField.from_pretrained(Network(**options), bayesian=bayesian, relative_sigma=0.5)


@pytest.mark.parametrize(
    ("bayesian", "branches", "passes"), [("head", False, 1), ("head", True, 20), ("body.0", False, 20)]
)
@pytest.mark.parametrize("call", ["predict", "evaluate"])
def test_the_backbone_runs_once_where_that_is_possible(bayesian, branches, passes, call):
    def result(q):
        if call == "predict":
            return vars(dlm.predict(q, X, samples=20))
        return dlm.evaluate(q, (X, Y), samples=20)

    q = posterior(bayesian, branches=branches)
    CALLS.clear()
    found = result(q)
    assert CALLS.count(len(X)) == passes
    q._wrapped.sharing.at_once = 1
    torch.testing.assert_close(found, result(q), atol=1e-5, rtol=1e-5)


def test_calibrating_a_head_runs_the_backbone_once_a_step():
    network = Network()
    CALLS.clear()
    dlm.calibrate(network, (X, Y), bayesian="head", steps=20, samples=10)
    assert 20 < CALLS.count(len(X)) < 25


def test_evaluate_holds_no_outputs_of_earlier_batches():
    held, most = [], []

    def likelihood(outputs, y):
        held.append(weakref.ref(outputs))
        most.append(len({id(each()) for each in held if each() is not None}))
        return dlm.likelihoods.categorical(outputs, y)

    dlm.evaluate(dlm.MeanField(nn.Linear(192, 3)), (X.flatten(1), Y), batch_size=2, likelihood=likelihood)
    assert len(most) >= 6 and max(most) == 1
