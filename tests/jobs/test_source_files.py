"""An edit to any of the user's modules that a network imports gives it a new key."""

from pathlib import Path

import pytest

from dlm.jobs.source_files import source_id

WAYS = {  # the network's module, and the files. The last one is edited.
    "beside it": ("net", {"net.py": "import layers", "layers.py": ""}),
    "on the path": ("net", {"net.py": "from layers import block", "on_path/layers.py": ""}),
    "from the path back": ("net", {"on_path/net.py": "import layers", "layers.py": ""}),
    "its package": ("pkg.net", {"pkg/net.py": "", "pkg/__init__.py": ""}),
    "through its package": ("pkg.net", {"pkg/net.py": "", "pkg/__init__.py": "from . import a", "pkg/a.py": ""}),
    "another package": ("net", {"net.py": "import a.b", "a/b.py": "", "a/__init__.py": "import c", "c.py": ""}),
    "by name": ("net", {"net.py": "import importlib\nimportlib.import_module('layers')", "layers.py": ""}),
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_to_an_imported_module_changes_the_key_and_no_other_does(way, monkeypatch):
    module, files = WAYS[way]
    write(files)
    monkeypatch.syspath_prepend(Path("on_path").absolute())
    before = source_id(f"{module}:build")
    write({"unrelated.py": "WIDTH = 1"})
    assert source_id(f"{module}:build") == before
    write({list(files)[-1]: "WIDTH = 2"})
    assert source_id(f"{module}:build") != before


def test_libraries_and_empty_packages_stay_out_of_a_key():
    write(
        {"pkg/__init__.py": "", "pkg/net.py": "import json, torch.nn, dlm\nfrom .a import b\n", "pkg/a.py": "b = 1\n"}
    )
    assert source_id("pkg.net:build") == "pkg.net:build@e46fe4e2866420ce"
