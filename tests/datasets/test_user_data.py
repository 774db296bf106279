"""The same data gives the same result however it was saved, and bad data is named with its place."""

import csv
import json
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from dlm.datasets import identity, loading, pixels
from dlm.datasets.preprocessing import Preprocessing
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.support.errors import InputError
from tests.helpers import image_arrays

ROWS = [
    (f"{i * 0.25 - 3}", f"{1000 + 37 * i}", ["red", "dark blue"][i % 2], ["no", "yes"][i % 3 == 0]) for i in range(30)
]
CLEAN = "size,income,colour,label\n" + "".join(",".join(row) + "\n" for row in ROWS)


def test_only_training_rows_set_the_normalisation_and_scores_keep_the_targets_units():
    x, y = np.random.RandomState(0).randn(40, 2), np.linspace(0, 1, 40)
    scores = []
    for unit in 1, 1000:
        np.savez("d.npz", x_train=x[:30], y_train=unit * y[:30], x_test=x[30:] + 50, y_test=unit * y[30:])
        task = PreparedRun(run := Run("d.npz"))
        scores.append(task.measure(task.posterior(run), 0))
    assert task.train.data[0].mean().abs() < 1e-6 and task.test.data[0].mean() > 7
    assert scores[1]["rmse"] == pytest.approx(1000 * scores[0]["rmse"])
    assert scores[1]["test_nll"] == pytest.approx(scores[0]["test_nll"] + np.log(1000))


def fingerprint(path):
    return Run(path).subset().describe().fingerprint


def npz(images=lambda x: x, labels=lambda y: y, **options):
    arrays = image_arrays(**options)
    np.savez("d.npz", **{name: (images if name[0] == "x" else labels)(array) for name, array in arrays.items()})
    return fingerprint("d.npz")


def test_an_npz_however_saved():
    labels = [lambda y: y + 1, lambda y: y.astype(float), lambda y: y.astype(str), lambda y: y[:, None]]
    images = [lambda x: x.transpose(0, 3, 1, 2), lambda x: x / 255, lambda x: x.astype(int)]
    assert {npz(labels=way) for way in labels} | {npz(images=way) for way in images} == {npz()}
    grey = [lambda x: x[..., 0], lambda x: x[..., :1], lambda x: x[:, None, ..., 0], lambda x: x[..., [0, 0, 0]]]
    assert len({npz(images=way, side=28) for way in grey}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.zeros(5)}, "y_train is shaped"),
        ({"x_test": np.full((30, 32, 32, 3), np.nan)}, r"x_test\[0\] has a missing"),
        ({"x_test": np.zeros((30, 8, 8, 3))}, "but x_test's are"),
        ({"y_train": np.array([{}] * 60)}, "cannot be read"),
    ],
)
def test_a_bad_npz_is_named(change, message):
    np.savez("d.npz", **{name: array for name, array in (image_arrays() | change).items() if array is not None})
    with pytest.raises(InputError, match=f"d.npz.*{message}"):
        fingerprint("d.npz")


def test_data_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    with Path("big.csv").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="limit is 0.5 GiB"):
        Run("big.csv", target="a").subset()
    with zipfile.ZipFile("big.npz", "w") as archive:
        archive.writestr("x_train.npy", b"")
        archive.infolist()[0].file_size = identity.MAX_BYTES + 1
    with pytest.raises(InputError, match="limit is 4 GiB"):
        Run("big.npz")


def test_the_limit_counts_the_inputs_as_the_network_gets_them(dlm_command, monkeypatch):
    monkeypatch.setattr(identity.check_size, "__defaults__", (10**6,))
    np.savez_compressed("bytes.npz", x_train=np.zeros((200, 1000), np.uint8), y_train=np.arange(200) % 2)
    codes = np.random.RandomState(0).randint(200, size=(1000, 2))
    pd.DataFrame(codes).add_suffix("_id").assign(y=np.arange(1000) % 2).to_parquet("wide.parquet")
    for data in "bytes.npz", "wide.parquet --target y --group none":
        status, _, err = dlm_command(f"compare {data} --dry-run")
        assert status == 2 and "the limit is" in err


def write_folder(root, splits):
    arrays = image_arrays(classes=3)
    for split, name in splits.items():
        for i, (x, y) in enumerate(zip(arrays[f"x_{split}"], arrays[f"y_{split}"])):
            (folder := Path(root, name, ["ant", "bee", "Cat" if split == "test" else "cat"][y])).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(x).convert(["RGB", "RGBA"][i % 2]).save(
                folder / f"{split}{i}.{['png', 'PNG', 'tiff'][i % 3]}"
            )
            for stray in ".DS_Store", "Thumbs.db", "._1.png":
                (folder / stray).write_text("stray")


