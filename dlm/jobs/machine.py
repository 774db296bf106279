"""Where work runs, and what a record says about that."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import dlm
from dlm.jobs.arithmetic import Arithmetic
from dlm.jobs.job import Job
from dlm.jobs.record import Provenance
from dlm.jobs.store import Store
from dlm.support.checks import one_of, whole
from dlm.support.errors import InputError, say
from dlm.support.paths import CHECKOUT


@dataclass(frozen=True)
class Machine:
    """How a worker computes. None of it is part of a key."""

    device: str = "auto"
    precision: str = "auto"
    threads: int = 1
    compile: bool = True  # the training step, on a GPU

    def __post_init__(self) -> None:
        values = vars(self)  # a frozen instance can be written only this way
        values["device"], values["threads"] = str(self.device).strip().lower(), whole("threads", self.threads, 1, 1024)
        values["precision"] = one_of("precision", self.precision, ("auto", "float32", "bfloat16"))
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"unknown device {self.device!r}: choose from auto, cpu, cuda, cuda:0, cuda:1, ...")

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic.of(self.device, self.precision)

    def offer(self, *, has_gpu: bool) -> list[Arithmetic]:
        """The kinds of arithmetic that this choice allows, with the default first."""
        devices = ["cuda", "cpu"] if has_gpu else ["cpu"]
        return [Arithmetic(each, self.precision) for each in devices if self.arithmetic.device in ("auto", each)]

    def for_job(self, job: Job, store: Store) -> "Machine":
        """The same, but with the kind of device and the precision that the job's partners have."""
        device, precision = store.arithmetic_for(job) if job.uses_gpu else ("cpu", "float32")
        return replace(
            self,
            device="cpu" if device == "cpu" else self.device,
            precision=self.precision if precision == "auto" else precision,
        )

    def devices(self) -> list[str]:
        """The devices of this computer that the choice covers and torch can use. This starts CUDA."""
        if self.device == "cpu":
            return ["cpu"]
        import torch

        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        chosen = [gpu for gpu in gpus if self.device in ("auto", "cuda", gpu)]
        if not chosen and self.device != "auto":
            raise InputError(f"there is no device {self.device} here: choose from {', '.join(['cpu', *gpus])}")
        faults = {gpu: fault for gpu in chosen if (fault := _try_gpu(gpu))}
        usable = [gpu for gpu in chosen if gpu not in faults] or ["cpu"]
        for gpu, fault in faults.items():
            if usable == ["cpu"] and self.device != "auto":
                raise InputError(f"torch cannot use {gpu} ({fault}): fix that, or choose the device cpu")
            say(f"torch cannot use {gpu} ({fault}), so the work runs on {', '.join(usable)}.")
        return usable

    def resolved(self, scale: str) -> "Machine":
        """One device and a precision. The default is bfloat16 at the paper scale, if the hardware has it."""
        device, precision = self.devices()[0], self.precision
        if precision == "auto":
            precision = "bfloat16" if scale == "paper" and has_bfloat16(device) else "float32"
        return replace(self, device=device, precision=precision)

    def describe(self) -> Provenance:
        import torch

        return Provenance(
            at=datetime.now(UTC).isoformat(timespec="microseconds"),
            commit=_commit(),
            dlm=dlm.__version__,
            python=platform.python_version(),
            torch=version("torch"),
            hardware=processor() if self.device == "cpu" else torch.cuda.get_device_name(self.device),
            device=self.device,
            precision=self.precision,
            threads=self.threads,
        )


def has_bfloat16(device: str) -> bool:
    """Whether the device has instructions for it. Without them, bfloat16 is slower than float32."""
    import torch

    if device == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return torch.cuda.get_device_capability(device)[0] >= 8


def _try_gpu(gpu: str) -> str | None:
    """Why a kernel does not run there. torch counts a GPU even if its driver or its architecture is too old."""
    import torch

    try:
        torch.ones(1, device=gpu).add(1).item()
    except Exception as error:  # the driver, the runtime and torch's own checks each raise their own
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def _commit() -> str | None:
    """With a + if the package differs from that commit."""
    if not (CHECKOUT / ".git").exists() or not shutil.which("git"):
        return None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", CHECKOUT, *arguments], capture_output=True, text=True).stdout.strip()

    commit = git("rev-parse", "--short=12", "HEAD")
    return f"{commit}+" if git("status", "--porcelain", "dlm") else commit
