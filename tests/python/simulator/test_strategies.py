"""`redpoll.Strategy` in a simulation."""

import json
import runpy

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from command import ROOT, Command
from uneven import RATE, USERS, Invite, batches, descend, examples_of, flat, network, simulate

Scaffold = runpy.run_path(str(ROOT / "examples/strategies/scaffold.py"))["Scaffold"]
PRIVACY = {"privacy": {"clip_norm": 1, "delta": 1e-5, "noise_multiplier": 1, "min_separation": 1}}


def strategy(**hooks):
    return type("Mine", (redpoll.Strategy,), {name: staticmethod(hook) for name, hook in hooks.items()})()


def average(round):
    return redpoll.Strategy().aggregate(round)


def assert_same_weights(first, second):
    np.testing.assert_allclose(flat(first.state_dict()), flat(second.state_dict()), atol=2e-6)


def test_a_strategy_that_overrides_nothing_gives_the_same_bits():
    assert simulate(strategy=redpoll.Strategy()).model_sha256 == simulate().model_sha256


@pytest.mark.parametrize("keys", [{}, {"federation.concurrency": 2}, {"devices.handlers": []}])
def test_scaffold_in_python_is_the_built_in_one(keys):
    keys = keys | {"federation.weighting": "equal", "local.epochs": 2}
    ours = simulate(keys, strategy=Scaffold())
    assert_same_weights(ours, simulate(keys | {"federation.algorithm": "scaffold"}))
    assert ours.state_dict().keys() == network().state_dict().keys()
    assert simulate(keys, strategy=Scaffold(), threads=3).model_sha256 == ours.model_sha256


@pytest.mark.parametrize(
    "keys", [{}, {"local.optimizer": "adam", "local.proximal_mu": 0.5, "local.steps": 3}]
)
def test_steps_in_python_are_those_of_the_built_in_loop(keys):
    def train(task):
        assert task.trainer.optimizer.lr == task.learning_rate == RATE
        for x, y in task.batches:
            task.trainer.step(x, y)

    keys = keys | {"local.shuffle": True}
    ours, plain = simulate(keys, strategy=strategy(train=train)), simulate(keys)
    assert (ours.model_sha256, ours.train_loss) == (plain.model_sha256, plain.train_loss)


def test_a_correction_goes_with_fedprox():
    def train(task):
        task.fit({name: np.full_like(weight, 0.25) for name, weight in task.weights.items()})

    x = flat(network().state_dict())
    keys = {"federation.rounds": 1, "local.proximal_mu": 0.5}
    run = simulate(keys, data={"u2": USERS["u2"]}, strategy=strategy(train=train))
    expected = descend(x, batches("u2"), lambda g, w: g + 0.25 + 0.5 * (w - x))
    np.testing.assert_allclose(flat(run.state_dict()), expected, atol=1e-6)


def test_train_may_set_the_weights_without_a_step_and_keeps_each_devices_state():
    seen = []

    def train(task):
        seen.append((task.device, task.round, task.examples, int(task.state.get("tasks", 0))))
        task.state["tasks"] = task.state.get("tasks", 0) + 1
        if task.round == 3:
            task.state.clear()
        task.trainer.load_state_dict({"2.bias": task.weights["2.bias"] + 0.5})

    run = simulate(strategy=strategy(train=train))
    assert [one[1:] for one in seen if one[0] == "u1"] == [
        (1, 24, 0),
        (2, 24, 1),
        (3, 24, 2),
        (4, 24, 0),
        (5, 24, 1),
    ]
    np.testing.assert_allclose(run.state_dict()["2.bias"], network()[2].bias.detach() + 2.5, atol=1e-6)
    assert run.train_loss is None


def test_a_task_that_is_kept_cannot_reach_a_later_one():
    kept = []
    simulate(strategy=strategy(train=lambda task: kept.append(task)))
    for use in (kept[0].fit, kept[0].trainer.state_dict, lambda: list(kept[0].batches)):
        with pytest.raises(RuntimeError, match="the task has ended"):
            use()


@pytest.mark.parametrize("first_read", [1, 3])
def test_single_updates_add_up_to_the_mean_also_of_buffers(first_read):
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    model = redpoll.export(net, (torch.zeros(8, 4),), loss="cross_entropy")
    users = {"a": examples_of(0, 16), "b": examples_of(1, 48)}
    rounds = []

    def aggregate(round):
        if round.number >= first_read:
            a, b = sorted(round.updates, key=lambda update: update.device)
            assert (a.device, a.examples, b.examples, round.count) == ("a", 16, 48, 2) and a.loss > 0
            assert round.mean.pop("1.num_batches_tracked") == b.change["1.num_batches_tracked"] == 6
            for name, mean in round.mean.items():
                np.testing.assert_allclose(mean, a.change[name] / 4 + b.change[name] * 3 / 4, atol=1e-6)
            rounds.append(round)
        return {name: round.weights[name] + round.mean[name] for name, _ in net.named_parameters()}

    ours = simulate(model=model, data=users, strategy=strategy(aggregate=aggregate)).state_dict()
    assert [round.number for round in rounds] == list(range(first_read, 6))
    for name, expected in simulate(model=model, data=users).state_dict().items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-5)


