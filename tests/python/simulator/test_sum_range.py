"""Updates of any size are averaged as PyTorch averages them, simulated and served."""

import copy
import signal

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import redpoll
from cluster import Replica
from command import Command
from flare_clients import latest_weights
from masking import Unmasker
from redpoll import device
from serving import Device, Server, filled, wait_for, write_job
from test_ranks import Launcher

SIZES = {"a": 20, "b": 30, "c": 50}


def zeroed(layer):
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Observed(nn.Module):
    """Running extremes that start at infinity. No input ever reaches the second minimum."""

    def __init__(self):
        super().__init__()
        self.register_buffer("least", torch.full((2,), torch.inf))
        self.register_buffer("most", torch.tensor(-torch.inf))
        self.register_buffer("unseen", torch.tensor([0.0, torch.inf]))

    def forward(self, x):
        if self.training:
            self.least.copy_(torch.minimum(self.least, x.min() + self.unseen))
            self.most.copy_(torch.maximum(self.most, x.max()))
        return x


class Case:
    """A regression whose inputs and targets have these scales."""

    def __init__(self, network, inputs=1.0, targets=1.0):
        torch.manual_seed(0)
        self.network, self.users = network(), {}
        for name, size in SIZES.items():
            x = torch.randn(size, 3)
            y = (5 + x @ torch.tensor([[1.0], [-2.0], [3.0]]) + torch.randn(size, 1)) * torch.tensor(targets)
            self.users[name] = ((x * torch.tensor(inputs)).numpy(), y.numpy())

    def export(self):
        x, y = map(torch.tensor, self.users["a"])
        return redpoll.export(self.network, (x[:8],), target=y[:8], loss="mse")

    def fedavg(self, rounds, weights=SIZES):
        network = copy.deepcopy(self.network)
        for _ in range(rounds):
            mean = dict.fromkeys(network.state_dict(), 0)
            for name, (x, y) in self.users.items():
                own = copy.deepcopy(network)
                sgd = torch.optim.SGD(own.parameters(), lr=0.05)
                for inputs, targets in zip(torch.tensor(x).split(10), torch.tensor(y).split(10), strict=True):
                    sgd.zero_grad()
                    functional.mse_loss(own(inputs), targets).backward()
                    sgd.step()
                for key, tensor in own.state_dict().items():
                    mean[key] += tensor.double() * weights[name] / sum(weights.values())
            network.load_state_dict(mean)
        return {
            key: value.numpy() for key, value in network.state_dict().items() if value.is_floating_point()
        }


def normalised(outputs):
    return nn.Sequential(
        Observed(), nn.BatchNorm1d(3, eps=1e-20, momentum=0.9), zeroed(nn.Linear(3, outputs))
    )


CASES = {
    "prices": Case(lambda: nn.Linear(3, 1), targets=1e5),
    "tiny": Case(lambda: zeroed(nn.Linear(3, 1)), targets=1e-12),
    "huge and tiny in one tensor": Case(lambda: zeroed(nn.Linear(3, 3)), targets=[1e12, 1.0, 1e-12]),
    "tiny beside ordinary": Case(lambda: zeroed(nn.Linear(3, 2)), targets=[1.0, 1e-9]),
    "small beside ordinary": Case(lambda: zeroed(nn.Linear(3, 6)), targets=[1.0] * 4 + [2e-6] * 2),
    "buffers": Case(lambda: normalised(1), inputs=[1e6, 1.0, 1e-4]),
}
MIXED = Case(
    lambda: nn.Sequential(Observed(), nn.BatchNorm1d(3, affine=False, momentum=0.9), zeroed(nn.Linear(3, 2))),
    inputs=[1e6, 1.0, 1e-4],
    targets=[1e6, 1e-9],
)
JOB = {"federation.rounds": 6, "local": {"learning_rate": 0.05, "shuffle": False}}


@pytest.fixture(scope="module")
def models():
    return {name: case.export() for name, case in (CASES | {"mixed": MIXED}).items()}


