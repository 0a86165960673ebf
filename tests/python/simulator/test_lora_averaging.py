"""FedSVD and FFA-LoRA against their papers, simulated and served, and what they refuse."""

import copy
import signal

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from torch.nn import functional

import redpoll
from command import Command, settings
from correlated import running_noise
from devices import running
from masking import Unmasker
from redpoll.device import Runner
from serving import Device, Server, filled, wait_for, write_job

RANK = 3
RANDOM = torch.Generator().manual_seed(1)
IDS, LABELS = torch.randint(20, (3, 12, 6), generator=RANDOM), torch.randint(4, (3, 12), generator=RANDOM)
USERS = {user: (IDS[user], LABELS[user]) for user in range(3)}
PRIVACY = {"clip_norm": 0.1, "delta": 1e-6, "noise_multiplier": 1.0}


class Net(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.conv = nn.Embedding(20, 8), nn.Conv1d(8, width, 3)
        self.linear, self.head = nn.Linear(width, 8), nn.Linear(8, 4)

    def forward(self, ids):
        return self.head(self.linear(self.conv(self.embed(ids).transpose(1, 2)).tanh().mean(2)).tanh())


def adapted(net=None, **keys):
    keys = {"r": RANK, "target_modules": ["embed", "conv", "linear"], "modules_to_save": ["head"]} | keys
    return peft.get_peft_model(net or Net(), peft.LoraConfig(**keys))


def exported(net, **options):
    return redpoll.export(net, (IDS[0],), loss="cross_entropy", **options)


@pytest.fixture(scope="module")
def model():
    return exported(adapted())


def simulate(model, algorithm, rounds=5, **keys):
    job = {"federation.algorithm": algorithm, "federation.rounds": rounds, "local.learning_rate": 0.05}
    return redpoll.simulate(job | keys, model=model, data=USERS)


def pairs_in(state):
    """Views of each pair, with the held factor as rows. In an embedding that is B."""
    for name, held in state.items():
        if "lora_A" in name:
            yield held.flatten(1), state[name.replace("lora_A", "lora_B")].flatten(1)
        elif "lora_embedding_B" in name:
            yield held.T, state[name.replace("embedding_B", "embedding_A")].T


def state_of(model):
    return {name: torch.tensor(array) for name, array in model.state_dict().items()}


def is_held(name):
    return "lora_A" in name or "lora_embedding_B" in name


def by_the_paper(net, factors_afresh):
    """Algorithm 1 of Lee et al., 2025, from orthonormal rows; or else Sun et al., 2024."""
    state = net.state_dict()
    for name, weight in net.named_parameters():
        weight.requires_grad &= not is_held(name)
    for a, _ in pairs_in(state) if factors_afresh else []:
        a.copy_(torch.linalg.qr(a.T).Q.T)
    for _ in range(5):
        devices = [copy.deepcopy(net) for _ in USERS]
        for device, (ids, labels) in zip(devices, USERS.values(), strict=True):
            optimizer = torch.optim.Adam(device.parameters(), lr=0.05, eps=1e-3)
            for _ in range(3):
                optimizer.zero_grad()
                functional.cross_entropy(device(ids), labels).backward()
                optimizer.step()
        for name, weight in state.items():
            weight.copy_(torch.stack([device.state_dict()[name] for device in devices]).mean(0))
        for a, b in pairs_in(state) if factors_afresh else []:
            u, s, vt = torch.linalg.svd(b @ a)
            signs = vt.gather(1, vt.abs().argmax(1, keepdim=True)).sign()[:RANK]
            a.copy_(vt[:RANK] * signs)
            b.copy_(u[:, :RANK] * s[:RANK] * signs.T)
    return state


@pytest.mark.parametrize("algorithm", ["fedsvd", "ffa_lora"])
def test_five_rounds_are_the_papers(model, algorithm):
    local = {"optimizer": "adam", "epsilon": 1e-3, "epochs": 3, "batch_size": 12}
    result = simulate(model, algorithm, local=local)
    ours = state_of(result.model)
    torch.testing.assert_close(ours, dict(by_the_paper(adapted(), algorithm == "fedsvd")), atol=2e-4, rtol=0)
    assert all(b.abs().max() > 0.05 for _, b in pairs_in(ours))

    trained = model.trained_tensors()
    assert result.model.trained_tensors().keys() == trained.keys()
    sent = sum(array.nbytes for name, array in trained.items() if not is_held(name))
    assert result.bytes_up == result.updates * sent


@pytest.mark.parametrize("rank", [3, 12])  # the second is above some layers' inputs, and others' outputs
@pytest.mark.parametrize("start", ["zero", "rank one", "equal rows"])
def test_factoring_keeps_a_product_of_low_rank(rank, start):
    net = adapted(r=rank)
    for a, b in pairs_in(net.state_dict()):
        if start == "rank one":
            b.copy_(torch.randn(len(b), 1) * torch.randn(rank))
        elif start == "equal rows":
            a.copy_(a[0].clone())
            b.normal_()
    after = state_of(
        simulate(exported(net, check=False), "fedsvd", 2, **{"local.learning_rate": 1e-30}).model
    )
    for (a, b), (new_a, new_b) in zip(pairs_in(net.state_dict()), pairs_in(after), strict=True):
        torch.testing.assert_close(new_b @ new_a, b @ a)
        torch.testing.assert_close(a @ new_a.T @ new_a, a)
        rows = new_a[new_a.any(1)]
        torch.testing.assert_close(rows @ rows.T, torch.eye(min(a.shape)))


def assert_peft_agrees(folder, loss):
    net = peft.PeftModel.from_pretrained(Net(), folder)
    assert functional.cross_entropy(net(IDS[0]), LABELS[0]).item() == pytest.approx(loss, rel=1e-5)
    assert functional.cross_entropy(Net()(IDS[0]), LABELS[0]).item() > loss + 0.01


@pytest.mark.parametrize("algorithm", ["fedsvd", "ffa_lora"])
def test_dora_goes_with_both_since_it_reads_only_the_product(algorithm, tmp_path):
    model = exported(adapted(target_modules=["conv", "linear"], use_dora=True))
    tuned = simulate(model, algorithm).model
    loss = redpoll.Trainer(tuned).evaluate(*USERS[0]).loss
    tuned.save_adapter(tmp_path)
    assert_peft_agrees(tmp_path, loss)
    job = {"federation.algorithm": algorithm, "federation.rounds": 1}
    again = redpoll.simulate(job, model=tuned, data=USERS, evaluation_data=USERS[0])
    assert again.metrics[0].loss == pytest.approx(loss, rel=1e-5)


def test_dp_ftrls_noise_still_cancels():
    model = exported(adapted(Net(width=512), r=8, target_modules=["conv"], modules_to_save=None), check=False)
    job = {"federation": {"rounds": 60, "concurrency": 1}, "local.learning_rate": 1e-30}
    job["privacy"] = PRIVACY | {"min_separation": 20}
    users = dict.fromkeys(range(100), USERS[0])
    result = redpoll.simulate(job | {"federation.algorithm": "fedsvd"}, model=model, data=users)
    assert result.privacy["blt"]["block"] == 20
    noise = running_noise(result.privacy, 60)[-1]
    ((a, b),) = pairs_in(state_of(result.model))
    assert b.std().item() == pytest.approx(PRIVACY["clip_norm"] * noise, rel=0.05)
    gram = b.T @ b
    torch.testing.assert_close(gram, gram.diag().sort(descending=True).values.diag(), atol=1e-3, rtol=0)
    assert not torch.allclose(a, next(pairs_in(state_of(model)))[0], atol=0.1)


def test_what_a_model_has_spent_outlasts_its_factoring(model):
    first = simulate(model, "ffa_lora", privacy=PRIVACY)
    second = simulate(first.model, "fedsvd", privacy=PRIVACY)
    assert second.privacy["epsilon"] == simulate(first.model, "fedavg", privacy=PRIVACY).privacy["epsilon"]
    assert second.privacy["epsilon"] > first.privacy["epsilon"]


def test_components_give_the_same_model_and_a_whole_pair_may_be_private(model):
    keys = {"private": ["*.linear.lora_*"], "local.epochs": 2}
    plain = simulate(model, "fedsvd", **keys)
    job = {"federation": {"algorithm": "fedsvd", "rounds": 5}, "local.learning_rate": 0.05} | keys
    assert (
        redpoll.simulate(job, model=model, data=USERS, resolver_registry={}).model_sha256
        == plain.model_sha256
    )
    assert len(plain.private_layers["0"]) == 2


JOB = """model = "model.redpoll"
[devices]
access = "open"
[local]
learning_rate = 0.1
epochs = 2
[federation]
rounds = 8
concurrency = 3
[simulation]
data = "data.npz"
devices = 3
"""
ASYNC = {"mode": "async", "updates_per_round": 2, "server_momentum": 0.5}


@pytest.fixture
def cli(model, redpoll_command, tmp_path):
    model.save(tmp_path / "model.redpoll")
    np.savez(tmp_path / "data.npz", x=IDS.flatten(0, 1), y=LABELS.flatten())
    return Command(redpoll_command, tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "masks", "keys"),
    [
        ("fedsvd", False, {}),
        ("fedsvd", False, {"compression": {"upload": "int8", "download": "fp16"}}),
        ("fedsvd", True, {}),
        ("fedsvd", True, {"compression": {"upload": "int8", "range": 0.5}}),
        ("ffa_lora", False, {"compression": {"upload": "topk"}}),
    ],
)
def test_a_killed_server_and_a_resumed_simulation_give_one_adapter(cli, tmp_path, algorithm, masks, keys):
    keys = settings(federation={"algorithm": algorithm}, **keys)
    with Unmasker(tmp_path) as unmasker, running(tmp_path) as start:
        job = write_job(tmp_path, JOB + (unmasker.table() if masks else ""))
        cli.text("simulate", job, "--out", "run", *keys, "--set", "federation.rounds=3")
        simulated = cli.json("simulate", job, "--out", "run", *keys, "--resume")
        with unmasker.server(tmp_path, job, *keys) as server:
            options = ["--share-of", job, "--max-wait", 0.02]
            devices = [start(server.url, f"device-{number}", *options) for number in range(2)]
            wait_for(lambda: server.status()["round"]["updates"] == 2)
            start(server.url, "device-2", "--share-of", job, "--once").wait()
            wait_for(lambda: (now := server.status())["rounds"] == 1 and now["round"]["updates"] == 2)
            server.stop(signal.SIGKILL)
            server.start()
            for device in [*devices, start(server.url, "device-2", *options)]:
                device.wait()
            assert server.status()["model_sha256"] == simulated["model_sha256"]
            server.job("download", "job", "--adapter", "--out", tmp_path / "adapter")
            server.job("download", "job", "--out", tmp_path / "served.redpoll")
    served = redpoll.load(tmp_path / "served.redpoll")
    assert_peft_agrees(tmp_path / "adapter", redpoll.Trainer(served).evaluate(*USERS[0]).loss)
    assert (
        served.trained_tensors().keys() == redpoll.load(tmp_path / "model.redpoll").trained_tensors().keys()
    )


