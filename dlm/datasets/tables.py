"""A user's training table as examples. This is where each column's reading is decided, with a note for the user."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dlm.datasets import columns, identity, layout, leaks, rows
from dlm.datasets.columns import ID, Format, fold, name_key
from dlm.datasets.encoding import AMBIGUOUS, MANY, Encoder, kind
from dlm.datasets.examples import Examples
from dlm.datasets.identity import Choices
from dlm.datasets.layout import Sheet, listed, on_lines
from dlm.datasets.splits import Array, coded_targets
from dlm.support.errors import InputError

NO_CLASS = {"na", "n/a", "#n/a", "nan", "<na>"}  # a few targets like these are surely missing
PARTS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
POSTAL = re.compile(r"zip|zip.?code|post.?code|phone", re.IGNORECASE)
UNNAMED = re.compile(r"unnamed: .*|__index_level_.*|level_0", re.IGNORECASE)
SERIAL = re.compile(
    r"index|idx|#|row.?(names?)?|(row|order|serial|record|case|invoice|account)[ _.-]?(id|no\.?|nr|num|number)",
    re.IGNORECASE,
)


def read(path: Path, choices: Choices) -> Examples:
    """The table's examples. If its cells have problems, one InputError lists them all."""
    sheet = layout.read(path, [choices.target or "", *choices.drop, *choices.keep], guess=True)
    header, choices = list(sheet.cells), _as_in_header(choices, sheet)
    target, cells = choices.target or "", rows.examples(sheet, choices)
    wanted = [name for name in header if name not in choices.drop or name == choices.time]
    formats = _formats(cells[wanted], sheet, choices)
    values = _values(cells, formats, sheet, choices)
    values = values[_has_target(path, cells[target], values[target], sheet, choices)]
    cells = cells.loc[values.index]

    candidates = [name for name in formats if name not in (target, *choices.drop, *choices.keep)]
    part = next((name for name in candidates if _marks_test_rows(formats[name])), None)
    if (part and choices.test) or ((part or choices.test) and choices.time not in (None, "none")):
        raise InputError(f"{path}: use only one of --time, --test and a column that marks the train and test rows.")
    targets, classes = _targets(path, values[target], cells[target], choices.task)
    subject = leaks.subject(cells, targets, len(classes), choices)
    times = values[choices.time] if choices.time not in (None, "none") else None
    if not (choices.time or part or choices.test):
        dates = {name: values[name] for name in formats if formats[name].role == "date" and name != target}
        dates |= {name: columns.values_if(cells[name], "date") for name in choices.drop}
        times = leaks.times(dates, targets, len(classes))
        if times is not None and subject and not leaks.arrive_late(cells[subject], times):
            subject, times = (subject, None) if choices.group else (None, times)  # no split can respect both
        if times is not None:
            sheet.notes.append(f"The target follows {times.name!r} over time. dlm compare --time none ignores that.")

    is_id = subject and (subject == choices.group or ID.fullmatch(subject))
    unused = {name: why for name in candidates if (why := _why_unused(values[name], sheet, formats[name]))}
    if is_id and subject in candidates and values[subject].nunique() * MANY > len(values):
        unused[subject] = "it groups the rows, so no test row has a value that was trained on"
    sheet.notes += [f"Column {name!r} is dropped, because {why}." for name, why in unused.items()]
    used = {name: form for name, form in formats.items() if name not in (target, *choices.drop, *unused)}
    if not used:
        raise InputError(f"{path} has no column left to predict {target!r} from. {' '.join(sheet.notes)}".strip())
    open_ended = [name for name in (subject, None if times is None else times.name) if name]
    encoder = Encoder(formats=used, header=header, target=target, open_ended=open_ended)

    is_test = values[part].map(fold).str.startswith("test", na=False).to_numpy(bool) if part else None
    if choices.test:
        values, cells, is_test = _with_test_file(Path(choices.test), values, cells, encoder, formats[target])
        targets, classes = _targets(path, values[target], cells[target], choices.task)
    inputs = values[list(used)].reset_index(drop=True)
    identity.check_size(path, 8 * len(inputs) * len(encoder.fit(inputs).sources))
    suspects = inputs[[name for name in used if name not in (subject, *choices.keep)]]
    return Examples(
        origin=path.name,
        inputs=inputs,
        targets=targets,
        classes=classes,
        notes=sheet.notes + _notes(values[[*used, target]], cells, formats),
        is_test=is_test,
        grouped=choices.group != "none",
        subjects=cells[subject] if subject else None,
        times=times,
        encoder=encoder,
        giveaways=leaks.giveaways(suspects, targets, bool(classes)),
    )


