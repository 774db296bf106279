"""The way from the site to the code: the project as a download, and its repository if DLM_REPOSITORY names one."""

import os
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat
from dlm.support.paths import CHECKOUT
from sphinx.application import Sphinx
from sphinx.config import Config

NAME = "dlm-replication"  # of the archive and its folder
# The book's pages, and these. They are listed so that a reader's own runs and data, lying beside them, stay out.
FILES = """
    .ci/* .github/**/*.yml .gitattributes .gitignore CHANGELOG.md CITATION.cff LICENSE Makefile
    README.md _config.yml _toc.yml
    conftest.py pyproject.toml requirements.txt benchmarks/*.py benchmarks/*.txt benchmarks/*.md
    dlm/**/*.py dlm/py.typed
    tests/**/*.py tests/**/*.json tests/**/*.txt tests/formats/**/* tests/**/misread/**/*
    book/*.yml book/*.bib book/*.toml book/_ext/*.py book/_ext/*.toml book/_static/* book/_templates/* book/results/*
    book/results/first_runs/* tests/datasets/faults/*
"""
INSTALL = f"""**To run this chapter,** you need the project: the `dlm` package and the published records. Download
`{NAME}.zip` with the link *Code* at the top of any page of the book, and unpack it. In its folder, run
`pip install -e ".[book]"` with Python 3.11 or later, and open this notebook with that Python."""
ON_COLAB = """

On Colab, run this in a new cell first:

```
!git clone --depth 1 {repository} /content/{name}
%cd /content/{name}
%pip install --quiet -e ".[book]"
```"""


def repository() -> str:
    return os.environ.get("DLM_REPOSITORY", "").removesuffix("/").removesuffix(".git")


def add_buttons(app: Sphinx, config: Config) -> None:
    config.html_context.update(archive=f"{NAME}.zip", repository=repository())
    if repository().startswith("https://github.com/"):
        # Colab opens the published site's copy of a chapter, which alone says how to install.
        config.html_theme_options.update(
            repository_url=repository(),
            repository_branch="gh-pages",
            path_to_docs="_sources",
            launch_buttons={"colab_url": "https://colab.research.google.com"},
        )


def pack(root: Path, pages: list[Path], archive: Path) -> None:
    """The two links at the root become copies, which unpack on any system."""
    files = {*pages, *(path for pattern in FILES.split() for path in root.glob(pattern) if path.is_file())}
    with ZipFile(archive, "w", ZIP_DEFLATED, strict_timestamps=False) as packed:
        for path in sorted(files):
            packed.write(path, NAME / path.relative_to(root))


def write_downloads(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.name != "html":
        return
    pages = [Path(app.env.doc2path(page)) for page in app.env.found_docs]
    originals = [CHECKOUT / "book" / page.relative_to(app.srcdir) for page in pages]  # dlm page builds a copy
    pack(CHECKOUT, list(filter(Path.exists, originals)), app.outdir / f"{NAME}.zip")
    note = INSTALL
    if repository():
        note += ON_COLAB.format(repository=repository(), name=NAME)
    for page in pages:
        if page.suffix == ".ipynb":
            chapter = nbformat.read(page, as_version=4)
            chapter.cells.insert(1, nbformat.v4.new_markdown_cell(note, id="how-to-install"))
            nbformat.write(chapter, app.outdir / "_sources" / page.relative_to(app.srcdir))


def setup(app: Sphinx) -> None:
    app.connect("config-inited", add_buttons)
    app.connect("build-finished", write_downloads)