def test_a_private_job_sends_a_down_and_takes_none_back(cli, tmp_path):
    privacy = PRIVACY | {"min_separation": 1}
    keys = settings(federation={"algorithm": "fedsvd", "concurrency": 1}, privacy=privacy)
    with Server(tmp_path, write_job(tmp_path, JOB), *keys) as server:
        device = Device(server, "only")
        task = device.task()
        weights = device.weights(task)
        assert "is not a tensor that the job trains" in device.upload(task, filled(weights, 0)).body.decode()
        device = Device(server, "other")
        device.upload(device.task(), {name: 0 * one for name, one in weights.items() if not is_held(name)})
        server.job("download", "job", "--trained", "--out", tmp_path / "trained.safetensors")
    before, after = weights, load_file(tmp_path / "trained.safetensors")
    before, after = ({name: torch.tensor(one[name]) for name in weights} for one in (before, after))
    for (a, _), (new_a, new_b) in zip(pairs_in(before), pairs_in(after), strict=True):
        torch.testing.assert_close(new_a @ a.T @ a, new_a)  # it has no noise, which would leave A's span
        assert new_b.std() > 0.05


@pytest.mark.parametrize("algorithm", ["fedsvd", "ffa_lora"])
def test_a_device_ends_with_the_final_model_with_both_factors(cli, tmp_path, algorithm):
    keys = settings(federation={"algorithm": algorithm, "concurrency": 1})
    options = {"keeps_model": True, "max_clip_norm": 1.0, "state": False, "longest_wait": 0.02}
    with (
        Server(tmp_path, write_job(tmp_path, JOB), *keys) as server,
        Runner("job", USERS[0], server=server.url, **options) as runner,
    ):
        assert runner.run().accepted == 8
        server.job("download", "job", "--trained", "--out", tmp_path / "8.safetensors")
        np.testing.assert_equal(runner.model.trained_tensors(), load_file(tmp_path / "8.safetensors"))


