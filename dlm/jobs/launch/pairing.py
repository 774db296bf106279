"""Before launching: choose one kind of device and one precision for all the jobs of a seed, so that they are paired."""

from collections import Counter
from collections.abc import Callable, Iterable

from dlm.jobs.arithmetic import Arithmetic
from dlm.jobs.job import Job
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.store import Store
from dlm.support.errors import InputError

Offer = list[Arithmetic]  # what the user allows and the hardware has, with the default first


def settle(jobs: Iterable[Job], store: Store, offer: Callable[[], Offer]) -> list[str]:
    """Set ``store.arithmetic`` for each seed that has stored work. Returns what the user should be told."""
    seeds: dict[tuple[str, str, int], list[Job]] = {}
    for job in with_inputs(jobs):
        if job.uses_gpu:
            seeds.setdefault(job.run.pairing, []).append(job)
    notes = []
    for pairing, partners in seeds.items():
        store.arithmetic[pairing], note = _choose(partners, store, offer)
        notes.append(note)
    return list(filter(None, dict.fromkeys(notes)))


def _choose(partners: list[Job], store: Store, offer: Callable[[], Offer]) -> tuple[Arithmetic, str]:
    """A complete set of records comes first, then a run that is under way, and then most of the stored records."""
    counts = Counter(arithmetic for job in partners for arithmetic in _stored(job, store))
    stored = [arithmetic for arithmetic, _ in counts.most_common()]
    if stored and counts[stored[0]] == len(partners):
        return stored[0], ""
    for job in partners:
        if notes := store.checkpoint_notes(job):
            return _resuming(job, notes["basis"].get("arithmetic"), store, offer(), stored)
    if not stored:
        return Arithmetic(), ""
    default = offer()[0]
    for arithmetic in stored:
        if any(offered.allows(arithmetic) for offered in offer()):
            is_default = arithmetic.device == default.device and partners[0].run.scale != "paper"
            return arithmetic, "" if is_default else _matching(arithmetic)
    return default, _training_again(stored[0], default)


def _stored(job: Job, store: Store) -> list[Arithmetic]:
    records = [record for _, record in store.stored(job.key) if record.data.fingerprint == store.fingerprint(job.run)]
    return list(dict.fromkeys(record.made.arithmetic for record in records))


def _resuming(
    job: Job, noted: list[str] | None, store: Store, offer: Offer, stored: list[Arithmetic]
) -> tuple[Arithmetic, str]:
    """A checkpoint that names no precision was made when the default was bfloat16 on a GPU, and float32 on a CPU."""
    device, precision = offer[0]
    if precision == "auto":
        precision = "float32" if device == "cpu" else "bfloat16"
    begun = Arithmetic(*noted or (device, precision))
    if begun.device not in [offered.device for offered in offer]:
        raise InputError(
            f"{store.path(job, 'checkpoint')} was trained {begun}, and a run cannot change its kind of device: "
            f"resume it with the device {begun.device}, or delete that file to start the run again"
        )
    if stored and begun not in stored:
        return begun, _training_again(stored[0], begun)
    return begun, "" if offer[0].allows(begun) else f"The runs resume {begun}, as their checkpoints were trained."


def _matching(arithmetic: Arithmetic) -> str:
    return (
        f"The stored runs were trained {arithmetic}, so the new runs are too: otherwise they would not be paired. "
        "If you choose another device or precision, all the runs are trained that way."
    )


def _training_again(stored: Arithmetic, new: Arithmetic) -> str:
    return f"The stored runs were trained {stored}. They are trained again {new}, so that all the runs are paired."
