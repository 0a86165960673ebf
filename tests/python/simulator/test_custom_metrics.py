"""A caller's own metrics: what they are given, where their values go, and what they decide."""

import functools
import json
import math
import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from torch import nn

import redpoll
import uneven
from command import Command, write_points
from manual import block
from text_models import byte_tokenizer, fortunes, tiny_bert, tiny_llama, word_tokenizer

X, Y = uneven.examples_of(1, 101)
KAPPA = {"kappa": lambda outputs, targets: sk.cohen_kappa_score(targets, outputs.argmax(1))}


def simulate(keys=None, **arguments):
    return uneven.simulate({"evaluation.every": 1} | (keys or {}), **{"evaluation_data": (X, Y)} | arguments)


def scripted(*values):
    """A metric that gives these, one in each call."""
    remaining = iter(values)

    def metric(outputs, targets):
        value = next(remaining)
        if isinstance(value, Exception):
            raise value
        return value

    return metric


def seen_last(model, data, evaluation_data, keys=None, **arguments):
    """The result of a round, and the arguments that a metric got after it."""
    calls = []
    result = redpoll.simulate(
        {"federation.rounds": 1, "local.learning_rate": 0.01} | (keys or {}),
        model=model,
        data=data,
        evaluation_data=evaluation_data,
        metrics={"spy": lambda *given: calls.append(given) or 0},
        **arguments,
    )
    assert len(calls) == 2
    return result, *calls[-1]


def test_values_are_scikit_learns_in_every_file_and_member(tmp_path):
    def log_loss(outputs, targets):
        return sk.log_loss(targets, torch.tensor(outputs).double().softmax(1))

    reported = []
    result = simulate(
        {"evaluation.every": 2},
        metrics=KAPPA | {"log loss": log_loss},
        out=tmp_path,
        on_round=reported.append,
    )
    net = uneven.network()
    net.load_state_dict({name: torch.tensor(value) for name, value in result.state_dict().items()})
    kappa = sk.cohen_kappa_score(Y, net(torch.tensor(X)).argmax(1))
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert kappa > 0.1
    assert kappa == result.summary["kappa"] == json.loads((tmp_path / "summary.json").read_text())["kappa"]
    assert kappa == lines[-1]["kappa"] == result.metrics[-1].kappa == reported[-1].custom["kappa"]
    assert [line["round"] for line in lines if "kappa" in line] == [0, 2, 4, 5]
    assert (reported[1].kappa, reported[1].custom) == (None, {"kappa": None, "log loss": None})
    np.testing.assert_allclose(result.columns["log loss"], result.columns["loss"], rtol=1e-5)
    assert result.model_sha256 == simulate().model_sha256


@pytest.mark.parametrize("baseline", ["central", "alone"])
def test_a_baseline_is_scored_by_them_as_by_the_built_in_ones(baseline):
    hits = {"hits": lambda outputs, targets: np.mean(outputs.argmax(1) == targets)}
    columns = simulate({"simulation.baseline": baseline}, metrics=hits).columns
    np.testing.assert_allclose(columns["hits"], columns["accuracy"])


def test_a_round_is_the_same_tuple_with_and_without_them():
    last = simulate(metrics=KAPPA).metrics[-1]
    assert len(last) == len(simulate().metrics[-1]) == len(redpoll.Round._fields)
    number, updates, *_ = last
    assert (number, updates) == (5, 4)
    for copy in (pickle.loads(pickle.dumps(last)), last._replace(round=5)):
        assert (type(copy), copy, copy.kappa) == (redpoll.Round, last, last._asdict()["kappa"])
    assert f"kappa={last.kappa}" in repr(last)
    # As release 0.1.0 pickled one.
    old = b"\x80\x02credpoll._simulate\nRound\n(K\x03K\x04K\x00K\x00K\x01K\x01K\x02t\x81."
    assert (pickle.loads(old).round, pickle.loads(old).custom) == (3, {})


@pytest.mark.parametrize(("threads", "as_tables"), [(1, False), (3, False), (1, True)])
def test_they_get_all_users_examples_in_order(threads, as_tables):
    users = {"b": (X[:33], Y[:33]), "none": (X[:0], Y[:0]), "a": (X[33:], Y[33:])}
    if as_tables:
        users = {
            user: dict(zip("abcd", x.T, strict=True), label=y) for user, (x, y) in users.items() if len(y)
        }
    result, outputs, targets = seen_last(uneven.model(), uneven.USERS, users, threads=threads)
    np.testing.assert_array_equal(targets, Y, strict=True)
    np.testing.assert_allclose(outputs, redpoll.Trainer(result.model).predict(X), atol=1e-6, strict=True)


