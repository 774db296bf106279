"""Every example in the README and the manual is run, at the smoke scale on made-up data."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dlm import cli, evaluate
from tests.datasets.test_user_data import CLEAN, write_folder
from tests.helpers import ROOT, write_image_set

PAGES = [ROOT / "README.md", *sorted((ROOT / "book/manual").glob("*.md"))]
# These need the network, or are what `make test` and the tests named here run themselves.
ELSEWHERE = (
    *("python3 -m venv", "source .venv", "pip install", "ghp-import", "jupyter-book build book/", "pytest --nbval"),
    "export DLM_REPOSITORY=",  # test_site.py
    "dlm page",  # test_browser.py
    "python -m benchmarks.gpu",  # test_gpu_path.py
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def example(page):
    """The names that a page's Python blocks leave behind."""
    exec("\n".join(blocks(ROOT / page, "python")), names := {})
    return names


def test_every_page_with_python_is_run():
    """Here, or by test_pretrained.py, test_compare.py and test_commands."""
    assert {page.stem for page in PAGES if blocks(page, "python")} == {
        "README",
        "package",
        "pretrained",
        "compare",
        "data",
    }


def test_in_the_readmes_example_dlm_comes_near_the_true_model_and_the_elbo_does_not(capsys):
    names = example("README.md")
    elbo, dlm = map(float, re.findall(r"'nll': ([\d.]+)", capsys.readouterr().out))
    x, y = names["x"][500:, 0], names["y"][500:]
    least = -torch.distributions.Normal(x, x.abs()).log_prob(y).mean()
    assert least < dlm < least + 0.6 < elbo - 2


def test_the_examples_on_the_package_learn_what_can_be_learnt():
    names = example("book/manual/package.md")
    x, y, amount = (names[name] for name in ("x", "y", "amount"))
    best = ((x[400:].sum(1) > 0) == y[400:]).float().mean().item()  # the true rule's accuracy
    assert evaluate(names["again"], (x[400:], y[400:]))["accuracy"] == pytest.approx(best, abs=0.05)
    scores = evaluate(names["regressor"], (x, amount))
    assert (scores["rmse"], scores["coverage"]) == pytest.approx((0.3, 0.9), abs=0.04)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "bash")], ids=lambda page: page.stem)
def test_commands(page):
    Path("loans.csv").write_text(CLEAN.replace("label", "risk").replace("income", "amount"))
    Path("new.csv").symlink_to("loans.csv")
    Path("models.py").write_text(blocks(ROOT / "book/manual/data.md", "python")[0])
    Path("losses.py").write_text("from dlm.objectives import power_loss as mine")
    Path("book").symlink_to(ROOT / "book")
    write_folder("photos", {"train": ""})
    write_image_set("arrays", Path())
    write_image_set("svhn")
    write_image_set("cifar10")
    for line in "".join(blocks(page, "bash")).splitlines():
        words = shlex.split(line.replace("--device cuda", "--device cpu"), comments=True)
        if line.startswith(ELSEWHERE):
            continue
        if words[:2] == ["dlm", "compare"]:
            quick = "--splits 1 --steps 10 --etas 0.1 --objectives elbo" if "--output" in words else "--dry-run"
            assert cli.main(words[1:] + quick.split()) == 0, line
        elif words[:3] in (["dlm", "run", "all"], ["dlm", "run", "campaign"]):
            assert cli.main([*words[1:], "--dry-run"]) == 0, line  # test_chapters.py and test_slurm.py make the runs
        elif words[0] == "dlm":
            scale = [] if words[1] in ("export", "predict") else ["--scale", "smoke"]
            assert cli.main(words[1:] + scale) == 0, line
        elif words[0] == "papermill":
            scale = [] if "--help-notebook" in words else ["-p", "scale", "smoke"]
            subprocess.run([sys.executable, "-m", *words, *scale], check=True)
        elif words[0] == "cp":
            shutil.copy(*words[1:])
        elif words[0] == "make":
            environment = os.environ | {"MAKEFLAGS": ""}
            subprocess.run([*words, "--dry-run"], cwd=ROOT, env=environment, check=True, capture_output=True)
        else:
            pytest.fail(f"nothing runs {line!r}")


def test_the_readmes_links_exist():
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", PAGES[0].read_text())
    assert links and [link for link in links if not (ROOT / link).exists()] == []
