"""A table gives the same values however it was saved, and every problem is named with its place."""

import gzip
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dlm.datasets import loading
from dlm.datasets.encoding import Encoder
from dlm.datasets.identity import Choices
from dlm.jobs.run import Run
from dlm.support.errors import InputError
from tests.datasets.test_user_data import CLEAN, ROWS

MISREAD = Path(__file__).parent / "misread"
FAULTS = Path(__file__).parent / "faults"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": re.sub(r",(\d)(\d{3}),", r',"\1,\2",', CLEAN),
    "thousands with points": re.sub(r";(\d)(\d{3});", r";\1.\2;", CLEAN.replace(",", ";").replace(".", ",")),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "empty rows": "\n" + CLEAN.replace("yes\n", "yes\n\n,,,\n"),
    "a title": "Survey; label, by colour\nlabel,,,\n\n" + CLEAN,
    "letter case": CLEAN.replace("label", "Label").replace("red", "RED", 3).replace("yes", "Yes", 2),
    "accents in two encodings": CLEAN.replace("red", "re\u0301d", 3).replace("red", "r\u00e9d"),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "rows in another order": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("dark blue", '"dark blue"').replace(",", " \t  "),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "comments and Excel's hint": "sep=,\n# Exported: 2024-01-31\n" + CLEAN,
    "details above": "Year,2024\nSite,7\n" + CLEAN,
    "names for groups": "Numbers,,Words,\n" + CLEAN,
    "a row of units": CLEAN.replace("label\n", "label\ncm,USD,,\n"),
    "a repeated header": CLEAN.replace("\n0.0,", "\nsize,income,colour,label\n0.0,"),
    "a footnote": CLEAN + "\nSource: a survey\n",
    "a total and a mean": CLEAN + "Total,46095,,\nMean,1536.5,,\n",
    "a comment between rows": CLEAN.replace("\n0.0,", "\n# second day\n0.0,"),
    "NumPy's header": "# " + CLEAN.replace("dark blue", "blue").replace(",", " "),
    "a total on top": CLEAN.replace("label\n", "label\n18.75,46095,Total,no\n"),
    "subtotals": CLEAN.replace("\n-2.25,", "\n-8.25,3111,red total,no\n-2.25,"),
    "R's row names": re.sub(r"\n(?=(.+?),)", r'\n"case \1",', CLEAN).replace(",", "\t"),
    "rows with no target": CLEAN + "1,2,red,\n3,4,red,NA\n",
}


