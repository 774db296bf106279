"""The command line: its output, its one-line errors, and its use outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from dlm.jobs.launch import scheduler
from dlm.jobs.run import Run
from tests.helpers import ROOT, write_image_set


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frobnicate", "invalid choice"),
        ("run obs9", "unknown study 'obs9': choose from obs1"),
        ("run obs1 --seeds 0", "for seed 0 alone give 1"),
        ("run obs1 --budget soon", "budget must be a time"),
        ("run obs1 --workers 0", "workers must be at least 1"),
        ("run obs1 --partition gpu", "need --slurm"),
        ("claims --scale huge", "unknown scale 'huge'"),
        ("train --dataset cifar", "unknown data set 'cifar': choose from cifar10"),
        ("train --network vgg", "unknown network 'vgg'"),
        ("train --network alexnet", "needs images"),
        ("train --network nowhere:build", "no module 'nowhere'"),
        ("train --network mine:nothing", "has no attribute 'nothing'"),
        ("train --network mine:build", "returns an nn.Module"),
        ("train --objective dml", "unknown objective"),
        ("train --eta -1", "eta must be at least 0"),
        ("train --eta nan", "eta must be at least 0"),
        ("train --epochs 1.5", "epochs must be a whole number"),
        ("train --samples many", "samples must be a number"),
        ("train --power 0.3", "objective 'power'"),
        ("train --device cuda:999", "no device cuda:999 here"),
        ("train --precision half", "unknown precision"),
        ("train --dataset stl10 --scale smoke", "stl10 is missing.*DLM_DATA"),
        ("train --dataset cifar100 --scale paper --seed 9", "needs all 50,000 . 10,000 images"),
        ("export -o nowhere/all.csv", "nowhere/all.csv: No such file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(line, cause, dlm_command):
    write_image_set("cifar100")
    Path("mine.py").write_text("build = str")
    status, out, errors = dlm_command(line)
    assert (status, out) == (2, "") and len([row for row in errors.splitlines() if row and "%|" not in row]) == 1
    assert re.search(cause, errors)
    assert not list(Path().glob("runs/*.json"))


def test_a_dry_run_lists_the_missing_work_and_does_none(dlm_command):
    status, out, _ = dlm_command("run obs3 --dataset digits --seeds 2 --dry-run")
    labels = [line.split(maxsplit=3)[-1] for line in out.splitlines()[:-1]]
    assert status == 0 and labels == ["ELBO", "DLM", "ELBO from ELBO", "DLM from ELBO"] * 2
    assert "8 jobs are missing" in out and not Path("runs").exists()


@pytest.fixture
def launched(monkeypatch):
    """Holds the jobs and the pool that a command launches, in place of the work."""
    found = {}
    monkeypatch.setattr(scheduler, "ensure", lambda jobs, store, pool, budget: found.update(jobs=jobs, pool=pool))
    return found


def test_flags_set_the_fields_of_the_run_and_of_its_parent(launched, dlm_command):
    Path("t.csv").write_text("a,b\n")
    shared = {"dataset": "t.csv", "network": "mlp", "scale": "smoke", "target": "a", "task": "regression"}
    shared |= {"seed": 2, "train_size": 50}
    own = {"lr": 0.1, "batch_size": 9, "eta": 1, "samples": 2, "regularizer": "eb", "start_std": 0.2}
    own |= {"objective": "power", "power": 0.3, "bound": 8, "variance_bound": "paper", "steps": 7}
    smoothed = {"smoothing": 0.2, "epochs": 3}

    def flags(values):
        return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in values.items())

    dlm_command(f"train {flags(shared | own)} --parent dlm")
    assert launched["jobs"] == [Run(**shared, **own, parent=Run(**shared, objective="dlm"))]
    dlm_command(f"train {flags(smoothed)} --smooth-after")
    assert launched["jobs"] == [Run(**smoothed, smooth_after=True)]


@pytest.mark.parametrize(("flag", "compile"), [("", True), ("--no-compile", False)])
def test_no_compile_reaches_the_workers_and_leaves_the_run_as_it_is(flag, compile, launched, dlm_command):
    dlm_command(f"train --device cpu {flag}")
    assert launched["jobs"] == [Run()] and launched["pool"]()._machine.compile == compile


def test_a_pair_needs_one_data_set_and_the_core_dependencies_and_its_records_suffice(dlm_command, monkeypatch):
    blocked = ["IPython", "matplotlib", "papermill", "nbformat", "submitit", "bs4", "openpyxl"]
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({blocked}))")
    bare = os.environ | {"PYTHONPATH": f"{Path('site').absolute()}:{ROOT}"}
    assert subprocess.run([sys.executable, "-c", "import matplotlib"], env=bare, capture_output=True).returncode

    write_image_set("stl10")
    line = "run obs1 --dataset stl10 --seeds 1 --scale"
    out = subprocess.check_output([sys.executable, "-m", "dlm", *line.split(), "smoke"], env=bare, text=True)
    assert len(records := list(Path("runs").glob("*.json"))) == 2
    Path("carried").mkdir()
    for path in records:
        shutil.copy(path, "carried")
    Path("data/stl10.npz").unlink()
    monkeypatch.setenv("DLM_RUNS", "carried")
    assert dlm_command(f"{line} smoke")[:2] == (0, out)
    at_paper_scale = dlm_command(f"{line} paper --retrain --dry-run")[1]
    assert re.findall(r"(\w+)-paper-alexnet-(\w+)", at_paper_scale) == [("stl10", "elbo"), ("stl10", "dlm")]


def test_a_study_takes_other_epochs_and_warns_while_the_objectives_coincide(dlm_command):
    options = "--dataset digits --scale smoke --epochs 3"
    out = dlm_command(f"run obs1 {options} --seeds 1")[1]
    assert "MLP on digits for 3 epochs" in out and "more epochs" in out
    assert json.loads(dlm_command(f"claims {options} --json")[1])[0]["seeds"] == 1
    assert json.loads(dlm_command("claims --dataset digits --scale smoke --json")[1])[0]["seeds"] == 0


def test_claims_as_json(dlm_command):
    claims = json.loads(dlm_command("claims --scale smoke --json")[1])
    assert {claim["id"] for claim in claims} == set(range(1, 27))
    assert all({"dataset", "scale", "verdict", "seeds", "parts"} <= set(claim) for claim in claims)
    assert {claim["verdict"] for claim in claims if claim["id"] != 26} == {"not run"}


def test_our_questions_are_listed_in_place_of_the_claims(dlm_command):
    def ids(scale):
        return {question["id"] for question in json.loads(dlm_command(f"claims --questions --scale {scale} --json")[1])}

    assert ids("small") == {f"Q{number}" for number in range(1, 26)} - {"Q14", "Q20"}
    assert {"Q6", "Q7", "Q14", "Q19", "Q20", "Q26"} <= ids("matched")


@pytest.mark.parametrize(("line", "heavy"), [("claims --help", "numpy"), ("claims", "torch")])
def test_light_commands_import_nothing_heavy(line, heavy):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dlm", *line.split()], capture_output=True, text=True
    )
    assert done.returncode == 0 and "dlm" in done.stdout
    assert heavy not in {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(origin, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in "dlm", "book/results":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", *offline, source], check=True)
        wanted = next(tmp_path.glob("*.whl"))
    else:
        for git in "init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm t":
            subprocess.run(["git", *git.split()], cwd=source, check=True)
        wanted = f"git+file://{source}"
    subprocess.run([*pip, "install", *offline, "--target", site, wanted], check=True)
    assert {path.relative_to(site) for path in site.rglob("*.py")} == {
        path.relative_to(source) for path in (source / "dlm").rglob("*.py")
    }
    assert {path.name.split("-")[1] for path in site.rglob("*.safetensors")} == {"small"}

    def installed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    claims = json.loads(installed("-m", "dlm", "claims", "--json"))
    assert claims and "not run" not in {claim["verdict"] for claim in claims}
    assert "Copy book/results/cifar10-matched" in installed(
        "-c", "import dlm; dlm.paper.posterior('DLM', scale='matched')"
    )

    line = [site / "bin" / "dlm", *["run", "obs1", "--dataset", "digits", "--scale", "smoke", "--device", "cpu"]]
    out = subprocess.check_output(line, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert "(slight, 3 seeds)" in out or "(3 seeds)" in out
    records = [json.loads(path.read_text()) for path in Path("runs").glob("*.json")]
    assert [record["made"]["commit"] for record in records] == [None] * 6  # so it was not the checkout that ran


def test_a_dry_run_counts_the_published_runs_that_another_copy_of_the_data_sets_aside(dlm_command):
    line = "run obs1 --dataset cifar10 --seeds 0,99 --dry-run"  # seed 0 is published
    assert "2 jobs are missing" in dlm_command(line)[1]
    write_image_set("cifar10")
    assert "4 jobs are missing" in dlm_command(line)[1]


def test_an_interrupted_retraining_says_how_to_resume(dlm_command, monkeypatch):
    monkeypatch.setattr("dlm.jobs.launch.scheduler.ensure", Mock(side_effect=KeyboardInterrupt))
    status, _, errors = dlm_command("train --retrain")
    assert status == 130 and "retrained" in errors and "no --retrain resumes" in errors
