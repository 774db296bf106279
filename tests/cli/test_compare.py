"""``dlm compare`` and ``dlm predict``, with short fits done in this process."""

import io
import json
import math
import os
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dlm
from dlm.comparison import page as comparison
from dlm.comparison.saved_model import trial_store
from dlm.comparison.trial import RECIPE
from dlm.datasets import loading
from dlm.datasets.identity import Choices
from dlm.engine import atomic
from dlm.jobs.launch import local
from dlm.support.errors import InputError
from tests.datasets.test_tables import FAULTS
from tests.helpers import ROOT, image_arrays

QUICK = "--splits 1 --etas 0.1 --objectives elbo --steps 60 --output out"
NETWORK = """
from torch import nn

def build(outputs, features):
    return nn.Sequential(nn.Linear(features, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, outputs))

def halved(log_lik):
    return -log_lik.mean() / 2
"""


class InThisProcess:
    pause = 0

    def __init__(self, machine, count):
        self.machine, self.offer, self.outcomes = machine, local.Workers(machine, count).offer, {}

    def has_room(self, job, store):
        return not self.outcomes

    def start(self, job, store, deadline):
        self.outcomes = {job: local.attempt(job, store, self.machine, deadline)}

    def ended(self):
        outcomes, self.outcomes = self.outcomes, {}
        return outcomes

    def stop(self):
        pass


