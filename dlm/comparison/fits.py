"""What a fit is, and the names that its training, its scores and the report share."""

from typing import NamedTuple

from dlm.jobs.source_files import source_id

LINEAR, PLAIN, BOOSTING = BASELINES = ("linear", "plain network", "gradient boosting")
LEVELS = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)  # in percent, of the intervals whose coverage is recorded
BINS = 10  # of confidence, in the calibration figure


class Fit(NamedTuple):
    """One model trained on one split. It is stopped early on the validation rows, and then scored once."""

    model: str  # an objective, ours or a user's, or one of BASELINES
    eta: float
    split: int

    @property
    def name(self) -> str:
        return f"{source_id(self.model)} {self.eta!r} {self.split}"