def test_a_folder_is_the_same_as_its_npz_with_or_without_a_split():
    write_folder("split", {"train": "Train", "test": "TEST"})
    assert fingerprint("split") == npz(classes=3)
    write_folder("whole", {"train": ""})
    np.savez("d.npz", **{name: array for name, array in image_arrays(classes=3).items() if "train" in name})
    assert fingerprint("whole") == fingerprint("d.npz")


def test_a_folder_takes_any_size_and_mode_and_names_a_broken_image():
    write_folder("f", {"train": ""})
    Image.new("L", (5, 90), 77).save("f/ant/grey.jpg")
    Image.new("I;16", (64, 64), 77 * 257).save("f/ant/deep.png")
    Image.new("RGB", (9, 9), (77, 77, 77)).quantize().save("f/ant/palette.gif")
    subset = Run("f").subset()
    assert sum((x == 77).all() for x in [*subset.train.x, *subset.test.x]) == 3
    Path("f/bee/broken.jpg").write_text("<html>")
    with pytest.raises(InputError, match="broken.jpg is not a readable image"):
        fingerprint("f")


@pytest.mark.parametrize("parts", [("Training", "Testing"), ("seg_train", "seg_test"), ("x/TrainSet", "x/val")])
def test_parts_under_other_names_are_not_classes(parts):
    write_folder("f", dict(zip(("train", "test"), parts)))
    assert fingerprint("f") == npz(classes=3)


def test_a_folder_whose_classes_are_unclear_is_refused():
    write_folder("f", {"train": "2023", "test": "2024"})
    with pytest.raises(InputError, match="2023/ and 2024/ both hold ant/ and cat/"):
        fingerprint("f")
    Path("f/2023/dog").mkdir()
    Path("f/2023/dog/notes.txt").touch()
    with pytest.raises(InputError, match="dog has no image"):
        fingerprint("f/2023")
    Path("f/2024/ant").rename("f/2024/Training")
    Path("f/2024/bee").rename("f/2024/Testing")
    Path("f/2024/Cat").rename("Cat")
    with pytest.raises(InputError, match="is in no class"):
        fingerprint("f/2024")


@pytest.mark.parametrize(("data", "copy"), [("", "photos"), ("", "ant/old/photos"), ("train", "train/backup")])
def test_a_copy_of_the_images_inside_them_is_not_a_class(data, copy):
    write_folder("f", {"train": data} | ({"test": "test"} if data else {}))
    write_folder("f", {"train": copy})
    with pytest.raises(InputError, match="second copy"):
        fingerprint("f")


def test_links_are_followed_but_add_no_image_twice_and_classes_keep_their_spelling():
    write_folder("f", {"test": ""})
    expected = fingerprint("f")
    Path("f/bee").rename("elsewhere")
    links = {"f/bee": "elsewhere", "f/ant/up": "f", "f/top": ".", "f/ant/across": "f/Cat", "elsewhere/back": "f"}
    for link, target in links.items():
        Path(link).symlink_to(Path(target).absolute())
    assert fingerprint("f") == expected and loading.examples("f", identity.Choices()).classes == ["ant", "bee", "Cat"]


@pytest.mark.parametrize(("mode", "ink", "ground"), [("RGBA", 0, 255), ("LA", 0, 255), ("P", 0, 255), ("RGBA", 255, 0)])
def test_a_drawing_shows_on_its_transparent_ground(mode, ink, ground):
    values = np.full((32, 32, 4), ink, np.uint8)
    values[..., 3] = 255 * np.eye(32)
    image = Image.fromarray(values)
    (image.quantize() if mode == "P" else image.convert(mode)).save("a.png")
    for found in pixels.from_files([Path("a.png")], pixels.BYTES)[0], pixels.from_values(values, pixels.BYTES, "a"):
        assert np.array_equal(found[..., 1], np.where(np.eye(32), ink, ground))


