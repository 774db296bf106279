"""The folders of the checkout, of new work and of the data."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
HAS_BOOK = (CHECKOUT / "book" / "results").is_dir()  # an installed package lacks it
# The published records. A wheel has its own copy, without the weights of the larger scales.
PUBLISHED = CHECKOUT / "book" / "results" if HAS_BOOK else CHECKOUT / "dlm" / "published"


def runs_folder() -> Path:
    return _folder("DLM_RUNS", "runs")


def data_folder() -> Path:
    return _folder("DLM_DATA", "data")


def _folder(variable: str, name: str) -> Path:
    """Anywhere in a checkout, the default lies at its top: notebooks run from book/, commands from above it."""
    home = CHECKOUT if HAS_BOOK and Path.cwd().is_relative_to(CHECKOUT) else Path.cwd()
    return Path(os.environ.get(variable) or home / name).expanduser().absolute()
