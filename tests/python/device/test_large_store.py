"""An example store that is too large to be encoded at once."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from python_device import On, run
from redpoll.device import ExampleStore
from serving import Server, write_job

# A column that no model reads, so that a few hundred rows make several parts.
NOTE = {"note": "n" * 20_000}
MEASURED_DEVICE = """
import sys
from redpoll import device

def private_bytes():
    with open("/proc/self/status") as status:
        return 1024 * int(status.read().split("RssAnon:")[1].split()[0])

def note_level():
    levels.append(private_bytes())
    return True

levels = []
with device.ExampleStore(sys.argv[2], max_bytes=10**9) as store:
    device.run(sys.argv[1], "job", store, state=False, may_train=note_level)
print(max(levels) - levels[0])
"""


def serve(folder, model):
    folder.mkdir()
    keys = '[federation]\nrounds = 1\nconcurrency = 1\n[devices]\naccess = "open"'
    return Server(folder, write_job(folder, f'model = "{model}"\n{keys}'))


def hash_from(folder, model, data, **options):
    with serve(folder, model) as server:
        assert run(server.url, "job", data, device_id="phone", **options).accepted == 1
        return server.status()["model_sha256"]


def is_mapped_from(folder):
    with open("/proc/self/maps") as maps:
        return f"{folder}/encoded" in maps.read()


def images(count):
    chance = np.random.default_rng(0)
    return chance.integers(256, size=(count, 1, 28, 28), dtype=np.uint8), chance.integers(10, size=count)


def rows(count=400):
    chance = np.random.default_rng(0)
    return [
        # The first parts have only whole labels.
        {"speed": chance.normal(), "road": ["dirt", "tar"][row % 2], "label": row % 3 + (row > 250) / 2}
        for row in range(count)
    ]


@pytest.fixture
def store(tmp_path):
    with ExampleStore(tmp_path / "examples", max_bytes=10**9) as opened:
        yield opened


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "table.redpoll"
    net = redpoll.export(nn.Linear(3, 1), (torch.randn(4, 3),), loss="mse")
    settings = {"data": {"features": ["speed", "road"]}, "federation": {"rounds": 1, "concurrency": 1}}
    redpoll.simulate(settings, model=net, data={"user": rows()}).model.save(path)
    return path


def test_a_task_keeps_its_examples_through_a_wipe_and_leaves_no_file(tmp_path, store):
    store.extend(np.zeros((4000, 200), np.float32), np.zeros(4000, np.int64))  # of an older form
    store.extend(*images(6000))
    mapped = []

    def disturb(*_):
        if not mapped:
            mapped.append(is_mapped_from(tmp_path / "examples"))
            store.wipe()
            assert os.listdir(tmp_path / "examples") == []
            store.extend(*images(3))

    stored = hash_from(tmp_path / "stored", "builtin:lenet", store, handlers=[On("loss_generated", disturb)])
    assert stored == hash_from(tmp_path / "given", "builtin:lenet", images(6000))
    assert mapped == [True]
    assert not is_mapped_from(tmp_path / "examples")


def test_rows_give_the_same_model_in_parts(tmp_path, store, table_model, caplog):
    given = rows()
    given[300]["speed"] = None
    store.extend([{"speed": 1.0, "label": 0} | NOTE] * 150)
    store.extend([row | NOTE for row in given])
    assert hash_from(tmp_path / "stored", table_model, store) == hash_from(
        tmp_path / "given", table_model, given
    )
    assert "1 of the store's 5 parts cannot be read, and were left out" in caplog.text
    assert "2 of the store's 5 parts have warnings" in caplog.text


def test_a_store_with_no_readable_part_fails_with_the_cause(store, table_model):
    store.extend([row | NOTE | {"speed": "fast"} for row in rows()])
    with pytest.raises(ValueError, match="column 'speed'.*fast"):
        store._encode(redpoll.load(table_model))


def test_a_gap_gets_the_mean_of_all_rows_if_the_model_remembers_none(store):
    store.extend([{"input": float(row), "label": 0.5} | NOTE for row in range(401)])
    store.append({"input": None, "label": 0.5})
    examples = store._encode(redpoll.export(nn.Linear(1, 1), (torch.randn(4, 1),), loss="mse"))
    assert examples.rows([401])[0][0].item() == 200


def test_a_task_holds_little_of_the_store_in_memory(tmp_path, store):
    store.extend(np.zeros((20_000, 1, 28, 28), np.float32), np.zeros(20_000, np.int64))
    size = store.usage().bytes
    store.close()
    with serve(tmp_path / "job", "builtin:lenet") as server:
        grown = int(
            subprocess.check_output(
                [sys.executable, "-c", MEASURED_DEVICE, server.url, tmp_path / "examples"]
            )
        )
        assert server.status()["updates"] == 1
    assert grown < size / 4
