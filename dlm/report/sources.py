"""Which copy of the data stands behind the records, and its known limits."""

import json
from collections.abc import Iterable

from dlm.datasets.loading import Description
from dlm.paper.results import Results
from dlm.paper.variants import ELBO
from dlm.report import prose
from dlm.support.paths import PUBLISHED


def known() -> dict[str, dict[str, str]]:
    """By fingerprint: what the copy is ``about``, and a short ``caveat`` to print beside results from it."""
    path = PUBLISHED / "sources.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def in_full(settings: Iterable[Results]) -> str:
    """A list item for each copy."""
    copies, items = known(), []
    for dataset, data in _behind(settings):
        about = copies[data.fingerprint]["about"] if data.fingerprint in copies else _read_from(data)
        sizes = f"{data.train:,} training and {data.test:,} test examples"
        items.append(f"- **{prose.text(dataset)}:** {sizes}. {about}")
    return "\n".join(items)


def caveats(settings: Iterable[Results]) -> str:
    """What a reader of results in these settings should know about the data, if anything."""
    copies = known()
    notes = [
        copies[data.fingerprint]["caveat"] if data.fingerprint in copies else _read_from(data)
        for _, data in _behind(settings)
    ]
    return " ".join(filter(None, dict.fromkeys(notes)))


def _behind(settings: Iterable[Results]) -> list[tuple[str, Description]]:
    """Each copy once. One data set may have several, as at two scales."""
    copies = {
        record.data.fingerprint: (results.dataset, record.data)
        for results in settings
        for record in results.records(ELBO).values()
    }
    return list(copies.values())


def _read_from(data: Description) -> str:
    return f"Read from {prose.text(data.source)}, as {data.task}."
