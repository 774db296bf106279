"""Any image as the 32 px RGB bytes that the protocol trains on.

Bytes always run from 0 to 255. For other values, the training images decide which are black and white.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dlm.datasets.splits import SIDE, Array
from dlm.support.errors import InputError

Shades = tuple[float, float]  # the values of black and white
BYTES = (0.0, 255.0)
WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of 8 to 16 bits
PALE = 224  # a drawing lighter than this would vanish on white


def shades_of(images: Iterable[Array]) -> Shades:
    """The black and white of the images: a usual range if they fill a quarter of it, or else their own range."""
    facts = np.array([(x.min(), x.max(), x.dtype.kind != "f" or not (x % 1).any()) for x in images], float)
    if not len(facts):
        return BYTES
    low, high, are_whole = float(facts[:, 0].min()), float(facts[:, 1].max()), facts[:, 2].all()
    if are_whole and low >= 0 and 1 < high <= 255:
        return BYTES
    for white in WHITES:
        slack = 0.1 * white if white <= 255 else 0  # filters and resizing overshoot
        if low >= -slack and white / 4 <= high <= white + slack:
            return 0, white
    return min(low, 0), high


def shades_of_files(paths: list[Path]) -> Shades:
    return shades_of(image for path in paths if isinstance(image := _opened(path, deep_only=True), np.ndarray))


def from_values(values: Array, shades: Shades, place: object) -> Array:
    """From an array with its channels last or absent. ``place`` names it."""
    if values.dtype != np.uint8:
        black, white = shades
        scaled = (values.astype(np.float64) - black) * (255 / (white - black or 1))
        if not -64 < scaled.mean() < 320:
            raise InputError(f"{place} has values far outside the training range, {black:g} to {white:g}. Rescale it.")
        values = np.rint(scaled).clip(0, 255).astype(np.uint8)
    return resized(Image.fromarray(values))


def from_files(paths: list[Path], shades: Shades) -> Array:
    images = np.empty((len(paths), SIDE, SIDE, 3), np.uint8)
    for i, path in enumerate(paths):
        image = _opened(path)
        images[i] = from_values(image, shades, path) if isinstance(image, np.ndarray) else resized(image)
    return images


def resized(image: Image.Image) -> Array:
    """A transparent ground becomes white, or black behind a pale drawing."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image.getchannel("A"))
        if alpha.any() and alpha.min() < 255:
            is_pale = np.average(np.asarray(image.convert("L")), weights=alpha) > PALE
            image = Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_pale else "white"), image)
    return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _opened(path: Path, *, deep_only: bool = False) -> Image.Image | Array:
    """The image, upright; or its values, if they have more than 8 bits. ``deep_only`` decodes no other."""
    try:
        with path.open("rb") as stream, Image.open(stream) as file:  # by name, Pillow scrambles a rotated TIFF
            is_deep, is_deep_colour = file.mode[0] in "IF", ";16" in str(file.tile) and file.mode.startswith("RGB")
            image = file if deep_only and not is_deep else ImageOps.exif_transpose(file)
    except Image.DecompressionBombError:
        raise InputError(f"{path} has too many pixels to open safely. Shrink it, or remove it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Save it as PNG or JPEG, or remove it.") from None
    if is_deep_colour and not deep_only and np.asarray(image)[..., :3].max() < 16:  # Pillow keeps the high byte alone
        raise InputError(f"{path} uses too few of its 16 bits of colour. Save it with 8 bits, or in an .npz.")
    return np.nan_to_num(np.asarray(image), posinf=0, neginf=0) if is_deep else image
