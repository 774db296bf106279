"""Verdicts on a page: one claim in full, or many as a scoreboard."""

from collections.abc import Iterable, Sequence

import pandas as pd
from IPython.display import Markdown

from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.paper import scoreboard
from dlm.paper.criteria import Claim, Positive
from dlm.paper.scoreboard import Judgement
from dlm.paper.studies import CLAIMS, QUESTIONS
from dlm.paper.verdicts import Verdict
from dlm.report import prose
from dlm.support.checks import one_of

READING = (
    "The paper's claims are numbered 1 to 26, and our own hypotheses Q1, Q2 and so on. We compute each difference "
    "within a seed, and report its mean and 95% interval. A positive difference agrees with the claim. "
    "If the whole interval is within 0.01 nats of zero, the result is *slight* or a *tie*. The interval covers {}. "
    "[Fixed rules](manual/verdicts.md) give the verdicts, and a verdict holds only at its own scale."
)
FIXED_TEST_SET = "the seeds' variation on one fixed test set"
MARKS = {
    "†": "† This claim is about absolute values, so we judge it only at the paper scale. There, the result is how far "
    "the value lies inside the allowed range. At other scales, the result lists the value in each seed.",
    "‡": "‡ The paper asserts or implies this without an experiment. The test is ours.",
}
OVERRULED = (
    "Taken alone, a part is contradicted. But it is not significant after Holm's correction for several tests, "
    "so the claim as a whole is not contradicted."
)
NAMED_PARTS = 4  # more are only counted


def name(found: Judgement) -> str:
    claim = found.claim
    return f"Claim {claim.id}{claim.mark}" if isinstance(claim.id, int) else f"Hypothesis {claim.id}"


def anchor(found: Judgement, *, at_scale: bool = True) -> str:
    """Such as claim-4-small; or claim-4-cifar100-small, in a later setting of a claim that has a verdict for each."""
    claim = found.claim
    is_later = found.dataset in [dataset for dataset, _ in claim.settings[1:]] and not claim.pooled
    parts = ["claim", str(claim.id), found.dataset * is_later, found.scale * (at_scale and bool(found.settings))]
    return "-".join(filter(None, parts)).lower()


def appendix_of(claim: Claim) -> str | None:
    """As in the paper, the observations on CIFAR-100 have an appendix of their own."""
    return "c1_cifar100" if claim.chapter.startswith("obs") and claim.id in CLAIMS else None


def chapter_of(found: Judgement) -> str:
    return (found.dataset == "cifar100" and appendix_of(found.claim)) or found.claim.chapter


def is_planned(found: Judgement) -> bool:
    """Whether the claim has runs at this scale, or is meant to get them."""
    return found.scale in found.claim.study.scales or bool(found.seeds)


def what_holds(found: Judgement) -> str:
    """For a claim that is partly supported, which of its parts are."""
    if found.verdict is not Verdict.PARTLY:
        return ""
    held = [part.label for part in found.parts if part.verdict is Verdict.SUPPORTED]
    named = f": {prose.text('; '.join(held))}" if len(held) <= NAMED_PARTS else ""
    is_open = any(part.awaits_seeds for part in found.parts)
    return f"It holds in {len(held)} of {len(found.parts)} parts{named}." + " Not all parts have three seeds." * is_open


def marks(found: Iterable[Judgement]) -> list[str]:
    """The footnotes that these claims need."""
    used = {each.claim.mark for each in found}
    return [note for mark, note in MARKS.items() if mark in used]


def in_full(found: Judgement, *, main: bool = True) -> str:
    """The claim, its verdict, and a table of its parts. A mention of the claim leads to its ``main`` card."""
    where = prose.text(found.where) + (f", {found.scale} scale" if found.settings else "")
    title = f"**{name(found)}: {found.claim.text}** ({where})."
    ids = dict.fromkeys([anchor(found, at_scale=not main), anchor(found)])
    opening = '<div class="claim" id="{}">'.format(*ids) + "".join(f'<span id="{id}"></span>' for id in [*ids][1:])
    blocks = [opening, f"{title} {prose.badge(found.wording)} {prose.small(found.detail)}".strip()]
    if _is_run(found):
        rows = [
            {"Result": part.numbers, "Seeds": str(len(set(part.seeds)) or ""), "Verdict": part.wording}
            for part in found.parts
        ]
        first = found.claim.comparisons_at(SCALES[found.scale])[0]
        heading = f"On the path {first.path}" if isinstance(first, Positive) and first.path else "Part"
        labels = pd.Index([prose.text(part.label) for part in found.parts], name=heading)
        overruled = found.verdict is not Verdict.CONTRADICTED and any(
            part.verdict is Verdict.CONTRADICTED for part in found.parts
        )
        frame = pd.DataFrame(rows, labels).drop(columns=[] if found.settings else "Seeds")
        blocks.append(prose.table(frame, OVERRULED if overruled else "").data)
    return "\n\n".join([*blocks, "</div>"])


class Board:
    """Every verdict at each of ``scales`` that has runs."""

    def __init__(self, scales: Iterable[str]) -> None:
        store, claims = Store(), [*CLAIMS.values(), *QUESTIONS.values()]
        asked = [one_of("scale", scale, SCALES) for scale in scales]
        judged = {scale: scoreboard.judgements(store, scale, claims) for scale in asked}
        self.judged = {scale: found for scale, found in judged.items() if any(each.seeds for each in found)}
        self.without_runs = [scale for scale in asked if scale not in self.judged]

    def table(self, *chapters: str, ours: bool = False) -> Markdown:
        """A row for each of the paper's claims (or of ``ours``) in these chapters, and a column for each scale."""
        shown = [
            each
            for found in self.judged.values()
            for each in found
            if each.claim.chapter in chapters and (each.claim.id in QUESTIONS) == ours
        ]
        return prose.page('<div class="scoreboard">', self._rows(shown), "</div>", prose.small(" ".join(marks(shown))))

    def _rows(self, shown: Sequence[Judgement]) -> str:
        rows: dict[str, dict[str, str]] = {}
        for found in sorted(shown, key=lambda each: each.claim.number):
            where = "" if found.claim.pooled else prose.small(found.where)
            page = f"{chapter_of(found)}.html"
            has_card = any(
                _is_run(each) for each in shown if (each.claim, each.dataset) == (found.claim, found.dataset)
            )
            link = f'<a href="{page}#{anchor(found, at_scale=False)}">' if has_card else f'<a href="{page}">'
            row = rows.setdefault(f"{link}{name(found)}</a>: {found.claim.text} {where}", {})
            if is_planned(found):
                row[f"{found.scale.capitalize()} scale"] = _cell(found)
        columns = [f"{scale.capitalize()} scale" for scale in self.judged]
        frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="Claim"), columns, dtype=object)
        return prose.table(frame.fillna(prose.small("not planned"))).data


def _is_run(found: Judgement) -> bool:
    return found.verdict is not Verdict.NOT_RUN


def _cell(found: Judgement) -> str:
    """A badge that leads to the card with its numbers, if it has any."""
    badge = prose.badge(found.wording)
    if _is_run(found):
        badge = f'<a href="{chapter_of(found)}.html#{anchor(found)}">{badge}</a>'
    return f"{badge} {prose.small(found.detail)} {prose.small(what_holds(found))}".strip()