@pytest.fixture(autouse=True)
def _quick(monkeypatch, request):
    monkeypatch.setattr("dlm.cli.commands.Workers", InThisProcess)
    monkeypatch.setattr("dlm.comparison.comparing.Workers", InThisProcess)
    monkeypatch.setattr("dlm.comparison.baselines.TREES", 30)
    monkeypatch.setattr("dlm.jobs.machine._commit", lambda: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own", raising=False)
    if "report" not in request.node.name:
        monkeypatch.setattr(comparison, "_figure", lambda *_: "")


def houses(rows=200, seed=0):
    """The price is linear in the inputs, with noise of standard deviation 1000."""
    random = np.random.RandomState(seed)
    table = pd.DataFrame({"area": random.uniform(40, 140, rows).round(1), "town": random.choice(["Ash", "Elm"], rows)})
    price = 500_000 + 100 * table["area"] + 5000 * (table["town"] == "Elm") + 1000 * random.randn(rows)
    return table.assign(price=price.round(2))


def answer(dlm_command, line):
    status, out, err = dlm_command(f"compare {line} --json")
    assert status == 0, err
    return json.loads(out)


def predictions(dlm_command, line):
    status, out, err = dlm_command(f"predict {line}")
    assert status == 0, err
    return pd.read_csv(io.StringIO(out), keep_default_na=False)


def refused(dlm_command, line):
    status, _, err = dlm_command(line)
    assert status == 2 and err.splitlines()[-1].startswith("dlm: ")
    return err


def test_a_dry_run_says_what_it_read_and_writes_nothing(dlm_command):
    houses().assign(note=1.5, sold=["yes", "no"] * 100).to_csv("houses.csv", index=False)
    before = set(Path().iterdir())
    found = answer(dlm_command, "houses.csv --target sold --drop note,price --dry-run")
    assert (found["rows"], found["task"], found["classes"]) == (200, "classification", ["no", "yes"])
    assert found["columns"] == {"area": "number", "town": "category", "price": "dropped", "note": "dropped"}
    assert set(Path().iterdir()) == before


def test_regression_is_scored_and_predicted_in_the_users_units(dlm_command):
    houses().to_csv("houses.csv", index=False)
    scores = answer(dlm_command, f"houses.csv --target price {QUICK} --save elbo")["scores"]
    assert list(scores) == ["elbo", "linear", "plain network", "gradient boosting"]
    for score in scores.values():
        assert score["nll"] == pytest.approx(math.log(1000 * math.sqrt(2 * math.pi * math.e)), abs=0.3)

    new = houses(500, seed=1)
    Path("houses.csv").unlink()
    shutil.rmtree("runs")
    new[["town", "price", "area"]].assign(extra="x").to_csv("new.csv", index=False)
    found = predictions(dlm_command, "out new.csv")
    assert list(found) == ["prediction", "std", "low", "high", "epistemic", "aleatoric", "unusual"]
    assert (found["prediction"] - new["price"]).pow(2).mean() ** 0.5 < 1300
    assert 0.8 < new["price"].between(found["low"], found["high"]).mean() < 0.98
    np.testing.assert_allclose(found["std"] ** 2, found["epistemic"] + found["aleatoric"], rtol=1e-4)

    Path("odd.csv").write_text(f"town,area\nOak,90\nElm,\nAsh,1e9\n{new['town'][0]},{new['area'][0]}\n")
    odd = predictions(dlm_command, "out odd.csv")
    assert list(odd.pop("unusual")) == ["unseen: town", "blank: area", "far out: area", ""]
    assert set(found.pop("unusual")) == {""} and not dlm_command("predict out new.csv")[2]
    assert np.isfinite(odd.to_numpy()).all() and odd["epistemic"].idxmax() == 2
    np.testing.assert_allclose(odd.iloc[3], found.iloc[0], rtol=1e-4)


def test_test_rows_change_nothing_but_the_test_scores(dlm_command):
    table = houses()
    table["area"] += np.arange(200) / 10_000  # no row is another's copy
    table.to_csv("first.csv", index=False)
    rows = loading.examples("first.csv", Choices(target="price")).divide(0, 5)
    table.loc[rows.test, ["area", "price"]] *= 3
    table.to_csv("second.csv", index=False)
    for name in "first", "second":
        answer(dlm_command, f"{name}.csv --target price {QUICK} --steps 20")
    fits = [fit for record in trial_store().everything() if record.data.test for fit in record.values.values()]
    assert len(fits) == len({fit["test_nll"] for fit in fits}) == 8
    assert len({(fit["validation_nll"], fit["interval_level"], *fit["losses"]) for fit in fits}) == 4


def test_a_comparison_resumes_and_follows_its_data(dlm_command, monkeypatch):
    houses().to_csv("houses.csv", index=False)
    line = f"houses.csv --target price {QUICK} --steps 10"
    first = answer(dlm_command, line)
    made = {path: path.stat().st_mtime_ns for path in Path("runs/compare").glob("*.json")}
    assert list(answer(dlm_command, f"{line} --objectives elbo,dlm")["scores"])[:2] == ["elbo", "dlm"]
    assert made == {path: path.stat().st_mtime_ns for path in made}
    monkeypatch.setenv("DLM_TRAIN", "0")
    assert answer(dlm_command, line) == first
    assert dlm_command(f"compare {line} --drop town")[0] == 1
    houses(seed=1).to_csv("houses.csv", index=False)
    assert dlm_command(f"compare {line}")[0] == 1


def test_users_text_stays_text_in_the_report_and_the_predictions(dlm_command):
    table, labels = houses(), ["=1+1", "<script>$\\x$", "-1"]
    table["<b>kind"] = pd.qcut(table.pop("price"), 3, labels=labels)
    table.rename(columns={"town": "<i>town"}).to_csv("a<u>.csv", index=False)
    answer(dlm_command, f"a<u>.csv --target <b>kind {QUICK}")
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<b>", "<i>", "<u>", "http"))
    assert page.count('src="data:image/png') == page.count("src=") == 3

    found = predictions(dlm_command, "out a<u>.csv")
    chances = found[[f"p_{name}" for name in labels]]
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(
        -(chances * np.log(chances)).sum(axis=1), found["epistemic"] + found["aleatoric"], atol=1e-5
    )
    assert set(found["prediction"]) == {"'=1+1", "<script>$\\x$", "-1"}
    assert (found["prediction"].str.lstrip("'") == table["<b>kind"].astype(str)).mean() > 0.7


def test_images_come_from_folders_or_arrays(dlm_command):
    arrays = image_arrays(classes=2)
    images = arrays["x_train"] + 100 * arrays["y_train"][:, None, None, None].astype(np.uint8)
    for index, (image, label) in enumerate(zip(images, arrays["y_train"])):
        folder = Path("photos", ["dark", "light"][label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index:02}.png")
    assert answer(dlm_command, f"photos {QUICK} --network mlp --steps 20")["classes"] == ["dark", "light"]
    found = predictions(dlm_command, "out photos")
    assert list(found["prediction"]) == [file.partition("/")[0] for file in found["file"]]
    np.savez("new.npz", images[:4])
    assert list(predictions(dlm_command, "out new.npz")["prediction"]) == ["dark", "light"] * 2


def test_arrays_of_rows_are_read_and_new_ones_are_checked(dlm_command):
    x = np.random.RandomState(0).randn(100, 3)
    y = np.where(x[:, 0] > 0, 7, 3)
    np.savez("rows.npz", x_train=x[:70], y_train=y[:70], x_test=x[70:], y_test=y[70:])
    assert answer(dlm_command, f"rows.npz {QUICK} --steps 30")["rows"] == 100
    assert (predictions(dlm_command, "out rows.npz")["prediction"] == y[70:]).mean() > 0.85
    np.savez("narrow.npz", x=x[:, :2])
    assert "3 numbers" in refused(dlm_command, "predict out narrow.npz")
    assert ".npz" in refused(dlm_command, "predict out data")


def test_a_users_own_code_trains_but_a_models_files_cannot_call_for_it(dlm_command):
    houses().to_csv("houses.csv", index=False)
    Path("own.py").write_text(NETWORK)
    line = f"houses.csv --target price {QUICK} --steps 10 --network own:build --save elbo"
    scores = answer(dlm_command, f"{line} --objectives elbo,own:halved")["scores"]
    assert scores["own:halved"]["nll"] != scores["elbo"]["nll"]
    assert "own:missing" in refused(dlm_command, f"compare {line} --objectives own:missing")
    here = predictions(dlm_command, "out houses.csv")

    shutil.rmtree("runs")
    del sys.modules["own"]
    assert "--network own:build" in refused(dlm_command, "predict out houses.csv") and "own" not in sys.modules
    assert predictions(dlm_command, "out houses.csv --network own:build").equals(here)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_each_format_predicts_as_it_did(version, dlm_command):
    sample = ROOT / f"tests/formats/{version}/comparison"
    found = predictions(dlm_command, f"{sample} {sample / 'new.csv'}")
    expected = pd.read_csv(sample / "predictions.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(found[list(expected)], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("version", "old", "new"),
    [(2, '"eta": 0.1', '"eta": 0.2'), (2, '"dlm_model": 2', '"dlm_model": 1'), (1, '"ash",', ""), (1, '"smoke"', "3")],
)
def test_an_altered_model_is_refused(version, old, new, dlm_command):
    shutil.copytree(ROOT / f"tests/formats/{version}/comparison", "out")
    Path("out/model.json").write_text(Path("out/model.json").read_text().replace(old, new))
    assert "model.json is damaged" in refused(dlm_command, "predict out out/new.csv")


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("interval level", lambda model, steps: model.update(interval_level=1.5)),
        ("standard deviations", lambda model, steps: steps.update(target_std=-1.0)),
        ("standard deviations", lambda model, steps: steps.update(std=[0.0, *steps["std"][1:]])),
        ("means", lambda model, steps: steps.update(target_mean=float("nan"))),
        ("lacks", lambda model, steps: steps["encoder"]["medians"].clear()),
        ("image size", lambda model, steps: steps.update(pixels=5)),
        ("decimal", lambda model, steps: [form.update(decimal=";") for _, form in steps["encoder"]["formats"]]),
    ],
)
def test_a_model_without_a_digest_is_refused_if_its_values_are_impossible(part, damage):
    shutil.copytree(ROOT / "tests/formats/1/comparison", "out")
    model = json.loads(Path("out/model.json").read_text())
    damage(model, model["preprocessing"])
    Path("out/model.json").write_text(json.dumps(model))
    with pytest.raises(ValueError, match=f"model.json is damaged .*{part}"):
        dlm.load("out")


