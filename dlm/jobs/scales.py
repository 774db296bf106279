"""The scales of the protocol. They are fixed: a change here needs a new ``keys.PROTOCOL``."""

from dataclasses import dataclass

START_STD = 0.1  # of the starting means


@dataclass(frozen=True, kw_only=True)
class Scale:
    """How large an experiment is. ``width`` and ``epochs`` hold for every network but PreResNet20."""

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
    evaluate_every: int
    bounds: tuple[int, ...]  # b_m of Appendix C.3
    # CPU time for one image and one sample, relative to small AlexNet, from the benchmark
    work: dict[str, float]
    stl10_factor: int = 1  # STL-10 has half the small scale's images, so it gets twice the epochs there
    alexnet_start_std: float = START_STD

    def start_std(self, network: str) -> float:
        return self.alexnet_start_std if network == "alexnet" else START_STD


SCALES = {
    "small": Scale(
        train=10_000,
        test=5_000,
        pixels=16,
        width=1 / 4,
        resnet_width=1 / 2,
        batch_size=125,
        lr=0.003,
        epochs=60,
        resnet_epochs=30,
        continuation=30,
        evaluate_every=5,
        bounds=(11, 19, 33, 45),
        work={"alexnet": 1.0, "preresnet20": 3.5},
        stl10_factor=2,
    ),
    # The small scale's images, with the paper's weights for each image, steps × rate, and loss at the start.
    "matched": Scale(
        train=10_000,
        test=5_000,
        pixels=16,
        width=5 / 8,
        resnet_width=1,
        batch_size=125,
        lr=0.003,
        epochs=200,
        resnet_epochs=200,
        continuation=60,
        evaluate_every=10,
        bounds=(17, 28, 51, 68),
        work={"alexnet": 2.4, "preresnet20": 9.5},  # not benchmarked: stored runs correct the estimate
        alexnet_start_std=0.135,
    ),
    "paper": Scale(
        train=None,
        test=None,
        pixels=32,
        width=1,
        resnet_width=1,
        batch_size=512,
        lr=0.001,
        epochs=500,
        resnet_epochs=500,
        continuation=500,
        evaluate_every=5,
        bounds=(30, 50, 90, 120),
        work={"alexnet": 20.0, "preresnet20": 32.0},
    ),
    "smoke": Scale(
        train=200,
        test=100,
        pixels=16,
        width=1 / 16,
        resnet_width=1 / 8,
        batch_size=100,
        lr=0.003,
        epochs=2,
        resnet_epochs=2,
        continuation=1,
        evaluate_every=1,
        bounds=(2, 3, 5, 8),
        work={},
    ),
}

TEST_SAMPLES = 10
TEST_SIZES = (1, 2, 5, 10, 20, 50, 100)  # the numbers of test samples that measurements compare
TRAIN_SAMPLES = 5  # in the frozen pass over the training set, whatever M a run trains with
ETA = 0.1
SMOOTHING = 0.001
LAST = 5  # a run's measures are means over this many final epochs


def is_evaluated(epoch: int, epochs: int, scale: Scale) -> bool:
    return epoch <= 2 or epoch > epochs - LAST or epoch % scale.evaluate_every == 0
