"""Federated runs of exported models, against a plain FedAvg loop in PyTorch."""

import copy

import peft
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import redpoll
from compare import assert_close

ROUNDS, BATCH, RATE, MOMENTUM = 3, 4, 0.05, 0.5
JOB = {
    "federation.rounds": ROUNDS,
    "local": {"batch_size": BATCH, "learning_rate": RATE, "momentum": MOMENTUM, "shuffle": False},
}
VOCABULARY = 6


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs_of(x):
    return tuple(x.values()) if isinstance(x, dict) else x if isinstance(x, tuple) else (x,)


def fedavg(net, loss, users, usable):
    for _ in range(ROUNDS):
        states, sizes = [], []
        for x, y in users.values():
            batches = zip(*(array.split(BATCH) for array in (y, *inputs_of(x))), strict=True)
            batches = [batch for batch in batches if usable(batch[0])]
            local = copy.deepcopy(net).train()
            optimizer = torch.optim.SGD(local.parameters(), RATE, MOMENTUM)
            for labels, *inputs in batches:
                optimizer.zero_grad()
                loss(local(*inputs), labels).backward()
                optimizer.step()
            if batches:
                states.append(local.state_dict())
                sizes.append(len(y))
        shares = torch.tensor(sizes) / sum(sizes)
        stacks = {name: torch.stack([state[name] for state in states], -1) for name in states[0]}
        net.load_state_dict(
            {k: v @ shares if v.is_floating_point() else v.amax(-1) for k, v in stacks.items()}
        )
    return net.eval()


def agree(net, model, loss, users, held_out, usable=len, job=JOB):
    """Our result, once it is shown to be PyTorch's; and PyTorch's output on the held-out data."""
    result = redpoll.simulate(job, model=model, data=users, evaluation_data=held_out, threads=3)
    assert redpoll.simulate(job, model=model, data=users, threads=1).model_sha256 == result.model_sha256
    assert_close(result.state_dict(), fedavg(net, loss, users, usable).state_dict(), 1e-4)
    with torch.no_grad():
        output = net(*inputs_of(held_out[0]))
    assert result.loss == pytest.approx(loss(output, held_out[1]).item(), rel=1e-4)
    return result, output


def share(right):
    return pytest.approx(right.double().mean().item())


def normed():
    return nn.Sequential(nn.Linear(3, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 4))


def classed(count):
    return 2 * torch.randn(count, 3) + 1, torch.randint(4, (count,))