def deep_colour_png(values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = b"IHDR" + struct.pack(">2I5B", 32, 32, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_16_bit_files_keep_their_brightness_whatever_bits_they_use(white):
    light = image_arrays()["x_train"][0]
    dark = light[..., 0] // 8
    files = [Path("light.png"), Path("dark.tif")]
    for values, file in zip((light[..., 0], dark), files):
        Image.fromarray(np.rint(values * (white / 255)).astype(np.uint16)).save(file)
    shades = pixels.shades_of_files(files)
    assert np.array_equal(pixels.from_files(files, shades)[..., 0], [light[..., 0], dark])
    assert np.array_equal(pixels.from_files(files[1:], shades)[0, ..., 0], dark)


def test_16_bit_colour_is_read_if_it_fills_its_bits():
    light = image_arrays()["x_train"][0]
    Path("a.png").write_bytes(deep_colour_png(light * 257.0))
    assert np.array_equal(pixels.from_files([Path("a.png")], pixels.BYTES)[0], light)
    Path("a.png").write_bytes(deep_colour_png(light * 16.0))
    with pytest.raises(InputError, match="16 bits"):
        pixels.from_files([Path("a.png")], pixels.BYTES)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_a_rotated_uncompressed_tiff_is_set_upright(mode):
    upright, exif = Image.fromarray(image_arrays()["x_train"][0, :20]).convert(mode), Image.Exif()
    exif[274] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("a.tif", exif=exif)
    assert np.array_equal(pixels.from_files([Path("a.tif")], pixels.BYTES)[0], pixels.resized(upright))


def test_an_image_with_too_many_pixels_is_refused_from_its_header():
    Path("a.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(InputError, match="too many pixels"):
        pixels.from_files([Path("a.pgm")], pixels.BYTES)


def test_a_users_images_are_flipped_only_when_asked():
    x = np.zeros((40, 32, 32), np.uint8)
    x[:, :, :16] = 255 - np.arange(40)[:, None, None]
    np.savez("d.npz", x_train=x, y_train=np.arange(40) % 2)

    def flipped(**options):
        train = PreparedRun(Run("d.npz", **options)).train
        found = train.augment(train.data[0], torch.Generator().manual_seed(0))
        return (found[..., 8:].mean((1, 2, 3)) > found[..., :8].mean((1, 2, 3))).float().mean()

    assert flipped() == 0 and 0.2 < flipped(flip=True) < 0.8


def test_run_and_compare_give_the_network_the_same_inputs():
    rows = (f"{i**3},{'rare' if i % 30 == 1 else 'usual'},{i % 2}\n" for i in range(90))
    Path("t.csv").write_text("a,kind,y\n" + "".join(rows))
    examples = loading.examples("t.csv", identity.Choices(target="y"))
    task = PreparedRun(Run("t.csv", target="y"))
    rows = np.rint(np.cbrt(task.subset.train.x[:, 0])).astype(int)
    expected = Preprocessing.of_examples(examples, rows).inputs(examples.take(rows))
    np.testing.assert_allclose(task.train.data[0], expected, atol=1e-6)
    assert 0.9 < expected[:, 1].max() < 1


@pytest.mark.parametrize("white", [0.1, 1.02, 3, 16, 260, 4095])
def test_arrays_of_any_range_do_not_load_dark(white):
    x = np.linspace(0, white, 20 * 32 * 32).reshape(20, 32, 32)
    np.savez("d.npz", x_train=x, y_train=np.arange(20) % 2, x_test=x, y_test=np.arange(20) % 2)
    found = loading.examples("d.npz", identity.Choices()).inputs[:20]
    assert found.max() >= 64 and np.corrcoef(found[..., 0].ravel(), x.ravel())[0, 1] > 0.999


def test_series_are_rows_and_not_images():
    x = np.random.RandomState(0).randn(40, 50, 6)
    np.savez("d.npz", x_train=x, y_train=np.arange(40) % 2, x_test=x, y_test=np.arange(40) % 2)
    found = loading.examples("d.npz", identity.Choices())
    assert np.array_equal(found.inputs[:40], x.reshape(40, 300)) and "flattened" in found.notes[0]
    assert Run("d.npz").network == "mlp"


def test_changed_data_trains_anew_and_the_export_keeps_text_as_text(dlm_command):
    line, keys = "train --dataset t.csv --target =cmd() --scale smoke --json", set()
    for text in CLEAN, CLEAN.replace("1037", "1038"):
        Path("t.csv").write_text(text.replace("label", "=cmd()"))
        status, out, err = dlm_command(line)
        assert status == 0 and "classification, 2 classes (inferred" in err
        keys.add((record := json.loads(out))["key"])
    assert dlm_command("export -o all.csv")[0] == 0 and len(keys) == 2
    rows = [
        row
        for row in csv.DictReader(Path("all.csv").read_text("utf-8-sig").splitlines())
        if row["key"] == record["key"]
    ]
    assert {row["target"] for row in rows} == {"'=cmd()"}
    assert [float(row["value"]) for row in rows if row["measure"] == "test_nll"] == record["curves"]["test_nll"]
