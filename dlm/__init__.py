"""Mean-field Bayesian neural networks, trained by the ELBO or by direct loss minimization.

Names load on first use, so that reading records or asking for help does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dlm import likelihoods, networks, objectives, paper, regularizers
    from dlm.calibration import calibrate
    from dlm.comparison.comparing import compare
    from dlm.comparison.saved_model import load
    from dlm.evaluation import evaluate
    from dlm.posterior import MeanField
    from dlm.prediction import ClassPrediction, RegressionPrediction, predict
    from dlm.training import fit

__version__ = "0.2.0"
_MODULES = ("likelihoods", "networks", "objectives", "paper", "regularizers")
_HOMES = {
    "MeanField": "posterior",
    "calibrate": "calibration",
    "compare": "comparison.comparing",
    "evaluate": "evaluation",
    "fit": "training",
    "load": "comparison.saved_model",
    "predict": "prediction",
    "ClassPrediction": "prediction",
    "RegressionPrediction": "prediction",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dlm.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"dlm.{name}")
    raise AttributeError(f"module 'dlm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
