"""Jobs on a Slurm cluster, through submitit.

The command submits a job only when its inputs are done, so Slurm holds no dependency that could wait
for ever. It asks squeue for states, because without accounting submitit never sees a killed job end.
"""

import io
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import Any

from dlm.jobs.job import Job
from dlm.jobs.launch.local import MALLOC, attempt
from dlm.jobs.launch.progress import share_done
from dlm.jobs.machine import Machine
from dlm.jobs.store import Store
from dlm.support.errors import InputError, Problem, RunError, say

ENDED = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT")
# Reasons for pending that lie in the job's own request. A limit on all of a user's or group's jobs passes in time.
NEVER_STARTS = re.compile(
    r"Partition(TimeLimit|Config|NodeLimit)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w*"
)
QUEUE_IS_FULL = re.compile(r"Submit\w*Limit", re.IGNORECASE)  # such as QOSMaxSubmitJobPerUserLimit
GPU_OPTION = re.compile(r"^[\w-]*gpu|^gres=.*gpu")  # such as gpus=1, mem-per-gpu=8G and gres=gpu:1
TRIES = 3  # in a row that end without progress
SILENCE = 300  # seconds for which squeue may fail
RETRY = 120  # seconds after a refusal, unless one of our jobs ends sooner


@dataclass(frozen=True, kw_only=True)
class Request:
    """A job that Slurm is to run."""

    store: Store
    deadline: float
    tries: int = 1
    share_done: float = 0.0  # when it was submitted
    handle: Any = None  # submitit's, once Slurm has taken it


class Cluster:
    pause = 2.0

    def __init__(self, machine: Machine, count: int | None, minutes: int, options: dict[str, str]) -> None:
        """``options`` go to sbatch under their own names: partition, account, mem, gres, ..."""
        if not shutil.which("sbatch"):
            raise InputError("there is no sbatch here: run this on a Slurm login node, or leave out --slurm")
        try:
            import submitit
        except ImportError:
            raise InputError("--slurm needs submitit: pip install submitit") from None
        self._submitit, self._machine, self._minutes, self._most = submitit, machine, minutes, count or 200
        self._gpu = {name: value for name, value in options.items() if GPU_OPTION.search(f"{name}={value}")}
        self._options = {name: value for name, value in options.items() if name not in self._gpu}
        if machine.device != "cpu" and not self._gpu and "gres" not in options and _has_gpus(options.get("partition")):
            self._gpu = {"gres": "gpu:1"}
        self.offer = machine.offer(has_gpu=bool(self._gpu) or machine.device.startswith("cuda"))
        self._waiting: dict[Job, Request] = {}  # not yet taken by Slurm
        self._queued: dict[Job, Request] = {}
        self._heard, self._next_try, self._last_refusal = time.time(), 0.0, ""

    def has_room(self, job: Job, store: Store) -> bool:
        return len(self._waiting) + len(self._queued) < self._most

    def start(self, job: Job, store: Store, deadline: float) -> None:
        self._waiting[job] = Request(store=store, deadline=deadline)
        self._submit_waiting()

    def _submit_waiting(self) -> None:
        """Submit until Slurm refuses. That is final only if it has none of our jobs, and its queue is not full."""
        while self._waiting and time.time() >= self._next_try:
            job, request = next(iter(self._waiting.items()))
            try:
                self._queued[job] = self._submit(job, request)
                del self._waiting[job]
            except self._submitit.core.utils.FailedJobError as error:
                refusal = " ".join(str(error).split())
                if not self._queued and not QUEUE_IS_FULL.search(refusal):
                    raise InputError(f"Slurm refused the job: {refusal}") from None
                if refusal != self._last_refusal:
                    say(f"Slurm takes no more jobs for now, so the rest wait ({refusal}).")
                self._next_try, self._last_refusal = time.time() + RETRY, refusal
                return

    def _submit(self, job: Job, request: Request) -> Request:
        machine = self._machine.for_job(job, request.store)
        executor = self._submitit.SlurmExecutor(request.store.folder / "slurm")
        executor.update_parameters(
            job_name=job.key,
            time=self._minutes,
            cpus_per_task=self._machine.threads,
            stderr_to_stdout=True,
            setup=[f"export GLIBC_TUNABLES={MALLOC}"],
            additional_parameters=self._options if machine.device == "cpu" else self._options | self._gpu,
        )
        before = share_done(job, request.store)
        with redirect_stderr(io.StringIO()):  # submitit would print each refusal
            handle = executor.submit(_attempt, job, request.store, machine, request.deadline)
        return replace(request, share_done=before, handle=handle)

    def ended(self) -> dict[Job, Problem | None]:
        if (states := _states()) is None:
            if time.time() > self._heard + SILENCE:
                raise RunError("squeue does not answer: when Slurm is back, the same command resumes the runs")
            return {}
        self._heard = now = time.time()
        outcomes: dict[Job, Problem | None] = {}
        for job, request in list(self._queued.items()):
            state, reason = states.get(request.handle.job_id, ("gone", ""))
            if state == "PENDING" and now > request.deadline:
                _ask("scancel", request.handle.job_id)
                outcomes[job] = None
            elif state == "PENDING" and NEVER_STARTS.fullmatch(reason):
                _ask("scancel", request.handle.job_id)
                outcomes[job] = InputError(f"Slurm can never start it ({reason}): change its options")
            elif state != "gone" and not ENDED.fullmatch(state):
                continue
            elif request.handle.paths.result_pickle.exists():
                outcomes[job] = _result(request.handle)
            elif share_done(job, request.store) > request.share_done:
                self._waiting[job] = replace(request, tries=1)
            elif request.tries < TRIES or now > request.deadline:
                self._waiting[job] = replace(request, tries=request.tries + 1)
            else:
                cause = f"its Slurm job ended {TRIES} times without progress, last as {state}"
                outcomes[job] = RunError(f"{cause} (log: {request.handle.paths.stdout})")
            del self._queued[job]
            self._next_try = 0.0  # the queue has room again

        for job in [job for job, request in self._waiting.items() if now > request.deadline]:
            outcomes[job] = None
            del self._waiting[job]
        self._submit_waiting()
        return outcomes

    def stop(self) -> None:
        if self._queued:
            _ask("scancel", *(request.handle.job_id for request in self._queued.values()))


