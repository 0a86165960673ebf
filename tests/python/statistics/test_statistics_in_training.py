"""What a training job takes from a statistics job's result, and what that costs it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import redpoll
from measuring import BOUNDS, CITIES, CLASSES, MEASURE, column, customers, values

TABLE = customers(300, 1500)
PRIVACY = {"privacy.epsilon": 2, "privacy.delta": 1e-6}
TRAIN = {"data.statistics": "measured", "data.device_column": "user", "federation.rounds": 2}
PRIVATE = TRAIN | PRIVACY | {"privacy.clip_norm": 1, "privacy.epsilon": 5}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measure(out="measured", table=TABLE, **keys):
    return redpoll.simulate(MEASURE | keys, data=table, out=out).statistics


def linear(inputs, outputs, loss):
    torch.manual_seed(0)
    net = nn.Linear(inputs, outputs)
    return net, redpoll.export(net, torch.zeros(2, inputs), loss=loss)


@pytest.fixture(scope="module")
def classifier():
    return linear(5, 2, "cross_entropy")[1]


def prepared(table):
    """The inputs, by pandas."""
    numbers = table[list(BOUNDS)]
    clamped = numbers.apply(lambda one: one.clip(*BOUNDS[one.name]))
    scaled = ((numbers - clamped.mean()) / clamped.std(ddof=0)).fillna(0)
    return torch.tensor(np.column_stack([scaled, *(table["city"] == city for city in CITIES)])).float()


def mechanisms_of(model):
    model.save("stamped.safetensors")
    content = Path("stamped.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["redpoll.privacy"])["mechanisms"]


@pytest.mark.parametrize(
    ("outputs", "loss"),
    [(2, "cross_entropy"), (2, nn.CrossEntropyLoss(label_smoothing=0.0)), (1, "bce_with_logits")],
)
def test_a_step_is_pytorchs_on_scaled_and_filled_inputs_with_class_weights(outputs, loss):
    measure()
    net, model = linear(5, outputs, loss)
    keys = {"data.class_weights": "balanced", "federation.rounds": 1, "federation.concurrency": 300}
    keys |= {"local.batch_size": 1000, "local.learning_rate": 1, "robustness.outliers": "accept"}
    run = redpoll.simulate(TRAIN | keys, model=model, data=TABLE)

    labels = torch.tensor((TABLE["bought"] == "yes").to_numpy()).long()
    scores, weights = net(prepared(TABLE)), len(labels) / (2 * labels.bincount())
    if outputs == 1:
        losses = functional.binary_cross_entropy_with_logits(scores[:, 0], labels.float(), reduction="none")
    else:
        losses = functional.cross_entropy(scores, labels, reduction="none")
    (losses * weights[labels]).mean().backward()
    for name, parameter in net.named_parameters():
        np.testing.assert_allclose(run.state_dict()[name], (parameter - parameter.grad).detach(), atol=1e-5)
    assert run.model.classes == tuple(CLASSES)
    again = redpoll.simulate(TRAIN | keys, model=run.model, data=TABLE, evaluation_data=TABLE)
    assert again.accuracy > 0.6


def test_a_regression_gets_its_targets_scaled():
    keys = {"data.features": ["age"], "data.label": "income", "data.categories": None, "data.classes": None}
    table = TABLE.assign(income=20_000 + 600 * TABLE["age"])
    measure(table=table, **keys)
    run = redpoll.simulate(TRAIN | {"federation.rounds": 40}, model=linear(1, 1, "mse")[1], data=table)
    assert np.ravel(run.model.predict([{"age": 30}, {"age": 60}]).values) == pytest.approx(
        [38_000, 56_000], 1e-3
    )


def test_the_jobs_own_keys_come_first(classifier):
    measured = measure()

    def description(**keys):
        run = redpoll.simulate(TRAIN | keys, model=classifier, data=TABLE)
        return run.model.description

    means = values([column(measured, "age"), column(measured, "income")], "mean")
    assert description()["input_scales"][0]["mean"] == pytest.approx([*means, 0, 0, 0])
    unscaled = description(**{"data.standardize": False, "local.learning_rate": 1e-12})
    assert "input_scales" not in unscaled
    assert [one.get("fill") for one in unscaled["features"]] == pytest.approx([*means, None])
    reordered = description(**{"data.features": ["city", "income", "age"], "data.classes": CLASSES[::-1]})
    assert reordered["input_scales"][0]["mean"] == pytest.approx([0, 0, 0, *means[::-1]])
    assert reordered["classes"] == CLASSES[::-1]
    stated = description(**{"data.mean": [1, 2], "data.deviation": [30, 4e4]})
    assert stated["input_scales"][0]["mean"] == [1, 2, 0, 0, 0]


def test_channels_are_scaled():
    x = np.random.default_rng(0).normal([3, -2], [1, 2], (200, 2)).astype(np.float32)
    data, fleet = (x, (x[:, 0] > 3).astype(int)), {"simulation.devices": 10}
    keys = {"statistics": {"shape": [2], "bounds": {"input": [-20, 20]}}, "data.classes": [0, 1]}
    redpoll.simulate(keys | fleet, data=data, out="measured")
    job = {"model": "builtin:xor", "data.statistics": "measured", "federation.rounds": 1}
    (scale,) = redpoll.simulate(job | fleet, data=data).model.description["input_scales"]
    assert scale["mean"] + scale["deviation"] == pytest.approx([*x.mean(0), *x.std(0)], 1e-4)


def test_noise_never_makes_a_deviation_tiny(classifier):
    table = TABLE.assign(age=40)
    for seed in range(8):
        keys = {"privacy.noise": "seeded", "seed": seed}
        measure(f"run{seed}", table, **PRIVACY, **keys)
        job = PRIVATE | keys | {"data.statistics": f"run{seed}", "federation.rounds": 1}
        (scale,) = redpoll.simulate(job, model=classifier, data=table).model.description["input_scales"]
        assert abs(40 - scale["mean"][0]) / scale["deviation"][0] < 1


def test_the_statistics_epsilon_counts_once(classifier):
    (spent,) = measure(**PRIVACY)["privacy"]["mechanisms"]
    noise = {"privacy.epsilon": None, "privacy.noise_multiplier": 2}
    first = redpoll.simulate(PRIVATE | noise, model=classifier, data=TABLE, out="first")
    earlier, own = mechanisms_of(first.model)
    assert earlier == spent
    # Gaussian mechanisms compose to one, whose precision is the sum of theirs.
    together = sum(one["times"] / one["noise_multiplier"] ** 2 for one in (spent, own)) ** -0.5
    alone = measure("alone", **{"privacy.noise_multiplier": together, "privacy.delta": 1e-6})
    assert first.privacy["epsilon"] == pytest.approx(alone["privacy"]["epsilon"], 1e-4)

    follow_up = PRIVATE | noise | {"initial_weights": "first/model.redpoll"}
    assert len(mechanisms_of(redpoll.simulate(follow_up, model=classifier, data=TABLE).model)) == 3
    measure("again", **PRIVACY)
    later = redpoll.simulate(follow_up | {"data.statistics": "again"}, model=classifier, data=TABLE)
    assert len(mechanisms_of(later.model)) == 4

    assert redpoll.simulate(PRIVATE, model=classifier, data=TABLE).privacy["epsilon"] == pytest.approx(
        5, 0.01
    )
    with pytest.raises(ValueError, match="already spent"):
        redpoll.simulate(PRIVATE | PRIVACY, model=classifier, data=TABLE)


def test_a_recommendation_for_a_plain_job_counts_its_statistics(classifier):
    measure(**PRIVACY)
    plain, private = (
        redpoll.privacy(job, model=classifier, devices=300, epsilon=3, delta=1e-6) for job in (TRAIN, PRIVATE)
    )
    assert plain["noise_multiplier"] == pytest.approx(private["noise_multiplier"], 0.05)
    assert any("data.statistics had spent" in sentence for sentence in plain["assumptions"])
    with pytest.raises(ValueError, match="already spent"):
        redpoll.privacy(TRAIN, model=classifier, devices=300, epsilon=1)
    measure("exact")
    with pytest.raises(ValueError, match="have no noise"):
        redpoll.privacy(TRAIN | {"data.statistics": "exact"}, model=classifier, devices=300)


def test_a_signer_is_not_talked_out_of_the_statistics_spend(classifier):
    (spent,) = measure(**PRIVACY)["privacy"]["mechanisms"]
    redpoll.make_owner_key("owner.key")
    job = PRIVATE | {"name": "job", "devices.signature": "job.sig", "privacy.max_participations": 1}

    def guarantee(**claimed):
        given = {"spent": json.dumps({"mechanisms": [spent | claimed]})} if claimed else {}
        redpoll.sign(job, "owner.key", model=classifier, **given)
        return json.loads(Path("job.sig").read_text().split(" ", 2)[2])["terms"]["config"]["guarantee"]

    assert guarantee(noise_multiplier=1000) == guarantee() != guarantee(times=2)
    assert guarantee(noise_multiplier=1000, times=2) == guarantee(times=2)
    assert guarantee(sampling_rate=0.001, times=2) == guarantee(times=2)


@pytest.mark.parametrize(
    ("measured", "trained", "saying"),
    [
        ({}, PRIVATE, "these statistics have no noise"),
        ({"masking": {}}, PRIVATE, "these statistics have no noise"),
        (PRIVACY | {"privacy.noise": "seeded"}, PRIVATE, "only seeded noise"),
        ({}, TRAIN | {"data.exclude": ["age"]}, "the model takes 5 values"),
        ({}, TRAIN | {"data.features": ["age", "user", "city"]}, "no column 'user' to scale by"),
        ({"table": TABLE.assign(income=np.nan)}, TRAIN, "no mean of 'income', since too few devices"),
        (
            {},
            TRAIN | {"data.class_weights": "balanced", "loss": "mse"},
            "class_weights: it needs a loss over",
        ),
        ({}, TRAIN | {"data.class_weights": "balanced", "data.classes": ["no", "maybe"]}, "class 'maybe'"),
        ({}, {"data.class_weights": "balanced"}, "needs data.statistics"),
        ({}, TRAIN | {"data.statistics": "measured/details.json"}, "not the result of a statistics job"),
    ],
)
def test_statistics_that_do_not_suit_are_refused(classifier, measured, trained, saying):
    measure(**measured)
    with pytest.raises(ValueError, match=saying):
        redpoll.simulate(trained, model=classifier, data=TABLE)


def test_a_private_job_without_a_scale_is_pointed_to_statistics(classifier):
    keys = {key: value for key, value in MEASURE.items() if key.startswith("data.")}
    job = PRIVATE | keys | {"data.statistics": None}
    for more in ({}, {"data.standardize": True}):
        with pytest.raises(ValueError, match=r"data\.statistics"):
            redpoll.simulate(job | more, model=classifier, data=TABLE)
