"""Computed sentences and tables, in Markdown. Each stays true whichever side wins."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev

from IPython.display import Markdown

from dlm.experiments import verdicts
from dlm.experiments.scoreboard import Finding

MARKS = {
    "†": "† About absolute size, so judged at the paper scale only.",
    "‡": "‡ The paper asserts or implies this without an experiment. The test is ours.",
}
OVERRULED = "No contradicted part stands after Holm's correction for several tests, so the claim is not contradicted."


def text(value: object) -> str:
    """A user's text, as character references wherever Markdown, HTML or TeX could take it for markup."""
    escaped = re.sub(r"[^\w ,.-]|_|(?<=www)\.", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split()))
    return escaped.replace("&#36;", "<span>&#36;</span>").replace("&#92;", "<span>&#92;</span>")


def code(source: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source}\n{fence}"


def page(*paragraphs: str) -> Markdown:
    return Markdown("\n\n".join(filter(None, paragraphs)))


def answer(*sentences: str) -> Markdown:
    return page('<div class="answer">', " ".join(filter(None, sentences)), "</div>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def listing(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def seeds(numbers: Iterable[int]) -> str:
    found = sorted(set(numbers))
    if len(found) > 2 and found[-1] - found[0] == len(found) - 1:
        return f"seeds {found[0]} to {found[-1]}"
    return f"seed{'s' * (len(found) > 1)} {listing(found)}" if found else "no seeds"


def span(values: Sequence[float], form: str = "") -> str:
    """From the least to the greatest, or one number if they print alike."""
    return " to ".join(dict.fromkeys(format(end(values), form) for end in (min, max)))


def spread(values: Mapping[int, float], form: str = ".3f") -> str:
    """The mean ± the deviation over seeds."""
    if not values:
        return verdicts.NOT_RUN
    deviation = f" ± {stdev(values.values()):{form.lstrip('+')}}" if len(values) > 1 else ""
    return f"{fmean(values.values()):{form}}{deviation}"


def compare(subject: str, reference: str, differences: Mapping[int, float], unit: str = "nats") -> str:
    """A sentence on ``subject`` minus ``reference``, no surer than the interval allows."""
    part = verdicts.by_interval("", differences, nats=unit == "nats")
    if part.mean is None:
        return f"{subject} has not been compared with {reference} yet."
    amount = f"{abs(part.mean):.3f} {unit}".strip()
    fact = f"{subject} is {amount} {'above' if part.mean > 0 else 'below'} {reference}"
    if not part.interval:
        return f"{fact} in {seeds(part.seeds)}; that is too few seeds to judge."
    interval = f"95% interval {part.interval[0]:+.3f} to {part.interval[1]:+.3f}, {seeds(part.seeds)}"
    if part.verdict == verdicts.TIE:
        return f"{subject} ties with {reference} ({interval})."
    if part.verdict == verdicts.INCONCLUSIVE:
        return f"{fact} on average, but the seeds leave the sign open ({interval})."
    return f"{fact} ({interval})."


def badge(verdict: str) -> str:
    return f'<span class="verdict {verdict.replace(" ", "-")}">{verdict}</span>'


def label(finding: Finding) -> str:
    return badge(finding.verdict) + (f" <small>{finding.detail}</small>" if finding.detail else "")


def marks(found: Sequence[Finding]) -> list[str]:
    """The footnotes that these claims need."""
    return [note for mark, note in MARKS.items() if any(finding.claim.mark == mark for finding in found)]


def tally(found: Sequence[Finding]) -> str:
    """Which claims have which verdict, as one sentence."""
    groups: dict[str, list[str]] = {}
    for finding in found:
        if finding.verdict != verdicts.NO_VERDICT:
            word = "a tie" if finding.verdict == verdicts.TIE else finding.verdict
            twin = any(other.claim is finding.claim and other is not finding for other in found)
            name = f"{finding.claim.id} on {text(finding.where)}" if twin else str(finding.claim.id)
            groups.setdefault(f"**{word}**" + " (provisional)" * finding.provisional, []).append(name)
    clauses = [
        f"claim{'s' * (len(names) > 1)} {listing(names)} {'are' if len(names) > 1 else 'is'} {word}"
        for word, names in groups.items()
    ]
    return f"At the {found[0].scale} scale, {'; '.join(clauses)}." if clauses else ""


def finding_in_full(finding: Finding) -> str:
    claim = finding.claim
    head = f"**Claim {claim.id}{claim.mark}, {text(finding.where)}: {claim.text}.** {label(finding)}"
    if finding.verdict == verdicts.NOT_RUN:
        return head
    run = [part for part in finding.parts if part.verdict != verdicts.NOT_RUN]
    rows = [[text(part.label), part.numbers, len(set(part.seeds)) or "", part.wording] for part in run]
    if absent := len(finding.parts) - len(run):
        rows.append([f"{absent} more part{'s' * (absent > 1)}", "", "", verdicts.NOT_RUN])
    blocks = [head, table(["Part", "Result", "Seeds", "Verdict"], rows)]
    if finding.verdict != verdicts.CONTRADICTED and any(part.verdict == verdicts.CONTRADICTED for part in run):
        blocks.append(f"<small>{OVERRULED}</small>")
    return "\n\n".join(blocks)