def _has_gpus(partition: str | None) -> bool:
    """Whether the partition that jobs will go to has any. sinfo marks the default one with a star."""
    chosen = os.environ.get("SBATCH_PARTITION") or partition  # sbatch lets the variable overrule a script
    rows = [line.partition(" ") for line in (_ask("sinfo", "-h", "-a", "-o", "%P %G") or "").splitlines()]
    with_gpus = {name for name, _, resources in rows if "gpu" in resources}
    if chosen:
        return any(name.rstrip("*") in chosen.split(",") for name in with_gpus)
    if any(name.endswith("*") for name in with_gpus):
        return True
    if with_gpus:
        say(f"The default partition has no GPU. For one, give --partition {' or '.join(sorted(with_gpus))}.")
    return False


def _states() -> dict[str, tuple[str, str]] | None:
    """The state of each of the user's jobs and its reason, by number; None if squeue fails."""
    if (listing := _ask("squeue", "--me", "-h", "-a", "-t", "all", "-o", "%i %T %r")) is None:
        return None
    rows = (line.split(" ", 2) for line in listing.splitlines())
    return {number: (state, reason) for number, state, reason in rows}


def _attempt(*arguments: Any) -> Problem | None:
    # Checkpoints are frequent, so a time-out or preemption may simply end the job: undo submitit's handlers.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if problem := attempt(*arguments):
        print(problem, flush=True)
    return problem


def _result(handle: Any) -> Problem | None:
    try:
        problem = handle.result()
    except RuntimeError:  # submitit's own failures, such as a node that cannot import dlm
        problem = RunError("its Slurm job failed before the work began")
    return type(problem)(f"{problem} (log: {handle.paths.stdout})") if problem else None


def _ask(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except subprocess.SubprocessError:
        return None
