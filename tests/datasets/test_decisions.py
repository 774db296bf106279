"""No guess drops or merges data, new rows are read as training decided, and no split leaks."""

import datetime as dt
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from dlm.datasets import cells, loading
from dlm.datasets.examples import Examples
from dlm.datasets.preprocessing import Preprocessing
from dlm.support.errors import InputError
from tests.datasets.test_tables import FAULTS, read_table, write

NAMES = ["rank", "Reynolds number", "temperature", "total", "no", "key", "count", "serum", "mean", "store_id", "x 1"]
WORDS = [["AA", "Aa", "aa"], ["-", "1+", "2+"], ["Na", "K"], ["NA", "EU"], ["none", "some"], ["Total Recall", "Up"]]


def clean_table(seed, rows=60):
    """Columns and classes that invite a guess. No cell is missing, and no column is a key."""
    random = np.random.RandomState(seed)
    kinds = [
        lambda: np.arange(rows),
        lambda: random.permutation(rows) + 1,
        lambda: random.randn(rows).round(3),
        lambda: np.append(random.permutation(rows - 1) < 19, 19),
        lambda: random.choice(WORDS[random.randint(len(WORDS))], rows),
        lambda: pd.Timestamp("1950-01-01") + pd.to_timedelta(random.randint(20_000, size=rows), "D"),
    ]
    table = pd.DataFrame({name: kinds[random.randint(len(kinds))]() for name in random.choice(NAMES, 5, replace=False)})
    if "store_id" in table:
        table["store_id"] = random.choice([7, 12, 2134], rows)
    return table.assign(size=random.rand(rows), y=random.permutation(np.resize(WORDS[seed % len(WORDS)], rows)))


def fitted(path, target, **choices):
    examples = read_table(path, target, **choices)
    return Preprocessing.of_examples(examples, np.arange(len(examples)))


def new(preprocessing, source, keep=()):
    inputs = preprocessing.read_new(write(source, "new.csv") if isinstance(source, str) else source, None, keep)
    x, unusual = preprocessing.new_inputs(inputs, np.arange(len(inputs.values)))
    return SimpleNamespace(x=x, unusual=unusual)


@pytest.mark.parametrize("seed", range(18))
def test_a_clean_table_keeps_every_row_column_and_class(seed):
    table = clean_table(seed)
    table.to_csv("t.csv", index=False, sep=",\t|"[seed % 3])
    found = read_table("t.csv", "y")
    assert list(found.inputs) == list(table)[:-1] and np.array(found.classes)[found.targets].tolist() == list(
        table["y"]
    )
    for name, column in found.inputs.items():
        assert pd.factorize(column)[0].tolist() == pd.factorize(table[name])[0].tolist()


@pytest.mark.parametrize("seed", range(6))
def test_a_rows_inputs_are_the_same_alone_in_any_file_and_in_any_order(seed):
    clean_table(seed).to_csv("t.csv", index=False)
    preprocessing, table = fitted("t.csv", "y"), clean_table(seed)[:12]
    table = table.mask(np.random.RandomState(seed).rand(*table.shape) < 0.1)  # whole numbers become 7.0
    whole = new(preprocessing, table.to_csv(index=False))
    assert len(whole.x) == len(table)
    for rows in [0], [7], [11, 3, 3], list(range(12))[::-1]:
        part = table.iloc[rows, ::-1]
        part.to_parquet("new.parquet", index=False)
        part.to_excel("new.xlsx", index=False)
        for source in part, part.to_csv(index=False, sep=";"), Path("new.parquet"), Path("new.xlsx"):
            found = new(preprocessing, source)
            assert np.array_equal(found.x, whole.x[rows]) and len(found.unusual) == len(rows)


@pytest.mark.parametrize(
    ("name", "choices", "classes", "inputs"),
    [
        ("letter-case", {}, ["AA", "Aa", "aa"], 2),
        ("versions", {"task": "classification"}, ["3.1", "3.10", "3.9"], 2),
        ("minus-is-a-class", {}, ["-", "1+", "2+", "3+"], 2),
        ("sodium-is-a-class", {}, ["K", "Lithium", "Na"], 2),
        ("rank", {}, [], 3),
        ("counting-column", {}, [], 3),
        ("named-number", {}, [], 3),
        ("title-with-total", {}, [], 2),
        ("below-detection", {"keep": ("lod",)}, [], 3),
        ("below-detection", {"drop": ("lod",)}, [], 2),
    ],
)
def test_the_tables_that_lost_data_to_a_guess(name, choices, classes, inputs):
    found = read_table(FAULTS / f"{name}.csv", "y", **choices)
    assert (found.inputs.shape, found.classes) == ((200, inputs), classes)


