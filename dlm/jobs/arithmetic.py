"""A kind of device and a precision. The runs of a seed are paired only if they share both.

A GPU draws other random numbers than a CPU does, so its runs get other batches and noise.
"""

from typing import NamedTuple


class Arithmetic(NamedTuple):
    device: str = "auto"  # or cpu or cuda
    precision: str = "auto"  # or float32 or bfloat16

    @classmethod
    def of(cls, device: str, precision: str) -> "Arithmetic":
        return cls(device.partition(":")[0], precision)

    def allows(self, other: "Arithmetic") -> bool:
        return all(wanted in ("auto", given) for wanted, given in zip(self, other))

    def __str__(self) -> str:
        device = "on a CPU" if self.device == "cpu" else "on a GPU"
        return device if self.precision == "auto" else f"{device} in {self.precision}"