def test_a_frozen_a_goes_with_asynchronous_jobs_and_stays_out_of_the_base(tmp_path):
    model = exported(adapted(Net(width=512), r=8), check=False)  # so that A is as large as a base's weights
    result = simulate(model, "ffa_lora", federation=ASYNC)
    for name, before in model.trained_tensors().items():
        assert np.array_equal(result.model.trained_tensors()[name], before) == is_held(name)
    for name, one in {"before": model, "after": result.model}.items():
        one.save(tmp_path / f"{name}.base")
    assert (tmp_path / "before.base").read_bytes() == (tmp_path / "after.base").read_bytes()


@pytest.mark.parametrize(
    ("algorithm", "keys", "saying"),
    [
        ("fedsvd", {"federation": ASYNC}, "late updates of an asynchronous job"),
        ("fedsvd", {"federation.server_momentum": 0.5}, "the state of federation.server_optimizer"),
        ("fedsvd", {"federation.server_optimizer": "adam"}, "the state of federation.server_optimizer"),
        ("fedsvd", {"compression.upload": "topk"}, "holds back on devices"),
        ("fedsvd", {"private": ["*lora_B*"]}, "just one of .* is frozen, private"),
        ("ffa_lora", {"trainable": ["*lora_B*"]}, "just one of .* is frozen, private"),
        ("ffa_lora", {"trainable": ["*modules_to_save*"]}, "trains no LoRA pair"),
        ("ffa_lora", {"flare": {}, "devices.access": "open"}, r"cannot go with \[flare\]"),
    ],
)
def test_what_cannot_go_with_them_is_refused(model, algorithm, keys, saying):
    with pytest.raises(ValueError, match=f"federation.algorithm is '{algorithm}'.*{saying}"):
        simulate(model, algorithm, **keys)


def test_a_pair_that_is_more_than_its_product_is_not_factored():
    net = adapted()
    layer = net.base_model.model.linear
    layer.lora_A["default"].register_forward_hook(lambda _, x, y: y * torch.arange(1.0, RANK + 1))
    model = exported(net, check=False)
    with pytest.raises(ValueError, match=r"linear.lora_A.default.weight' otherwise than in one product"):
        simulate(model, "fedsvd")
    assert simulate(model, "ffa_lora").updates == 15

    zeros = {name: 0 * array for name, array in model.trained_tensors().items()}
    with pytest.raises(ValueError, match="is all zeros"):
        simulate(model.with_state_dict(zeros), "ffa_lora")
