"""The settings of the book: a data set and a network."""

from collections.abc import Iterable
from typing import Any

from dlm.datasets.catalog import IMAGE_SETS, UCI_TABLES
from dlm.jobs.run import Run

Setting = tuple[str, str]
MAIN: Setting = ("cifar10", "alexnet")
CIFAR100: Setting = ("cifar100", "alexnet")
STL10: Setting = ("stl10", "alexnet")
CIFARS = (MAIN, CIFAR100)
ALEXNETS = tuple((dataset, "alexnet") for dataset in IMAGE_SETS)
SETTINGS = (*ALEXNETS, *((dataset, "preresnet20") for dataset in IMAGE_SETS))
TABLES = tuple((dataset, "mlp") for dataset in UCI_TABLES)


def bases(settings: Iterable[Setting], scale: str, **chosen: Any) -> list[Run]:
    """The plain ELBO run of each setting, with a chosen network put in; or the one of a chosen data set.

    The matched scale covers AlexNet on the two CIFARs.
    """
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if "dataset" in chosen:
        return [Run(scale=scale, **chosen)]
    covered = [setting for setting in settings if scale != "matched" or setting in CIFARS]
    return list(dict.fromkeys(Run(dataset, network, scale).but(**chosen) for dataset, network in covered))
