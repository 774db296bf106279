"""Claims with their verdicts, computed from the records."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.paper import studies
from dlm.paper.criteria import Claim
from dlm.paper.results import Results, StandIns
from dlm.paper.verdicts import Part, Verdict, combine


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A claim's verdict in one setting, or over several."""

    claim: Claim
    settings: Sequence[Results]
    scale: str
    parts: list[Part]
    verdict: Verdict
    provisional: bool  # it has fewer seeds than were fixed beforehand
    seeds: int  # the fewest behind a part that has run, in any one setting
    most_seeds: int

    def part(self, name: str) -> Part:
        """The one part of that name."""
        named = [part for part in self.parts if part.name == name]
        if len(named) != 1:
            raise KeyError(f"claim {self.claim.id} has {len(named)} parts named {name!r}")
        return named[0]

    @property
    def dataset(self) -> str:
        if len(self.settings) == 1:
            return self.settings[0].base.dataset
        return "all" if self.settings else "none"

    @property
    def where(self) -> str:
        if len(self.settings) == 1:
            return self.settings[0].dataset
        kind = "settings" if len({results.base.network for results in self.settings}) > 1 else "data sets"
        return f"{len(self.settings)} {kind}" if self.settings else "exact"

    @property
    def awaits_seeds(self) -> bool:
        return self.provisional and self.verdict is Verdict.INCONCLUSIVE

    @property
    def wording(self) -> str:
        """The verdict, for readers."""
        return "awaiting seeds" if self.awaits_seeds else str(self.verdict)

    @property
    def detail(self) -> str:
        notes = []
        if all(part.slight for part in self.parts) and self.verdict is not Verdict.TIE:
            notes.append("slight")
        if self.seeds < self.most_seeds:
            notes.append(f"{self.seeds} to {self.most_seeds} seeds")
        elif self.seeds:
            notes.append("1 seed" if self.seeds == 1 else f"{self.seeds} seeds")
        if self.provisional and not self.awaits_seeds:
            notes.append("provisional")
        notes += filter(None, map(self.claim.caveat, self.settings))
        return ", ".join(notes)

    def describe(self) -> dict[str, Any]:
        """What ``dlm claims --json`` prints."""
        return {
            "id": self.claim.id,
            "claim": self.claim.text,
            "chapter": self.claim.chapter,
            **{name: getattr(self, name) for name in ("dataset", "scale", "verdict", "seeds", "provisional")},
            "parts": [{name: value for name, value in asdict(part).items() if name != "name"} for part in self.parts],
        }


def judge(claim: Claim, settings: Sequence[Results], scale: str) -> Judgement:
    def parts_in(settings: Sequence[Results]) -> list[Part]:
        return [part for comparison in claim.comparisons_at(SCALES[scale]) for part in comparison.parts(settings)]

    for results in settings:
        results.asked.clear()
    parts = parts_in(settings)
    if any(results.unpaired_seeds() for results in settings):
        return judge(claim, [results.without(results.unpaired_seeds()) for results in settings], scale)
    verdict = combine(parts, claim.enough)
    counts: list[int] = []
    lacking = False
    for results in settings:  # one by one, since a pooled count hides a setting that has few seeds
        own = [len(part.seeds) for part in (parts if len(settings) == 1 else parts_in([results]))]
        lacking |= min(own) < len(claim.seeds.planned(results.base))
        counts += filter(None, own)
    return Judgement(
        claim=claim,
        settings=settings,
        scale=scale,
        parts=parts,
        verdict=verdict,
        provisional=lacking and verdict not in (Verdict.NOT_RUN, Verdict.NO_VERDICT),
        seeds=min(counts, default=0),
        most_seeds=max(counts, default=0),
    )


def judgements(
    store: Store,
    scale: str,
    claims: Iterable[Claim],
    seeds: Sequence[int] | None = None,
    *,
    stand_ins: StandIns | None = None,
    **chosen: Any,
) -> list[Judgement]:
    """Each claim in the paper's settings, or in those that ``chosen`` (dataset, network, ...) picks."""
    loaded: dict[tuple[Run, tuple[int, ...]], Results] = {}

    def results_for(claim: Claim, base: Run) -> Results:
        counted = tuple(seeds or studies.counted_seeds(base, store.seeds(base), claim.seeds))
        return loaded.setdefault((base, counted), Results(store, base, counted, stand_ins=stand_ins))

    found = []
    for claim in claims:
        if claim.study.is_sweep and (chosen.get("network") or chosen.get("epochs")):
            continue
        bases = studies.bases(claim.settings, scale, **chosen) if claim.settings else []
        if scale in claim.not_at and set(bases) <= set(studies.bases(claim.settings, scale)):
            continue
        settings = [results_for(claim, base) for base in bases]
        groups = [settings] if claim.pooled else [[results] for results in settings]
        found += [judge(claim, group, scale) for group in groups]
    return found


def stored(store: Store, base: Run, seeds: Sequence[int] | None = None) -> Results:
    """A setting's results: for ``seeds``, or for all that count towards the paper's claims."""
    return Results(store, base, seeds or studies.counted_seeds(base, store.seeds(base)))
