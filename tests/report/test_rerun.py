import errno
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from dlm.report.rerun import without_empty_sections
from tests.helpers import ROOT


def test_a_rerun_loses_only_the_sections_that_show_nothing():
    shown = new_code_cell("1", outputs=[new_output("stream", text="1")])
    title = [new_markdown_cell("# Title"), new_code_cell("silent = 1")]
    empty = [new_markdown_cell("## Findings"), new_code_cell("%%finding True\nIn the book alone.")]
    written, computed = [new_markdown_cell("## Claims\n\nText.")], [new_markdown_cell("## Numbers"), shown]
    assert without_empty_sections([*title, *written, *empty, *computed, *empty]) == [*title, *written, *computed]


@pytest.mark.parametrize("status", ["running", "pending"])
def test_an_interrupted_notebook_becomes_no_page(status, dlm_command):
    notebook = nbformat.read(ROOT / "book/obs2.ipynb", 4)
    notebook.cells[-1].metadata.papermill = {"status": status}
    nbformat.write(notebook, "cut.ipynb")
    code, _, error = dlm_command("page cut.ipynb")
    assert code == 2 and "did not run to its end" in error


def test_a_full_disk_is_named(dlm_command, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    code, _, error = dlm_command(f"page {ROOT}/book/obs2.ipynb")
    assert code == 2 and "No space left on device" in error and "None" not in error
