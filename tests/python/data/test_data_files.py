"""Users' files, as their tools save them, train the same model as the same examples in memory."""

import gzip
import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file
from torch import nn

import redpoll
from command import Command, settings
from devices import running
from serving import Server, write_job

JOB = {"federation.rounds": 2, "local.learning_rate": 0.01}
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (30, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(30) // 10
NAMES = np.array(["ant", "bée", "cat"])
USERS = np.array(["zoë", "al", "bo"])[np.arange(30) % 3]


def exported(*shape, classes=3):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), classes))
    return redpoll.export(net, (torch.zeros(2, *shape),), loss="cross_entropy", check=False)


def trained(model, source, **data):
    return redpoll.simulate(JOB | {"simulation.data": source, "data": data}, model=model)


def hash_in_memory(model, x, y, users=None):
    data = (x, y) if users is None else {user: (x[users == user], y[users == user]) for user in set(users)}
    return redpoll.simulate(JOB, model=model, data=data).model_sha256


def scaled(pixels):
    return pixels.astype(np.float32) / 255


@pytest.fixture(scope="module")
def pictures():
    return exported(3, 6, 5)


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def npy(folder, x, y, names=("x", "y")):
    for name, array in zip(names, (x, y), strict=True):
        np.save(folder / f"{name}.npy", array)
    return folder / f"{names[0]}.npy"


def saved(write, path, *arguments, **arrays):
    write(path, *arguments, **arrays)
    return path


