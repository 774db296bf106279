"""How data sets are named: ours by name, a user's by their contents and choices."""

import hashlib
import json
import os
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dlm.datasets.catalog import IMAGE_SETS, NAMED
from dlm.support.errors import InputError

TABLES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".gz", ".xlsx", ".parquet")
READER = 3  # in the keys of work on a user's data. Raise it when a file may be read, split or encoded otherwise.
MAX_BYTES = 4 * 2**30  # of a user's data, on disk or unpacked


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user has said about their data. Columns go by name, by number from 1, or as "last"."""

    target: str | None = None
    task: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None  # a column, or "none"
    time: str | None = None  # a column, or "none"
    test: str | None = None  # the path of a test part


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLES and not path.is_dir()


def dataset_name(value: object) -> str:
    """One of our names, or the absolute path of the user's file or folder."""
    text = str(value).strip()
    if (name := text.lower().replace("-", "")) in NAMED:
        return name
    path = Path(text).expanduser()
    if not text or not path.exists():
        raise InputError(f"unknown data set {text!r}: choose from {', '.join(NAMED)}, or give a path that exists")
    if not path.is_dir() and path.suffix.lower() not in (*TABLES, ".npz"):
        raise InputError(f"{text} cannot be read. Give a table ({', '.join(TABLES)}), an .npz or a folder of images")
    return str(path.absolute())


def default_network(dataset: str) -> str:
    if dataset.lower().endswith(".npz"):
        return "alexnet" if are_images(array_shapes(Path(dataset)).get("x_train", ())) else "mlp"
    return "alexnet" if dataset in IMAGE_SETS or (dataset not in NAMED and Path(dataset).is_dir()) else "mlp"


def are_images(shape: tuple[int, ...]) -> bool:
    """With no axis for channels, only sides that a picture could have make images: (40, 50, 6) is 40 series."""
    return len(shape) > 3 or (len(shape) == 3 and min(shape[1:]) >= max(8, max(shape[1:]) / 4))


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The shapes in an .npz, by lower-case name, from its headers alone."""
    from numpy.lib import format as npy

    shapes = {}
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():
                with archive.open(name) as file:
                    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
                    shapes[name.removesuffix(".npy").lower()] = read(file)[0]
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{path} is not a whole .npz file ({error}). Save it again with numpy.savez.") from None
    return shapes


def check_size(path: object, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise InputError(f"{path} needs {size / 2**30:.1f} GiB; the limit is {limit / 2**30:g} GiB. Use part of it.")


def is_visible(name: str) -> bool:
    """Neither hidden nor the leftover of an archive."""
    return not name.startswith((".", "__MACOSX"))


def visible_files(folder: Path) -> list[Path]:
    """The files below a folder. Links are followed last, and never back up or into a folder already seen."""
    found, seen, tops = [], set(), [folder]
    for top in tops:  # grows as links are met
        for root, folders, names in os.walk(top):
            if (real := Path(root).resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(filter(is_visible, folders))
            found += [Path(root, name) for name in filter(is_visible, names)]
            for link in filter(Path.is_symlink, (Path(root, name) for name in folders)):
                if not any(inner.is_relative_to(link.resolve()) for inner in (real, folder.resolve())):
                    tops.append(link)
    return sorted(found)


def dataset_id(dataset: str, target: str | None, task: str | None) -> str:
    if dataset in NAMED:
        return dataset
    path = Path(dataset)
    files = [(file, file.stat()) for file in (visible_files(path) if path.is_dir() else [path])]
    if not path.is_dir():
        check_size(path, files[0][1].st_size)
    contents = _hash_files(path, tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in files))
    return "data" + hashlib.sha256(json.dumps([contents, target, task, READER]).encode()).hexdigest()[:12]


@cache
def _hash_files(root: Path, files: tuple[tuple[Path, int, int, int], ...]) -> str:
    sha = hashlib.sha256()
    for path, *_ in files:
        with path.open("rb") as file:
            sha.update(os.fsencode(path.relative_to(root)) + hashlib.file_digest(file, "sha256").digest())
    return sha.hexdigest()