def test_a_full_disk_leaves_the_earlier_model_whole(monkeypatch):
    shutil.copytree(ROOT / "tests/formats/1/comparison", "out")
    before, write = {path: path.read_bytes() for path in Path("out").iterdir()}, atomic.write_bytes

    def until_full(path, content):
        if path.suffix == ".safetensors":
            raise OSError(28, "No space left on device")
        write(path, content)

    monkeypatch.setattr(atomic, "write_bytes", until_full)
    with pytest.raises(OSError):
        dlm.load(ROOT / "tests/formats/2/comparison").save("out")
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("save", ["linear", "plain", "halved"])
def test_a_dataframe_is_compared_and_a_row_is_predicted_alike_in_any_company(save, dlm_command):
    def halved(log_lik):
        return -log_lik.mean() / 2

    result = dlm.compare(houses(), target="price", objectives=[halved], etas=[0.1], splits=1, steps=60, save=save)
    assert result.saved.startswith(save) and "<iframe" in result._repr_html_() and not list(Path().glob("*comparison"))
    result.model.save("out")
    new = houses(30, seed=1).set_axis([f"=h{i}" for i in range(30)])
    new.loc["=h3", "area"] = None
    found = dlm.load("out").predict(new)
    assert found.index.equals(new.index) and (found["prediction"] - new["price"]).abs().median() < 1500
    for rows in [3], [29, 0, 7], np.random.RandomState(0).permutation(30):
        pd.testing.assert_frame_equal(result.model.predict(new.iloc[rows]), found.iloc[rows], rtol=1e-4)
    new.to_csv("new.csv", index_label="house")
    printed = predictions(dlm_command, "out new.csv --id house")
    assert list(printed.pop("house")) == [f"'{name}" for name in new.index]
    pd.testing.assert_frame_equal(printed, found.reset_index(drop=True), rtol=1e-4, check_dtype=False)
    with pytest.raises(InputError, match="no column 'flat'"):
        result.model.predict(new, id="flat")


