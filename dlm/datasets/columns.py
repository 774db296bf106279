"""A column of text cells as numbers, dates or categories.

``infer`` decides how a column is written, once. A cell's value then follows from that ``Format`` and the cell alone.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from math import isnan, nan

import numpy as np
import pandas as pd

TEXT = "string[pyarrow]"  # compact, and its patterns run outside Python
FEW = 12  # a column with so few values is categorical if it mixes numbers and words, as in 1, 2, more
SAMPLE = 1000  # the number of distinct cells that decide a format. Every cell is then checked against it.
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", "-", "--", "\\n"}
NO_NUMBER = NO_VALUE | {"none", "missing", "unknown", "n.a.", "nat", ".", "..", "---"}
NO_NUMBER |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
ID = re.compile(r"(.*[^a-z])?(id|uuid)|.*(?-i:[a-z]I[dD])", re.IGNORECASE)  # a column's name: id, store_id, storeId
TYPOGRAPHY = str.maketrans("−–—’‘", "---''")

SIMPLE = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
NUMERAL = r"[.,]?[0-9](?:[0-9.,']| [0-9]{3})*(?:e[+-]?[0-9]+)?"
_MARKED = r"(([0-9]+|[1-9][0-9]?[0-9]?(G[0-9][0-9])*([G '][0-9]{3})+)(M[0-9]*)?|M[0-9]+)(e[+-]?[0-9]+)?"
MARKED = {mark: re.compile(_MARKED.replace("M", f"[{mark}]").replace("G", g)) for mark, g in ((".", ","), (",", r"\."))}
CODES = "usd eur gbp chf jpy cny inr cad aud nzd sek nok dkk pln czk huf brl mxn zar rub krw hkd sgd try kr rs rp rm zł"
CURRENCY = f"(?:[a-z]{{0,3}}[$¢£¤¥฿₠-₿]|{CODES.replace(' ', '|')})"
UNIT = r"[^0-9 .,:;+()<>=_-][^0-9,;()]{0,15}(?:[23]|/100 ?[a-z]+)?"
AMOUNT = re.compile(rf"([-+(]? ?(?:{CURRENCY}\.? ?|[a-z]{{1,3}}\.? )?[-+(]? ?)({NUMERAL})(\)? ?(?:{UNIT})?[-)]?)")
ZERO = re.compile(rf"{CURRENCY} ?-|- ?{CURRENCY}")  # as accountants write it
DURATION = re.compile(r"(?:(-?[0-9]+) days?,? \+?)?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY, YEAR = r"[0-9][0-9]?(st|nd|rd|th)?", r"[12][0-9]{3}"
CLOCK = r"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-9.]+)?( ?[ap]m)?"
DAYS = (
    rf"{YEAR}[-/.][0-9][0-9]?[-/.][0-9][0-9]?|{YEAR}-(0[1-9]|1[012])",
    rf"[0-9][0-9]?[-/][0-9][0-9]?[-/]({YEAR}|[0-9][0-9])|[0-9][0-9]?\.[0-9][0-9]?\.{YEAR}|([0-9][0-9]\.){{2}}[0-9][0-9]",
    rf"([a-z]+, )?({DAY}[ -]{MONTH},?[ -]({YEAR}|[0-9][0-9])|{MONTH}[ -]({DAY},? )?{YEAR})",
)
DATE = re.compile(rf"({'|'.join(DAYS)})((t|,? ){CLOCK} ?(z|utc|gmt|[+-][0-9:]+)?)?|(?P<clock>{CLOCK})")
SHORT_YEAR = re.compile(rf"(?:[a-z]+, )?{DAY}[-/. ](?:[0-9]+|{MONTH},?)[-/. ](?P<year>[0-9][0-9])(?![0-9])")
DAY_AND_MONTH = re.compile(r"([0-9][0-9]?)([-/.])([0-9][0-9]?)[-/.]([0-9]{4})(.*)")


@dataclass(frozen=True, kw_only=True)
class Format:
    """How a column is written."""

    role: str  # "number", "date" or "category"
    decimal: str = "."
    unit: str = ""
    day_first: bool | None = None  # None if no date has shown it
    levels: tuple[str, ...] = ()  # a category's values


def tidy(cell: str) -> str:
    """Text without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def fold(cell: str) -> str:
    """Text without invisible differences, letter case or typography."""
    return " ".join(unicodedata.normalize("NFKC", cell).translate(TYPOGRAPHY).casefold().split())


def name_key(name: str) -> str:
    return re.sub(r"[ _#-]", "", fold(name))


def meaning(cell: str) -> str:
    """What is left of a value after any program has saved it: 7.0 and 007 are 7, and TRUE is 1."""
    text = _word(cell)
    if len(text) < 100 and re.fullmatch(SIMPLE, text):
        return str(Fraction(text))
    return {"true": "1", "false": "0"}.get(text, text)