def write(text, name="t.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def read_table(path, target, **choices):
    return loading.examples(str(path), Choices(target=target, **choices))


def subset(text, target="label", **options):
    return Run(str(write(text)), target=target, **options).subset()


def with_column(name, cells):
    """A table of these cells, repeated to 30 rows, beside a plain input and a target that neither tells."""
    frame = pd.DataFrame({name: np.resize(cells, 30), "other": np.arange(30) / 7, "label": np.arange(30) // 7 % 2})
    return read_table(write(frame.to_csv(index=False)), "label")


def test_a_table_is_read_to_the_right_values():
    found = subset(CLEAN)
    rows = {(*x, y) for part in (found.train, found.test) for x, y in zip(part.x.tolist(), part.y)}
    assert rows == {(float(a), float(b), c != "red", c == "red", d == "yes") for a, b, c, d in ROWS}
    assert (len(found.train), len(found.test), found.classes, found.notes) == (24, 6, 2, ())


@pytest.mark.parametrize("way", SAVED)
def test_a_table_however_saved(way):
    assert subset(SAVED[way]).describe() == subset(CLEAN).describe()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_encoding_that_excel_writes(encoding):
    Path("t.txt").write_bytes(CLEAN.replace("yes", "Œuvre à 5 €").replace(",", "\t").encode(encoding))
    assert read_table(Path("t.txt"), "label").classes == ["no", "Œuvre à 5 €"]


def test_workbooks_parquet_and_gzip_read_as_the_text_does():
    frame = pd.read_csv(write(CLEAN)).assign(day=pd.date_range("2024-01-01", periods=30))
    frame.loc[3, "size"] = None
    Path("t.csv.gz").write_bytes(gzip.compress(write(frame.to_csv(index=False)).read_bytes()))
    frame.to_parquet("t.parquet")
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Read me": range(200)}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1)
    names = "t.csv", "t.csv.gz", "t.parquet", "t.xlsx"
    assert len({Run(name, target="label").subset().describe().fingerprint for name in names}) == 1
    for name in names[1:]:
        with pytest.raises(InputError, match=f"{name} cannot be read"):
            read_table(write(CLEAN, name), "label")


@pytest.mark.parametrize("target", ["last", "4"])
@pytest.mark.parametrize("separator", [",", ";", "  "])
def test_with_no_header_columns_go_by_number(target, separator):
    text = CLEAN.partition("\n")[2].replace("dark blue", "blue").replace(",", separator)
    assert subset(text, target).describe() == subset(CLEAN).describe()


def test_a_first_row_is_told_from_a_header():
    body = CLEAN.partition("\n")[2]
    with pytest.raises(InputError, match="no column 'yes'"):
        subset(body, "yes")
    words = "".join(f"{colour},{label}\n" for _, _, colour, label in ROWS)
    assert [len(read_table(write(text), "last").targets) for text in (words, "colour,label\n" + words)] == [30, 30]
    numbers = "".join(f"{size},{income},{i % 3}\n" for i, (size, income, _, _) in enumerate(ROWS))
    for header in "0,1,2", "2019,2020,2021", "x1,x2,y", "400nm,450nm,y":
        assert read_table(write(f"{header}\n{numbers}"), "last").encoder.header == header.split(",")
    assert read_table(write(f"10,70,50\n{numbers}"), "50").encoder.header == ["10", "70", "50"]
    spectra = "400,450,500,kind\n" + "".join(f"{i % 5},{i % 7},{i % 4},{'ab'[i % 2]}\n" for i in range(30))
    assert read_table(write(spectra), "last").classes == ["a", "b"]


def test_tables_that_are_easy_to_misread():
    def read(name, target="risk"):
        return read_table(MISREAD / f"{name}.csv", target)

    assert read("accounting").inputs["fee"][:3].tolist() == [0, 58, 24]
    table = read("header-word-in-a-row", "default")
    assert (len(table.targets), table.roles) == (60, {"1": "dropped", "status": "category", "age": "number"})
    assert read("index-column").roles == {"Unnamed: 0": "dropped", "age": "number", "rate": "number"}
    table = read("totals-row", "amount")
    assert (len(table.targets), table.targets[-1]) == (60, 307)
    assert read("two-line-cell").inputs["note"][:3].tolist() == ["a b", "c", "a b"]
    assert read("region-NA").inputs["region"].value_counts(dropna=False).to_dict() == {"NA": 20, "EU": 20, "APAC": 20}
    assert read("region-NA", "region").classes == ["APAC", "EU", "NA"]
    assert read("windows-1252").inputs["city"][0] == "Zürich"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "($3.00)", "-$4", "$ -", "$7"], [1200.5, -3, -4, 0, 7]),
        (["1.200,50 €", "3,00 €", "- €"], [1200.5, 3, 0]),
        (["₹1,23,456", "₹950"], [123456, 950]),
        (["CHF 1'200.5", "CHF 3"], [1200.5, 3]),
        (["Rs. 1200", "Rs.35"], [1200, 35]),
        (["R$ 1.250", "R$ 30,50"], [1250, 30.5]),
        (["$3.840", "$4.074"], [3.84, 4.074]),
        (["1 days 02:00:00", "0 days 00:00:01.5", "26:00:00"], [93600, 1.5, 93600]),
        (["12.5%", "−3 %"], [12.5, -3]),
        (["72 kg", "80.5kg", "65 KG", "0"], [72, 80.5, 65, 0]),
        (["45 m²", "60 m2"], [45, 60]),
        (["SEK12.50", "SEK3"], [12.5, 3]),
        (["5.5 l/100km", "7 l/100 km"], [5.5, 7]),
        (["1 year", "3 years"], [1, 3]),
        (["20 °C", "-5 °C"], [20, -5]),
        (["1,250", "950"], [1250, 950]),
        (["1e-3", "+2", "5-", "１２"], [0.001, 2, -5, 12]),
        (["1.5", "-", "—", "NA", "?", "", "#DIV/0!", "None"], [1.5, *[np.nan] * 7]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_numbers_as_people_write_them(cells, values):
    np.testing.assert_array_equal(with_column("a", cells).inputs["a"][: len(cells)], values)


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-01-31", "1970-02-01 12:00"],
        ["1970-01-31T05:30:00+05:30", "1970-02-01T12:00:00Z"],
        ["31/01/1970", "01/02/1970 12:00"],
        ["1/31/1970", "2/1/1970 12:00 PM"],
        ["31.01.1970", "01.02.1970 12:00"],
        ["31 Jan 1970", "February 1, 1970 12:00"],
    ],
    ids=lambda cells: cells[0],
)
def test_dates_become_days(cells):
    table = with_column("a", cells)
    assert (table.roles["a"], table.inputs["a"][:2].tolist()) == ("date", [30, 31.5])


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("obs", range(1, 31), "number"),
        ("rank", np.random.RandomState(0).permutation(30), "number"),
        ("Reynolds number", range(500, 800, 10), "number"),
        ("model", [f"n{i}x{i}" for i in range(20)], "category"),
        ("stage", ["3", "3b", "4"], "category"),
        ("Unnamed: 0", range(0, 90, 3), "dropped"),
        ("", range(15), "dropped"),
        ("PassengerId", range(500, 800, 10), "dropped"),
        ("Order no.", range(500, 800, 10), "dropped"),
        ("name", [f"n{i}" for i in range(30)], "dropped"),
        ("remark", [""], "dropped"),
        ("store_id", [7, 12, 40], "category"),
        ("Zip code", [2134, 10001], "category"),
        ("miles_to_zip", [7, 12, 40], "number"),
        ("id checks", range(30), "number"),
        ("student", range(30), "number"),
        ("customer", range(15), "number"),
        ("animal", [f"kind {letter}" for letter in "abcdefghijkl"], "category"),
        ("class", ["1st", "2nd", "3rd"], "category"),
        ("doors", ["2", "3", "4", "5", "more"], "category"),
        ("quarter", ["Q1", "Q2"], "category"),
        ("ages", ["18-25", "26-35"], "category"),
        ("damage", ["total", "average", "none"], "category"),
        ("height", range(150, 180), "number"),
        ("day", range(1, 31), "number"),
        ("paid", range(0, 90, 3), "number"),
        ("doubling", 2 ** np.arange(30), "number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_columns_role(name, cells, role):
    table = with_column(name, cells)
    assert (table.roles[name or "1"], len(table.targets)) == (role, 30)
    assert any("dropped" in note for note in table.notes) == (role == "dropped")


def test_the_task_is_inferred_and_can_be_overruled():
    grades = "x,label\n" + "".join(f"{i},{i % 4 + 1}\n" for i in range(30))
    assert [subset(CLEAN, "size").classes, subset(CLEAN, "income").classes, subset(grades).classes] == [0, 0, 4]
    assert subset(grades, task="regression").classes == 0
    assert read_table(write(grades), "x").targets.tolist() == list(range(30))  # a target is never an ID
    assert read_table(write(grades), "label").classes == ["1", "2", "3", "4"]
    stages = CLEAN.replace(",no", ",3b").replace(",yes", ",3")
    assert read_table(write(stages), "label").classes == ["3", "3b"]


def test_a_column_that_gives_the_target_away_is_named():
    random = np.random.RandomState(0)
    y = random.randn(200)
    frame = pd.DataFrame({"noise": random.randn(200), "useful": y + random.randn(200) / 2, "twin": np.exp(y), "y": y})
    frame = frame.assign(sign=np.where(y > 0, "up", "down"), alive=y > 0).sort_values("y")
    path = write(frame.to_csv(index=False))

    def warned(target, drop=()):
        return read_table(path, target, drop=drop).giveaways

    assert (warned("y"), warned("sign"), warned("sign", ["TWIN", "4", "last"])) == (
        ["twin"],
        ["twin", "y", "alive"],
        [],
    )


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (CLEAN.replace("1037", "l037"), "label", "line 3, column 'income': 'l037' is not a plain number"),
        (CLEAN.replace("1037", "1e999"), "label", "line 3, column 'income': '1e999'"),
        (CLEAN.replace("1037", "1,037"), "label", "line 3: a row needs 4 values, not 5"),
        (CLEAN.replace("1037,", ""), "label", "line 3: a row needs 4 values, not 3"),
        (CLEAN.replace("1999,dark blue,", '1999,dark blue,"'), "label", "line 29: a quote is never closed"),
        ("n,a,label\n" + "".join(f"{i},1,5,x\n" for i in range(30)), "label", "a row needs 3 values, not 4"),
        (CLEAN.replace("size", "income"), "label", "two columns are named 'income'"),
        ("a;label\n" + "1,250;x\n7;y\n" * 9, "label", "lines 2, .* column 'a': '1,250' has a mark that may be"),
        ("a,label\n" + "01/02/2024,x\n03/04/2024,y\n" * 9, "label", "lines 2, .* column 'a'.*day or the month first"),
        ("a,label\n" + "".join(f"{i} {'kg' if i % 3 else 'g'},{i % 2}\n" for i in range(30)), "label", "the unit kg"),
        ("name,label\n" + "".join(f"n{i},{i % 2}\n" for i in range(30)), "label", "no column left.*'name' is dropped"),
        (CLEAN.replace("yes", "no"), "label", "every target is 'no'"),
        (CLEAN, "lable", "no column 'lable'. Choose one of size, income, colour, label"),
        (CLEAN, None, "needs a target column"),
        (CLEAN + "18.75,46095,,no\n", "label", "line 32 adds up the other rows"),
        (CLEAN + "All sizes,46095,,no\n", "label", "line 32, column 'size': 'All sizes'"),
        ("a,label\n" + "R$ 1.250,x\nR$ 30,y\n" * 9, "label", "lines 2, .* column 'a'.*has a mark that may be"),
        ("a,label\n" + "".join(f"{i / 7},{'12-'[i % 3]}\n" for i in range(30)), "label", "'-' may be a class.*--keep"),
        (CLEAN[:25], "label", "no rows below"),
        ("", "label", "is empty"),
    ],
    ids=range(20),
)
def test_a_bad_table_is_named_with_its_place(text, target, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        subset(text, target)


def test_every_problem_is_listed_at_once():
    text = CLEAN.replace("1037", "l037").replace("1074", "lots").replace("1111,", "").replace("4.25", "big")
    with pytest.raises(InputError, match="4 problems.*line 5:.*'lable'.*line 31, column 'size'.*lines 3, 4, column"):
        read_table(write(text), "lable")


def test_new_rows_are_encoded_as_the_training_rows_were():
    table = read_table(write(re.sub(r",(\d{4}),", r",$\1,", CLEAN)), "label")
    encoder = table.encoder.fit(table.inputs[:3])
    encoder = Encoder.from_description(json.loads(json.dumps(encoder.describe(), sort_keys=True)))

    def encoded(text):
        return encoder.transform(encoder.read(write(text, "new.csv")).values).tolist()

    new = "Colour;extra;income;SIZE\nRED;a;$5;1,5\ngreen;b;;2\n;;;\n\n;c;7;-\n"
    assert encoded(new) == [[1.5, 5, 0, 1], [2, 1037, 0, 0], [-2.75, 1037, 0, 0], [-2.75, 7, 0, 0]]
    assert encoded("1,2,red\n") == encoded("1,2,red,no\n") == encoded("size,income,colour\n1,2,red") == [[1, 2, 0, 1]]
    with pytest.raises(InputError, match="missing: colour.*line 2, column 'income': '€2'"):
        encoded("size,income\n1,€2\n")


def test_blanks_are_imputed_from_the_training_part_alone():
    found = subset("a,b,label\n" + "".join(f"{i**2 if i % 4 else ''},{i}.5,{i % 3}\n" for i in range(40)))
    blank = [part.x[:, 1] % 4 == 0.5 for part in (found.train, found.test)]
    median = np.median(found.train.x[~blank[0], 0])
    assert {*found.train.x[blank[0], 0], *found.test.x[blank[1], 0]} == {median}
    assert median != np.median([i**2 for i in range(40) if i % 4])


def test_the_row_cap_is_a_fair_sample_in_any_order_of_the_rows():
    rows = [f"{i % 4},{i % 3},{i // 12 % 2}\n" for i in range(6000)]
    found, backwards = (subset("a,b,label\n" + "".join(order), scale="smoke") for order in (rows, rows[::-1]))
    assert found.describe() == backwards.describe() and "5,700 of the 6,000" in found.notes[-1]
    for part in found.train, found.test, found.validation:
        patterns, counts = np.unique(part.x, axis=0, return_counts=True)
        assert len(patterns) == 12 and counts.max() < len(part) / 5 and 0.35 < part.y.mean() < 0.65


def test_memory_stays_near_the_encoded_inputs():
    codes = np.random.RandomState(0).randint(200, size=(4000, 5))
    write(pd.DataFrame(codes).map("v{}".format).add_prefix("c").assign(label=codes[:, 0] % 2).to_csv(index=False))
    tracemalloc.start()
    source = loading.read("t.csv", "label")
    loading.subset(source, train=None, test=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.train.x.shape[1] == 1000 and peak < 2.5 * 4000 * 1000 * 8


def test_notes_are_said_once_and_a_dry_run_reads_the_file(dlm_command):
    shutil.copy(MISREAD / "index-column.csv", "t.csv")
    status, _, err = dlm_command("run all --dataset t.csv --target risk --scale smoke --dry-run")
    assert (status, err.count("'Unnamed: 0' is dropped")) == (0, 1)
    write(CLEAN.replace("1037", "l037").replace("4.25", "big"))
    status, _, err = dlm_command("run obs1 --dataset t.csv --target label --dry-run")
    assert (status, err.count("\n")) == (2, 1) and "'l037'" in err and "'big'" in err


def test_a_record_of_a_misread_file_is_not_reused_and_still_opens(dlm_command, store):
    shutil.copy(MISREAD / "totals-row.csv", "t.csv")
    shutil.copytree(MISREAD / "records", store.folder)  # made by a reader that took the total for an example
    run = Run("t.csv", target="amount", scale="smoke")
    (old,) = store.everything()
    assert old.data.train + old.data.test == 61 and store.find(run) is None

    status, out, _ = dlm_command("train --dataset t.csv --target amount --scale smoke --json")
    new = json.loads(out)["data"]
    assert (status, new["train"] + new["test"]) == (0, 60) and old in store.everything()
