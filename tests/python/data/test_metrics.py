"""Each task's metrics agree with scikit-learn's, centrally and pooled over devices."""

import numpy as np
import pytest
import torch
import transformers
from sklearn import metrics
from torch import nn
from torch.nn import functional

import redpoll
from command import Command, settings
from devices import running
from masking import Unmasker
from serving import Device, Server, write_job

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(240, 4, generator=GENERATOR)
NOISY = X + torch.randn(240, 4, generator=GENERATOR)
YES = (NOISY[:, :1] > 1).float()
SEVERAL = (NOISY[:, :3] > torch.tensor([1, 0, 99])).float()  # the last label is never a yes
CLASSES = NOISY[:, :3].argmax(1)
PRICES = 3e5 + NOISY[:, :2] * torch.tensor([10.0, 1000.0])
TOKENS = torch.randint(12, (240, 6), generator=GENERATOR)
CLASSIFIERS = {"accuracy", "auc", "balanced_accuracy", "precision", "recall", "f1"}
ALL = CLASSIFIERS | {"perplexity", "mean_absolute_error", "root_mean_square_error", "r2"}
OPEN = '[devices]\naccess = "open"\n'

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def of_classes(truth, answers, average="macro", scores=None):
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, answers, average=average, zero_division=0
    )
    columns = zip(*(np.reshape(np.asarray(one), (len(truth), -1)).T for one in (truth, answers)), strict=True)
    expected = {"precision": precision, "recall": recall, "f1": f1}
    expected["balanced_accuracy"] = np.mean([metrics.balanced_accuracy_score(*pair) for pair in columns])
    expected["accuracy"] = metrics.accuracy_score(np.ravel(truth), np.ravel(answers))
    if scores is not None:
        expected["auc"] = metrics.roc_auc_score(np.ravel(truth), np.ravel(scores))
    return expected


def of_yes_or_no(truth, scores, threshold=0):
    return of_classes(np.ravel(truth) > 0, np.ravel(scores) > threshold, "binary", scores)


def of_numbers(truth, answers):
    truth, answers = np.asarray(truth, float), np.asarray(answers, float)
    return {
        "mean_absolute_error": metrics.mean_absolute_error(truth, answers),
        "root_mean_square_error": metrics.root_mean_squared_error(truth, answers),
        "r2": metrics.r2_score(truth, answers),
    }


def among(record, prefix=""):
    return {name: record[prefix + name] for name in ALL if record.get(prefix + name) is not None}


def assert_scores(model, x, y, expected):
    """The starting model's, on all the data and pooled over four devices that hold it between them."""
    parts = {user: (x[user::4], None if y is None else y[user::4]) for user in range(4)}
    job = {"federation.rounds": 1, "local.learning_rate": 1e-9, "evaluation.devices": 4}
    record = redpoll.simulate(job, model=model, data=parts, evaluation_data=parts).metrics[0]._asdict()
    assert among(record) == pytest.approx(expected, rel=1e-5)
    # Devices rank their examples only against their own.
    pooled = among(record, "device_")
    assert pooled.pop("auc", None) == pytest.approx(expected.pop("auc", None), abs=0.05)
    assert pooled == pytest.approx(expected, rel=1e-5)


def ending(outputs, *layers):
    return nn.Sequential(nn.Linear(4, outputs), *layers)


