"""The three scales of the protocol. They are fixed: a change here needs a new ``spec.PROTOCOL``."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    train: int | None  # the cap on training rows
    test: int | None
    pixels: int
    width: float
    resnet_width: float
    batch_size: int
    lr: float
    epochs: int
    resnet_epochs: int
    continuation: int  # epochs
    stl10_factor: int  # STL-10 has half the small scale's images, so it gets twice the epochs there
    evaluate_every: int
    bounds: tuple[int, ...]  # b_m of Appendix C.3


SCALES = {
    "small": Scale(10_000, 5_000, 16, 1 / 4, 1 / 2, 125, 0.003, 60, 30, 30, 2, 5, (11, 19, 33, 45)),
    "paper": Scale(None, None, 32, 1, 1, 512, 0.001, 500, 500, 500, 1, 5, (30, 50, 90, 120)),
    "smoke": Scale(200, 100, 16, 1 / 16, 1 / 8, 100, 0.003, 2, 2, 1, 1, 1, (2, 3, 5, 8)),
}

TEST_SAMPLES = 10
TRAIN_SAMPLES = 5  # in the frozen pass over the training set, whatever M a run trains with
ETA = 0.1
SMOOTHING = 0.001
LAST = 5  # a run's measures are means over this many final epochs


def is_evaluated(epoch: int, epochs: int, scale: Scale) -> bool:
    return epoch <= 2 or epoch > epochs - LAST or epoch % scale.evaluate_every == 0