ARRAYS = {
    "npy": lambda folder: npy(folder, PIXELS, LABELS),
    "a folder of npy": lambda folder: npy(folder, PIXELS, LABELS[:, None], ("X_train", "y_train")).parent,
    "fortran": lambda folder: npy(folder, np.asfortranarray(scaled(PIXELS)), LABELS.astype("u2")),
    "big-endian": lambda folder: npy(folder, scaled(PIXELS).astype(">f8"), LABELS.astype(">u4")),
    "channels last": lambda folder: npy(
        folder, PIXELS.transpose(0, 2, 3, 1).copy(), NAMES[LABELS].astype(">U5")
    ),
    "npz": lambda folder: saved(np.savez, folder / "a.npz", PIXELS, LABELS.astype(float)),
    "keras": lambda folder: saved(
        np.savez_compressed,
        folder / "a.npz",
        x_test=PIXELS[:3],
        y_test=LABELS[:3],
        x_train=PIXELS,
        y_train=LABELS,
    ),
    "safetensors": lambda folder: saved(
        lambda path: save_file({"images": PIXELS, "labels": LABELS}, path), folder / "a.safetensors"
    ),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_arrays(pictures, cli, form):
    source = ARRAYS[form](cli.folder)
    assert trained(pictures, source).model_sha256 == hash_in_memory(pictures, scaled(PIXELS), LABELS)
    assert list(cli.json("inspect", source)["label_counts"].values()) == [10, 10, 10]


def test_arrays_name_their_devices_and_say_what_is_wrong(pictures, cli):
    np.savez(cli.folder / "a.npz", photo=PIXELS, kind=LABELS + 1, who=USERS, notes=np.array([{}]))
    keys = {"features": "photo", "label": "kind", "classes": [1, 2, 3], "device_column": "who"}
    assert trained(pictures, cli.folder / "a.npz", **keys).model_sha256 == hash_in_memory(
        pictures, scaled(PIXELS), LABELS, USERS
    )
    cli.refuses("inspect", "a.npz", saying=["'kind', 'notes', 'photo', 'who'", "data.features"])
    cli.refuses("inspect", "a.npz", "--set", "data.features=notes", saying=["'notes'", "Python objects"])
    path = npy(cli.folder, PIXELS, LABELS[1:])
    cli.refuses("inspect", path, saying=["x.npy has 30 examples", "y.npy has 29"])
    path.write_bytes(path.read_bytes()[:-1])
    cli.refuses("inspect", path, saying=["x.npy", "truncated"])


def test_an_array_larger_than_the_limit_of_memory_is_mapped(cli):
    rows = 4_000_000  # 3 GB, which the file system need not store
    np.lib.format.open_memmap(cli.folder / "x.npy", "w+", np.uint8, (rows, 784))
    np.save(cli.folder / "y.npy", np.zeros(rows, np.uint8))
    job = JOB | {
        "model": "builtin:mlp",
        "simulation": {"data": cli.folder / "x.npy", "examples_per_device": 5},
    }
    assert redpoll.simulate(job).updates == 100


@pytest.mark.parametrize("channels", [1, 3])
def test_images_of_any_kind_are_read_as_by_pillow(cli, channels):
    kinds = [("L", "png"), ("P", "PNG"), ("RGBA", "png"), ("LA", "png"), ("1", "png"), ("RGB", "JPG")]
    kinds += [("L", "jpeg"), ("CMYK", "jpg"), ("RGB", "png")]
    expected = []
    for index, (mode, extension) in enumerate(kinds):
        path = cli.folder / "train" / NAMES[index // 3] / f"{index}.{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = RANDOM.integers(0, 256, (3 + 5 * index, 30 - 3 * index, 4), dtype=np.uint8)
        Image.fromarray(noise).convert("RGBA" if "A" in mode else "RGB").convert(mode).save(path)
        seen = Image.open(path).convert("RGB").convert("L" if channels == 1 else "RGB")
        expected.append(np.atleast_3d(seen.resize((5, 6), Image.Resampling.BILINEAR)).transpose(2, 0, 1))
    for litter in ("train/ant/._0.png", "train/ant/Thumbs.db", "train/.ipynb_checkpoints/0.png", "README"):
        (cli.folder / litter).parent.mkdir(exist_ok=True)
        (cli.folder / litter).write_text("no image")

    model = exported(channels, 6, 5)
    result = trained(model, cli.folder)
    reference = redpoll.simulate(JOB, model=model, data=(scaled(np.array(expected)), np.arange(9) // 3))
    assert result.state_dict()["1.weight"] == pytest.approx(reference.state_dict()["1.weight"], abs=2e-5)
    assert result.model.classes == tuple(NAMES)
    (cli.folder / "train/cat/8.png").write_bytes((cli.folder / "train/cat/8.png").read_bytes()[:90])
    cli.refuses("inspect", ".", saying=["cat/8.png", "damaged PNG"])


def test_images_by_device_and_class(pictures, cli):
    for row, pixels in enumerate(PIXELS):
        folder = cli.folder / "all" / USERS[row] / NAMES[LABELS[row]]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{row:02}.png")
    assert trained(pictures, cli.folder / "all").model_sha256 == hash_in_memory(
        pictures, scaled(PIXELS), LABELS, USERS
    )
    assert cli.json("inspect", "all")["devices"] == 3


@pytest.mark.parametrize("hundred", [False, True])
def test_cifar(cli, hundred):
    images, labels = RANDOM.integers(0, 256, (20, 3072), dtype=np.uint8), np.arange(20) % 10 + 80 * hundred
    records = np.column_stack([labels // 5] * hundred + [labels, images]).astype(np.uint8)
    parts = (
        {"train.bin": records}
        if hundred
        else {"data_batch_1.bin": records[:9], "data_batch_2.bin": records[9:]}
    )
    for name, part in (parts | {"test_batch.bin": records[:2]}).items():
        part.tofile(cli.folder / name)
    (cli.folder / "batches.meta.txt").write_text("\n".join("abcdefghij") + "\n\n")
    model = exported(3, 32, 32, classes=100)
    result = trained(model, cli.folder)
    assert result.model_sha256 == hash_in_memory(model, scaled(images).reshape(-1, 3, 32, 32), labels)
    assert result.model.classes == (() if hundred else tuple("abcdefghij"))
    assert cli.json("inspect", ".:test")["examples"] == 2


def test_a_named_part_is_never_stood_in_for(cli):
    np.savez(cli.folder / "a.npz", x_train=PIXELS, y_train=LABELS)
    (cli.folder / "a.csv").write_text("a,label\n1,0\n")
    for name, array in {"x": PIXELS, "y": LABELS}.items():
        np.save(cli.folder / f"{name}.npy", array)
    assert cli.json("inspect", "a.npz:train")["examples"] == len(LABELS)
    for source in ("a.npz", "a.csv", "."):
        cli.refuses("inspect", f"{source}:test", saying=["no part 'test'"])


def write_leaf(path, x, y, users):
    content = {user: {"x": x[users == user].tolist(), "y": y[users == user].tolist()} for user in set(users)}
    path.write_text(json.dumps({"users": list(content), "user_data": content}))


def test_leaf(pictures, cli):
    (cli.folder / "train").mkdir()
    flat = scaled(PIXELS).reshape(30, -1)
    for name, rows in (("a.json", USERS == "bo"), ("b.json", USERS != "bo")):
        write_leaf(cli.folder / "train" / name, flat[rows], LABELS[rows], USERS[rows])
    assert trained(pictures, cli.folder).model_sha256 == hash_in_memory(pictures, flat, LABELS, USERS)

    codes = RANDOM.integers(0, 3, (30, 4))
    texts = np.array(["".join("a é"[index] for index in row) for row in codes])
    write_leaf(cli.folder / "text.json", texts, np.array(list("a é"))[LABELS], USERS)
    net = nn.Sequential(nn.Embedding(3, 2), nn.Flatten(), nn.Linear(8, 3))
    model = redpoll.export(net, (torch.tensor(codes),), loss="cross_entropy")
    result, ids = trained(model, cli.folder / "text.json"), np.array([1, 0, 2])
    assert result.model_sha256 == hash_in_memory(model, ids[codes], ids[LABELS], USERS)
    assert result.model.classes == (" ", "a", "é")


SIZES = np.arange(30) / 4
TOWNS = np.array(["Köln", "Oslo, NO"])[np.arange(30) // 7 % 2]
TABLE = [["user", "size", "town", "label"], *zip(USERS, map(str, SIZES), TOWNS, NAMES[LABELS], strict=True)]


def lines(table, mark=",", around='"'):
    return "".join(mark.join(f"{around}{cell}{around}" for cell in row) + "\n" for row in table)


TABLES = {
    "clean": lines(TABLE).encode(),
    "excel": ("Sizes, May;;;\n\n" + lines(TABLE, ";", "").replace(".", ","))
    .replace("\n", "\r\n")
    .encode("cp1252"),
    "utf-16": lines([[name.upper() for name in TABLE[0]], *TABLE[1:]], "\t", " ").encode("utf-16"),
    "label first": lines([row[-1], *row[:-1]] for row in TABLE).replace("\n", "\n,,,\n").encode("utf-8-sig"),
    "gzipped": gzip.compress(lines(TABLE).encode()),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_with_names_categories_and_users(cli, form):
    (cli.folder / "t.csv").write_bytes(TABLES[form])
    model, x = exported(3), np.column_stack([SIZES, TOWNS == "Köln", TOWNS != "Köln"])
    assert trained(model, cli.folder / "t.csv", device_column="user").model_sha256 == hash_in_memory(
        model, x, LABELS, USERS
    )
    seen = cli.json("inspect", "t.csv", *settings(data={"device_column": "user"}))
    assert (seen["classes"], seen["devices"]) == (list(NAMES), 3)
    assert list(seen["categories"].values()) == [["Köln", "Oslo, NO"]]


def test_real_devices_read_their_own_tables_as_the_model_remembers(cli):
    exported(3).save(cli.folder / "net.redpoll")
    rows = [row for row in TABLE[1:] if row[0] != "al" or (row[2], row[3]) == ("Oslo, NO", "cat")]
    (cli.folder / "all.csv").write_text(lines([TABLE[0], *rows]))
    job = write_job(
        cli.folder,
        'model = "net.redpoll"\nfederation = { rounds = 2, concurrency = 3 }\n'
        'simulation = { data = "all.csv" }\n'
        'data = { device_column = "user", standardize = true }\ndevices = { access = "open" }',
    )
    result = redpoll.simulate(job)
    sizes = np.array([float(row[1]) for row in rows])
    assert np.array(result.model.normalisation) == pytest.approx(
        np.array([[sizes.mean(), 0, 0], [sizes.std(), 1, 1]])
    )
    with Server(cli.folder, job) as server, running(cli.folder) as start:
        devices = []
        for user in set(USERS):  # each in another order of columns, and one with a single class and town
            own = [row[:0:-1] for row in [TABLE[0], *rows] if row[0] in (user, "user")]
            (cli.folder / f"{user}.csv").write_text(lines(own))
            devices.append(start(server.url, user, "--data", cli.folder / f"{user}.csv", "--max-wait", 0.02))
        assert [device.wait()["accepted"] for device in devices] == [2, 2, 2]
        assert server.status()["model_sha256"] == result.model_sha256

    (cli.folder / "all.csv").rename(cli.folder / "gone.csv")
    with Server(cli.folder, job, *settings(name="blind", data={"standardize": "false"})) as server:
        options = ("--server", server.url, "--job", "blind", "--data", "al.csv")
        cli.refuses("device", *options, saying=["al.csv: line 2", "data.categories"])


def test_a_table_that_does_not_suit_the_model_says_why(cli):
    (cli.folder / "t.csv").write_bytes(TABLES["clean"])
    cli.refuses(
        "train", "builtin:xor", "--data", "t.csv", saying=["user (3 categories), size, town (2 categories)"]
    )
    keys = ("train", "builtin:xor", "--data", "t.csv", "--set", "data.features=town")
    cli.refuses(*keys, saying=["3 classes ('ant', 'bée', 'cat')", "only 2"])
    cli.refuses(*keys, "--set", "data.classes=ant,bee", saying=["line 12, column 4", "did you mean 'bee'"])
