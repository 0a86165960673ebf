"""Folders of images as people have them: their parts, their EXIF and their 16 bits."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torch import nn

import redpoll
from command import Command

JOB = {"federation": {"rounds": 1}, "simulation": {"devices": 1}, "local": {"shuffle": False}}
RANDOM = np.random.default_rng(0)


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(6 * 5, 2))
    return redpoll.export(net, (torch.zeros(2, 1, 6, 5),), loss="cross_entropy", check=False)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def fill(root, folders):
    """`folders` has the number of images in each; "{}" stands for each of two classes."""
    for pattern, count in folders.items():
        for folder in {pattern.format(name) for name in ("cat", "dog")}:
            for index in range(count):
                save(root / folder / f"{index}.png", np.full((4, 4), 200, np.uint8))


def weights(model, source=None, arrays=None, **data):
    job = JOB | {"data": data} | ({"simulation.data": source} if source else {})
    return redpoll.simulate(job, model=model, data=arrays).state_dict()["1.weight"]


PARTS = [
    {"Training/{}": 3, "Testing/{}": 1},
    {"TRAIN/{}": 3, "validation/{}": 1},
    {"train_set/{}": 3, "test_set/{}": 1, "single_prediction": 1},
    {"trainset/{}": 3, "Valid/{}": 2, "TestImages/{}": 1},
    {"train_data/{}": 3, "test_data/{}": 1},
    {"train2017/{}": 3, "val2017/{}": 1},
    {"cars_train/{}": 3, "cars_test/{}": 1},
    {"seg_train/seg_train/{}": 3, "seg_test/seg_test/{}": 1, "seg_pred/seg_pred": 5},
    {"archive/pets/train/{}": 3, "archive/pets/test/{}": 1, "__MACOSX/pets/train/{}": 1},
    {"Training/{}": 3, "Test/{}": 1, "papers/figures": 4},
    {"train/{}/images": 3, "train/{}/masks": 3, "val/{}/images": 1, "test/images": 4},
    {"images/train/{}": 3, "images/val/{}": 1, "labels/train": 0, "meta/a": 2},
    {"{}/train": 3, "{}/test": 1},
]


@pytest.mark.parametrize("folders", PARTS, ids=lambda folders: next(iter(folders)))
def test_parts_are_neither_devices_nor_classes(cli, folders):
    fill(cli.folder / "d", folders)
    for source, count in (("d", 3), ("d:train", 3), ("d:test", 1)):
        seen = cli.json("inspect", source)
        assert (seen["label_counts"], seen["devices"]) == ({"cat": count, "dog": count}, None)


@pytest.mark.parametrize(
    "devices",
    [["alice", "test"], ["test1", "test2"], ["trainee", "valerie"], ["lab_test", "train_station"]],
    ids="-".join,
)
def test_devices_with_such_words_stay_devices(cli, devices):
    fill(cli.folder / "d", {f"{device}/{{}}": 1 for device in devices})
    assert cli.json("inspect", "d")["devices"] == 2


@pytest.mark.parametrize("layout", ["{}", "{}/images", "train/{}", "ann/{}"])
def test_a_train_among_vehicles_stays_a_class(cli, layout):
    fill(cli.folder / "d", {layout.format(name): 2 for name in ("bus", "test", "train")})
    assert cli.json("inspect", "d")["label_counts"] == {"bus": 2, "test": 2, "train": 2}


def test_unclear_folders_are_refused(cli):
    fill(cli.folder / "twice", {"train/{}": 1, "training/{}": 1, "test/{}": 1})
    cli.refuses("inspect", "twice", saying=["'train'", "'training'", "name one"])
    fill(cli.folder / "scored", {"val/{}": 1, "test/{}": 1})
    cli.refuses("inspect", "scored", saying=["no part 'train'"])
    fill(cli.folder / "segments", {"images": 2, "masks": 2})
    cli.refuses("train", "builtin:lenet", "--data", "segments", saying=["0.png", "no label"])


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_photographs_are_turned_as_by_pillow(model, tmp_path, extension):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        exif.endian = "<>"[orientation % 2]
        path = tmp_path / "stored" / str(orientation % 2) / f"{orientation}.{extension}"
        save(path, RANDOM.integers(0, 256, (16, 24, 3), dtype=np.uint8), exif=exif)
        if extension == "jpg" and orientation > 4:
            # Editors put a comment or XMP before it.
            xmp = b"http://ns.adobe.com/xap/1.0/\0<x/>"
            marker, body = (b"\xff\xfe", b"a comment") if orientation > 6 else (b"\xff\xe1", xmp)
            content = path.read_bytes()
            path.write_bytes(content[:2] + marker + struct.pack(">H", len(body) + 2) + body + content[2:])
        upright = np.array(ImageOps.exif_transpose(Image.open(path)))
        assert upright.shape[:2] == ((24, 16) if orientation > 4 else (16, 24))
        save(tmp_path / "upright" / str(orientation % 2) / f"{orientation}.png", upright)
    np.testing.assert_array_equal(weights(model, tmp_path / "stored"), weights(model, tmp_path / "upright"))


def save_scans(root, scans):
    for index, scan in enumerate(scans):
        save(root / str(index // 2) / f"{index}.png", scan)


@pytest.mark.parametrize(("largest", "white"), [(220, 255), (4000, 4095), (60_000, 65_535)])
def test_16_bits_keep_their_values(model, tmp_path, largest, white):
    scans = RANDOM.integers(largest // 2, largest, (4, 6, 5)).astype(np.uint16)
    save_scans(tmp_path, scans)
    labels = np.arange(4) // 2
    expected = weights(model, arrays=(scans[:, None].astype(np.float32) / white, labels))
    np.testing.assert_array_equal(weights(model, tmp_path), expected)
    unscaled = weights(model, arrays=(scans[:, None].astype(np.float32) / 1e5, labels))
    np.testing.assert_allclose(
        weights(model, tmp_path, pixels=False, mean=0, deviation=1e5), unscaled, atol=1e-6
    )


def test_later_images_have_the_white_of_the_training_data(model, cli):
    model.save(cli.folder / "m.redpoll")
    scans = RANDOM.integers(0, 4096, (4, 6, 5)).astype(np.uint16)
    save_scans(cli.folder / "d/train", scans)
    save_scans(cli.folder / "d/test", scans // 32)
    result = redpoll.simulate(
        JOB | {"simulation.data": cli.folder / "d", "evaluation.data": cli.folder / "d"}, model=model
    )
    dark = (scans[:, None] // 32).astype(np.float32) / 4095
    state = {name: torch.tensor(array) for name, array in result.state_dict().items()}
    scores = torch.tensor(dark).flatten(1) @ state["1.weight"].T + state["1.bias"]
    expected = nn.functional.cross_entropy(scores, torch.arange(4) // 2).item()
    assert result.metrics[-1].loss == pytest.approx(expected, rel=1e-5)


def test_16_bit_colours_keep_their_low_bytes_beside_8_bit_images(cli):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    save(cli.folder / "d/a/0.png", np.full((1, 1, 3), 51, np.uint8))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 6, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(struct.pack(">B4H", 0, 7, 300, 1000, 65_535)))
    (cli.folder / "d/a/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixel + chunk(b"IEND", b""))
    seen = cli.json("inspect", "d")
    assert (seen["min"], seen["max"]) == pytest.approx((7 / 1023, 1000 / 1023))
    assert seen["mean"] == pytest.approx((1307 / 1023 + 3 * 0.2) / 6)
