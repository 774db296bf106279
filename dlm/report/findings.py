"""Written findings: Markdown with fields, each behind the check that keeps it true.

    %%finding gap.above_zero
    and min(gap.values) > 0
    **DLM is behind** in every seed, by {gap.mean:.2f} nats on average.

``%%afterthought`` marks one that was found after the runs, and ``%%answer`` goes to the top of the page.
"""

import re
from collections.abc import Callable
from string import Formatter
from typing import Any, ClassVar

from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand
from IPython.display import display, update_display

import dlm.report
from dlm.report import parameters, prose
from dlm.support.errors import Problem

ANSWER, FIGURE, CAPTION = "answer", "leading figure", "leading caption"  # the outputs at the top of a page


class Outdated(Problem):
    """A written finding that the records no longer bear out."""


def reserve_top() -> None:
    """Keep the top of the page for the answer and its figure, which are known only once the runs have been read."""
    display(prose.page("*The answer appears here when the last cell has run.*"), display_id=ANSWER)
    for place in FIGURE, CAPTION:
        display(prose.page(), display_id=place)


class Page:
    """The notebook that is running. Its written findings show only if it is ``published``, as the book has it."""

    current: ClassVar["Page | None"] = None

    def __init__(self, *, published: bool = True, scale: str | None = None, source: str = "") -> None:
        parameters.check_names()
        self._published, self._scale, self._source = published, scale, source
        Page.current = self

    @property
    def published(self) -> bool:
        return self._published

    @property
    def scale(self) -> str | None:
        """Of its figures."""
        return self._scale

    @property
    def source(self) -> str:
        """Where the numbers of its answer come from."""
        return self._source

    def answer(self, *sentences: str) -> None:
        """Fill the place that ``reserve_top`` kept."""
        box = prose.page('<div class="answer">', " ".join(filter(None, sentences)), prose.small(self.source), "</div>")
        update_display(box, display_id=ANSWER)
        display(box)  # here too, where nbval compares it


def checked(check: str, cell: str, names: dict[str, Any]) -> str:
    """The cell's text with its fields filled in. Lines at its start that begin with "and" continue the check.

    Besides the notebook's ``names`` it knows those of ``dlm.report``.
    """
    continued, text = re.split(r"^(?!and )", cell, maxsplit=1, flags=re.MULTILINE)
    if not check.strip():
        raise Outdated(f"this finding has no check: {text.strip()}")
    names = {name: getattr(dlm.report, name) for name in dlm.report.__all__ if name in check + cell} | names
    for condition in check, *(line.removeprefix("and ") for line in continued.splitlines()):
        if not eval(condition, names):
            raise Outdated(f"{condition.strip()} is false, so rewrite this finding: {' '.join(text.split())}")

    formatter, pieces = Formatter(), []
    for literal, field, form, conversion in formatter.parse(text.strip()):
        value = formatter.convert_field(eval(field, names), conversion) if field else ""
        pieces += [literal, format(value, form or "")]
    return "".join(pieces)


def _finding(page: Page, text: str) -> None:
    display(prose.page(text))


def _afterthought(page: Page, text: str) -> None:
    display(
        prose.page(
            '<div class="afterthought">', prose.small("Found after the runs, and not a planned test"), text, "</div>"
        )
    )


KINDS: dict[str, Callable[[Page, str], None]] = {
    "finding": _finding,
    "afterthought": _afterthought,
    "answer": Page.answer,
}


def show(kind: str, check: str, cell: str, names: dict[str, Any]) -> None:
    if Page.current and Page.current.published:
        try:
            text = checked(check, cell, names)
        except Outdated:
            if Page.current.published:
                raise
        if Page.current.published:  # still, now that the check has read its records
            KINDS[kind](Page.current, text)


def _register(shell: Any, kind: str) -> None:
    magic = no_var_expand(lambda check, cell: show(kind, check, cell, shell.user_ns))
    shell.register_magic_function(magic, "cell", kind)


if _shell := get_ipython():
    for _kind in KINDS:
        _register(_shell, _kind)
