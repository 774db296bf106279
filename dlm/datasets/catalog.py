"""The facts of each named data set."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NamedSet:
    title: str
    classes: int  # 0 for regression
    train: int  # examples in a complete copy
    test: int
    official: str = ""  # for an image set, what torchvision leaves in the data folder


# For each UCI table: the training and test rows of its split 0, and the MD5 of its data and of its splits.
UCI_TABLES = {
    "pol": (13_500, 1_500, "25ecbe90716a7fe6fe388ee38d551f58", "a787e15cb83b830e7bac3e4361d5255e"),
    "elevators": (14_940, 1_659, "54a03477d48fdbea64ff9a58e531bd19", "89bc189746135e7319fcfe75ca92b9ac"),
    "bike": (15_642, 1_737, "54854d4cdd6f1dfec86fb6fe63042631", "8ab8e40971ac6d9d50c0db3ebd0086f4"),
    "kin40k": (36_000, 4_000, "c4b5a56403062d27e21f1904ffb70c5a", "96158289f53ce3e37c6cddbd4826b4d7"),
    "protein": (41_157, 4_573, "87b69670e414f2ad3da4cd836681f266", "3dea548f785d9966715677cba59ffc16"),
    "parkinsons": (5_288, 587, "b50cd142907161400948ef972815c55c", "d7d51822d781f906c5d8a3295ccf9655"),
}
NAMED = {
    "cifar10": NamedSet(title="CIFAR-10", classes=10, train=50_000, test=10_000, official="cifar-10-batches-py"),
    "cifar100": NamedSet(title="CIFAR-100", classes=100, train=50_000, test=10_000, official="cifar-100-python"),
    "stl10": NamedSet(title="STL-10", classes=10, train=5_000, test=8_000, official="stl10_binary"),
    "svhn": NamedSet(title="SVHN", classes=10, train=73_257, test=26_032, official="test_32x32.mat"),
    "digits": NamedSet(title="digits", classes=10, train=1_438, test=359),
    "reuters": NamedSet(title="Reuters", classes=2, train=316, test=79),
    **{name: NamedSet(title=name, classes=0, train=train, test=test) for name, (train, test, *_) in UCI_TABLES.items()},
}
IMAGE_SETS = tuple(name for name, facts in NAMED.items() if facts.official)
