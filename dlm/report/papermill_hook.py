"""Lets ``papermill book/obs2.ipynb -p dataset svhn`` work as typed, with no output named.

papermill imports every module on its ``papermill.engine`` entry point before it reads its arguments.
For a command that names one of our chapters, this one supplies the output, tells the kernel which file it runs and
which terminal to draw progress on, shortens an input error to its line, and ends by naming the next step.
It touches no other call.
"""

import atexit
import hashlib
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from papermill.engines import NBClientEngine

from dlm.support.paths import runs_folder

ENGINE = NBClientEngine  # the entry point has to name an engine, so it names the usual one
PAIRS = ("-p", "--parameters", "-r", "--parameters_raw")
IN_BULK = re.compile(r"(-[fyb]|--parameters_(?:file|yaml|base64))=?(.*)", re.DOTALL)
WITH_VALUE = re.compile(
    r"-[kl]|--(engine|kernel|language|cwd|std\w+-file|log-level|\w+[-_]timeout|autosave-cell-every)"
)


def split(arguments: list[str]) -> tuple[list[str], list[str], list[str]]:
    """A papermill command's paths, the names and values of its -p options, and its other ways to give parameters."""
    paths, parameters, others, rest = [], [], [], iter(arguments)
    for argument in rest:
        if argument in PAIRS:
            parameters += [next(rest, ""), next(rest, "")]
        elif given := IN_BULK.fullmatch(argument):
            value = given[2] or next(rest, "")
            is_file = given[1] in ("-f", "--parameters_file") and Path(value).is_file()
            others.append(Path(value).read_text() if is_file else value)
        elif WITH_VALUE.fullmatch(argument):
            next(rest, None)
        elif argument == "-" or not argument.startswith("-"):
            paths.append(argument)
    return paths, parameters, others


def output_name(chapter: str, parameters: list[str], others: list[str]) -> str:
    """The chapter and its -p options. If those do not tell it from every other call, a digest is added."""
    whole = "-".join([Path(chapter).stem, *parameters])
    name = re.sub(r"[^\w.-]+", "_", whole, flags=re.ASCII)[:200]
    digest = hashlib.sha256(repr((parameters, others)).encode()).hexdigest()[:8]
    return name if name == whole and not others else f"{name}-{digest}"


def is_chapter(path: str) -> bool:
    try:
        return json.loads(Path(path).read_bytes())["metadata"]["dlm_chapter"] is True
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _one_line(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    atexit.unregister(print)  # there is no page to offer
    name = getattr(error, "ename", None)
    if name not in ("InputError", "RunError"):
        sys.__excepthook__(kind, error, trace)
        return
    print(f"dlm: {getattr(error, 'evalue', '')}", file=sys.stderr)
    sys.exit(2 if name == "InputError" else 1)


def _install() -> None:
    command = "".join(sys.orig_argv[-len(sys.argv) :][:1])  # the script, or the module after -m
    paths, parameters, others = split(sys.argv[1:])
    if Path(command).stem != "papermill" or not paths or not is_chapter(paths[0]):
        return
    sys.excepthook = _one_line
    os.environ["DLM_NOTEBOOK"] = paths[0]
    if os.name == "posix" and sys.stderr.isatty():
        os.environ["DLM_TERMINAL"] = os.ttyname(sys.stderr.fileno())
    if {"-h", "--help", "--help-notebook"} & set(sys.argv):
        return
    if len(paths) == 1:
        output = runs_folder() / f"{output_name(paths[0], parameters, others)}.ipynb"
        output.parent.mkdir(parents=True, exist_ok=True)
        sys.argv.insert(sys.argv.index(paths[0]) + 1, str(output))
        print(f"dlm: no output was named, so the chapter goes to {output}", file=sys.stderr)
        paths.append(str(output))
    if paths[1] != "-":
        atexit.register(print, f"dlm: to read it as a page, run: dlm page {shlex.quote(paths[1])}", file=sys.stderr)


_install()