def looks_numeric(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (AMOUNT, ZERO, DATE, DURATION))


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(f"{CURRENCY}[kmb]?", unit))


def infer(cells: pd.Series) -> Format:
    """A column holds numbers or dates if nearly all its cells do. ``shown`` finds its decimal mark or date order."""
    if _is_simple(cells):
        return Format(role="number")
    counts, rows = cells.value_counts().sort_index(), Counter[str]()
    for cell, count in counts.iloc[:: 1 + len(counts) // SAMPLE].items():
        if (text := fold(cell)) not in NO_NUMBER:
            rows[text] += count

    def mostly(fitting: list[str]) -> bool:
        return bool(fitting) and max(len(fitting) / len(rows), sum(rows[t] for t in fitting) / rows.total()) >= 0.8

    amounts = {text: amount for text in rows if (amount := _amount(text))}
    dates = list(filter(DATE.fullmatch, rows))
    if mostly(dates) and (len(dates) == len(rows) or not all(map(DURATION.fullmatch, rows))):
        return Format(role="date")
    if not mostly(list(amounts)):
        return as_categories(cells)
    units = Counter(unit for numeral, unit in amounts.values() if unit or numeral != "0")
    unit = max(units, key=units.__getitem__, default="")
    fitting = [text for text in amounts if amounts[text][1] == unit or text == "0"]
    are_words = len(rows) <= FEW and any(rows[text] > 1 for text in rows.keys() - set(fitting))  # 1st, 2nd; 3, 3b
    are_codes = sum(not is_money(unit) for unit in units) > 4 and not mostly(fitting)  # 12A, 7C
    return as_categories(cells) if are_words or are_codes else Format(role="number", unit=unit)


def as_categories(cells: pd.Series, *, as_written: bool = False) -> Format:
    """Each value under its commonest spelling. Unless ``as_written``, words such as n/a are blank."""
    alike: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in cells.value_counts().sort_index().items():
        alike[re.sub(r"^([0-9]+)\.0$", r"\1", _word(cell))][tidy(cell)] += count
    levels: list[str] = []
    for word, spellings in alike.items():
        if as_written:
            levels += filter(None, spellings)
        elif word in NO_VALUE:  # NA is a code beside EU, - is a grade beside +, and Na is sodium
            levels += [name for name in spellings if _is_value(name, list(alike))]
        else:
            levels += [spellings.most_common(1)[0][0]] if _are_one_value(word, spellings) else spellings
    numbers = all(re.fullmatch(SIMPLE, level) for level in levels)
    return Format(role="category", levels=tuple(sorted(sorted(levels), key=lambda t: float(t) if numbers else fold(t))))


def _word(cell: str) -> str:
    return re.sub(r"([a-z])\.$", r"\1", fold(cell))


def _is_value(name: str, words: list[str]) -> bool:
    if name == "NA":
        return any(len(word) == 2 and word.isalpha() and word not in ("na", "no") for word in words)
    return name in ("Na", "Nan") or (fold(name) in ("-", "--") and any(word.endswith("+") for word in words))


def _are_one_value(word: str, spellings: Counter[str]) -> bool:
    """Red and RED are, and so are a few m among many M. AA, Aa and aa are not."""
    cases = word, word.upper(), word.title(), word.capitalize()
    is_ordinary = (len(word) > 2 or word == "no") and all(name.removesuffix(".") in cases for name in spellings)
    return is_ordinary or word.isdecimal() or max(spellings.values()) >= 0.9 * spellings.total()


def shown(cells: pd.Series, form: Format) -> Format | None:
    """``form`` with the decimal mark, or the order of day and month, that more cells need. None if they do not tell."""
    if form.role == "category":
        return None
    if any(re.search(r"\.([0-9][0-9]?|[0-9]{4,})$", cell) for cell in cells[:20].tolist()) and _is_simple(cells):
        return replace(form, decimal=".")  # a short cut
    telling = cells[cells.str.contains("[0-9][.,][0-9]" if form.role == "number" else "^[0-9][0-9]?[-/]")].unique()
    sample = telling[:: 1 + len(telling) // SAMPLE].tolist()
    ways = _ways(form)
    first, second = (sum(isnan(_value(way, cell)) for cell in sample) for way in ways)
    return None if first == second else ways[first > second]


def unclear(cells: pd.Series, form: Format) -> pd.Series:
    """The cells whose value depends on the decimal mark or the order of day and month: 1,250 or 01/02/2024."""
    candidates = cells[cells.str.contains("[0-9][.,][0-9]{3}" if form.role == "number" else "^[0-9][0-9]?[-/]")]
    if candidates.empty:
        return candidates
    first, second = (parse(candidates, way)[0] for way in _ways(form))
    return candidates[abs(first - second) > 0]


def _ways(form: Format) -> list[Format]:
    if form.role == "number":
        return [replace(form, decimal=mark) for mark in ".,"]
    return [replace(form, day_first=order) for order in (False, True)]


def parse(cells: pd.Series, form: Format) -> tuple[pd.Series, pd.Series]:
    """The values, with NaN for blanks, and which cells do not fit. Dates are days since 1970, and durations seconds."""
    if form.role == "number" and form.decimal == "." and not form.unit and _is_simple(cells):
        numbers = np.array([float(cell or nan) for cell in cells.tolist()]) + 0.0
        return pd.Series(numbers, cells.index), pd.Series(False, cells.index)
    codes, distinct = pd.factorize(cells)
    read, blanks = (_matcher(form.levels), NO_VALUE) if form.role == "category" else (partial(_value, form), NO_NUMBER)
    found = [read(cell) for cell in distinct.tolist()]
    strays = np.array(
        [isnan(value) and fold(cell) not in blanks for cell, value in zip(distinct.tolist(), found)], bool
    )
    values = np.array(found, float)[codes]
    if form.role == "category":
        values = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), form.levels)
    return pd.Series(values, cells.index), pd.Series(strays[codes], cells.index)