def _as_in_header(choices: Choices, sheet: Sheet) -> Choices:
    """The choices, with each column's name as the header spells it."""
    header = list(sheet.cells)
    places = {str(number): name for number, name in enumerate(header, 1)} | {"last": header[-1]}
    options = f"one of {listed(header)}, or last."

    def own(name: str) -> str:
        if not (found := sheet.find(name) or places.get(name_key(name))):
            sheet.problems.append(f"there is no column {name!r}. Choose {options}")
        return found or ""

    if len(header) < 2:
        sheet.problems.append("there is only one column. Separate the cells with commas, semicolons, tabs or spaces.")
    if not choices.target:
        sheet.problems.append(f"the table needs a target column. Set --target to {options}")
    target = choices.target and own(choices.target)
    group, time = (name if name in (None, "none") else own(str(name)) for name in (choices.group, choices.time))
    drop, keep = (tuple(filter(None, map(own, names))) for names in (choices.drop, choices.keep))
    if target and target in (*drop, group, time):
        sheet.problems.append(f"column {target!r} is the target. Leave it out of --drop, --group and --time.")
    sheet.problems += [f"column {name!r} is in both --drop and --keep. Choose one." for name in drop if name in keep]
    return replace(choices, target=target, time=time, group=group, drop=tuple(sorted(set(drop) - {target})), keep=keep)


def _formats(cells: pd.DataFrame, sheet: Sheet, choices: Choices) -> dict[str, Format]:
    """Each column's format. Where its own cells leave that open, the other columns or the separator settle it."""
    formats = {name: _format(column, choices) for name, column in cells.items()}
    shown = {
        name: formats[name] if name in sheet.typed else columns.shown(cells[name], formats[name]) for name in cells
    }
    marks = {form.decimal for name, form in shown.items() if form and form.role == "number" and name not in sheet.typed}
    orders = {form.day_first for form in shown.values() if form and form.role == "date"}
    for name, form in formats.items():
        if own := shown[name]:
            formats[name] = own
        elif form.role == "date" and len(orders) == 1:
            formats[name] = replace(form, day_first=orders == {True})
        elif form.role == "date":
            sheet.object_to(columns.unclear(cells[name], form), AMBIGUOUS["date"])
        elif form.role == "number":
            formats[name] = replace(form, decimal="," if marks == {","} else ".")
            unclear = columns.unclear(cells[name], form)
            if len(unclear) and _mark_is_open(cells[name], unclear.iloc[0], form, sheet.separator, marks):
                sheet.object_to(unclear, AMBIGUOUS["number"])
            elif len(unclear) and "," in unclear.iloc[0] and not marks:
                sheet.notes.append(f"In column {name!r}, the comma in {unclear.iloc[0]!r} separates thousands.")
    return formats


def _mark_is_open(cells: pd.Series, example: str, form: Format, separator: str, marks: set[str]) -> bool:
    is_money = columns.is_money(form.unit)
    if is_money and "." in example and marks != {","} and cells.str.fullmatch("[^.]*[1-9][^.]*").any():
        return True  # $1.250 beside $30
    return len(marks) != 1 and (separator == ";" or ("," in example and separator != "," and not is_money))


def _format(cells: pd.Series, choices: Choices) -> Format:
    form, is_kept = columns.infer(cells), cells.name in choices.keep
    is_text = form.role == "category"
    if cells.name == choices.target and choices.task:
        is_text |= choices.task == "classification"
    elif is_kept and not is_text:  # as written, <0.5 is no number, and among a few values 3.10 is not 3.1
        values, strays = _parse(cells, columns.shown(cells, form) or form)
        is_text = strays.any() or values.nunique() < cells[cells != ""].nunique() <= len(cells) / 5
    return columns.as_categories(cells, as_written=is_kept) if is_text and (is_kept or not form.levels) else form


def _parse(cells: pd.Series, form: Format) -> tuple[pd.Series, pd.Series]:
    """As ``columns.parse``, but a unit must be on every number other than 0, because a bare one may mean another."""
    values, strays = columns.parse(cells, form)
    if form.unit:
        strays |= columns.parse(cells, replace(form, unit=""))[0].abs() > 0
    return values, strays


def _values(cells: pd.DataFrame, formats: dict[str, Format], sheet: Sheet, choices: Choices) -> pd.DataFrame:
    """The parsed columns. Whole numbers under a name such as store_id become categories, in ``formats`` too."""
    parsed = {}
    for name, form in formats.items():
        parsed[name], strays = _parse(cells[name], form)
        is_code = (ID.fullmatch(name) or POSTAL.fullmatch(name)) and form.role == "number" and _are_whole(parsed[name])
        if is_code and name not in (choices.target, choices.time, *choices.keep):
            formats[name] = columns.as_categories(cells[name])
            parsed[name], strays = columns.parse(cells[name], formats[name])
        flags = "" if name == choices.target else f" dlm compare can also --drop {name!r}, or --keep it as text."
        cause = f"is not {kind(form)}, as the other cells are. Correct it, or leave it blank.{flags}"
        if form.role == "category":
            cause = f"may be either of two values. Spell it as one of them, or --keep {name!r} in dlm compare."
        sheet.object_to(cells[name][strays], cause)
    if choices.time and choices.time != "none":
        unordered = parsed[choices.time].isna() | (formats[choices.time].role == "category")
        sheet.object_to(cells[choices.time][unordered], "is not a date or a number, which --time needs. Correct it.")
    values = pd.DataFrame(parsed, cells.index)
    if (total := rows.unlabelled_total(values.select_dtypes("number"))) and not set(total[1]) & set(choices.keep):
        advice = f"Delete it if it is a total. Otherwise, --keep {total[1][0]!r} in dlm compare."
        sheet.problems.append(f"line {total[0]} adds up the other rows. {advice}")
    sheet.check()
    return values


