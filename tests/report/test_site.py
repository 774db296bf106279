"""The book's Sphinx extensions, without building it. test_browser.py checks the built pages."""

import subprocess
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import book_anchors
import book_source
import book_text
import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("as claim\n9, 3 seeds", {"claim\n9": "claim-9"}),
        ("Claims 6, 9 and 10, 15 times", {"Claims 6": "claim-6", "9": "claim-9", "10": "claim-10"}),
        ("(Q14).", {"Q14": "claim-q14"}),
        ("Figure 3 and 4 seeds", {"Figure 3": "fig-3"}),
        ("Figure 2(b, c).", {"Figure 2(b, c)": "fig-2b"}),
        ("Figures 1 and C.2(b)", {"Figures 1": "fig-1", "C.2(b)": "fig-c2b"}),
        ("eq. (4) and (5), or Equation (11)", {"eq. (4)": "eq-4", "(5)": "eq-5", "Equation (11)": "eq-11"}),
        ("they claim 0.5 nats, reclaim 3 GB and read FAQ2 (5)", {}),
    ],
)
def test_mentions(text, links):
    assert {text[start:end]: anchors[0] for start, end, anchors in book_text.mentions(text)} == links


@pytest.mark.parametrize(
    ("here", "mention", "place"),
    [
        ("index", "eq. (5)", ("first", "eq-5")),
        ("second", "eq. (5)", ("second", "eq-5")),
        ("second", "Figure 1", ("first", "fig-1")),
        ("second", "Figure 1(b)", ("first", "fig-1")),
        ("second", "Figure 2(a)", ("first", "fig-2a")),
        ("second", "Figure 2", ("second", "fig-2b")),
        ("index", "claim 6", ("first", "claim-6")),
        ("second", "claim 6", ("second", "claim-6-cifar100")),
        ("first", "Claim 6 on CIFAR-100", ("second", "claim-6-cifar100")),
        ("second", "claim 7", None),
    ],
)
def test_a_mention_leads_to_its_own_page_or_else_the_first_chapter(here, mention, place):
    pages = {
        "index": {"anchors": ["fig-1"]},
        "first": {"anchors": ["eq-5", "fig-1", "fig-2a", "claim-6"]},
        "second": {"anchors": ["eq-5", "fig-2b", "claim-6-cifar100"]},
    }
    ((_, _, anchors),) = book_text.mentions(mention)
    assert book_anchors.find(SimpleNamespace(metadata=pages, collect_relations=pages.copy), here, anchors) == place


def test_a_claim_leads_to_the_card_of_the_scale_that_its_paragraph_names():
    env = SimpleNamespace(metadata={"a": {"anchors": ["claim-4", "claim-4-small"]}}, collect_relations=lambda: "a")
    for scale, anchor in ("small", "claim-4-small"), ("matched", "claim-4"), ("", "claim-4"):
        ((_, _, anchors),) = book_text.mentions("claim 4", scale)
        assert book_anchors.find(env, "a", anchors) == ("a", anchor)


def test_only_a_sign_becomes_a_minus():
    pieces = book_text.with_whole_numbers("-0.1 [-0.2, +0.3] on CIFAR-10, at 1e-3")
    assert [piece.astext() for piece in pieces] == ["", "−0.1 [−0.2, +0.3]", " on ", "CIFAR-10", ", at 1e-3"]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="only git knows the project's files")
def test_the_download_holds_every_file_of_the_project_and_nothing_of_a_readers():
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
    own = ["loans.csv", "models.py", "runs/a.json", "data/svhn.npz", "book/mine.ipynb", "book/loans.csv"]
    ignored = [".venv/lib/a.py", "dlm/__pycache__/a.pyc", "book/_ext/__pycache__/a.pyc", "book/_build/html/a.html"]
    for name in [*tracked, *own, *ignored]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Path("_toc.yml").unlink()
    Path("_toc.yml").symlink_to("book/_toc.yml")
    pages = [Path(name) for name in tracked if name.startswith("book/") and name.endswith((".md", ".ipynb"))]

    book_source.pack(Path(), pages, Path("all.zip"))
    with ZipFile("all.zip") as archive:
        assert {name.partition("/")[2] for name in archive.namelist()} == set(tracked), "see FILES in book_source.py"
        assert archive.read(f"{book_source.NAME}/_toc.yml") == b"book/_toc.yml"