def values_if(cells: pd.Series, role: str) -> pd.Series:
    """The values of a column that is looked at on its own: all NaN, unless it has this role."""
    form = infer(cells)
    return parse(cells, shown(cells, form) or form)[0] if form.role == role else pd.Series(nan, cells.index)


def _is_simple(cells: pd.Series) -> bool:
    """Whether it holds only numbers as programs write them, and empty cells. Such a column takes a short cut."""
    if len(cells) < SAMPLE:  # pyarrow is quicker for each cell, but slower to start
        return all(map(re.compile(f"({SIMPLE})?").fullmatch, cells.tolist()))
    return bool(cells.str.fullmatch(f"({SIMPLE})?").all())


def _matcher(levels: tuple[str, ...]) -> Callable[[str], float]:
    """A function that gives a cell's place among the levels: by its spelling, or else by a meaning that one has."""
    exact = {level: place for place, level in enumerate(levels)}
    by_meaning: dict[str, float] = {}
    for level, place in exact.items():
        by_meaning[meaning(level)] = nan if meaning(level) in by_meaning else place

    def match(cell: str) -> float:
        if tidy(cell) in exact:
            return exact[tidy(cell)]
        return nan if fold(cell) in NO_VALUE else exact.get(_word(cell), by_meaning.get(meaning(cell), nan))

    return match


def _value(form: Format, cell: str) -> float:
    text = fold(cell)
    if form.role == "date":
        return _days(text, bool(form.day_first))
    numeral, unit = _amount(text) or ("", "")
    if unit not in (form.unit, "") or not MARKED[form.decimal].fullmatch(numeral.removeprefix("-")):
        return nan
    value = float(re.sub(f"[^0-9e+{form.decimal}-]", "", numeral).replace(",", ".")) + 0.0
    # Without its unit, 900 may be 900 or 900k, and 0.3 may be 0.3% or 30%.
    is_scaled = re.fullmatch(f"{CURRENCY}?[kmb]", form.unit) if form.unit != "%" else abs(value) <= 1
    return nan if abs(value) >= 1e100 or (value and not unit and is_scaled) else value


def _amount(text: str) -> tuple[str, str] | None:
    """The numeral with its sign, and the unit."""
    if found := AMOUNT.fullmatch(text):
        before, numeral, after = found.groups()
        if not any(pattern.fullmatch(numeral) for pattern in MARKED.values()):
            return None
        sign = "-" if "-" in before or "(" in before or after.endswith("-") else ""
        return sign + numeral, re.sub("(...)s$", r"\1", re.sub("[-+(). ]", "", before + after))
    if found := DURATION.fullmatch(text):
        seconds = sum(float(part or 0) * size for part, size in zip(found.groups(), (86_400, 3600, 60, 1)))
        return f"{round(seconds * 1e6)}e-6", ""  # with no decimal mark, it reads the same under both
    return ("0", re.sub("[- ]", "", text)) if ZERO.fullmatch(text) else None


def _days(text: str, day_first: bool) -> float:
    if not (found := DATE.fullmatch(text)):
        return nan
    if found["clock"]:
        text = f"1970-01-01 {text}"
    if short := SHORT_YEAR.match(text):
        if 40 <= int(short["year"]) < 69:  # as likely a birth as a date to come
            return nan
        text = text[: short.start("year")] + ("20" if short["year"] < "40" else "19") + text[short.start("year") :]
    if found := DAY_AND_MONTH.fullmatch(text):
        first, mark, second, year, rest = found.groups()
        day, month = (first, second) if day_first or mark == "." else (second, first)  # points always follow the day
        text = f"{year}-{month:0>2}-{day:0>2}{rest}"
    try:
        return pd.Timestamp(text.upper()).timestamp() / 86_400
    except ValueError:
        return nan