def assert_like(result, expected, rtol=2e-4):
    assert (result.summary["refused"], result.summary["warnings"]) == (0, [])
    for key, tensor in expected.items():
        np.testing.assert_allclose(result.model.state_dict()[key], tensor, rtol=rtol, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_a_simulation_ends_as_pytorchs_fedavg_on_any_threads(models, name):
    one, three = (
        redpoll.simulate(JOB, model=models[name], data=CASES[name].users, threads=n) for n in (1, 3)
    )
    assert_like(one, CASES[name].fedavg(6))
    assert one.model_sha256 == three.model_sha256


@pytest.mark.parametrize(
    "keys",
    [
        {"compression": {"upload": "fp16", "download": "fp16"}},
        {"compression": {"upload": "int8", "download": "int8"}},
        {"compression": {"upload": "topk", "keep": 0.5}},
        {"robustness": {"rule": "median"}},
        {
            "federation.mode": "async",
            "federation.updates_per_round": 2,
            "federation.staleness_weighting": "sqrt",
        },
        {"federation.server_momentum": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["prices", "tiny"])
def test_other_kinds_of_job_find_the_same_line(models, name, keys):
    job = JOB | {"federation.rounds": 40} | keys
    result = redpoll.simulate(job, model=models[name], data=CASES[name].users)
    assert_like(result, CASES[name].fedavg(15), rtol=0.3)


def test_masked_buffers_have_any_size(models):
    case = CASES["buffers"]
    result = redpoll.simulate(JOB | {"masking": {}}, model=models["buffers"], data=case.users)
    assert_like(result, case.fedavg(6, dict.fromkeys(SIZES, 1)))


@pytest.mark.parametrize(("name", "advice", "reach"), [("prices", "raise", 1e6), ("tiny", "lower", 1e-11)])
def test_masked_changes_need_the_range_that_the_refusal_names(models, name, advice, reach):
    case = CASES[name]
    with pytest.raises(ValueError, match=f"{advice} masking.range") as refusal:
        redpoll.simulate(JOB | {"masking": {}}, model=models[name], data=case.users)
    assert "diverged" not in str(refusal.value)
    result = redpoll.simulate(JOB | {"masking": {"range": reach}}, model=models[name], data=case.users)
    assert_like(result, case.fedavg(6, dict.fromkeys(SIZES, 1)))


def test_ranks_and_a_resumed_run_give_the_same_model(models, redpoll_command, tmp_path):
    models["mixed"].save(tmp_path / "model.redpoll")
    x, y = (np.concatenate(part) for part in zip(*MIXED.users.values(), strict=True))
    np.savez(tmp_path / "data.npz", x=x, y=y)
    write_job(tmp_path, 'model = "model.redpoll"\nsimulation = {data = "data.npz", devices = 5}')
    cli, simulate = Command(redpoll_command, tmp_path), ["simulate", "job.toml", "--set"]
    whole = cli.json(*simulate, "federation.rounds=4", "--out", "whole")
    Launcher(cli, 2).json(*simulate, "federation.rounds=2", "--out", "parts", "--threads", 1)
    resumed = cli.json(*simulate, "federation.rounds=4", "--out", "parts", "--resume")
    assert (resumed["model_sha256"], resumed["refused"]) == (whole["model_sha256"], 0)


def served_job(folder, model, tables=""):
    model.save(folder / "model.redpoll")
    keys = 'model = "model.redpoll"\ndevices.access = "open"\nfederation = {rounds = 2, concurrency = 3}\n'
    return write_job(folder, f"{keys}local = {{learning_rate = 0.05, shuffle = false}}\n{tables}")


def participate(server, folder, name, case=MIXED, **options):
    runner = device.Runner(
        "job", case.users[name], server=server.url, device_id=name, state=folder / name, **options
    )
    runner.run_once()


def assert_serves_as_simulated(server, folder, job, kills=False, **options):
    for number in (1, 2):
        for name in SIZES:
            participate(server, folder, name, **options)
            if kills and name != "c":
                server.stop(signal.SIGKILL)
                server.start()
        wait_for(lambda number=number: server.status()["rounds"] == number)
    assert server.status()["model_sha256"] == redpoll.simulate(job, data=MIXED.users).model_sha256


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_server_that_is_killed_in_each_round_has_its_simulations_model(models, tmp_path, database, store):
    job = served_job(tmp_path, models["mixed"])
    with Server(tmp_path, job) if store == "sqlite" else Replica(tmp_path, database, job) as server:
        assert_serves_as_simulated(server, tmp_path, job, kills=True)


@pytest.mark.parametrize(
    "tables", ['compression = {upload = "fp16", download = "fp16"}', 'robustness.rule = "median"']
)
def test_so_has_a_compressed_or_robust_job(models, tmp_path, tables):
    job = served_job(tmp_path, models["mixed"], tables)
    with Server(tmp_path, job) as server:
        assert_serves_as_simulated(server, tmp_path, job)


def test_so_has_a_job_in_flares_dialect(models, tmp_path):
    job = served_job(tmp_path, models["mixed"], 'flare.payload = "weights"')
    with Server(tmp_path, job) as server:
        assert_serves_as_simulated(server, tmp_path, job, protocol="flare", model=models["mixed"])


def test_so_has_a_masked_job_which_also_reports_its_large_loss(models, tmp_path):
    with Unmasker(tmp_path) as unmasker:
        job = served_job(tmp_path, models["mixed"], unmasker.table(range=1e7))
        with unmasker.server(tmp_path, job) as server:
            assert_serves_as_simulated(server, tmp_path, job)
            assert server.status()["train_loss"] > 1e12


def test_the_status_of_a_masked_job_names_the_range(models, tmp_path):
    with Unmasker(tmp_path) as unmasker:
        job = served_job(tmp_path, models["mixed"], unmasker.table())
        with unmasker.server(tmp_path, job) as server:
            for name in SIZES:
                participate(server, tmp_path, name)
            status = server.status()
    assert status["funnel"]["declined_out_of_range"] == 3
    assert "masking.range" in status["explanation"]
    assert "diverge" not in status["explanation"]


def test_no_device_can_make_a_finite_buffer_infinite(models, tmp_path):
    with Server(tmp_path, served_job(tmp_path, models["mixed"])) as server:
        bad = Device(server, "bad")
        task = bad.task()
        update = bad.weights(task) | {"1.running_mean": np.full(3, np.inf, np.float32)}
        assert bad.upload(task, update).reason == "not_finite"


@pytest.mark.parametrize("cap", [None, 100_000])
def test_each_example_weighs_the_same_on_small_and_huge_devices(tmp_path, cap):
    keys = 'model = "builtin:xor"\ndevices.access = "open"\nfederation.concurrency = 2\n'
    with Server(tmp_path, write_job(tmp_path, keys + f"federation.weight_cap = {cap}" * bool(cap))) as server:
        start = latest_weights(server)
        Device(server, "small").contribute(1000, examples=7)
        Device(server, "huge").contribute(1, examples=3_000_000)
        wait_for(lambda: server.status()["rounds"] == 1)
        counted = cap or 3_000_000
        for name, moved in latest_weights(server).items():
            np.testing.assert_allclose(moved - start[name], (7000 + counted) / (7 + counted), rtol=1e-6)


def test_a_stale_update_counts_with_its_exact_discount(tmp_path):
    federation = '{mode = "async", concurrency = 2, updates_per_round = 1, staleness_weighting = "sqrt"}'
    job = write_job(tmp_path, f'model = "builtin:xor"\ndevices.access = "open"\nfederation = {federation}')
    with Server(tmp_path, job) as server:
        start, slow = latest_weights(server), Device(server, "slow")
        stale = slow.task()
        Device(server, "quick").contribute(0, examples=2)
        wait_for(lambda: server.status()["rounds"] == 1)
        slow.upload(stale, filled(start, 1), examples=2)
        wait_for(lambda: server.status()["rounds"] == 2)
        for name, moved in latest_weights(server).items():
            np.testing.assert_allclose(moved - start[name], 0.5**0.5, rtol=1e-6)