@pytest.mark.parametrize("kind", [int, bool])
def test_a_dataframes_own_types_go_in_and_come_out(kind):
    table = houses().astype({"town": "category"})
    table["dear"] = (table.pop("price") > 511_500).astype(kind)
    table[0] = pd.array([1, None, 3, 4] * 50, "Int64")
    table["lift"] = [True, None, False, False, True] * 40
    table["sold"] = pd.date_range("2024-01-01", periods=200, tz="Europe/Paris")
    table["rare"] = pd.arrays.SparseArray(np.arange(200) % 9 // 8 * 2.5, fill_value=0)
    table["wait"] = pd.to_timedelta(np.arange(200) % 7, "D")
    result = dlm.compare(table, "dear", objectives="elbo", etas=1, splits=1, steps=10, time="sold", save="linear")
    assert list(result.columns.values()) == ["number", "category", "number", "category", "date", "number", "number"]
    found = result.model.predict(table)
    assert (found["prediction"] == table["dear"]).mean() > 0.8 and found["unusual"][1] == "blank: 0, lift"


def test_the_linear_model_is_saved_where_it_is_best(dlm_command):
    assert answer(dlm_command, f"{FAULTS / 'linear.csv'} --target y {QUICK}")["saved"] == "linear"
    errors = (
        predictions(dlm_command, f"out {FAULTS / 'linear.csv'}")["prediction"] - pd.read_csv(FAULTS / "linear.csv")["y"]
    )
    assert errors.std() < 0.4


def test_a_column_that_gives_the_target_away_stops_until_it_is_dropped_or_kept(dlm_command):
    line = f"{FAULTS / 'leak.csv'} --target risk --dry-run"
    assert "--drop 'status'" in refused(dlm_command, f"compare {line}")
    assert "--group 'donor'" in refused(dlm_command, f"compare {FAULTS / 'donors.csv'} --target y")
    roles = [answer(dlm_command, f"{line} --{flag} status")["columns"]["status"] for flag in ("drop", "keep")]
    assert roles == ["dropped", "category"]


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("four-rows-a-patient.csv --target y", 0.7),
        ("donors.csv --target y --drop donor", 0.9),
        ("own-test-part.npz", 0.15),
    ],
)
def test_scores_do_not_come_from_a_leak(name, most, dlm_command):
    scores = answer(dlm_command, f"{FAULTS / name} {QUICK} --steps 150")["scores"]
    assert max(score["accuracy"] for score in scores.values()) < most


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_damaged_model_is_named(name, dlm_command):
    shutil.copytree(ROOT / "tests/formats/1/comparison", "out")
    Path("out", name).write_bytes(Path("out", name).read_bytes()[:-20])
    assert name in refused(dlm_command, "predict out out/new.csv")


