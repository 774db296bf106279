"""Jobs as processes on this computer: one each, so that a crash harms no other."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from dlm.jobs.job import Job
from dlm.jobs.machine import Machine, cores
from dlm.jobs.store import Store
from dlm.support.errors import InputError, Problem, RunError

# Keep freed memory, in huge pages: otherwise glibc hands activations back to the kernel at every step.
# mmap is switched off, not given a high threshold, since glibc before 2.35 ignores a threshold above 32 MiB.
MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.trim_threshold=4000000000:glibc.malloc.mmap_max=0"


def attempt(job: Job, store: Store, machine: Machine, deadline: float) -> Problem | None:
    """Do the job in this process, and return what went wrong."""
    if machine.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or Adam would start CUDA, and hold some of a GPU's memory
    try:
        from dlm.jobs.worker import work

        work(job, store, machine, deadline)
    except Problem as problem:
        return problem
    except OSError as error:
        return InputError(f"{error.filename or store.folder}: {error.strerror or error}; fix that, or set DLM_RUNS")
    except FloatingPointError as error:
        return RunError(str(error))
    except Exception as error:
        log = store.path(job, "log")
        with suppress(OSError):
            log.write_text(traceback.format_exc())
        first_line = str(error).partition("\n")[0]
        return RunError(f"{type(error).__name__}: {first_line} (traceback in {log})")
    return None


class Workers:
    """A worker for each GPU, and for jobs on the CPU one for each ``threads`` cores, unless ``count`` is given."""

    pause = 0.1

    def __init__(self, machine: Machine, count: int | None = None) -> None:
        self._machine, self._count = machine, count
        self._gpus = [device for device in _devices(machine) if device != "cpu"]
        self.offer = machine.offer(has_gpu=bool(self._gpus))
        self._running: dict[Job, tuple[Call, str]] = {}  # each job's process and device

    def has_room(self, job: Job, store: Store) -> bool:
        busy, device = [device for _, device in self._running.values()], self._device(job, store)
        if self._count:
            return len(busy) < self._count
        return len(busy) < max(1, cores() // self._machine.threads) if device == "cpu" else device not in busy

    def start(self, job: Job, store: Store, deadline: float) -> None:
        machine = replace(self._machine.for_job(job, store), device=self._device(job, store))
        self._running[job] = Call(attempt, job, store, machine, deadline), machine.device

    def _device(self, job: Job, store: Store) -> str:
        """The GPU with the fewest jobs, or the CPU."""
        if self._machine.for_job(job, store).device == "cpu":
            return "cpu"
        return min(self._gpus, key=[device for _, device in self._running.values()].count, default="cpu")

    def ended(self) -> dict[Job, Problem | None]:
        done = [job for job, (call, _) in self._running.items() if call.has_ended()]
        return {job: self._running.pop(job)[0].result() for job in done}

    def stop(self) -> None:
        for call, _ in self._running.values():
            call.kill()


def _devices(machine: Machine) -> list[str]:
    """Tried in a process that then ends, so that the command holds no GPU memory and may still fork."""
    if machine.device == "cpu":
        return ["cpu"]
    found = Call(machine.devices).result()
    if isinstance(found, Problem):
        raise found
    return found


class Call:
    """A function, called in a process of its own that ends with the command."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        os.environ.setdefault("GLIBC_TUNABLES", MALLOC)
        # A fork server imports torch once for all workers, and has started no threads and no CUDA.
        # Only Linux can fork safely once torch has loaded.
        context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        context.set_forkserver_preload(["dlm.jobs.worker", "dlm.jobs.trainer", "torch._dynamo"])
        self._pipe, theirs = context.Pipe()
        call = pickle.dumps(partial(function, *arguments))  # loaded in the worker, which reports if that fails
        self._process = context.Process(target=_serve, args=(theirs, dict(os.environ), call))
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")  # or a worker would rerun it
        try:
            self._process.start()
        except (EOFError, ConnectionError):
            raise RunError("a worker ended as it started: see its error above, or else free some memory") from None
        finally:
            sys.modules["__main__"] = script
        theirs.close()

    def has_ended(self) -> bool:
        try:
            return self._pipe.poll()
        except ConnectionError:  # how Windows reports a killed process
            return True

    def result(self) -> Any:
        """Waits for the function's value, or for the Problem that kept it from one."""
        try:
            value = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode
            cause = "was killed (out of memory?)" if code == -9 else f"ended with status {code}"
            value = RunError(f"its worker {cause}; the same command resumes it")
        self._process.join()
        return value

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, environment: dict[str, str], call: bytes) -> None:
    def end_with_command() -> None:  # the pipe closes even if the command gets kill -9
        with suppress(ConnectionError):
            pipe.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_command, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's to handle
    sys.stdout = sys.stderr  # a user's network may print, and stdout is for results
    os.environ.clear()
    os.environ.update(environment)  # the fork server has those of the first launch
    try:
        pipe.send(pickle.loads(call)())
    except Problem as problem:
        pipe.send(problem)
    except Exception as error:
        pipe.send(RunError(f"a worker could not start ({type(error).__name__}: {error})"))