def test_what_cannot_be_known_stops_and_keep_settles_it():
    for name, cause in ("two-digit-years", "four digits"), ("below-detection", "'<0.5'.*--keep"):
        with pytest.raises(InputError, match=cause):
            read_table(FAULTS / f"{name}.csv", "y")
    assert read_table(FAULTS / "versions.csv", "a", keep=("y",)).inputs["y"].nunique() == 3
    assert read_table(FAULTS / "three-decimals.csv", "fuel").targets[0] == 3.84
    path = write("id,y\n" + "".join(f"{i},{['1', '-', '?', 'red', 'RED'][i % 5]}\n" for i in range(30)))
    found = read_table(path, "y", keep=("id", "y"))
    assert (len(found), found.roles, found.classes) == (30, {"id": "number"}, ["-", "1", "?", "RED", "red"])


def test_new_rows_of_the_loans():
    preprocessing = fitted(FAULTS / "loans.csv", "risk")
    clean, floats = (new(preprocessing, FAULTS / f"{name}.csv") for name in ("loans-new", "new-store-as-float"))
    assert np.array_equal(clean.x[:99], floats.x[:99]) and floats.unusual == [""] * 99 + ["blank: store_id"]
    stops = {
        "words-in-first-row": "line 2, column 'age': 'tbd'",
        "ambiguous-dates": "day or the month",
        "no-known-city": "'city' is unlike.*--keep",
        "income-in-thousands": "'income' is unlike.*--keep",
    }
    for name, cause in stops.items():
        with pytest.raises(InputError, match=cause):
            new(preprocessing, FAULTS / f"new-{name}.csv")
    assert set(new(preprocessing, FAULTS / "new-no-known-city.csv", ["city"]).unusual) == {"unseen: city"}


def test_a_decimal_mark_is_trainings():
    preprocessing = fitted(FAULTS / "price.csv", "y")
    first, second = (new(preprocessing, FAULTS / f"price-new-{name}.csv").x for name in "ab")
    assert np.array_equal(first, second[:2]) and abs(first).max() < 3
    encoder = fitted(write("a;y\n" + "".join(f"{i * i % 17}00,5;{i % 2}\n" for i in range(30))), "y").encoder
    assert encoder.read(write("a\n1.125\n")).values["a"][2] == 1125
    assert encoder.read(pd.DataFrame({"a": [1.125]})).values["a"][1] == 1.125
    with pytest.raises(InputError, match="'1.125' has a mark that may be"):
        encoder.read(write("a\n1.125\n2.5\n"))


def test_a_word_in_a_name_does_not_change_numbers():
    assert read_table(FAULTS / "named-counts.csv", "y").roles == {"household": "number", "hours_on_phone": "number"}


def test_a_label_makes_a_total_only_if_the_numbers_agree():
    found = read_table(FAULTS / "first-row-average.csv", "y")
    assert len(found) == 200 and found.notes[0].startswith("Kept line 2")
    table = pd.read_csv(FAULTS / "first-row-average.csv")[1:]
    for label, x, y in ("Average", *table[["x", "y"]].mean().round(2)), ("Total", *table[["x", "y"]].sum()):
        for numbers, rows in (f"{x},{y}", 199), ("1.5,-1.5", 200):
            assert len(read_table(write(f"{table.to_csv(index=False)}{label},{numbers}\n"), "y")) == rows


def test_a_row_of_the_commonest_values_is_not_an_average():
    rows = "".join(f"{'good' if i else 'average'},2024,{i % 5 // 4},{i % 7 // 6}\n" for i in range(40))
    assert len(read_table(write("grade,year,flag,y\n" + rows), "y")) == 40


