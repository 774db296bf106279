"""Sentences, tables and code for a page, in Markdown. A computed sentence stays true whichever side wins."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from IPython.display import Markdown

from dlm.paper.verdicts import SLIGHT
from dlm.support.intervals import MIN_SEEDS, interval, name_seeds


def text(value: object) -> str:
    """A user's text, as character references wherever Markdown, HTML or TeX could take it for markup."""
    escaped = re.sub(r"[^\w ,.-]|_|(?<=www)\.", lambda found: f"&#{ord(found[0])};", " ".join(str(value).split()))
    return escaped.replace("&#36;", "<span>&#36;</span>").replace("&#92;", "<span>&#92;</span>")


def code(source: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}{language}\n{source}\n{fence}"


def source(*definitions: Callable[..., Any]) -> Markdown:
    """Functions and classes as they stand in the package, but without the docstrings that hold TeX."""
    whole = (textwrap.dedent(inspect.getsource(definition)) for definition in definitions)
    shown = (re.sub(r' *r""".*?"""\n', "", each, flags=re.DOTALL) for each in whole)
    return page(code("\n\n".join(shown).strip(), "python"))


def page(*paragraphs: str) -> Markdown:
    return Markdown("\n\n".join(filter(None, paragraphs)) or "<!-- -->")  # an empty one would show as its repr


def small(note: str) -> str:
    return f"<small>{note}</small>" if note else ""


def table(frame: pd.DataFrame, note: str = "", form: str = ".3f") -> Markdown:
    """The frame, with its index as the first column. Its text is Markdown: pass a user's through ``text``."""
    if frame.empty:
        return page(f"{badge('not run')} This table will appear once its runs are stored.")

    def entry(value: Any) -> str:
        if isinstance(value, float):
            return "not run" if pd.isna(value) else format(value, form)
        return str(value)

    return page(frame.map(entry).to_markdown(tablefmt="github", disable_numparse=True), small(note))


def listing(items: Iterable[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def spread(by_seed: pd.Series, form: str = ".3f") -> str:
    """The mean ± the standard deviation over seeds."""
    values = by_seed.dropna()
    if values.empty:
        return "not run"
    if len(values) == 1:
        return format(values.mean(), form)
    return f"{values.mean():{form}} ± {values.std():{form.lstrip('+')}}"


def compare(subject: str, reference: str, differences: pd.Series, unit: str = "nats") -> str:
    """A sentence on ``subject`` minus ``reference``, no surer than the interval allows."""
    found = interval(differences)
    if not found.values:
        return f"{subject} has not been compared with {reference} yet."
    amount = f"{abs(found.mean):.3f} {unit}".strip()
    fact = f"{subject} is {amount} {'above' if found.mean > 0 else 'below'} {reference}"
    if len(found.seeds) < MIN_SEEDS:
        return f"{fact} in {name_seeds(found.seeds)}. With fewer than three seeds we give no verdict."
    low, high = (found.low, found.high) if found.mean > 0 else (-found.high, -found.low)  # of the amount as it is said
    basis = f"95% interval {low:z.3f} to {high:z.3f}, {name_seeds(found.seeds)}"
    if not found.holds_zero:
        return f"{fact} ({basis})."
    if unit == "nats" and found.low > -SLIGHT and found.high < SLIGHT:
        return f"{fact} ({basis}). The whole interval is within {SLIGHT} nats of zero, so we call this a tie."
    return f"{fact} on average, but the difference is not significant ({basis})."


def badge(verdict: str) -> str:
    return f'<span class="verdict {verdict.replace(" ", "-")}">{verdict}</span>'
