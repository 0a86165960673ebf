"""The central and alone baselines, and redrawn weights, against PyTorch."""

import collections
import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import redpoll
from command import Command, write_points
from text_models import byte_tokenizer, tiny_llama

RATE = 0.5


def linear():
    torch.manual_seed(0)
    net = nn.Linear(2, 2)
    return net, redpoll.export(net, torch.zeros(3, 2), loss="cross_entropy")


def descended(net, x, y, steps):
    net = copy.deepcopy(net)
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    return net


def loss_of(net, x, y):
    return functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y)).item()


@pytest.fixture
def points(tmp_path):
    return write_points(tmp_path / "points.csv", 120)


def users_of(x, y):
    return {"a": (x[:10], y[:10]), "b": (x[10:40].astype(np.float64), y[10:40]), "c": (x[40:], y[40:])}


def job(baseline, **keys):
    local = {"learning_rate": RATE, "batch_size": 120, "epochs": 1}
    return {"simulation.baseline": baseline, "federation.rounds": 5, "local": local, **keys}


def test_central_is_descent_on_the_pooled_examples(points):
    net, model = linear()
    run = redpoll.simulate(job("central"), model=model, data=users_of(*points), evaluation_data=points)
    assert run.loss == pytest.approx(loss_of(descended(net, *points, 5), *points), rel=1e-4)
    assert (run.bytes_up, run.bytes_down, run.virtual_seconds) == (0, 0, 0)


def test_alone_is_the_mean_over_devices_that_never_meet(points):
    (net, model), (x, y) = linear(), points
    users = users_of(x, y)
    own = {user: (x[index::3], y[index::3]) for index, user in enumerate(users)}
    keys = job("alone", evaluation={"devices": 1})
    run = redpoll.simulate(keys, model=model, data=users, evaluation_data=own)
    nets = {user: descended(net, a.astype(np.float32), b, 5) for user, (a, b) in users.items()}
    assert run.loss == pytest.approx(np.mean([loss_of(one, x, y) for one in nets.values()]), rel=1e-4)
    on_own = np.mean([loss_of(nets[user], *own[user]) for user in users])
    assert run.metrics[-1].device_loss == pytest.approx(on_own, rel=1e-4)
    guesses = [one(torch.tensor(x)).argmax(1).numpy() for one in nets.values()]
    recalls = [np.mean(guess[y == label] == label) for guess in guesses for label in (0, 1)]
    assert run.balanced_accuracy == pytest.approx(np.mean(recalls))
    for user, one in nets.items():
        np.testing.assert_allclose(run.private_layers[user]["weight"], one.weight.detach(), atol=1e-5)
    np.testing.assert_equal(run.state_dict(), run.private_layers["a"])


@pytest.mark.parametrize(
    ("keys", "examples"),
    [
        (["local.epochs=3"], 4 * 12 * 3),
        (["local.steps=3"], 4 * (10 + 2 + 10)),
        (["local.drop_last=true"], 4 * 10),
        (["simulation.devices=1000000", "simulation.examples_per_device=50"], 4 * 50),
    ],
)
def test_a_central_round_has_the_examples_of_a_federated_one(
    redpoll_command, tmp_path, points, keys, examples
):
    (tmp_path / "job.toml").write_text(
        'model = "builtin:xor"\nfederation = { rounds = 2, concurrency = 9, updates_per_round = 4 }\n'
        'simulation = { data = "points.csv", devices = 10, baseline = "central" }\nlocal.batch_size = 10'
    )
    sets = [part for key in keys for part in ("--set", key)]
    done = Command(redpoll_command, tmp_path).run("simulate", "job.toml", "--out", "run", *sets)
    assert done.returncode == 0
    assert f"2 rounds of {examples} examples in one place" in done.stderr


def test_a_device_that_diverges_alone_keeps_its_last_model_and_stops_no_other(points):
    (net, model), (x, y) = linear(), points
    users = {"a": (x, y), "wild": (x * 1e30, y)}
    with pytest.warns(RuntimeWarning, match="diverged"):
        run = redpoll.simulate(job("alone"), model=model, data=users)
    assert run.rounds == 5
    assert np.isfinite(run.private_layers["wild"]["weight"]).all()
    expected = descended(net, x, y, 5).weight.detach()
    np.testing.assert_allclose(run.private_layers["a"]["weight"], expected, atol=1e-5)


def test_texts_are_pooled_as_one_device_would_hold_them():
    model = redpoll.export(tiny_llama(), tokenizer=byte_tokenizer(), check=False)
    users = {"a": ["first one", "a longer text"], "b": ["two more", "and so", "the last of them"]}
    texts = users["a"] + users["b"]
    central, single = (
        redpoll.simulate(job(baseline), model=model, data=data, evaluation_data=texts)
        for baseline, data in (("central", users), ("alone", {"all": texts}))
    )
    assert central.loss == pytest.approx(single.loss, rel=1e-3)
    assert central.loss < central.metrics[0].loss - 0.1


def test_at_most_a_hundred_of_a_million_devices_train_alone(points):
    keys = {"simulation.devices": 10**6, "simulation.examples_per_device": 5, "federation.concurrency": 500}
    run = redpoll.simulate(job("alone", model="builtin:xor") | keys | {"local": {}}, data=points)
    assert (len(run.private_layers), run.updates) == (100, 500)