@pytest.mark.parametrize("unit", ["M", "%", " kg", " €", " bn"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_unit_that_only_some_cells_have_stops(unit, share):
    rows = "".join(f"{i}.5{unit if i < 40 * share else ''},{i % 2}\n" for i in range(40))
    with pytest.raises(InputError, match="column 'a'.*--drop 'a'"):
        read_table(write("a,y\n" + rows), "y")


def test_millions_beside_whole_amounts_stop():
    with pytest.raises(InputError, match="column 'budget'"):
        read_table(FAULTS / "millions.csv", "y")


@pytest.mark.parametrize(("unit", "clear", "unclear"), [("%", "30", "0.3"), ("M", "30M", "30"), (" kg", "30", "30 g")])
def test_a_new_cell_may_leave_out_its_unit_only_where_that_cannot_rescale_it(unit, clear, unclear):
    encoder = fitted(write("a,y\n" + "".join(f"{i}{unit},{i % 2}\n" for i in range(40))), "y").encoder
    assert encoder.read(write(f"a\n{clear}\n")).values["a"][2] == 30
    with pytest.raises(InputError, match="with the unit"):
        encoder.read(write(f"a\n{unclear}\n"))


def test_a_workbooks_percentages_are_those_of_a_csv():
    book = FAULTS / "discount-new.xlsx"
    assert fitted(FAULTS / "discount.csv", "y").encoder.read(book).values["discount"].tolist() == [30]
    table = pd.read_csv(FAULTS / "discount.csv")
    percent = table.pop("discount").str[:-1].astype(int)
    with pd.ExcelWriter("t.xlsx") as writer:
        table.assign(discount=percent / 100).to_excel(writer, index=False)
        for cell in writer.book.active["C"]:
            cell.number_format = "0%"
    assert read_table("t.xlsx", "y").inputs["discount"].tolist() == percent.tolist()

    fractions = fitted(write(table.assign(discount=percent / 100).to_csv(index=False)), "y")
    assert fractions.encoder.read(book).values["discount"].tolist() == [0.3]
    with pytest.raises(InputError, match="'30%' is not a plain number"):
        new(fitted(write(table.assign(discount=percent).to_csv(index=False)), "y"), book)


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize("rows", ["2.450;3,5\n4.120;7,2\n", "2.450;3\n"])
def test_an_ambiguous_number_in_new_rows_stops_however_many_there_are(rows, copies):
    preprocessing = fitted(FAULTS / "mass.csv", "y")
    with pytest.raises(InputError, match="'2.450' has a mark that may be"):
        new(preprocessing, "mass;depth\n" + rows * copies)


def test_new_rows_with_decimal_commas_read_as_the_same_values_or_stop():
    preprocessing = fitted(FAULTS / "mass.csv", "y")
    expected = new(preprocessing, FAULTS / "mass-new.csv").x
    assert np.array_equal(new(preprocessing, "mass;depth\n2450;3,5\n4120;7,2\n").x, expected)
    with pytest.raises(InputError, match="column 'mass'"):
        new(preprocessing, FAULTS / "mass-new-european.csv")


def test_categories_match_by_value_and_what_does_not_is_named():
    rows = (
        f"{['02134', '10001'][i % 2]},{i % 3 == 0},{['NA', 'EU'][i % 5 > 1]},{i / 7},{i % 7 % 2}\n" for i in range(40)
    )
    preprocessing = fitted(write("zip,member,region,a,y\n" + "".join(rows)), "y")
    found = new(preprocessing, "zip,member,region,a\n02134,True,NA,1\n2134,1,NA,1\n2134.0,TRUE,NA,1\n9,,Mars,1e6\n")
    assert (found.x[:3] == found.x[0]).all()
    assert found.unusual == ["", "", "", "blank: member; unseen: zip, region; far out: a"]


def test_one_column_of_new_rows_keeps_its_blank_rows():
    preprocessing = fitted(write("a,y\n" + "".join(f"{i * i % 17},{i % 2}\n" for i in range(30))), "y")
    assert new(preprocessing, 'a\n1\n""\n\n2\n').unusual == ["", "blank: a", "blank: a", ""]


def test_a_workbook_is_read_as_it_looks():
    book = openpyxl.Workbook()
    sheet, hidden = book.active, book.create_sheet()
    hidden.sheet_state = "hidden"
    for page, rows in (sheet, 20), (hidden, 50):
        page.append(["site", "wait", "y"])
        for i in range(rows):
            page.append([["north", "south"][i >= 8], dt.timedelta(hours=3 * i), i % 2])
    sheet.merge_cells("A2:A9")
    book.save("t.xlsx")
    found = read_table("t.xlsx", "y")
    assert found.inputs.to_dict("list") == {
        "site": ["north"] * 8 + ["south"] * 12,
        "wait": list(range(0, 216_000, 10_800)),
    }
    pd.DataFrame({"wait": pd.to_timedelta(range(0, 60, 3), "h"), "y": found.targets}).to_parquet("t.parquet")
    assert read_table("t.parquet", "y").inputs["wait"].equals(found.inputs["wait"])
    sheet["B5"] = "=B4*2"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="cell B5: its formula"):
        read_table("t.xlsx", "y")
    assert len(read_table(FAULTS / "stray-cell.xlsx", "risk")) > 10


def test_small_files_that_unpack_to_much_and_very_wide_ones_are_refused():
    texts = pa.DictionaryArray.from_arrays(np.zeros(900, np.int32), ["x" * 2**20])
    parquet.write_table(pa.table({"a": texts, "y": np.arange(900)}), "t.parquet", store_schema=False)
    with pytest.raises(InputError, match="limit is 0.5 GiB"):
        read_table("t.parquet", "y")
    with pytest.raises(InputError, match="columns; the limit"):
        read_table(write(("1," * cells.MAX_COLUMNS + "2\n") * 12), "last")


def shared(rows, values):
    return any(set(values[a]) & set(values[b]) for a, b in (rows[:2], rows[1:], rows[::2]))


@pytest.mark.parametrize("size", [20, 103, 60_000])
def test_splits_use_every_row_test_each_once_and_share_out_the_classes(size):
    y = (np.arange(size) < size // 4).astype(int)
    examples = Examples(origin="", inputs=np.arange(size)[:, None], targets=y, classes=["a", "b"])
    splits = [examples.divide(split, 5) for split in range(6)]
    for rows in splits:
        assert np.array_equal(np.sort(np.concatenate(rows)), np.arange(size)) and len(rows.validation) >= 2
    assert np.array_equal(np.sort(np.concatenate([rows.test for rows in splits])), np.arange(size))
    assert not len(splits[5].test) and np.ptp([y[rows.test].sum() for rows in splits[:5]]) <= 1


@pytest.mark.parametrize(
    ("name", "key", "choices", "leaks"),
    [
        ("each-row-thrice", list("abcdefgh"), {}, False),
        ("four-rows-a-patient", ["patient_id"], {}, False),
        ("four-rows-a-patient", ["patient_id"], {"drop": ("patient_id",)}, False),
        ("four-rows-a-patient", ["patient_id"], {"group": "none"}, True),
        ("donors", ["donor"], {"drop": ("donor",)}, False),
        ("donors", ["donor"], {"drop": ("donor",), "group": "none"}, True),
    ],
)
def test_copies_and_a_subjects_rows_stay_in_one_part(name, key, choices, leaks):
    examples = read_table(FAULTS / f"{name}.csv", "y", **choices)
    keys = pd.read_csv(FAULTS / f"{name}.csv").groupby(key).ngroup().to_numpy()
    assert all(shared(examples.divide(split, 5), keys) == leaks for split in range(6))


def test_a_dropped_column_groups_the_rows_only_if_it_marks_subjects():
    random = np.random.RandomState(0)
    y = np.repeat(random.randint(12, size=150), 2)
    table = pd.DataFrame({"x": random.randn(300), "pair": np.arange(300) // 2, "twin": y, "y": y})
    path = write(table.assign(noise=random.randint(40, size=300)).to_csv(index=False))
    assert read_table(path, "y", drop=("twin", "noise")).subjects is None
    assert read_table(path, "y", drop=("twin", "noise", "pair")).subjects.name == "pair"


@pytest.mark.parametrize("drop", [(), ("day",)])
@pytest.mark.parametrize("classes", [False, True])
def test_a_target_that_follows_a_date_is_split_by_time(drop, classes):
    table = pd.read_csv(FAULTS / "random-walk.csv").sample(frac=1, random_state=0)
    path = write(table.assign(y=pd.qcut(table["y"], 3, list("abc")) if classes else table["y"]).to_csv(index=False))
    days = table["day"].to_numpy()
    for time in None, "none":
        train, _, test = read_table(path, "y", drop=drop, time=time).divide(0, 5)
        assert (days[train].max() < days[test].min()) == (time is None)
    source = loading.read(str(path), "y")
    assert source.train.x[:, 0].max() < source.test.x[:, 0].min()


@pytest.mark.parametrize(("dates", "rows"), [(12, 600), (25, 25), (60, 60), (300, 300)])
@pytest.mark.parametrize("copies", [1, 3])
def test_dates_that_say_nothing_about_the_target_leave_the_split_random(dates, rows, copies):
    for seed in range(5):
        random = np.random.RandomState(seed)
        days = np.resize(pd.date_range("2024-01-01", periods=dates), rows)
        table = pd.DataFrame({"day": days, "y": random.randn(rows) if seed % 2 else random.rand(rows) < 0.3})
        assert read_table(write(pd.concat([table] * copies).to_csv(index=False)), "y").times is None


@pytest.mark.parametrize(("stores", "grouped"), [(np.arange(300) // 5, True), (np.arange(300) % 15, False)])
def test_a_split_by_time_keeps_subjects_together_if_new_ones_keep_arriving(stores, grouped):
    table = pd.read_csv(FAULTS / "random-walk.csv")[:300].assign(store_id=stores)
    examples = read_table(write(table.to_csv(index=False)), "y")
    assert examples.times is not None and shared(examples.divide(0, 5), stores) != grouped


def test_copies_stay_in_one_part_under_dlm_run():
    source = loading.read(str(FAULTS / "each-row-thrice.csv"), "y")
    assert not set(map(bytes, source.train.x)) & set(map(bytes, source.test.x))
    assert len(source.test) == pytest.approx(len(source.train) / 4, abs=4)


@pytest.mark.parametrize("levels", [(3, 4), (5, 6, 4)])
def test_rows_of_few_possible_patterns_are_no_copies(levels):
    x = np.random.RandomState(0).randint(levels, size=(1200, len(levels)))
    assert len(set(Examples(origin="", inputs=x, targets=np.zeros(1200), classes=[]).groups)) == 1200


def test_with_time_every_part_comes_after_the_one_before():
    examples = read_table(FAULTS / "loans.csv", "risk", time="opened", drop=("opened",))
    days, splits = pd.read_csv(FAULTS / "loans.csv")["opened"].to_numpy(), [examples.divide(k, 5) for k in range(5)]
    for train, validation, test in splits:
        assert days[train].max() < days[validation].min() <= days[validation].max() < days[test].min()
    tested = np.concatenate([rows.test for rows in splits])
    assert len(set(tested)) == len(tested) == pytest.approx(150, abs=8)
    years = pd.Series(np.arange(90) % 5, name="year")
    few = Examples(origin="", inputs=np.arange(90)[:, None], targets=np.zeros(90), classes=[], times=years)
    assert [set(years[part]) for part in few.divide(2, 5)] == [{0}, {1}, {2}]


def test_a_test_part_is_held_out_however_it_is_given():
    table = pd.read_csv(FAULTS / "loans.csv")
    table[:240].to_csv("train.csv", index=False)
    table[240:].iloc[:, ::-1].to_excel("test.xlsx", index=False)
    table.assign(part=["train"] * 240 + ["test"] * 60).to_csv("both.csv", index=False)
    arrays = np.load(FAULTS / "own-test-part.npz")
    np.savez("train.npz", x_train=arrays["x_train"], y_train=arrays["y_train"])
    np.savez("test.npz", x=arrays["x_test"], y=arrays["y_test"])
    tables = read_table("train.csv", "risk", test="test.xlsx"), read_table("both.csv", "risk")
    npzs = read_table("train.npz", None, test="test.npz"), read_table(FAULTS / "own-test-part.npz", None)
    for (first, second), size in (tables, 240), (npzs, 300):
        assert pd.DataFrame(first.inputs).equals(pd.DataFrame(second.inputs))
        for examples in first, second:
            splits = [examples.divide(split, 3) for split in range(4)]
            assert max(max(*rows.train, *rows.validation) for rows in splits) == size - 1
            assert sorted(row for rows in splits for row in rows.test) == list(range(size, len(examples)))


def test_dim_images_are_as_dim_alone_as_beside_bright_ones():
    x = np.random.RandomState(0).rand(20, 8, 8) * np.resize([4000, 40], 20)[:, None, None]
    np.savez("d.npz", x_train=x, y_train=np.arange(20) % 2)
    preprocessing = fitted("d.npz", None)
    assert np.array_equal(new(preprocessing, x[1::2]).x, new(preprocessing, x).x[1::2])
    with pytest.raises(InputError, match="Rescale"):
        new(preprocessing, x * 16)
