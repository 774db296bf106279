"""``dlm compare`` and ``dlm predict``: their flags as calls, and what they print."""

import csv
import json
import re
import shlex
import sys
from argparse import Namespace
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from dlm.cli.commands import launching
from dlm.comparison import comparing, saved_model
from dlm.engine import atomic
from dlm.support.errors import InputError, say

PASSED_ON = ("task", "group", "time", "test", "network", "objectives", "etas", "splits", "steps", "scale", "save")


def compare(options: Namespace) -> None:
    tell = say if options.json else partial(print, flush=True)
    result = comparing.compare(
        options.data,
        options.target,
        drop=",".join(options.drop),
        keep=",".join(options.keep),
        output=options.output or True,
        pool=launching(options)[0],
        tell=tell,
        **{name: getattr(options, name) for name in (*PASSED_ON, "dry_run", "retrain", "budget")},
    )
    if result.output:
        tell(f"Open {Path(result.output, saved_model.REPORT)}, or run: dlm predict {shlex.quote(result.output)} NEW")
    if options.json:
        facts = {name: value for name, value in vars(result).items() if value is not None and name != "model"}
        print(json.dumps(facts, indent=1))


def predict(options: Namespace) -> None:
    model, new = saved_model.load(options.model, network=options.network), Path(options.new).expanduser()
    output = options.output and Path(options.output).expanduser()
    if output and output.is_dir():
        raise InputError(f"{output} is a folder. Give --output a file, such as {output / 'predictions.csv'}.")
    if output and output.is_file() and new.exists() and output.samefile(new):
        raise InputError(f"{output} holds the new rows, and would be overwritten. Choose another --output.")
    with redirect_stdout(sys.stderr):  # a user's network may print
        table = model.predict(new, id=options.id, keep=",".join(options.keep))
    if unusual := (table["unusual"] != "").sum():
        say(f"{unusual:,} of {len(table):,} rows have blank, unseen or far-out inputs. See the column 'unusual'.")
    table = table.apply(lambda column: column if column.dtype.kind in "fib" else column.map(_as_text))
    table = table.rename(columns=_as_text)
    text = table.to_csv(index=False, float_format="%.9g", lineterminator="\n")
    if output:
        _check_replaceable(output, list(table))
        atomic.write_bytes(output, text.encode(errors="replace"))
        say(f"{len(table):,} predictions are in {output}.")
    else:
        sys.stdout.write(text)


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula. A class such as -1 or + needs none."""
    return f"'{name}" if re.match(r"\s*([=@]|[+-].*[^\d.])", name, re.DOTALL) else name


def _check_replaceable(output: Path, columns: list[str]) -> None:
    """A file may be replaced only if it is empty, or holds earlier predictions whose columns are all written again."""
    if not output.is_file() or not output.stat().st_size:
        return
    csv.field_size_limit(2**31 - 1)  # it may be any file
    with output.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        if not {"prediction", "aleatoric"} <= set(header) or any(len(row) > len(header) for row in rows):
            raise InputError(f"{output} holds more than predictions, and would be lost. Choose another --output.")
    if lost := list(Counter(header) - Counter(columns)):
        raise InputError(f"{output} has a column {lost[0]!r}, which would be lost. Choose another --output.")