def test_select_makes_up_the_round_and_shares_its_state_with_aggregate():
    trained = []

    def select(round, devices):
        assert devices == list(USERS)
        round.state["calls"] = round.state.get("calls", 0) + 1
        return devices[: round.number % 3 + 1]

    def aggregate(round):
        assert round.state["calls"] == round.number
        trained.append(sorted(update.device for update in round.updates))
        return average(round)

    simulate({"federation.concurrency": 2}, strategy=strategy(select=select, aggregate=aggregate))
    assert trained == [list(USERS)[:count] for count in (2, 3, 1, 2, 3)]


def test_select_is_offered_only_devices_that_may_train():
    offered = []

    def select(round, devices):
        offered.append(devices)
        return devices[:1]

    simulate({"federation.device_reuse": False, "federation.rounds": 3}, strategy=strategy(select=select))
    assert offered == [list(USERS)[used:] for used in range(3)]


def test_select_is_asked_again_while_too_few_have_reported():
    asked = []

    def select(round, devices):
        asked.append(round.number)
        return np.random.default_rng(round.number).choice(devices, min(2, len(devices)), replace=False)

    x, y = examples_of(0, 400)
    keys = {"simulation.devices": 20, "simulation.fleet": [{"name": "shaky", "dropout": 0.5}]}
    keys |= {"federation.rounds": 30, "federation.min_updates": 2}
    run = simulate(keys, data=(x, y), strategy=strategy(select=select))
    assert all(round.updates in (2, 3) for round in run.metrics[1:])
    assert run.rounds == 30 and len(asked) > 45


def test_select_waits_for_devices_that_must_rest():
    keys = {"federation.min_gap": "1h", "federation.min_updates": 2}
    run = simulate(keys, strategy=strategy(select=lambda round, devices: devices[:3]))
    assert run.rounds == 5 and run.virtual_seconds > 2 * 3600


def test_fit_takes_the_trainers_settings_and_leaves_no_correction_behind():
    def with_own_rate(task):
        task.learning_rate /= 2
        task.fit()

    def with_adam(task):
        task.trainer.reset_optimizer(redpoll.Adam(lr=RATE))
        task.fit()

    def after_a_trial(task):
        task.fit({"2.bias": np.ones(3)})
        task.trainer.load_state_dict(task.weights)
        for x, y in task.batches:
            task.trainer.step(x, y)

    for train, keys in [
        (with_own_rate, {"local.learning_rate": RATE / 2}),
        (with_adam, {"local.optimizer": "adam"}),
        (after_a_trial, {}),
    ]:
        assert simulate(strategy=strategy(train=train)).model_sha256 == simulate(keys).model_sha256


def test_buffers_are_told_from_parameters_and_a_negative_variance_is_refused():
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    model = redpoll.export(net, (torch.zeros(8, 4),), loss="cross_entropy")
    users, keys = {"a": examples_of(0, 16), "b": examples_of(1, 48)}, {"federation.weighting": "equal"}
    ours = simulate(keys, model=model, data=users, strategy=Scaffold()).state_dict()
    built_in = simulate(keys | {"federation.algorithm": "scaffold"}, model=model, data=users).state_dict()
    for name, expected in built_in.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-5)
    with pytest.raises(ValueError, match="'1.running_var' is negative"):
        simulate(model=model, data=users, strategy=strategy(**with_weight("1.running_var", -np.ones(8))))


@pytest.mark.parametrize("keys", [{}, {"compression.upload": "int8", "compression.download": "int8"}])
def test_large_extras_neither_drown_the_weights_nor_make_an_update_an_outlier(keys):
    def with_count(count):
        def train(task):
            task.fit()
            task.extras["rare"] += count * (task.device == "u1")

        return simulate(keys, strategy=strategy(extras=lambda _: {"rare": 0}, train=train))

    large = with_count(600)
    assert (large.model_sha256, large.refused) == (with_count(0).model_sha256, 0)


def test_an_exception_on_one_thread_stops_a_train_that_takes_no_steps_on_another():
    def train(task):
        if task.device == "u3":
            raise Failure
        for x, y in task.batches:
            task.trainer.gradients(x, y)

    with pytest.raises(Failure):
        simulate({"local.steps": 10**9}, strategy=strategy(train=train), threads=4)


def test_a_strategy_whose_methods_have_other_names_is_warned_of():
    with pytest.warns(RuntimeWarning, match="Mine overrides none of"):
        simulate(strategy=strategy(aggregate_fit=average))


class Failure(Exception):
    pass


class Momentum(Invite, Scaffold):
    """It has every hook, and state on the server and on devices."""

    def __init__(self, fails_in=None):
        self.fails_in = fails_in

    def fail(self, hook, number):
        if (hook, number) == (self.fails_in, 4):
            raise Failure(hook)

    def select(self, round, devices):
        round.state["selections"] = round.state.get("selections", 0) + 1
        assert round.state["selections"] == round.number
        self.fail("select", round.number)
        return super().select(round, devices)

    def train(self, task):
        super().train(task)
        self.fail("train", task.round)

    def aggregate(self, round):
        for name, mean in round.mean.items():
            round.mean[name] = round.state[name] = 0.5 * round.state.get(name, 0) + mean
        self.fail("aggregate", round.number)
        return super().aggregate(round)