def test_one_that_changes_its_arrays_does_not_change_anothers():
    def spoil(outputs, targets):
        outputs[:], targets[:] = 0, 0
        return 0

    result = simulate(metrics={"a": spoil, "z": spoil} | KAPPA)
    assert result.summary["kappa"] == simulate(metrics=KAPPA).summary["kappa"]


def test_outputs_keep_their_structure_and_a_fixed_batch_is_not_filled_up():
    class Several(nn.Linear):
        def forward(self, x):
            logits = super().forward(x.view(8, 4))
            return {"logits": logits, "more": (logits.reshape(-1), logits.mean())}

    def loss(output, target):
        return nn.functional.cross_entropy(output["logits"], target)

    example = torch.tensor(X[:8])
    model = redpoll.export(Several(4, 3), (example,), target=torch.tensor(Y[:8]), loss=loss, dynamic_axes={})
    result, outputs, targets = seen_last(model, uneven.USERS, (X, Y))
    weights = result.state_dict()
    np.testing.assert_allclose(outputs["logits"], X @ weights["weight"].T + weights["bias"], atol=1e-5)
    np.testing.assert_array_equal(outputs["more"][0], outputs["logits"].ravel())
    np.testing.assert_array_equal(targets, Y)
    assert outputs["more"][1] is None


def test_standardised_targets_and_their_outputs_are_in_the_datas_units():
    prices = X[:, :2].astype(np.float64) * [1000, 3] + [5e7, -20]
    model = redpoll.export(nn.Linear(4, 2), (torch.zeros(8, 4),), loss="mse")
    keys = {"data.standardize_targets": True}
    result, outputs, targets = seen_last(model, {"amy": (X, prices)}, (X, prices), keys)
    np.testing.assert_array_equal(targets, prices)
    np.testing.assert_allclose(outputs, result.model.predict(X).values, rtol=0, atol=1e-2)
    assert sk.r2_score(targets, outputs) == pytest.approx(result.r2, abs=1e-5)


def test_users_sequences_of_differing_lengths_are_padded():
    random = np.random.default_rng(0)
    users = {length: (random.normal(size=(3, 1, length)).astype(np.float32),) * 2 for length in (4, 7)}
    example = torch.zeros(3, 1, 5)
    model = redpoll.export(nn.Conv1d(1, 1, 1), (example,), loss="mse", sequence_axis=2)
    result, outputs, targets = seen_last(model, users, users)
    assert outputs.shape == targets.shape == (6, 1, 7)
    assert np.isnan(targets[:3, :, 4:]).all() and not outputs[:3, :, 4:].any()
    np.testing.assert_array_equal(targets[:3, :, :4], users[4][1])
    assert np.nanmean(abs(outputs - targets)) == pytest.approx(result.mean_absolute_error)


TEXTS = [text[: 5 + 7 * number % 90] for number, text in enumerate(fortunes("wisdom")[:300])]


def test_a_language_models_texts_are_padded_with_the_ignored_label():
    model = redpoll.export(tiny_llama(), tokenizer=byte_tokenizer(), check=False)
    result, outputs, targets = seen_last(model, {"amy": TEXTS[:4]}, TEXTS)
    for row, ids in zip(targets, model.tokenize(TEXTS), strict=True):
        assert row[1:].tolist() == ids[1:] + [-100] * (len(row) - len(ids))
    logits = torch.tensor(outputs.logits[:, :-1]).transpose(1, 2)
    loss = nn.functional.cross_entropy(logits, torch.tensor(targets[:, 1:]))
    assert loss.item() == pytest.approx(result.loss, rel=1e-5)


def test_a_classifier_of_texts_gets_them_in_their_order():
    model = redpoll.export(tiny_bert(), tokenizer=word_tokenizer(), check=False)
    labels = [number % 3 % 2 for number in range(len(TEXTS))]
    result, outputs, targets = seen_last(model, {"amy": (TEXTS[:4], labels[:4])}, (TEXTS, labels))
    assert targets.tolist() == labels
    expected = result.model.predict(TEXTS).probabilities
    np.testing.assert_allclose(torch.tensor(outputs.logits).softmax(1), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "best", "value"), [({}, 2, 9), ({"evaluation.lower_is_better": "mine"}, 4, -3)]
)
def test_one_may_choose_the_best_and_nan_never_is(tmp_path, keys, best, value):
    mine = scripted(math.nan, math.inf, np.float32(9), -math.inf, torch.tensor(-3), np.array(9.0))
    result = simulate({"evaluation.best_metric": "mine"} | keys, metrics={"mine": mine}, out=tmp_path)
    assert (result.best_metric, result.best_round, result.best_value) == ("mine", best, value)
    np.testing.assert_array_equal(result.columns["mine"], [np.nan, np.nan, 9, np.nan, -3, 9])
    expected = simulate({"federation.rounds": best}).state_dict()
    np.testing.assert_equal(redpoll.load(tmp_path / "best.redpoll").state_dict(), expected)


