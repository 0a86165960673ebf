"""`redpoll.flare.TaskProcessor` against FLARE's `ETTaskProcessor`, PyTorch, and FLARE's own simulator."""

import base64
import copy
import functools
import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from nvflare.edge.models import model as nvflare
from nvflare.edge.simulation.device_task_processor import DeviceTaskProcessor
from nvflare.edge.simulation.et_task_processor import ETTaskProcessor
from nvflare.edge.web.models.task_response import TaskResponse
from torch.utils.data import TensorDataset

import redpoll
from command import write_points
from compare import BUILTINS, loss_and_gradients, reference_of
from flare_clients import flare_server, latest_weights
from manual import blocks
from redpoll import flare

pytestmark = pytest.mark.filterwarnings("ignore:Function aten.convolution_backward")

BATCH = 4
META = {
    "model_version": 3,
    "model_buffer_type": "executorch",
    "model_buffer_native_format": "binary",
    "model_buffer_encoding": "base64",
}


@functools.cache
def examples(network):
    """Five batches and a half."""
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return BUILTINS[network].batch(22)


class Ours(flare.TaskProcessor):
    def create_dataset(self, data_path):
        return TensorDataset(*examples(data_path))


class Stock(ETTaskProcessor):
    create_dataset = Ours.create_dataset


@functools.cache
def exported(network, exporter=flare):
    torch.manual_seed(0)
    net = BUILTINS[network].build()
    shape = (BATCH, *BUILTINS[network].shape)
    return exporter.export_model_to_bytes(exporter.DeviceModel(net), shape, (BATCH,)), net.state_dict()


def task_of(content, name="train", meta=META):
    data = {"kind": "APP_DEFINED", "data": base64.b64encode(content).decode(), "meta": meta}
    return TaskResponse("OK", "job", task_id="task", task_name=name, task_data=data)


@pytest.mark.parametrize("exporter", [nvflare, flare], ids=["their-export", "our-export"])
@pytest.mark.parametrize("network", ["xor", "flare_cifar"])
def test_the_result_is_stock_executorchs(network, exporter):
    task, results = task_of(exported(network, exporter)[0]), []
    for processor in (Stock, Ours):
        torch.manual_seed(2)  # for the shuffling
        results.append(processor(network, {"batch_size": BATCH, "epoch": 3}).process_task(task))
    theirs, ours = results
    assert json.loads(json.dumps(ours)) == ours
    assert (ours["kind"], ours["meta"], ours.keys()) == ("et_tensor_diff", META, theirs.keys())
    assert ours["data"].keys() == theirs["data"].keys()
    for name, expected in theirs["data"].items():
        assert ours["data"][name]["sizes"] == expected["sizes"]
        assert np.abs(expected["data"]).max() > 1e-4
        np.testing.assert_allclose(ours["data"][name]["data"], expected["data"], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        {"momentum": 0.9},
        {"weight_decay": 0.1},
        {"momentum": 0.9, "dampening": 0.5},
        {"momentum": 0.8, "weight_decay": 0.05, "nesterov": True},
    ],
    ids="+".join,
)
def test_the_optimizers_settings_are_pytorchs(rule):
    content, weights = exported("xor")
    config = {"batch_size": BATCH, "epoch": 2, "shuffle": False, "learning_rate": 0.05, **rule}
    changes = Ours("xor", config).process_task(task_of(content))["data"]
    reference = reference_of(BUILTINS["xor"], weights)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.05, **rule)
    for x, y in 2 * list(zip(*(part[:20].split(BATCH) for part in examples("xor")), strict=True)):
        loss_and_gradients(reference, x, y)
        optimizer.step()
    for name, trained in reference.state_dict().items():
        np.testing.assert_allclose(changes[f"net.{name}"]["data"], trained - weights[name], rtol=0, atol=1e-6)


def test_it_has_the_stock_surface():
    ours = Ours("xor")
    assert isinstance(ours, DeviceTaskProcessor)
    assert (ours.data_path, ours.training_config) == ("xor", Stock("xor").training_config)
    assert {name for name in dir(Stock("xor")) if name[0] != "_"} <= set(dir(ours))
    assert ours.get_dataset() is ours.get_dataset()
    with pytest.raises(TypeError, match="create_dataset"):
        flare.TaskProcessor("xor")
    with pytest.raises(ValueError, match="epoch"):
        Ours("xor", {"epoch": 0})


def test_copies_train_on_several_threads_and_log_their_progress(caplog):
    original, task = Ours("xor", {"batch_size": BATCH, "shuffle": False}), task_of(exported("xor")[0])
    with caplog.at_level(logging.INFO, "redpoll.flare"):
        alone = original.process_task(task)
    assert "Epoch 1/1, batch 5/5: loss" in caplog.text
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: copy.deepcopy(original).process_task(task), range(12))) == 12 * [alone]


@pytest.mark.parametrize(
    ("spoil", "config", "error", "message"),
    [
        (lambda file: task_of(file, "evaluate"), {}, ValueError, "evaluate"),
        (lambda file: task_of(file, meta={}), {}, ValueError, "has no model_buffer_type"),
        *[
            (lambda file, key=key: task_of(file, meta=META | {key: "other"}), {}, ValueError, key)
            for key in list(META)[1:]
        ],
        (lambda _: TaskResponse("OK", task_name="train"), {}, ValueError, "should be a dict"),
        (lambda _: task_of(b"no model at all"), {}, RuntimeError, "load model: it is no .pte"),
        (lambda file: task_of(file[: len(file) // 2]), {}, RuntimeError, "load model"),
        (task_of, {"batch_size": 32}, RuntimeError, "fewer than 32 examples"),
        (task_of, {"batch_size": 3}, RuntimeError, r"Training failed.*\b4\b"),
        (task_of, {"learning_rate": 1e30, "weight_decay": 1.0}, RuntimeError, "diverged"),
    ],
)
def test_a_bad_task_is_refused(spoil, config, error, message):
    with pytest.raises(error, match=message):
        Ours("xor", {"batch_size": BATCH} | config).process_task(spoil(exported("xor")[0]))


def test_the_module_imports_without_flare_and_pytorch():
    script = """
import sys
sys.modules.update(torch=None, nvflare=None, executorch=None)
import redpoll.flare
assert redpoll.flare.TaskProcessor.__abstractmethods__ == {"create_dataset"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


SIMULATOR = """
import sys
sys.modules["executorch"] = None
from nvflare.edge.simulation.run_device_simulator import run_simulator
run_simulator("simulator.json")
"""


def test_flares_simulator_finishes_the_guides_job_without_executorch(tmp_path):
    (processor,) = blocks("from-flare.md", "py", having="TaskProcessor")
    (tmp_path / "points.py").write_text(processor)
    write_points(tmp_path / "train.csv", 120)
    x, y = write_points(tmp_path / "test.csv", 200, seed=1)

    def loss():
        model = redpoll.load("builtin:xor").with_state_dict(latest_weights(server))
        return redpoll.Trainer(model).evaluate(x, y).loss

    with flare_server(tmp_path, more="[local]\nbatch_size = 4", concurrency=3) as server:
        before = loss()
        config = json.loads(*blocks("from-flare.md", "json")) | {"job_name": "job", "endpoint": server.url}
        (tmp_path / "simulator.json").write_text(json.dumps(config))
        subprocess.run([sys.executable, "-c", SIMULATOR], cwd=tmp_path, check=True, timeout=300)
        status = server.status()
        assert (status["status"], status["updates"], status["tasks"]["declined"]) == ("finished", 6, 0)
        assert loss() < before / 2