@pytest.mark.parametrize("source", ["export", "pt2"])
@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norm_with_last_batches_of_one(source, frozen, tmp_path):
    net, job = normed(), {**JOB, "trainable": ["3.*"] if frozen else None}
    if source == "export":
        model = redpoll.export(net, (classed(2)[0],), loss="cross_entropy")
    else:
        program = torch.export.export(net, (classed(2)[0],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
        torch.export.save(program, tmp_path / "net.pt2")
        model, job = None, {**job, "model": tmp_path / "net.pt2", "loss": "cross_entropy"}
    net[:3].requires_grad_(not frozen)
    users, held_out = {size: classed(size) for size in (1, 4, 9, 15)}, classed(33)
    with pytest.warns(RuntimeWarning):
        result, scores = agree(
            net, model, functional.cross_entropy, users, held_out, lambda y: len(y) > 1, job
        )
    assert "fewer than 2 examples" in result.warnings[0]
    assert result.tasks["declined"] == ROUNDS
    assert result.state_dict()["1.num_batches_tracked"] == ROUNDS * 4
    assert result.accuracy == share(scores.argmax(1) == held_out[1])
    floats = 24 + 10 + (0 if frozen else 25)
    assert (result.bytes_up, result.bytes_down) == (9 * (4 * floats + 8), 12 * (4 * floats + 8))
    with pytest.raises(ValueError, match=r"local.batch_size is 1, and the model needs 2 or more"):
        redpoll.simulate(job, model=model, data=users, overrides={"local.batch_size": 1})


class Tagger(nn.Module):
    """Token ids and a mask in, a score for each token at each position out, through tied weights."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 4)
        self.head = nn.Linear(4, VOCABULARY)
        self.head.weight = self.embedding.weight

    def forward(self, ids, mask):
        hidden = self.embedding(ids) * mask[..., None]
        return self.head((hidden + hidden.mean(1, keepdim=True)).tanh())


def sentences(count, length, ignored):
    ids, mask = torch.randint(VOCABULARY, (count, length)), torch.rand(count, length) < 0.7
    return {"ids": ids, "mask": mask}, ((ids + 1) % VOCABULARY).masked_fill(~mask, ignored)


def token_loss(ignored):
    return lambda scores, y: functional.cross_entropy(scores.flatten(0, 1), y.flatten(), ignore_index=ignored)


def export_tagger(net, loss):
    return redpoll.export(net, inputs_of(sentences(2, 5, 0)[0]), loss=loss, sequence_axis=1)


@pytest.mark.parametrize("ignored", [-100, -1, 0])
@pytest.mark.filterwarnings("ignore:3 tasks were declined")
def test_tokens_of_several_lengths_with_ignored_labels(ignored):
    net, loss = Tagger(), token_loss(ignored)
    model = export_tagger(net, "cross_entropy" if ignored == -100 else loss)
    users = {length: sentences(9, length, ignored) for length in (3, 4, VOCABULARY, 11)}
    users[3][1][:] = users[4][1][:BATCH] = ignored
    held_out = sentences(70, VOCABULARY, ignored)
    held_out[1][:40] = ignored
    result, scores = agree(net, model, loss, users, held_out, lambda labels: (labels != ignored).any())
    assert result.accuracy == share((scores.argmax(2) == held_out[1])[held_out[1] != ignored])
    assert result.bytes_up == 9 * 4 * (VOCABULARY * 4 + VOCABULARY)


def test_bad_tokens_are_found_before_training():
    model = export_tagger(Tagger(), token_loss(-1))
    x, y = sentences(3, 7, -1)
    wild = x["ids"].clone()
    wild[2, 1] = VOCABULARY
    for pair, saying in [
        (({**x, "ids": wild}, y), r"x\['ids'\]\[2\]: .*index 6"),
        (({**x, "mask": x["mask"][:, :5]}, y), r"x\['mask'\] should be bool.* = 7, but is bool\[3, 5\]"),
        ((x, y[:, :5]), r"y should be int64.* = 7, but is int64\[3, 5\]"),
        ((x, torch.full_like(y, -100)), r"y\[0\]: label -100 is out of range"),
    ]:
        with pytest.raises(ValueError, match=rf"data\['bob'\]: {saying}"):
            redpoll.simulate(JOB, model=model, data={"amy": (x, y), "bob": pair}, on_round=pytest.fail)


@pytest.mark.parametrize(
    ("name", "loss", "targets_of", "right"),
    [
        ("mse", functional.mse_loss, lambda noise: noise, None),
        (
            "bce_with_logits",
            lambda scores, y: functional.binary_cross_entropy_with_logits(scores, y.float()),
            lambda noise: (noise > 0).long(),
            lambda scores, y: (scores > 0) == y,
        ),
        (
            "cross_entropy",
            functional.cross_entropy,
            lambda noise: noise.softmax(1),
            lambda scores, y: scores.argmax(1) == y.argmax(1),
        ),
    ],
)
def test_float_multi_label_and_soft_targets(name, loss, targets_of, right):
    net = nn.Linear(3, 4)
    model = redpoll.export(net, (torch.randn(2, 3),), loss=name)
    users = {size: (torch.randn(size, 3), targets_of(torch.randn(size, 4))) for size in (1, 6, 37)}
    result, scores = agree(net, model, loss, users, users[37])
    assert result.accuracy == (right and share(right(scores, users[37][1])))


class TwoHeads(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.pack, self.body, self.head = pack, nn.Linear(3, 4), nn.Linear(4, 4)

    def forward(self, x, offset):
        features = self.body(x).tanh() + offset
        return self.pack(features, self.head(features))


@pytest.mark.parametrize(
    ("pack", "keys"), [(lambda a, b: (a, b), (0, 1)), (lambda a, b: {"a": a, "b": b}, ("a", "b"))]
)
def test_accuracy_is_of_the_output_that_the_loss_judges(pack, keys):
    def loss(output, labels):
        return functional.cross_entropy(output[keys[1]], labels) + output[keys[0]].square().mean()

    net = TwoHeads(pack)
    users = {size: ((torch.randn(size, 3), torch.randn(size, 4)), classed(size)[1]) for size in (2, 7, 50)}
    result, output = agree(net, redpoll.export(net, users[2][0], loss=loss), loss, users, users[50])
    assert result.accuracy == share(output[keys[1]].argmax(1) == users[50][1])


def test_lora_on_a_transformer_that_computes_its_own_loss():
    sizes = {"dim": 8, "hidden_dim": 8, "n_heads": 2, "n_layers": 1, "initializer_range": 0.5}
    no_dropout = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    config = transformers.DistilBertConfig(vocab_size=VOCABULARY, num_labels=3, **sizes, **no_dropout)
    adapter = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_lin", "v_lin"])
    net = peft.get_peft_model(transformers.DistilBertForSequenceClassification(config), adapter)

    def texts(count, length):
        mask = (torch.arange(length) <= torch.randint(length, (count, 1))).long()
        ids = torch.randint(VOCABULARY, (count, length))
        return {"input_ids": ids, "attention_mask": mask}, classed(count)[1] % 3

    x, y = texts(2, 5)
    model = redpoll.export(net, x, target={"labels": y}, sequence_axis=1)
    users = {length: texts(length + 1, length) for length in (4, 7, 12)}
    result, output = agree(
        net, model, lambda out, y: functional.cross_entropy(out.logits, y), users, users[12]
    )
    assert result.accuracy == share(output.logits.argmax(1) == users[12][1])
    assert result.bytes_up == 9 * 4 * sum(p.numel() for p in net.parameters() if p.requires_grad)
    together = {user: ({**x, "labels": y}, None) for user, (x, y) in users.items()}
    assert redpoll.simulate(JOB, model=model, data=together).model_sha256 == result.model_sha256
