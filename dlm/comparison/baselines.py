"""The baselines that are not neural networks. Each is tuned on the validation rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dlm import likelihoods
from dlm.comparison import scoring
from dlm.comparison.scoring import Fitted, Pair
from dlm.posterior import MeanField
from dlm.prediction import ClassPrediction, RegressionPrediction

PENALTIES = (1000, 100, 10, 1, 0.1, 0.01)  # the linear model's prior precisions
TREES = 500  # at most


def as_posterior(layer: nn.Linear) -> MeanField:
    return MeanField(nn.Sequential(nn.Flatten(), layer), bayesian=[])


def linear(train: Pair, validation: Pair, classes: int) -> Fitted:
    """Logistic or ridge regression, with the penalty and the noise that suit the validation rows."""
    x, y = train[0].flatten(1), train[1]
    layer = nn.Linear(x.shape[1], classes or 2, device=x.device)  # regression's second output is log σ
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    likelihood = likelihoods.categorical if classes else likelihoods.gaussian
    losses, posteriors = [], []
    for penalty in PENALTIES:

        def objective(penalty: float = penalty) -> Tensor:
            layer.zero_grad()
            outputs = layer(x) if classes else layer(x)[:, :1]
            loss = penalty * layer.weight.square().sum() / (2 * len(y)) - likelihood(outputs[None], y).mean()
            loss.backward()
            return loss

        torch.optim.LBFGS(layer.parameters(), max_iter=100, line_search_fn="strong_wolfe").step(objective)
        with torch.no_grad():
            if not classes:
                errors = layer(validation[0].flatten(1))[:, 0] - validation[1]
                layer.bias[1] = errors.square().mean().sqrt().clamp(min=1e-6).log()
            losses.append(-likelihood(layer(validation[0].flatten(1))[None], validation[1]).mean().item())
        posteriors.append(as_posterior(layer))
    best = losses.index(min(losses))
    return Fitted(scoring.predictor(posteriors[best], classes), {"penalty": PENALTIES[best]}, losses, posteriors[best])


def boosting(train: Pair, validation: Pair, classes: int) -> Fitted:
    """scikit-learn's boosted trees. For regression the noise is that of the validation rows, the same for all."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor  # slow to import
    from threadpoolctl import threadpool_limits

    x, y, held_x, held_y = (part.cpu().numpy() for part in (*train, *validation))
    known = np.isin(held_y, y) if classes else np.ones(len(held_y), bool)
    trees = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(
        max_iter=TREES, early_stopping=bool(known.any()), min_samples_leaf=min(20, 1 + len(y) // 20), random_state=0
    )
    one_core = threadpool_limits.wrap(torch.get_num_threads())
    one_core(trees.fit)(x, y, **{"X_val": held_x[known], "y_val": held_y[known]} if known.any() else {})
    guess = one_core(trees.predict_proba if classes else trees.predict)
    noise = 0.0 if classes else max(1e-6, float(np.sqrt(np.mean((guess(held_x) - held_y) ** 2))))

    def predict(inputs: Tensor) -> Any:
        found = torch.tensor(guess(inputs.cpu().numpy()))
        if not classes:
            return RegressionPrediction(found[None], torch.full_like(found[None], noise))
        chances = found.new_full((len(found), classes), 1 / len(y))  # what a class that was never seen keeps
        chances[:, trees.classes_] = found[:, : len(trees.classes_)]
        return ClassPrediction(chances / chances.sum(1, keepdim=True), *found.new_zeros(2, len(found)))

    return Fitted(predict, {"trees": trees.n_iter_}, [])
