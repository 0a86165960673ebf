"""What leaves a device under an app's demands, also when the server or the model is hostile."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from torch import nn

import redpoll
from masking import Unmasker
from redpoll import device
from serving import Server, write_job

OPEN = '[devices]\naccess = "open"\n'
X = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32) + np.float32([50, 900])
Y = np.arange(40) % 2


class Counting(nn.Module):
    """Both kinds of its buffers tell of the data."""

    def __init__(self):
        super().__init__()
        self.norm, self.out = nn.BatchNorm1d(2), nn.Linear(2, 2)
        self.register_buffer("large", torch.full((2,), 7))

    def forward(self, x):
        if self.training:
            self.large += (x > 50).sum(0)
        return self.out(self.norm(x))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "counting.redpoll"
    redpoll.export(Counting(), (torch.randn(4, 2),), loss="cross_entropy").save(path)
    return path


@pytest.fixture(scope="module")
def unmasker(tmp_path_factory):
    with Unmasker(tmp_path_factory.mktemp("unmasker")) as started:
        yield started


class Wire:
    """Keeps the uploads in place of sending them, and may change the terms that the server gives."""

    def __init__(self, server, change=None):
        self.http, self.change, self.uploads = device.HttpTransport(server.url), change, []

    def send(self, request, abort_signal):
        if request.method == "PUT" or request.path.startswith("/result"):
            self.uploads.append(request.body)
            return device.Response(503)
        response = self.http.send(request, abort_signal)
        if self.change and request.path.endswith("/check-in"):
            offer = json.loads(response.body)
            self.change(offer.get("task", offer)["config"]["upload"])
            response.body = json.dumps(offer).encode()
        return response


def upload_of(folder, wire, **options):
    with device.Runner("job", (X, Y), server=wire, state=folder / "device", **options) as runner:
        runner.run_once()
    (body,) = wire.uploads
    return body


def metadata_of(body):
    return json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")])["__metadata__"]


def norm_of(changes):
    return np.linalg.norm(np.concatenate([np.ravel(change).astype(np.float64) for change in changes]))


def changes_in(body, model):
    before = redpoll.load(model).state_dict()
    is_difference = lambda name: name.endswith(("weight", "bias"))  # noqa: E731
    return {
        name: sent if is_difference(name) else sent.astype(np.float64) - before[name]
        for name, sent in load(body).items()
    }


class Shift(device.Filter):
    def filter(self, data, ctx, abort_signal):
        for buffer in data.data["buffers"].values():
            buffer += 300
        return data


@pytest.mark.parametrize("limit", [1e-6, 100.0])
@pytest.mark.parametrize("filters", ["none", "in_filters", "out_filters"])
def test_the_clip_norm_bounds_the_whole_change(tmp_path, model, limit, filters):
    trainer = 'components = [{name = "trainer", type = "Trainer.DLTrainer", args = {result = "weights"}}]\n'
    options = {} if filters == "none" else {filters: [Shift()]}
    with Server(tmp_path, write_job(tmp_path, f'model = "{model}"\n{OPEN}{trainer}')) as server:
        body = upload_of(tmp_path, Wire(server), max_clip_norm=limit, **options)
    changes = changes_in(body, model)
    assert 0.5 * limit < norm_of(changes.values()) <= limit
    assert changes["large"].any() == (limit > 1)
    assert metadata_of(body) == {"examples": "1"}


def test_the_clip_norm_bounds_buffers_in_flares_protocol(tmp_path, model):
    text = f'model = "{model}"\n{OPEN}[flare]\npayload = "weights"\n'
    with Server(tmp_path, write_job(tmp_path, text)) as server:
        options = {"protocol": "flare", "model": redpoll.load(model), "in_filters": [Shift()]}
        result = json.loads(upload_of(tmp_path, Wire(server), max_clip_norm=0.5, **options))["result"]
    assert 0.25 < norm_of(result["data"]["dict"].values()) <= 0.5 * (1 + 1e-6)
    assert result["meta"] == {"dataset_size": 1}


def test_what_top_k_has_held_back_is_within_the_clip_norm_too(tmp_path, model):
    tables = '[federation]\nconcurrency = 1\nrounds = 4\n[compression]\nupload = "topk"\nkeep = 0.5\n'

    class Push(device.Filter):
        def filter(self, data, ctx, abort_signal):
            for change in data.data["weights"].values():
                change[...] = 1000
            return data

    with Server(tmp_path, write_job(tmp_path, f'model = "{model}"\n{OPEN}{tables}')) as server:
        device.run(server.url, "job", (X, Y), max_clip_norm=0.5, out_filters=[Push()], longest_wait=0.02)
        for version in (3, 4):
            server.job("download", "job", "--version", version, "--out", tmp_path / f"{version}.safetensors")
    before, after = (load((tmp_path / f"{version}.safetensors").read_bytes()) for version in (3, 4))
    assert 0.25 < norm_of(after[name] - before[name] for name in before) <= 0.5 + 1e-4


def test_a_ring_of_one_bit_shows_no_more_than_that_bit(tmp_path, unmasker):
    job = write_job(tmp_path, f'model = "builtin:xor"\n{OPEN}{unmasker.table()}')
    with unmasker.server(tmp_path, job) as server:
        wire = Wire(server, lambda terms: terms["masking"].update(ring_bits=1))
        packed = load(upload_of(tmp_path, wire, unmasker_key=unmasker.key))["redpoll.packed"].tobytes()
    narrow, *wide, _ = np.frombuffer(packed[112:], np.uint64)  # after the sealed seed
    assert (len(wide), int(narrow) >> 22) == (3, 0)  # the model has 22 parameters


def as_in_the_first_release(terms):
    terms["masks_counters"] = terms["masks_digits"] = False
    terms["masking"]["wide"] = 4 + 3  # the running statistics, and three counts


def test_integer_buffers_never_leave_a_masked_job_in_the_clear(tmp_path, model, unmasker):
    job = write_job(tmp_path, f'model = "{model}"\n{OPEN}{unmasker.table()}')
    with unmasker.server(tmp_path, job) as server:
        masked = upload_of(tmp_path / "a", Wire(server), unmasker_key=unmasker.key)
        as_given = load(
            upload_of(tmp_path / "b", Wire(server, as_in_the_first_release), in_filters=[Shift()])
        )
        # A server cannot have them left out of the masked numbers by saying that they are among them.
        lying = Wire(server, lambda terms: terms["masking"].update(wide=4 + 3))
        with pytest.raises(device.DeviceError, match="do not suit"):
            upload_of(tmp_path / "c", lying, unmasker_key=unmasker.key)
    assert (list(load(masked)), metadata_of(masked)) == (["redpoll.packed"], {"examples": "1"})
    assert (as_given["large"].tolist(), as_given["norm.num_batches_tracked"]) == ([7, 7], 0)


@pytest.mark.parametrize("number", [np.nan, 1e30])
def test_whether_training_diverged_stays_inside_the_mask(tmp_path, model, unmasker, number):
    class Diverge(device.Filter):
        def filter(self, data, ctx, abort_signal):
            data.data["weights"]["out.bias"][0] = data.data["buffers"]["norm.running_mean"][0] = number
            return data

    job = write_job(tmp_path, f'model = "{model}"\n{OPEN}{unmasker.table()}')
    with unmasker.server(tmp_path, job) as server:
        sound = upload_of(tmp_path / "a", Wire(server), unmasker_key=unmasker.key)
        diverged = upload_of(tmp_path / "b", Wire(server), unmasker_key=unmasker.key, out_filters=[Diverge()])
    assert (len(diverged), metadata_of(diverged)) == (len(sound), metadata_of(sound))


def test_an_app_that_pins_the_unmasker_trains_in_a_job_that_scores(tmp_path, unmasker):
    text = f'model = "builtin:xor"\n{OPEN}[evaluation]\ndevices = 5\n{unmasker.table()}'
    with unmasker.server(tmp_path, write_job(tmp_path, text)) as server:
        options = {"server": server.url, "held_out": (X, Y), "unmasker_key": unmasker.key}
        with device.Runner("job", (X / 1000, Y), **options) as runner:
            outcome = runner.run_once()
        assert (outcome.accepted, outcome.declined, server.status()["updates"]) == (1, 0, 1)