@pytest.mark.parametrize(("keys", "sign"), [({}, 1), ({"evaluation.lower_is_better": ["mine"]}, -1)])
def test_one_may_reach_the_target(keys, sign):
    keys = keys | {"evaluation.target_metric": "mine", "evaluation.target": sign * 40}
    result = simulate(keys, metrics={"mine": scripted(*sign * np.array([1, math.inf, 39, 40, 41]))})
    assert (result.rounds, result.reached_target, result.status) == (3, True, "finished")


def test_an_error_that_is_taken_for_a_score_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="'error rate' the starting model is the best.*lower_is_better"):
        simulate({"evaluation.best_metric": "error rate"}, metrics={"error rate": scripted(6, 5, 4, 3, 2, 1)})


@pytest.mark.parametrize("best_metric", ["loss", "mine"])
def test_an_exception_comes_as_itself_and_the_run_resumes_with_the_same_scores(tmp_path, best_metric):
    keys, failure = {"evaluation.best_metric": best_metric, "federation.rounds": 3}, KeyError("mine")
    run = functools.partial(simulate, keys, evaluation_data=uneven.USERS)
    with pytest.raises(KeyError) as raised:
        run(metrics={"mine": scripted(0.1, math.nan, 0.3, failure)} | KAPPA, out=tmp_path)
    assert raised.value is failure
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] == 3
    with pytest.raises(ValueError, match=r"evaluation\.metrics is .*, but was"):
        run(metrics={"mine": scripted()}, out=tmp_path, resume=True)

    resumed = run(metrics=KAPPA | {"mine": scripted(0.4)}, out=tmp_path, resume=True)
    unbroken = run(metrics=KAPPA | {"mine": scripted(0.1, math.nan, 0.3, 0.4)})
    for name in ("mine", "kappa"):
        np.testing.assert_array_equal(resumed.columns[name], unbroken.columns[name])
    assert resumed.best_round == 3
    np.testing.assert_equal(redpoll.load(tmp_path / "best.redpoll").state_dict(), resumed.state_dict())


def test_no_name_that_a_run_uses_can_be_taken(tmp_path):
    result = simulate(out=tmp_path)
    for name in {*result.summary, *redpoll.Round._fields, "auto", "error", "weights", "stop", "device_kappa"}:
        with pytest.raises(ValueError, match=f"the metric '{name}' (has a built-in name|starts with)"):
            simulate(metrics={name: scripted()})


@pytest.mark.parametrize("value", [None, "0.5", True, 1j, [0.5], np.ones(1), {"a": 1}])
def test_a_result_that_is_no_number_is_refused(value):
    with pytest.raises(TypeError, match="what the metric 'mine' returns should be a number"):
        simulate(metrics={"mine": scripted(value)})


@pytest.mark.parametrize(
    ("keys", "metrics", "saying"),
    [
        ({}, [len], "metrics should be a dict"),
        ({}, {"mine": 1}, "the metric 'mine' should be a function"),
        ({}, {"": len}, "a list of names, but has ''"),
        ({}, {"a\nb": len}, "no control character"),
        ({"evaluation.best_metric": "kapa"}, KAPPA, "best_metric is 'kapa', but must be one of .*kappa"),
        ({"evaluation.lower_is_better": ["loss"]}, KAPPA, "lower_is_better has 'loss'"),
        ({"evaluation.metrics": ["kappa"]}, {}, "has 'kappa', which runs in Python"),
    ],
)
def test_wrong_arguments_are_refused_by_name(keys, metrics, saying):
    with pytest.raises((TypeError, ValueError), match=saying):
        simulate(keys, metrics=metrics)


def test_the_manuals_metrics_run():
    exec(block("simulate.md", "def points"), names := {})
    exec(block("evaluation.md", "def brier"), names)
    result = names["result"]
    assert result.best_value == min(result.columns["brier"]) < 0.05
    assert result.summary["kappa"] > 0.9


def test_they_need_evaluation_data():
    with pytest.raises(ValueError, match=r"'kappa' has nothing to score: the job has no evaluation\.data"):
        uneven.simulate(metrics=KAPPA)


@pytest.mark.parametrize("key", ["best_metric = 'kappa'", "metrics = ['kappa']"])
def test_the_command_refuses_a_job_that_needs_one(redpoll_command, tmp_path, key):
    write_points(tmp_path / "points.csv", 20)
    (tmp_path / "job.toml").write_text(
        "model = 'builtin:xor'\nsimulation = {data = 'points.csv', devices = 2}\n"
        f"evaluation = {{data = 'points.csv', {key}}}"
    )
    for command in (
        ["simulate", "--out", "run"],
        ["check"],
        ["serve", "--state", "state", "--listen", "127.0.0.1:0"],
    ):
        Command(redpoll_command, tmp_path).refuses(*command, "job.toml", saying=["'kappa'", "in Python"])