@pytest.mark.parametrize("hook", ["select", "train", "aggregate"])
def test_an_exception_comes_as_itself_and_the_run_resumes_to_the_same_model(tmp_path, redpoll_command, hook):
    with pytest.raises(Failure, match=hook):
        simulate(strategy=Momentum(hook), out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] == 3
    for other in (Scaffold(), None):
        with pytest.raises(ValueError, match=r'strategy\.name is .*, but was "Momentum"'):
            simulate(strategy=other, out=tmp_path, resume=True)
    resumed = simulate(strategy=Momentum(), out=tmp_path, resume=True)
    assert resumed.model_sha256 == simulate(strategy=Momentum()).model_sha256


def with_weight(name, value):
    return {"aggregate": lambda round: average(round) | {name: value}}


@pytest.mark.parametrize(
    ("hooks", "saying"),
    [
        (with_weight("3.bias", np.zeros(3)), "'3.bias', which is not among the round's weights"),
        (with_weight("2.bias", np.zeros(4)), r"'2.bias' the shape \[4\], and not \[3\]"),
        (with_weight("2.bias", [0, np.nan, 0]), "'2.bias' numbers that are not finite"),
        (with_weight("2.bias", np.full(3, 1e300)), "'2.bias' numbers that are not finite"),
        (with_weight("2.bias", "text"), "'2.bias' in what aggregate returns"),
        ({"aggregate": lambda round: {}}, "gave no '0.weight'"),
        ({"aggregate": lambda round: None}, "what aggregate returns should be a dict"),
        ({"aggregate": lambda round: round.state.update(a={}) or average(round)}, "'a' in round.state"),
        ({"select": lambda round, devices: ["nobody"]}, "'nobody', which is not among the devices"),
        ({"select": lambda round, devices: ["u1", "u1"]}, "'u1' twice"),
        ({"select": lambda round, devices: []}, "gave 0 devices"),
        ({"select": lambda round, devices: round.updates}, "select comes before"),
        ({"train": lambda task: task.fit({"9.bias": np.zeros(3)})}, "'9.bias'"),
        ({"train": lambda task: task.fit({"2.bias": np.zeros(2)})}, "'2.bias' has shape"),
        ({"train": lambda task: task.extras.update(count=1)}, "'count', which the strategy's `extras`"),
        ({"train": lambda task: task.weights}, "should return no weights"),
        ({"extras": lambda weights: {"a": np.nan}}, "'a' numbers that are not finite"),
    ],
)
def test_a_wrong_answer_is_refused_by_name(hooks, saying):
    with pytest.raises((ValueError, TypeError), match=saying):
        simulate(strategy=strategy(**hooks))


def test_extras_come_up_through_masking():
    means = []

    def train(task):
        task.fit()
        task.extras["examples"] += task.examples

    def aggregate(round):
        means.append(float(round.mean_extras["examples"]) * round.count)
        with pytest.raises(ValueError, match="only the mean"):
            round.updates  # noqa: B018
        return {name: weight + round.mean[name] for name, weight in round.weights.items()}

    simulate(
        {"masking": {}}, strategy=strategy(extras=lambda _: {"examples": 0}, train=train, aggregate=aggregate)
    )
    assert means == [sum(len(y) for _, y in USERS.values())] * 5


def test_under_privacy_a_hook_sees_only_what_is_noisy():
    means = []

    def aggregate(round):
        means.append(flat(round.mean))
        with pytest.raises(ValueError, match="only the noisy mean"):
            round.updates  # noqa: B018
        return average(round)

    simulate(PRIVACY, strategy=strategy(train=lambda task: None, aggregate=aggregate))
    assert 0.15 < np.std(means[0]) < 0.4  # no device changed anything, and the noise is 1 over 4 updates
    with pytest.raises(ValueError, match=r"`select`, which cannot go with \[privacy\]"):
        simulate(PRIVACY, strategy=Invite())


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ({"federation.algorithm": "scaffold"}, "both say how"),
        ({"federation.server_momentum": 0.9}, "takes the server's step itself"),
    ],
)
def test_what_a_strategy_replaces_is_refused_beside_it(keys, saying):
    with pytest.raises(ValueError, match=saying):
        simulate(keys, strategy=Scaffold())


def test_a_job_that_spells_out_fedavgs_step_takes_a_strategy():
    keys = {"federation.server_optimizer": "sgd", "federation.server_learning_rate": 1.0}
    assert_same_weights(simulate(keys, strategy=strategy(aggregate=average)), simulate())


def test_the_command_refuses_a_job_that_names_a_strategy(redpoll_command, tmp_path):
    job = ROOT / "examples/fashion-mnist/job.toml"
    done = Command(redpoll_command, tmp_path).run(
        "simulate", job, "--out", "run", "--set", "strategy.name=Mine"
    )
    assert done.returncode != 0 and "runs in Python" in done.stderr
