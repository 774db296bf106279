"""``dlm page``: a notebook that papermill wrote, as one more page of a copy of the book."""

import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import nbformat

from dlm.report import prose
from dlm.report.refresh import describe_figures
from dlm.support.errors import InputError, RunError
from dlm.support.paths import CHECKOUT, runs_folder


def without_empty_sections(cells: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """A section that has a heading and nothing to show does not apply to the data at hand."""
    starts = [place for place, cell in enumerate(cells) if cell.cell_type == "markdown" and cell.source[:3] == "## "]
    kept = []
    for start, end in pairwise([0, *starts, len(cells)]):
        section = cells[start:end]
        written = "\n".join(cell.source for cell in section if cell.cell_type == "markdown")
        if start not in starts or "\n" in written or any(cell.get("outputs") for cell in section):
            kept += section
    return kept


def _has_run(cell: nbformat.NotebookNode) -> bool:
    status = cell.metadata.get("papermill", {}).get("status", "completed")
    return (
        status == "completed"
        and bool(cell.execution_count)
        and all(each.output_type != "error" for each in cell.outputs)
    )


def build(notebook: Path) -> Path:
    """The page's file. The copy is kept, so that later pages are quicker, and stand beside this one."""
    book, site = CHECKOUT / "book", runs_folder() / "site"
    if not (book / "_toc.yml").exists():
        raise InputError('a page needs the book: in a copy of the project, run pip install -e ".[book]"')
    try:
        chapter = nbformat.read(notebook, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(f"{notebook} is not a notebook: give the file that papermill wrote") from None
    if chapter.metadata.get("papermill", {}).get("exception"):
        raise InputError(f"{notebook} stopped with an error: fix that, and run papermill again")
    if any(cell.cell_type == "code" and cell.source and not _has_run(cell) for cell in chapter.cells):
        raise InputError(f"{notebook} did not run to its end: run papermill again, which resumes the training")
    title, _, rest = chapter.cells[0].source.partition("\n")
    chapter.cells[0].source = f"{title} ({prose.text(notebook.stem)})\n{rest}"
    describe_figures(chapter)
    chapter.cells = without_empty_sections(chapter.cells)
    try:
        shutil.copytree(book, site, ignore=shutil.ignore_patterns("_build", "results"), dirs_exist_ok=True)
    except shutil.Error as error:  # it lists the source, the target and the cause of each failure
        raise InputError(f"The book could not be copied to {site}: {error.args[0][0][2]}") from None
    name = "rerun-" + re.sub(r"[^\w-]+", "_", notebook.stem)
    nbformat.write(chapter, site / f"{name}.ipynb")

    reruns = "".join(f"      - file: {path.stem}\n" for path in sorted(site.glob("rerun-*.ipynb")))
    contents = (book / "_toc.yml").read_text() + f"  - caption: Your runs\n    chapters:\n{reruns}"
    (site / "_toc.yml").write_text(contents)
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", str(site), "-q"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RunError(f"jupyter-book failed: {done.stderr.strip().splitlines()[-1]}")
    return site / "_build" / "html" / f"{name}.html"