with_logits = functional.binary_cross_entropy_with_logits
TASKS = {
    "classes, of which two never occur": (
        lambda: ending(5),
        "cross_entropy",
        CLASSES,
        lambda out: of_classes(CLASSES, out.argmax(1)),
    ),
    "two classes": (
        lambda: ending(2),
        "cross_entropy",
        YES[:, 0].long(),
        lambda out: of_yes_or_no(YES, out.diff()),
    ),
    "log-softmax": (
        lambda: ending(2, nn.LogSoftmax(1)),
        "nll",
        YES[:, 0].long(),
        lambda out: of_yes_or_no(YES, out.diff()),
    ),
    "softmax": (
        lambda: ending(2, nn.Softmax(1)),
        lambda out, y: functional.nll_loss((out + 1e-8).log(), y),
        YES[:, 0].long(),
        lambda out: of_yes_or_no(YES, out[:, 1], 0.5),
    ),
    "classes from 1": (
        lambda: ending(3),
        lambda out, y: functional.cross_entropy(out, y - 1),
        CLASSES + 1,
        lambda out: of_classes(CLASSES, out.argmax(1)),
    ),
    "smoothed one-hot": (
        lambda: ending(3),
        lambda out, y: functional.cross_entropy(out, functional.one_hot(y, 3) * 0.9 + 0.1 / 3),
        CLASSES,
        lambda out: of_classes(CLASSES, out.argmax(1)),
    ),
    "divergence": (
        lambda: ending(3, nn.LogSoftmax(1)),
        "kl_div",
        NOISY[:, :3].softmax(1),
        lambda out: of_classes(CLASSES, out.argmax(1)),
    ),
    "sigmoid": (lambda: ending(1, nn.Sigmoid()), nn.BCELoss(), YES, lambda out: of_yes_or_no(YES, out, 0.5)),
    "sigmoid in the loss": (
        lambda: ending(1),
        lambda out, y: functional.binary_cross_entropy(out[:, 0].sigmoid(), y),
        YES[:, 0],
        lambda out: of_yes_or_no(YES, out),
    ),
    "smoothed in the data": (
        lambda: ending(1),
        with_logits,
        YES * 0.8 + 0.1,
        lambda out: of_yes_or_no(YES, out),
    ),
    "smoothed in the loss": (
        lambda: ending(1),
        lambda out, y: with_logits(out, y * 0.9 + (1 - y) * 0.1),
        YES,
        lambda out: of_yes_or_no(YES, out),
    ),
    "smoothed by a choice": (
        lambda: ending(1, nn.Sigmoid()),
        lambda out, y: functional.binary_cross_entropy(out, torch.where(y > 0, 0.9, 0.1)),
        YES,
        lambda out: of_yes_or_no(YES, out, 0.5),
    ),
    "margin": (lambda: ending(1), nn.SoftMarginLoss(), 2 * YES - 1, lambda out: of_yes_or_no(YES, out)),
    "several labels": (
        lambda: ending(3),
        with_logits,
        SEVERAL,
        lambda out: of_classes(SEVERAL, out > 0, scores=out),
    ),
    "several labels, spelled out": (
        lambda: ending(3),
        nn.MultiLabelSoftMarginLoss(),
        SEVERAL,
        lambda out: of_classes(SEVERAL, out > 0, scores=out),
    ),
    "two numbers far from 0": (lambda: ending(2), "l1", PRICES, lambda out: of_numbers(PRICES, out)),
    "a constant": (lambda: ending(1), "mse", torch.ones(240, 1), lambda out: of_numbers(np.ones(240), out)),
    "counts": (lambda: ending(1), nn.PoissonNLLLoss(), 3 * YES, lambda out: of_numbers(3 * YES, out.exp())),
    "targets in other units than the outputs": (
        lambda: ending(2),
        lambda out, y: functional.mse_loss(out, y.log()),
        PRICES,
        lambda out: {},
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_task_gets_scikit_learns_metrics_and_no_others(task):
    make, loss, y, expected_of = TASKS[task]
    net = make()
    assert_scores(redpoll.export(net, (X,), target=y, loss=loss), X, y, expected_of(net(X).detach()))


class GivesProbabilities(nn.Linear):
    def forward(self, x, labels):
        logits = super().forward(x)
        return with_logits(logits.view(-1), labels.view(-1)), logits.sigmoid()


def test_a_model_may_learn_from_logits_and_give_probabilities():
    net = GivesProbabilities(4, 1)
    model = redpoll.export(net, (X,), target={"labels": YES})
    assert_scores(model, X, YES, of_yes_or_no(YES, net(X, YES)[1].detach(), 0.5))


def test_labels_that_the_loss_masks_count_for_nothing():
    def loss(out, y):
        return (with_logits(out, y, reduction="none") * (y != -1)).mean()

    net, y = ending(1), torch.where(X[:, 3:] > 0, YES, -1)
    expected = of_yes_or_no(y[y >= 0], net(X).detach()[y >= 0])
    assert_scores(redpoll.export(net, (X,), target=y, loss=loss), X, y, expected)


def of_next_tokens(logits, labels):
    scores, truth = logits.detach()[:, :-1][labels[:, 1:] >= 0], labels[:, 1:][labels[:, 1:] >= 0]
    return {
        "accuracy": metrics.accuracy_score(truth, scores.argmax(1)),
        "perplexity": functional.cross_entropy(scores, truth).exp().item(),
    }


def shifted(out, y):
    return functional.cross_entropy(out[:, :-1].transpose(1, 2), y[:, 1:])


class LabelsItself(nn.Embedding):
    def forward(self, ids):
        logits = super().forward(ids)
        return shifted(logits, ids), logits


def test_a_loss_that_shifts_its_labels_is_scored_on_the_next_token():
    labels = TOKENS.masked_fill(torch.rand(TOKENS.shape) < 0.3, -100)
    net = nn.Embedding(12, 12)
    model = redpoll.export(net, (TOKENS,), target=labels, loss=shifted)
    assert_scores(model, TOKENS, labels, of_next_tokens(net(TOKENS), labels))

    net = LabelsItself(12, 12)
    assert_scores(redpoll.export(net, (TOKENS,)), TOKENS, None, of_next_tokens(net(TOKENS)[1], TOKENS))

    config = transformers.GPT2Config(vocab_size=12, n_embd=8, n_layer=0, n_head=1, use_cache=False)
    net = transformers.GPT2LMHeadModel(config)
    model = redpoll.export(net, {"input_ids": TOKENS}, target={"labels": labels})
    assert_scores(model, TOKENS, labels, of_next_tokens(net.eval()(TOKENS).logits, labels))


@pytest.mark.parametrize("classes", [3, 12])
def test_only_a_model_that_chooses_among_its_own_tokens_has_a_perplexity(classes):
    net, y = nn.Sequential(nn.Embedding(12, 2), nn.Flatten(), nn.Linear(12, classes)), TOKENS[:, 0] % classes
    out = net(TOKENS).detach()
    expected = of_classes(y, out.argmax(1))
    if classes == 12:
        expected = {
            "accuracy": expected["accuracy"],
            "perplexity": functional.cross_entropy(out, y).exp().item(),
        }
    assert_scores(redpoll.export(net, (TOKENS,), loss="cross_entropy"), TOKENS, y, expected)


def test_thousands_of_classes_are_scored_centrally_and_stored_as_averages(tmp_path):
    net, y = ending(3000), torch.randint(2900, 3000, (240,))
    y[::2] = net(X).argmax(1)[::2]
    model = redpoll.export(net, (X,), loss="cross_entropy")
    job, data = {"federation.rounds": 1, "evaluation.devices": 1}, {"amy": (X, y)}
    first = redpoll.simulate(job, model=model, data=data, evaluation_data=data, out=tmp_path / "run").metrics[
        0
    ]
    assert among(first._asdict()) == pytest.approx(of_classes(y, net(X).argmax(1)))
    assert among(first._asdict(), "device_") == {"accuracy": first.accuracy}
    assert b"breakdown" not in (tmp_path / "run/checkpoint.bin").read_bytes()


def write_task(folder, y, loss):
    """A job of one round, on three devices that each score on a third of the data."""
    net = ending(y.shape[1] if y.dim() > 1 else 3)
    redpoll.export(net, (X,), loss=loss).save(folder / "start.redpoll")
    np.savez(folder / "all.npz", x=X, y=y)
    for part in range(3):
        np.savez(folder / f"{part}.npz", x=X[part::3], y=y[part::3])
    text = 'model = "start.redpoll"\nfederation = { rounds = 1, concurrency = 3 }\n'
    return text + 'evaluation = { data = "all.npz", devices = 3 }\n' + OPEN


def outputs_of(path):
    return redpoll.Trainer(redpoll.load(path), redpoll.SGD(0.1)).predict(X)


def run_devices(server, folder):
    with running(folder) as start:
        files = [folder / f"{part}.npz" for part in range(3)]
        options = [("--data", file, "--held-out", file, "--max-wait", 0.02) for file in files]
        for device in [start(server.url, f"device-{n}", *options[n]) for n in range(3)]:
            device.wait()
    server.job("download", "job", "--out", folder / "served.redpoll")
    return server.job("status", "job", "--wait")


def in_prices(out):
    return of_numbers(
        PRICES, out * PRICES.double().std(0, correction=0).numpy() + PRICES.double().mean(0).numpy()
    )


@pytest.mark.parametrize(
    ("y", "loss", "keys", "expected_of"),
    [
        (CLASSES, "cross_entropy", {}, lambda out: of_classes(CLASSES, out.argmax(1))),
        (PRICES, "mse", {"data": {"standardize_targets": "true"}}, in_prices),
    ],
)
def test_train_a_server_and_real_devices_agree_with_scikit_learn(
    tmp_path, redpoll_command, y, loss, keys, expected_of
):
    job = write_job(tmp_path, write_task(tmp_path, y, loss))
    options = (
        "--data",
        "all.npz",
        "--out",
        "trained.redpoll",
        *settings(evaluation={"data": "all.npz"}, **keys),
    )
    trained = Command(redpoll_command, tmp_path).json("train", "start.redpoll", *options)
    assert among(trained) == pytest.approx(expected_of(outputs_of(tmp_path / "trained.redpoll")), rel=1e-4)
    with Server(tmp_path, job, *settings(**keys)) as server:
        status = run_devices(server, tmp_path)
    expected = pytest.approx(expected_of(outputs_of(tmp_path / "served.redpoll")), rel=1e-4)
    assert among(status["metrics"]) == expected
    assert among(status["device_score"]) == expected


def test_under_masking_devices_do_not_tell_their_classes(tmp_path, redpoll_command):
    with Unmasker(tmp_path) as unmasker:
        job = write_job(tmp_path, write_task(tmp_path, CLASSES, "cross_entropy") + unmasker.table())
        with unmasker.server(tmp_path, job) as server:
            status = run_devices(server, tmp_path)
    assert among(status["device_score"]) == {"accuracy": status["accuracy"]}
    cli = Command(redpoll_command, tmp_path)
    simulated = cli.json(
        "simulate", job, "--out", "run", *settings(simulation={"data": "all.npz", "devices": 3})
    )
    assert among(simulated, "device_").keys() == {"accuracy"}
    cli.refuses("check", job, *settings(evaluation={"best_metric": "device_f1"}), saying=["[masking]"])


def test_old_and_odd_reports_do_not_spoil_the_others_counts(tmp_path):
    def counts(class_count, *rows):
        return {"breakdown": {"class_count": class_count, "classes": rows}}

    honest = counts(2, [0, 6, 5, 4], [1, 4, 5, 3])
    job = write_job(
        tmp_path, 'model = "builtin:xor"\nevaluation.devices = 4\nfederation.concurrency = 1\n' + OPEN
    )
    with Server(tmp_path, job) as server:

        def report(name, more):
            device = Device(server, name)
            sums = {"examples": 10, "loss_weight": 10, "loss_sum": 5.0, "labels": 10, "correct": 7} | more
            return device.request(
                "PUT", f"{device.base}/tasks/{device.task(can_evaluate=True)['id']}/score", sums
            )

        for name, impossible in enumerate(
            [counts(2, [1, 4, 4, 5]), counts(2, [7, 4, 4, 4]), counts(999, [1, 4, 4, 4])]
        ):
            assert report(f"impossible-{name}", impossible).reason == "out_of_range"
        for name, more in enumerate([honest, {}, counts(50, [49, 10, 10, 7]), honest]):
            assert report(f"device-{name}", more).status == 200
        found = among(server.status()["device_score"])
    assert found == pytest.approx(of_classes([0] * 6 + [1] * 4, [0] * 4 + [1] * 5 + [0], "binary"))