def _are_whole(values: pd.Series) -> bool:
    return values.dtype.kind == "f" and not (values.dropna().to_numpy() % 1).any()


def _has_target(path: Path, cells: pd.Series, y: pd.Series, sheet: Sheet, choices: Choices) -> pd.Series:
    """Which rows have a target. A word such as n/a may be a class, so among classes it is skipped only if rare."""
    words = cells[y.isna()]
    if len(words):
        is_plain = len(words) <= len(y) / 20 and words.map(fold).isin(NO_CLASS).all()
        if not is_plain and _targets(path, y.dropna(), cells[y.notna()], choices.task)[1]:
            sheet.object_to(words, f"may be a class or a blank. Empty the cell, or --keep {y.name!r} in dlm compare.")
            sheet.check()
        sheet.notes.append(f"Skipped {on_lines(words.index)}, where the target is a blank such as {words.iloc[0]!r}.")
    return y.notna()


def _marks_test_rows(form: Format) -> bool:
    words = set(map(fold, form.levels))
    return words <= PARTS and bool(words & {"train", "training"}) and bool(words & {"test", "testing"})


def _why_unused(values: pd.Series, sheet: Sheet, form: Format) -> str | None:
    """The reason why a column is certainly not an input, if there is one."""
    name, filled = values.name, values.count()
    if not filled:
        return "it is empty"
    if _marks_test_rows(form):
        return "it marks the test rows"
    if form.role == "category":
        return "it differs in every row, as IDs and names do" if values.nunique() == filled >= 10 else None
    is_index = UNNAMED.fullmatch(name) or (sheet.has_index and name == sheet.cells.columns[0])
    is_serial = is_index or (SERIAL.fullmatch(name) and values.is_unique)
    return "it numbers the rows" if form.role == "number" and is_serial and _are_whole(values) else None


def _with_test_file(
    path: Path, values: pd.DataFrame, cells: pd.DataFrame, encoder: Encoder, target: Format
) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """The values and cells with those of a test file, which is read as new rows are; and which rows those are."""
    new = replace(encoder.fit(values), formats=encoder.formats | {encoder.target: target}).read(path, encoder.header)
    own = pd.DataFrame({name: new.sheet.cells[found] for name in cells if (found := new.sheet.find(name))})
    own = own[(own != "").any(axis=1)]
    lacking = new.values[encoder.target][own.index].isna()
    new.sheet.object_to(own[encoder.target][lacking], "is not a target like the training file's. Correct it.")
    new.sheet.check()
    values = pd.concat([values[list(new.values)], new.values.loc[own.index]], ignore_index=True)
    return values, pd.concat([cells, own], ignore_index=True).fillna(""), np.arange(len(values)) >= len(cells)


def _targets(path: Path, y: pd.Series, cells: pd.Series, task: str | None) -> tuple[Array, list[str]]:
    """Floats and no classes; or codes, and each class as the user spelt it."""
    if y.dtype != "category":
        targets, labels = coded_targets(path, y.to_numpy(), task)
        return targets, [spellings.mode().iloc[0] for _, spellings in cells.groupby(targets)] if labels else []
    labels = coded_targets(path, y.to_numpy(object), task)[1]
    y = y.cat.remove_unused_categories()
    return y.cat.codes.to_numpy(np.int64), list(y.cat.categories)


def _notes(values: pd.DataFrame, cells: pd.DataFrame, formats: dict[str, Format]) -> list[str]:
    text = [name for name in values if formats[name].levels]
    blanks = {name: f"{name} ({count:,})" for name, count in values.isna().sum().items() if count}
    merged = [name for name in text if cells[name][values[name].notna()].nunique() > values[name].nunique()]
    lists = {
        "Blank numbers get the median of the training rows": [blanks[name] for name in blanks if name not in text],
        "A blank category counts as none of the values": [blanks[name] for name in blanks if name in text],
        "Dates become days since 1970": [name for name in values if formats[name].role == "date"],
        "Numbers are read without their unit": [f"{name} ({unit})" for name in values if (unit := formats[name].unit)],
        "Spellings such as Red and RED count as one value, unless the column is kept": merged,
        "Only common categories get an input": [n for n in values.columns[:-1] if len(formats[n].levels) > MANY],
    }
    return [f"{note}: {listed(names)}." for note, names in lists.items() if names]