@pytest.mark.parametrize("baseline", ["central", "alone"])
def test_a_baseline_leaves_out_what_is_about_federating(points, baseline):
    given = {"model": linear()[1], "data": users_of(*points)}
    plain = redpoll.simulate(job(baseline), **given)
    others = {
        "federation.algorithm": "scaffold",
        "federation.server_learning_rate": 0.1,
        "compression.upload": "int8",
        "simulation.faulty": 1,
        "private": ["bias"],
    }
    assert redpoll.simulate(job(baseline) | others, **given).model_sha256 == plain.model_sha256
    privacy = {"clip_norm": 0.01, "delta": 1e-6, "noise_multiplier": 5}
    with pytest.warns(RuntimeWarning, match="not private"):
        exposed = redpoll.simulate(job(baseline, privacy=privacy, masking={}), **given)
    assert (exposed.model_sha256, exposed.privacy) == (plain.model_sha256, None)
    trainer = [{"name": "trainer", "type": "Trainer.DLTrainer"}]
    with pytest.raises(ValueError, match="all that a baseline can train by"):
        redpoll.simulate(job(baseline) | {"devices.components": trainer}, **given)


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 32, padding_idx=3)
        self.conv, self.batch = nn.Conv1d(32, 64, 3, padding=1, groups=2), nn.BatchNorm1d(64)
        self.up, self.group = nn.ConvTranspose1d(64, 32, 1), nn.GroupNorm(2, 32)
        self.lstm, self.cell = nn.LSTM(32, 24, batch_first=True, bidirectional=True), nn.GRUCell(48, 40)
        self.attention = nn.MultiheadAttention(48, 2, batch_first=True)
        self.norm, self.slope = nn.LayerNorm(48), nn.PReLU()
        self.head, self.gain = nn.Linear(40, 64), nn.Parameter(torch.ones(64))

    def forward(self, ids):
        x = self.group(self.up(self.batch(self.conv(self.table(ids).transpose(1, 2)))))
        x = self.lstm(x.transpose(1, 2))[0]
        x = self.slope(self.norm(self.attention(x, x, x)[0]))
        return self.head(self.cell(x.mean(1))) * self.gain


@pytest.fixture(scope="module")
def trained():
    """With no tensor as a constructor leaves it."""
    torch.manual_seed(0)
    net = Layers()
    for tensor in net.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) * 0.01 + 0.02 if tensor.is_floating_point() else 7)
    return redpoll.export(net, torch.randint(50, (3, 4)), loss="cross_entropy")


def redrawn(model, x=None, **keys):
    """The first weights of a job, and its warnings."""

    class Watching(redpoll.Strategy):
        def aggregate(self, round):
            first.update({name: np.array(weight) for name, weight in round.weights.items()})
            return round.weights

    first = {}
    keys |= {"redraw_weights": True, "federation.rounds": 1}
    data = {"a": (np.arange(16).reshape(4, 4) if x is None else x, np.arange(4))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        run = redpoll.simulate(keys, model=model, data=data, strategy=Watching())
    return run.state_dict() | first, run.warnings


def test_weights_are_redrawn_as_pytorchs_layers_draw_them(trained):
    drawn, notes = redrawn(trained)
    assert notes == ["redraw_weights kept the weights of no known kind of layer: 'gain'"]
    np.testing.assert_equal(drawn.pop("gain"), trained.state_dict()["gain"])
    torch.manual_seed(0)
    fresh, other = [Layers().state_dict() for _ in range(20)], redrawn(trained, seed=1)[0]
    for name, ours in drawn.items():
        theirs = np.stack([one[name] for one in fresh])
        if theirs.min() == theirs.max():
            np.testing.assert_equal(ours, theirs[0], err_msg=name)
            continue
        for measure in (np.std, lambda numbers: np.quantile(abs(numbers), 0.95)):
            assert measure(ours) == pytest.approx(measure(theirs), rel=2.5 / ours.size**0.5), name
        assert not np.array_equal(ours, other[name]), name
    assert not drawn["table.weight"][3].any()


def test_a_redrawn_lora_pair_starts_as_no_change():
    pair = {
        "base": nn.Linear(4, 4).requires_grad_(False),
        "lora_A": nn.Linear(4, 2),
        "lora_B": nn.Linear(2, 4),
    }
    net = nn.Sequential(collections.OrderedDict(pair))
    model = redpoll.export(net, torch.zeros(3, 4), loss="cross_entropy")
    drawn = redrawn(model, x=np.ones((4, 4), np.float32))[0]
    assert not drawn["lora_B.weight"].any()
    assert 0 < abs(drawn["lora_A.weight"]).max() <= 0.5
    np.testing.assert_equal(drawn["base.weight"], net.base.weight.numpy())


def test_frozen_weights_are_never_redrawn(trained):
    drawn, before = redrawn(trained, trainable=["head.*"])[0], trained.state_dict()
    assert {name for name in before if not np.array_equal(drawn[name], before[name])} == {
        "head.weight",
        "head.bias",
    }
    with pytest.raises(ValueError, match="no trainable weight"):
        redrawn(trained, trainable=["gain"])
    with pytest.raises(ValueError, match="would discard initial_weights"):
        redrawn(trained, initial_weights="first.safetensors")
