"""Every chapter runs under papermill on fresh smoke-scale runs, and follows the records it is given."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest
import torch
from markdown_it import MarkdownIt

from dlm.datasets.catalog import UCI_TABLES
from dlm.jobs.launch import scheduler
from dlm.jobs.launch.missing import missing, with_inputs
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.paper.labelled import Variant
from dlm.paper.studies import STUDIES
from dlm.paper.variants import DLM, ELBO
from dlm.report import findings, papermill_hook, plots
from dlm.report.colours import Looks
from tests.datasets.test_user_data import CLEAN
from tests.helpers import ROOT, make_up, write_image_set
from tests.report.test_book import CHAPTERS
from tests.report.test_pages import HOSTILE

STUDIES_OF = {name: [study] for name, study in STUDIES.items() if "smoke" in study.scales and not study.chapter}
FOR_CLASSES = ("gap", "foreign")  # kinds of measurement
PAPERMILL = Path(sys.executable).with_name("papermill")


def shown(notebook):
    """A notebook's computed text, and its number of figures."""
    data = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(entry.get("text/markdown", "") for entry in data), sum("image/png" in entry for entry in data)


def run(name, **parameters):
    return shown(papermill.execute_notebook(ROOT / "book" / f"{name}.ipynb", None, parameters, progress_bar=False))