def test_nothing_of_the_users_is_overwritten(dlm_command):
    houses().to_csv("houses.csv", index=False)
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    refused(dlm_command, f"compare houses.csv --target price {QUICK}")
    line = f"predict {ROOT}/tests/formats/1/comparison houses.csv --output"
    for taken in "houses.csv", "out/report.html":
        refused(dlm_command, f"{line} {taken}")
    assert Path("out/report.html").read_text() == "mine" and pd.read_csv("houses.csv").equals(houses())
    assert [dlm_command(f"{line} found.csv")[0] for _ in range(2)] == [0, 0] and len(pd.read_csv("found.csv")) == 200


def test_counts_under_misleading_names_are_learnt_from(dlm_command):
    assert answer(dlm_command, f"{FAULTS / 'named-counts.csv'} --target y {QUICK}")["scores"]["linear"]["rmse"] < 1.5


PREDICT = f"predict {ROOT}/tests/formats/2/comparison {ROOT}/tests/formats/2/comparison/new.csv"


@pytest.mark.parametrize("place", range(7))
@pytest.mark.parametrize("name", ["checked", "p_value", ""])
def test_a_column_added_to_the_predictions_is_not_overwritten(place, name, dlm_command):
    table = predictions(dlm_command, PREDICT.removeprefix("predict "))
    table.insert(place, name, "mine")
    table.to_csv("found.csv", index=False)
    assert (
        "would be lost" in refused(dlm_command, f"{PREDICT} -o found.csv") and "mine" in Path("found.csv").read_text()
    )


def test_predictions_go_through_links_and_pipes_and_a_private_file_stays_private(dlm_command):
    expected = dlm_command(PREDICT)[1]
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert [dlm_command(f"{PREDICT} -o {name}")[0] for name in ("link.csv", "pipe")] == [0, 0]
        assert pipe.read() == expected == Path("private.csv").read_text()
    assert Path("link.csv").is_symlink() and Path("private.csv").stat().st_mode & 0o777 == 0o600
    assert "is a folder" in refused(dlm_command, f"{PREDICT} -o .")


@pytest.mark.parametrize("name", ["unusual", "prediction"])
def test_an_id_may_have_the_name_of_an_output_column(name, dlm_command):
    Path("new.csv").write_text(f"{name},town,area\nfirst,Ash,50\n")
    line = f"predict {ROOT}/tests/formats/1/comparison new.csv --id {name} -o found.csv"
    assert [dlm_command(line)[0] for _ in range(2)] == [0, 0]
    assert pd.read_csv("found.csv")[f"input_{name}"].tolist() == ["first"]


def test_different_data_gets_different_default_folders(dlm_command):
    Path("other").mkdir()
    files = ["birds.2023.csv", "birds.2024.csv", "other/birds.2024.csv", "鸟.csv", "鱼.csv", "birds.2023.csv"]
    folders = []
    for seed, file in enumerate(files):
        houses(40, seed).to_csv(file, index=False)
        folders.append(
            answer(dlm_command, f"{file} --target price {QUICK.partition(' --steps')[0]} --steps 1")["output"]
        )
    assert len(set(folders)) == 5 and folders[0] == folders[-1] == "birds-2023-price-comparison"


