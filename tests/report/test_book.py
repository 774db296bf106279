"""The committed book: executed, current, and made of real records."""

import json
import re
import subprocess
import sys

import nbformat
import pytest

from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper import campaign
from dlm.report import readme
from dlm.support.paths import PUBLISHED
from tests.helpers import ROOT

HIDDEN = {"hide-input", "remove-input", "hide-cell", "remove-cell"}
AS_PUBLISHED = ("torchvision", "scikit-learn", "lda", "uci_datasets")  # any other copy of a set needs a description
PUBLIC = {"dlm", "dlm.report", "dlm.objectives", "dlm.regularizers", "dlm.likelihoods", "dlm.networks"}
CHAPTERS = sorted((ROOT / "book").glob("*.ipynb"))


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_is_executed_listed_and_described(path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))  # nbval passes a cell never run
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in code) == 1 and notebook.metadata.dlm_chapter
    assert re.search(rf"(file|root): {path.stem}$", (ROOT / "_toc.yml").read_text(), re.MULTILINE)
    for cell in code:
        assert not any(output.output_type == "error" or output.get("name") == "stderr" for output in cell.outputs)
        if any("image/png" in output.get("data", {}) for output in cell.outputs):
            assert len(cell.metadata.mystnb.image.alt) > 30
    assert str(ROOT) + "/" not in path.read_text()


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_no_visible_cell_uses_a_name_from_a_hidden_one(path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if not HIDDEN & set(cell.metadata.get("tags", []))]
    undefined_names = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821"]
    done = subprocess.run(
        [*undefined_names, "--stdin-filename", path.name],
        input=nbformat.writes(notebook),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_finding_names_one_or_two_conditions(path):
    findings = [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.source.startswith("%%")]
    assert [each for each in findings if not re.match(r"%%\w+ \w+( and \w+)?\n(?!and )", each)] == []


def test_every_badge_on_the_scoreboard_leads_to_its_own_verdict():
    def text(chapter):
        outputs = (
            each
            for cell in nbformat.read(ROOT / "book" / f"{chapter}.ipynb", 4).cells
            for each in cell.get("outputs", [])
        )
        return "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)

    badge = r'<span class="verdict [\w-]+">[\w ]+</span>'
    links = re.findall(rf'<a href="(\w+)\.html#([\w-]+)">({badge})', text("scoreboard"))
    assert len(links) > 50
    for chapter, anchor, verdict in links:
        (card,) = [card for card in text(chapter).split('<div class="claim"')[1:] if f'id="{anchor}"' in card]
        assert re.search(badge, card)[0] == verdict, anchor


def test_the_readme_has_the_front_pages_finding_and_figure():
    assert readme.HEADLINE.search(readme.README.read_text())[0] == readme.headline(), "make refresh"
    assert readme.FIGURE.read_bytes() == readme.figure(), "make refresh"


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_imports_public_names_alone(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")
    assert set(re.findall(r"^\s*(?:from|import) (dlm[\w.]*)", code, re.MULTILINE)) <= PUBLIC


def test_published_records_are_the_campaigns_own_and_all_in_use():
    store, sources = Store(), json.loads((PUBLISHED / "sources.json").read_text())
    planned = {job.key: job for job in campaign.publishable()}
    assert (records := store.everything())
    for record in records:
        assert store.find(planned[record.key]) == record
        assert re.fullmatch("[0-9a-f]{12}", record.made.commit)
        assert record.data.source in AS_PUBLISHED or record.data.fingerprint in sources


def test_a_copy_with_labels_from_a_model_says_so_beside_its_results():
    copies = json.loads((PUBLISHED / "sources.json").read_text()).values()
    assert {"model-labelled" in copy["caveat"] for copy in copies if "model-labelled" in copy["about"]} == {True}


@pytest.mark.parametrize(
    ("run", "test_loss", "kl", "norm"),
    [
        (Run("cifar10"), 1.01, 4.1, 32),
        (Run("svhn"), 0.57, 3.9, 32),
        (Run("cifar100"), 3.06, 6.7, 40),
        (Run("stl10"), 1.18, 4.9, 27),
        (Run("cifar10", "preresnet20"), 1.22, 3.2, 28),
        (Run("cifar10", scale="matched"), 0.93, 4.8, 48),
    ],
)
def test_a_published_run_is_in_the_range_of_an_independent_implementation(run, test_loss, kl, norm):
    record = Store().find(run)
    assert record.test_nll == pytest.approx(test_loss, abs=0.08)
    assert (record.curves["kl"][-1], record.curves["mu_norm"][-1]) == pytest.approx((kl, norm), rel=0.15)