def jobs_of(name, **chosen):
    jobs = [job for study in STUDIES_OF[name] for job in study.jobs("smoke", [0], **chosen)]
    return [job for job in jobs if "target" not in chosen or job.kind not in FOR_CLASSES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Made-up images, a table for regression, and the runs that the tests of this module share."""
    folder = tmp_path_factory.mktemp("campaign")
    for seed, name in enumerate(["svhn", "cifar10", "cifar100"]):
        write_image_set(name, folder, seed=seed)
    (folder / "table.csv").write_text(CLEAN)
    return folder


@pytest.fixture
def campaign(folder, monkeypatch):
    monkeypatch.setenv("DLM_DATA", str(folder))
    monkeypatch.setenv("DLM_RUNS", str(folder))
    train(jobs_of("obs1", dataset="cifar10"))
    return folder


def train(jobs):
    """In this process, which is quicker than workers for runs so small."""
    for job in missing(jobs, store := Store()):
        work(job, store, Machine("cpu"))


@pytest.fixture
def run_here(monkeypatch):
    """Runs a chapter's cells in this process, which is far quicker than a kernel. Returns its names and its figures."""
    figures = []
    monkeypatch.setattr(plots.Picture, "png", lambda picture: figures.append(picture) or b"")  # nbval draws them all

    def run(name, edit=("", ""), **parameters):
        names = {}
        for cell in nbformat.read(ROOT / "book" / f"{name}.ipynb", as_version=4).cells:
            if magic := re.match(r"%%(\w+)(.*)\n", cell.source):
                findings.show(magic[1], magic[2], cell.source[magic.end() :], names)
            elif cell.cell_type == "code":
                exec(cell.source.replace(*edit), names)
            if "parameters" in cell.metadata.get("tags", []):
                assert parameters.keys() <= names.keys()
                names |= parameters
        return names, figures

    return run


def assert_legends_match_curves(figures):
    """In a figure a label has one look, and a look one label. A run has the colour of its variant."""
    runs = {
        run.label: run
        for study in STUDIES.values()
        for run in study.variants_at(SCALES["smoke"])
        if isinstance(run, Variant) and run.settings.get("objective") in ("elbo", "dlm")
    }
    for figure in figures:
        lines = [line for panel in figure.panels for line in panel.axes.lines if not line.get_label().startswith("_")]
        looks = {(line.get_label(), (line.get_color(), line.get_linestyle(), line.get_marker())) for line in lines}
        assert len(looks) == len({label for label, _ in looks}) == len({look for _, look in looks}), looks
        for label, (colour, *_) in looks:
            assert label not in runs or colour == Looks()(runs[label])["color"], label


@pytest.mark.parametrize("name", STUDIES_OF)
def test_a_chapter_shows_its_studys_runs_and_draws_them(name, run_here, campaign):
    train(planned := jobs_of(name, dataset="cifar10"))
    names, figures = run_here(name, dataset="cifar10", scale="smoke", seeds=1)
    asked = [variant.job(names["chapter"].base) for variant in names["chapter"].variants]
    assert set(with_inputs(asked)) == set(planned)
    assert figures and not names["chapter"].published
    assert_legends_match_curves(figures)


@pytest.mark.parametrize("name", STUDIES_OF)
def test_a_chapter_runs_on_a_table_for_regression(name, run_here, campaign):
    table = {"dataset": f"{campaign}/table.csv", "target": "size"}
    train(jobs_of(name, **table))
    assert run_here(name, **table, scale="smoke", seeds=1)[1]


@pytest.mark.parametrize("name", STUDIES_OF)
def test_a_chapter_with_no_runs_draws_nothing(name, run_here, monkeypatch):
    monkeypatch.setenv("DLM_TRAIN", "0")
    assert not run_here(name, dataset="digits", scale="matched")[1]


@pytest.mark.parametrize(
    ("name", "parameters", "name_in_it", "expected"),
    [
        ("index", {"scale": "paper"}, "shown", lambda shown: {each.base.scale for each in shown} == {"paper"}),
        ("scoreboard", {"scales": "smoke,paper"}, "board", lambda board: list(board.judged) == ["smoke", "paper"]),
        ("applications", {"seeds": "1,"}, "found", lambda found: found["Q15"].parts[0].seeds == [1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_page_that_only_reads_follows_its_parameters(name, parameters, name_in_it, expected, run_here, campaign):
    assert expected(run_here(name, **parameters)[0][name_in_it])


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("advice", {"scale": "smoke"}, "smoke"),
        ("setup", {"scale": "smoke"}, "60 training and 30 test examples"),
        ("objectives", {"sigma": "7e-1", "repeats": 123}, "123"),
        ("theory", {"examples": 57, "seed": 1}, "57"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_chapter_shows_the_parameters_that_it_was_given(name, parameters, words, campaign):
    text, committed = run(name, **parameters)[0], shown(nbformat.read(ROOT / "book" / f"{name}.ipynb", 4))[0]
    assert text.count(words) > committed.count(words)


def repeat_commands(name):
    """The parameters of each command under "Repeat it"."""
    text = shown(nbformat.read(ROOT / "book" / f"{name}.ipynb", 4))[0]
    lines = re.findall(rf"^papermill book/{name}\.ipynb (.*)", text, re.MULTILINE)
    return [dict(zip(words[1::3], words[2::3], strict=True)) for words in map(shlex.split, lines)]


@pytest.fixture
def training_here(campaign, monkeypatch):
    monkeypatch.setattr(scheduler, "ensure", lambda jobs, *_: train(jobs))


@pytest.mark.parametrize("name", [path.stem for path in CHAPTERS if "chapter.repeat(" in path.read_text()])
def test_every_command_that_a_chapter_offers_works(name, run_here, training_here):
    table = pd.DataFrame(np.random.RandomState(0).poisson(2, (60, 30))).add_prefix("word ")
    table.assign(section=["a", "b"] * 30).to_csv("counts.csv", index=False)
    table.assign(price=np.linspace(0, 1, 60)).to_csv("houses.csv", index=False)
    assert (commands := repeat_commands(name))
    for parameters in commands:
        if parameters.get("dataset", "reuters" if name == "topics" else "") in (*UCI_TABLES, "reuters"):
            continue  # these need a download
        names, figures = run_here(name, **parameters | {"scale": "smoke", "seeds": "1," if name == "when" else 1})
        assert figures and names["chapter"].results.seeds(*names["chapter"].variants)


@pytest.mark.parametrize("name", [*STUDIES_OF, "annealing", "choices", "own_objective"])
def test_a_chapter_takes_every_documented_parameter(name, run_here, training_here):
    chosen = {"dataset": "digits", "network": "mlp", "scale": "smoke", "seeds": "0,", "epochs": 3, "retrain": "false"}
    chosen |= {"target": None, "task": None, "workers": 1, "budget": "1h", "device": "cpu"}
    table = (ROOT / "book/manual/running.md").read_text().partition("| Parameter |")[2].partition("\n\n")[0]
    assert chosen.keys() == set(re.findall(r"`(\w+)`", " ".join(row.split("|")[1] for row in table.splitlines()[2:])))
    names, figures = run_here(name, **chosen)
    assert figures and names["chapter"].results.records(ELBO)[0].curves["epoch"][-1] == 3
    assert names["chapter"].verdicts() and not names["chapter"].other_scales()


def test_going_further_with_an_own_objective_runs_as_written(run_here, training_here, capsys):
    names = run_here("own_objective", scale="smoke", seeds=1, epochs=2)[0]
    cells = nbformat.read(ROOT / "book/own_objective.ipynb", 4).cells
    blocks = re.findall(r"```python\n(.*?)```", "".join(cell.source for cell in cells), re.DOTALL)
    exec("\n".join(blocks), names)
    assert "Last layer &" in capsys.readouterr().out and Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert {"Mine", "Diverse", "Mine, 0.5: validation loss"} < set(names["results"].table()["variant"])


def test_importing_our_plots_leaves_a_users_own_figures_alone():
    script = "import matplotlib as m; before = dict(m.rcParams); from dlm.report import Picture; Picture('').png(); "
    subprocess.run([sys.executable, "-c", script + "assert dict(m.rcParams) == before"], check=True)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("when", {"dataset": "table.csv", "target": "size"}),
        ("topics", {"dataset": "counts.csv", "target": "class"}),
        ("completion", {}),
        ("rank1", {"dataset": "digits"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_chapter_on_a_sweep_trains_its_studys_fits_and_draws_them(name, parameters, run_here):
    Path("table.csv").write_text(CLEAN)
    counts = pd.DataFrame(np.random.RandomState(0).poisson(2, (60, 30))).add_prefix("word ")
    counts.assign(**{"class": ["a", "b"] * 30}).to_csv("counts.csv", index=False)
    names, figures = run_here(name, scale="smoke", seeds="1,", **parameters)
    made = {record.key for record in Store(published=None).everything()}
    assert made == {job.key for job in STUDIES[name].jobs("smoke", [1], **parameters)}
    assert figures and not names["chapter"].published


@pytest.mark.parametrize("name", ["annealing", "choices"])
def test_a_chapter_on_the_later_questions_makes_its_studys_runs_and_draws_them(name, run_here):
    planned = [
        job
        for each in STUDIES
        if each in (name, f"{name}_calibrated")
        for job in STUDIES[each].jobs("smoke", [0], dataset="digits")
    ]
    train(planned)
    names, figures = run_here(name, dataset="digits", scale="smoke", seeds=1)
    assert set(with_inputs(variant.job(names["chapter"].base) for variant in names["chapter"].variants)) == set(planned)
    assert len(figures) == 1
    assert_legends_match_curves(figures)


def test_an_own_objective_on_an_image_set_trains_its_own_runs_alone(run_here, monkeypatch):
    asked = []
    monkeypatch.setattr(scheduler, "ensure", lambda jobs, store, *_: asked.extend(missing(jobs, store)))
    run_here("own_objective", dataset="cifar10")
    assert [(job.objective.partition("@")[0], job.seed) for job in asked] == [("my_loss", seed) for seed in range(3)]


def test_the_checkpoints_chapter_takes_ours_and_the_authors_files(campaign):
    store, ours = Store(), Run("cifar10", scale="smoke")
    torch.save(PreparedRun(ours).posterior(ours).state_dict(), "theirs.pt")
    text, figures = run("checkpoints", first=str(store.posterior(ours)), second="theirs.pt")
    assert f"The test loss is {store.find(ours).curves['test_nll'][-1]:.3f}" in text and figures == 1


def test_new_records_change_the_prose_the_verdict_and_the_figure(store):
    pictures = []
    for sign, words in (1, ["0.110 nats above", ">supported<"]), (-1, ["0.110 nats below", ">contradicted<"]):
        for seed in range(3):
            make_up(store, ELBO, Run(seed=seed), start=2.0, test_nll=0.3, elbo_loss=1)
            make_up(store, DLM, Run(seed=seed), test_nll=0.3 + sign * (0.1 + seed / 100))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DLM_TRAIN", "0")
            notebook = papermill.execute_notebook(ROOT / "book/obs1.ipynb", None, {"dataset": "digits"})
        assert all(word in shown(notebook)[0] for word in words)
        outputs = (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
        pictures.append(next(data["image/png"] for data in outputs if "image/png" in data))
    assert pictures[0] != pictures[1]


@pytest.mark.parametrize("label", ["DLM", "Another label"])
def test_a_verdict_rests_on_the_runs_that_an_edited_page_defines(label, run_here, store, monkeypatch):
    monkeypatch.setenv("DLM_TRAIN", "0")
    for seed in range(3):
        make_up(store, ELBO, Run(seed=seed), start=2.0, test_nll=0.3, elbo_loss=1)
        for variant, gap in (DLM, 0.1), (DLM.but("edited", samples=20), 0.2):
            make_up(store, variant, Run(seed=seed), test_nll=0.3 + gap + seed / 100)
    edit = 'Variant("DLM", objective="dlm")', f'Variant("{label}", objective="dlm", samples=20)'
    card = run_here("obs1", edit, dataset="digits")[0]["chapter"].verdicts().data
    assert "+0.110" not in card and ("+0.210" in card) == (label == "DLM")


def test_only_local_records_that_a_page_reads_remove_its_findings(run_here, store, monkeypatch):
    monkeypatch.setenv("DLM_TRAIN", "0")
    base = Run("cifar10", scale="matched")
    copy = Store().find(base).data.fingerprint
    make_up(store, DLM.but("unrelated", lr=0.5), base, fingerprint=copy)
    assert run_here("obs2")[0]["chapter"].published
    store.write(job := DLM.job(base), replace(Store().find(job), test_nll=9))
    assert not run_here("obs2")[0]["chapter"].published


def test_a_spent_budget_is_reported(run_here, capsys):
    run_here("obs1", dataset="digits", scale="smoke", budget="0.001s")
    assert "The budget is spent, and 2 jobs are left" in capsys.readouterr().err


def test_calls_that_differ_only_in_bulk_or_in_unusual_letters_get_outputs_of_their_own():
    Path("a.yaml").write_text("seeds: 1")
    Path("b.yaml").write_text("seeds: 2")
    calls = ["", "-y seeds:1", "-y seeds:2", "-f a.yaml", "-f b.yaml", "-p dataset 鸟.csv", "-p dataset 鱼.csv"]
    names = {papermill_hook.output_name("obs2", *papermill_hook.split(call.split())[1:]) for call in calls}
    assert len(names) == len(calls) and "obs2" in names


def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([PAPERMILL, *arguments], stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # the last writer has closed the terminal
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    return process.wait(), screen.decode()


def test_the_command_works_as_typed_in_a_terminal_and_shows_progress():
    write_image_set("svhn")
    before = (chapter := ROOT / "book/obs2.ipynb").read_bytes()
    options = "-p dataset svhn -p network preresnet20 -p scale smoke -p retrain true"
    status, screen = in_a_terminal(chapter, *options.split())
    assert status == 0 and "/2 jobs" in screen and chapter.read_bytes() == before
    (output,) = Path("runs").glob("obs2-dataset-svhn-*.ipynb")
    assert f"dlm page {output.absolute()}" in screen.splitlines()[-1]
    assert "PreResNet20 on SVHN" in shown(nbformat.read(output, 4))[0]
    assert len(list(Path("runs/retrained").glob("*/*.json"))) == 2


def test_a_misspelt_parameter_fails_in_one_line_and_piped_input_does_not_overwrite_the_chapter():
    Path("copy.ipynb").write_bytes(before := (ROOT / "book/obs2.ipynb").read_bytes())
    done = subprocess.run([PAPERMILL, "copy.ipynb", "-p", "datset", "svhn"], input="", capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr and Path("copy.ipynb").read_bytes() == before
    assert done.stderr.splitlines()[-1].startswith("dlm: unknown parameter 'datset': choose from dataset, network")


def test_other_notebooks_are_left_to_papermill():
    nbformat.write(nbformat.v4.new_notebook(), "other.ipynb")
    status, screen = in_a_terminal("other.ipynb")
    assert status == 2 and "OUTPUT_PATH" in screen


def test_a_chapter_on_a_users_regression_table_with_a_hostile_name():
    Path(f"{HOSTILE}.csv").write_text(CLEAN)
    text, figures = run("obs1", dataset=f"{HOSTILE}.csv", target="size", scale="smoke")
    assert figures and "RMSE" in text and "as regression" in text
    assert "<img" not in MarkdownIt("commonmark").render(text)
