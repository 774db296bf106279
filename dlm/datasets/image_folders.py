"""A user's folder of images, with one subfolder for each class."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlm.datasets import identity, pixels
from dlm.datasets.examples import Examples
from dlm.datasets.splits import SIDE
from dlm.support.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".avif")
UNREADABLE = (".heic", ".heif", ".dcm", ".svg")  # images too, so they are refused and not passed over
PARTS = {"train": "train|training", "test": "test|testing|holdout", "validation": "val|valid|validation|dev|eval"}


def read(root: Path, test: Path | None, task: str | None) -> Examples:
    parts, notes = _labelled(root)
    if test:
        if len(parts) > 1:
            raise InputError(f"{root} has a test part of its own. Leave out --test.")
        parts.append(_labelled(test)[0][-1])
    names = sorted(sorted(set(parts[0].values())), key=str.casefold)
    if all(name.isdecimal() for name in names):
        names.sort(key=int)  # so that 10 follows 9, as in an .npz
    codes = {name.casefold(): code for code, name in enumerate(names)} | {name: code for code, name in enumerate(names)}
    ys = [np.array([codes.get(name, codes.get(name.casefold(), -1)) for name in part.values()]) for part in parts]
    if (ys[-1] < 0).any():
        unseen = list(parts[-1].values())[ys[-1].argmin()]
        raise InputError(f"{root}: the class {unseen!r} has no folder among the training images. Check its spelling.")
    if task == "regression":
        if not all(name.isdecimal() for name in names):
            raise InputError(
                f"{root}: regression needs numbers, but a folder is named {names[-1]!r}. Leave out --task."
            )
        ys = [np.array(names, float)[y] for y in ys]
    shades = pixels.shades_of_files(list(parts[0]))
    found = Examples.of_parts(root, [pixels.from_files(list(p), shades) for p in parts], ys, task or "classification")
    return replace(found, classes=names if found.classes else [], notes=notes, shades=shades)


def _labelled(root: Path) -> tuple[list[dict[Path, str]], list[str]]:
    """The class of each image of the training part and of any test part; and notes."""
    files = image_files(root)
    top = root
    while len(folders := _folders(top, files)) == 1 and _folders(folders[0], files):
        top = folders[0]  # a wrapper, as archives leave, or a training part alone
    if not folders:
        raise InputError(f"{root} has no images in subfolders. It needs one subfolder of images for each class.")
    parts = _parts(top, folders, files)
    notes = [f"{folder.name}/ is not used." for folder in folders if parts and folder not in parts]
    return [_classes(part, files, strict=bool(parts)) for part in parts or [top]], notes


def image_files(root: Path) -> list[Path]:
    """Every image below a folder, flat or nested."""
    files = [file for file in identity.visible_files(root) if file.suffix.lower() in SUFFIXES + UNREADABLE]
    if not files:
        raise InputError(f"{root} has no images. Their names must end in one of {', '.join(SUFFIXES)}.")
    identity.check_size(root, len(files) * SIDE * SIDE * 3)
    return files


def _folders(parent: Path, files: list[Path]) -> list[Path]:
    """The subfolders that hold images, at any depth."""
    depth = len(parent.parts)
    names = {file.parts[depth] for file in files if len(file.parts) > depth + 1 and file.parts[:depth] == parent.parts}
    return [parent / name for name in sorted(names)]


def _part(folder: Path) -> str | None:
    """Which part a name such as Training, seg_test or ValSet stands for."""
    for part, words in PARTS.items():
        if re.search(f"(?<![a-z])({words})(set|data|images)?(?![a-z])", folder.name.casefold()):
            return part
    return None


def _parts(top: Path, folders: list[Path], files: list[Path]) -> list[Path]:
    """The training folder and the test folder, or none if the folders are classes."""
    named = {_part(folder): folder for folder in folders}
    if "train" in named and {"test", "validation"} & set(named):
        if extra := [folder for folder in folders if not _part(folder) or folder not in named.values()]:
            raise InputError(f"{top} has {extra[0].name}/ beside its training and test parts. Move it elsewhere.")
        return [named["train"], named.get("test") or named["validation"]]
    inner = [{sub.name.casefold() for sub in _folders(folder, files) if not _part(sub)} for folder in folders[:3]]
    if len(folders) > 1 and len(shared := set.intersection(*inner)) > 1:
        raise InputError(
            f"{top}: {folders[0].name}/ and {folders[1].name}/ both hold {min(shared)}/ and {max(shared)}/, so either "
            "level may be the classes. Name the parts train/ and test/, or keep each class's images in one folder."
        )
    return []


def _classes(part: Path, files: list[Path], strict: bool) -> dict[Path, str]:
    """The class of each image of a part. Unless ``strict``, a picture beside the classes is passed over."""
    depth = len(part.parts)
    inside = [file for file in files if file.parts[:depth] == part.parts]
    names = {file: file.parts[depth] for file in inside if len(file.parts) > depth + 1}
    if strict and len(names) < len(inside):
        loose = next(file for file in inside if file not in names)
        raise InputError(f"{loose} is in no class. Move it into a class's subfolder, or out of the data.")
    found = set(names.values())
    classes = set(map(str.casefold, found))
    for folder in sorted({file.parent for file in names}):
        own, *inner = folder.parts[depth:]
        if other := classes.intersection(map(str.casefold, inner)) - {own.casefold()}:
            advice = f"If {own}/ is a second copy of the images, move it away. Otherwise rename that folder."
            raise InputError(f"{part / own} holds a folder named like the class {min(other)!r}. {advice}")
    for folder in sorted(part.iterdir()):
        is_loop = part.resolve().is_relative_to(folder.resolve())
        if folder.is_dir() and identity.is_visible(folder.name) and folder.name not in found and not is_loop:
            raise InputError(f"{folder} has no image of its own ({', '.join(SUFFIXES)}). Add some, or move it away.")
    return {file: name.strip() for file, name in names.items()}