def test_many_new_rows_are_encoded_a_chunk_at_a_time(monkeypatch):
    table = pd.DataFrame(np.random.RandomState(0).randint(200, size=(8000, 3))).map("v{}".format)
    table["y"] = np.arange(8000) % 2
    model = dlm.compare(table[:2000], "y", objectives="elbo", etas=1, splits=1, steps=1, save="linear").model
    monkeypatch.setattr("dlm.comparison.scoring.PIECE", 200)
    tracemalloc.start()
    found = model.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 600 * 8 / 4
    pd.testing.assert_frame_equal(found[7990:], model.predict(table[7990:]), rtol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "--splits 0",
        "--splits 30",
        "--etas ,",
        "--etas -1",
        "--objectives linear",
        "--objectives no:such",
        "--steps x",
        "--save boosting",
        "--group town",
        "--time town",
        "--keep none",
        "--test data",
    ],
)
def test_bad_options_are_refused_before_any_work(flags, dlm_command):
    houses(40).to_csv("houses.csv", index=False)
    refused(dlm_command, f"compare houses.csv --target price {flags}")
    assert not Path("runs").exists()


def test_the_manuals_python_example():
    shutil.copy(FAULTS / "loans.csv", "loans.csv")
    code = (ROOT / "book/manual/compare.md").read_text().split("```python")[1].partition("```")[0]
    exec(code.replace("steps=200", "steps=10"), found := {})
    assert found["predictions"].index.equals(found["loans"].index) and found["result"].winner


def test_the_stored_benchmark_is_of_this_recipe():
    results = json.loads((ROOT / "book/results/tables.json").read_bytes())
    assert {result["recipe"] for result in results.values()} == {RECIPE}


def test_a_model_predicts_only_with_the_network_that_it_was_trained_with(monkeypatch):
    source = "from torch import nn\nbuild = lambda n, features: nn.Sequential(nn.Linear(features, 4), nn.{}(), nn.Linear(4, n))"  # noqa: E501
    table, options = houses(60), {"objectives": "elbo", "etas": 1, "splits": 1, "steps": 5, "save": "elbo"}
    monkeypatch.setattr("dlm.comparison.comparing.Workers", local.Workers)  # which import the module afresh
    monkeypatch.delitem(sys.modules, "edited_net", raising=False)
    Path("edited_net.py").write_text(source.format("Tanh"))
    first = dlm.compare(table, "price", network="edited_net:build", **options).model
    before = first.predict(table)  # which imports the module, as a notebook would
    Path("edited_net.py").write_text(source.format("Softplus"))
    second = dlm.compare(table, "price", network="edited_net:build", **options).model
    with_the_old_module_loaded = second.predict(table)
    pd.testing.assert_frame_equal(first.predict(table), before)
    del sys.modules["edited_net"]
    pd.testing.assert_frame_equal(second.predict(table), with_the_old_module_loaded)
    with pytest.raises(InputError, match="no longer computes what it did"):
        first.predict(table)


def test_an_objective_with_further_inputs_is_trained_again_once_a_file_that_it_opens_changes():
    def loss(log_lik, outputs, targets, progress):
        assert outputs.shape[:2] == (5, len(targets)) and 0 <= progress <= 1
        return -log_lik.mean() + float(Path("weight").read_text()) * outputs.square().mean()

    scores = []
    for weight in "0", "9":
        Path("weight").write_text(weight)
        scores.append(dlm.compare(houses(60), "price", objectives=["elbo", loss], etas=1, splits=1, steps=20).scores)
    own = next(name for name in scores[0] if name.startswith("loss"))
    assert scores[0][own] == pytest.approx(scores[0]["elbo"], rel=1e-4) and scores[1][own] != scores[0][own]
