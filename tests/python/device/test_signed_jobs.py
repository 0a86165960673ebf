"""An app that pins its owner's key, against a real server and a relay that alters what that sends."""

import functools
import itertools
import json
import time
import zlib

import numpy as np
import pytest
import torch
from nacl.signing import SigningKey
from safetensors.numpy import load, save
from torch import nn

import redpoll
from command import Command, write_points
from masking import Unmasker
from operating import Server, play_rounds, xor_job
from publishing import assert_weights, publish, served_weights
from python_device import Does, X, Y
from redpoll import device
from serving import BINARY, Device, write_job
from signing import FREE_IN_GUARANTEE, line_of, sha256, statement_in, tampered, terms_of

SIGNED = 'access = "open"\nsignature = "job.sig"'
PRIVATE = "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\ndelta = 1e-5\nmax_participations = 1\n"
NAMES = (f"phone-{number}" for number in itertools.count())


@pytest.fixture
def owner(tmp_path):
    return redpoll.make_owner_key(tmp_path / "owner.key")


def signed_job(folder, more="", key="owner.key", days=1, **federation):
    job = xor_job(folder, more=more, devices=SIGNED, **{"concurrency": 100} | federation)
    redpoll.sign(job, folder / key, days=days)
    return job


def try_task(folder, url, keys, name=None, job="job", **options):
    """The error with which a device declines its task, before it reads any data; None if it is accepted."""
    touched = []

    def data(*_):
        touched.append(True)
        return X, Y

    state = folder / (name or next(NAMES))
    with device.Runner(
        job, Does(get_dataset=data), server=url, state=state, owner_keys=keys, **options
    ) as runner:
        try:
            assert runner.run_once().accepted == 1
        except device.DeviceError as error:
            assert not touched
            return str(error)
    return None


def secret_of(path):
    return SigningKey(bytes.fromhex(path.read_text().strip().removeprefix("redpoll-secret-key-")))


def test_a_signed_job_trains_to_the_same_weights_as_an_unsigned_one(tmp_path, owner):
    more = "[local]\nschedule = 'cosine'\nmomentum = 0.5\n[evaluation]\ndevices = 1\nevery = 1"
    hashes = []
    for name, keys in (("pinned", owner), ("plain", None)):
        folder = tmp_path / name
        folder.mkdir()
        job = xor_job(folder, more=more, devices=SIGNED if keys else 'access = "open"')
        if keys:
            redpoll.sign(job, tmp_path / "owner.key")
        with Server(folder, job) as server:
            options = {"state": False, "device_id": "one", "longest_wait": 0.02, "held_out": (X, Y)}
            outcome = device.run(server.url, "job", (X, Y), owner_keys=keys, **options)
            assert (outcome.declined, outcome.accepted > 3) == (0, True)
            hashes.append(server.status()["model_sha256"])
    assert hashes[0] == hashes[1]


def test_pynacl_verifies_ours_and_a_device_takes_a_signature_that_pynacl_made(tmp_path, owner):
    with Server(tmp_path, signed_job(tmp_path, PRIVATE)) as server, tampered(server) as relay:
        onlooker = Device(server, "onlooker")
        task = onlooker.task(takes_base=True)
        program = sha256(onlooker.request("GET", task["program"]["path"]).body)
        expected = {"job": "job", "program": program, "tasks": ["train"], "terms": terms_of(task)}
        ours = statement_in(task["signatures"])
        assert ours.pop("expires") == pytest.approx(time.time() + 86400, abs=120)
        assert (ours, task["signatures"][:64]) == (expected, owner)
        assert bytes(secret_of(tmp_path / "owner.key").verify_key).hex() == owner

        key = SigningKey.generate()
        for subject, complaint in (("job", None), ("model", "(altered)")):
            line = line_of(key, {"expires": int(time.time()) + 600} | expected, subject)
            relay.offer = lambda task, line=line: task.update(signatures=line)
            error = try_task(tmp_path, relay.url, bytes(key.verify_key).hex())
            assert complaint in error if complaint else error is None


@pytest.mark.parametrize(
    ("reason", "explanation"),
    [("unsigned", "not signed"), ("expired_signature", "has expired"), ("foreign_signature", "by no key")],
)
def test_the_app_and_the_operator_hear_why_a_task_is_declined(tmp_path, owner, reason, explanation):
    redpoll.make_owner_key(tmp_path / "other.key")
    if reason == "unsigned":
        job = xor_job(tmp_path)
    elif reason == "foreign_signature":
        job = signed_job(tmp_path, key="other.key", concurrency=1)
    else:
        job = signed_job(tmp_path, days=4 / 86400, concurrency=1)
    with Server(tmp_path, job) as server, tampered(server) as relay:
        if reason == "expired_signature":
            time.sleep(max(0, server.status()["signatures"][0]["expires_ms"] / 1000 - time.time()) + 0.05)
        assert f"declined ({reason})" in try_task(tmp_path, relay.url, owner)
        assert not [path for path in relay.requests if "program" in path or "weights" in path]
        status = server.status()
        assert (status["funnel"][f"declined_{reason}"], status["reason"]) == (1, "tasks_declined")
        assert explanation in status["explanation"]
        assert try_task(tmp_path, server.url, None) is None

        redpoll.sign(job, tmp_path / "owner.key", out=tmp_path / "new.sig")
        server.job("set", "job", "--signature", tmp_path / "new.sig")
        assert try_task(tmp_path, server.url, owner) is None


def leaves_of(tree, path=()):
    if not isinstance(tree, dict):
        yield path
        return
    for name, value in tree.items():
        yield from leaves_of(value, (*path, name))


def change(task, path, drop=False):
    *outer, last = path
    table = functools.reduce(dict.get, outer, task)
    value = table.pop(last)
    if not drop:
        other = {bool: lambda: not value, str: lambda: f"{value}0", list: lambda: [*value, 0]}
        table[last] = other.get(type(value), lambda: value + 1)()


def test_each_term_of_a_masked_private_job_is_signed(tmp_path, owner):
    with Unmasker(tmp_path) as unmasker:
        more = f"{PRIVATE}{unmasker.table(threshold=3)}[data]\nlabel = 'label'"
        job = signed_job(tmp_path, more, concurrency=200)
        with unmasker.server(tmp_path, job) as server, tampered(server) as relay:
            assert try_task(tmp_path, relay.url, owner) is None
            task = Device(server, "onlooker").task(takes_base=True)
            paths = set(leaves_of({"config": task["config"]})) - {("config", "upload", "masking", "job_id")}
            paths = {path for path in paths if path[1] != "privacy" and path[-1] not in FREE_IN_GUARANTEE}
            assert {
                ("config", "upload", "masking", "deviation"),
                ("config", "data", "label"),
                ("config", "guarantee", "noise_multiplier"),
            } < paths
            cases = [*itertools.product(sorted(paths), (False, True)), (("seed",), False)]
            for path, drop in [*cases, (("config", "upload"), True)]:
                relay.offer = functools.partial(change, path=path, drop=drop)
                named = ".".join(path if "upload" in path else path[:2])
                if not drop:  # a first norm makes the present one count as adapted
                    named = named.replace("first_clip_norm", "clip_norm")
                assert f"(altered): its '{named}' is not" in try_task(tmp_path, relay.url, owner), path


def test_nothing_can_be_added_to_a_task_and_the_free_parts_can_change(tmp_path, owner):
    def stretch(task):
        task["signatures"] = task["signatures"].replace('"expires":1', '"expires":2')

    def add_transform(task):
        task["config"]["components"][0]["args"]["transforms"] = []

    def train_otherwise(task):
        task["local"].update(learning_rate=0.5, epochs=2, momentum=0.1)
        task["config"]["components"][0]["args"].update(lr=0.5, epoch=2, momentum=0.1)

    with Server(tmp_path, signed_job(tmp_path)) as server, tampered(server) as relay:
        for saying, edit in {
            "no task 'evaluate'": lambda task: task.update(name="evaluate"),
            "'local.procedure'": lambda task: task["local"].update(procedure="fednova"),
            "'config.private_from'": lambda task: task["config"].update(private_from="other"),
            "'config.components'": add_transform,
            "'novelty'": lambda task: task.update(novelty=1),
            "'base'": lambda task: task.update(base={"sha256": "0" * 64, "bytes": 64, "path": "/v1/x"}),
            "was changed since": stretch,
            "(unsigned)": lambda task: task.pop("signatures"),
            "(foreign_signature)": lambda task: task.update(signatures="\n\nnonsense"),
        }.items():
            relay.offer = edit
            assert saying in try_task(tmp_path, relay.url, owner)
        relay.offer = train_otherwise
        assert try_task(tmp_path, relay.url, owner) is None

        server.job("submit", xor_job(tmp_path, name="other"))
        relay.offer = lambda task: task.update(signatures=(tmp_path / "job.sig").read_text())
        assert "signed for the job 'job'" in try_task(tmp_path, relay.url, owner, job="other")


def test_a_private_job_stays_signed_through_its_rounds_and_more_of_them(tmp_path, owner):
    with Server(
        tmp_path, signed_job(tmp_path, f"{PRIVATE}clipping = 'adaptive'", concurrency=1, rounds=2)
    ) as server:
        assert [try_task(tmp_path, server.url, owner) for _ in range(2)] == [None, None]
        server.job("set", "job", "federation.rounds=9")
        server.job("rollback", "job", "--version", 1)
        assert try_task(tmp_path, server.url, owner) is None
        assert server.status()["rounds"] == 3


def test_a_private_job_that_scores_is_never_asked_for_a_score_in_the_clear(tmp_path, owner):
    job = signed_job(tmp_path, f"{PRIVATE}[evaluation]\ndevices = 100\nevery = 1")
    with Server(tmp_path, job) as server, tampered(server) as relay:
        assert try_task(tmp_path, relay.url, owner, can_evaluate=True) is None
        relay.offer = lambda task: task.update(name="evaluate")
        assert "no task 'evaluate'" in try_task(tmp_path, relay.url, owner, can_evaluate=True)
        relay.offer = lambda task: task["config"]["upload"]["scores"].update(max_loss=1e9)
        assert "'config.upload.scores.max_loss'" in try_task(tmp_path, relay.url, owner)


def test_a_statistics_job_is_signed_with_its_columns_and_bins(tmp_path, owner):
    keys = {"name": "job", "data": {"features": ["a"]}, "statistics": {"bounds": {"a": [0, 1]}}}
    keys |= {"federation": {"updates_per_round": 10}, "devices": {"access": "open", "signature": "job.sig"}}
    job = write_job(tmp_path, json.dumps(keys), "job.json")
    redpoll.sign(job, tmp_path / "owner.key")
    with Server(tmp_path) as server, tampered(server) as relay:
        with pytest.raises(ValueError, match="differs in the program"):
            redpoll.Admin(server.url, token=server.admin_token).submit(
                job, {"statistics.bounds": {"a": [0, 2]}}
            )
        server.job("submit", job)
        with device.Runner("job", [{"a": 0.5}], server=server.url, state=False, owner_keys=owner) as runner:
            assert runner.run_once().accepted == 1
        relay.offer = lambda task: task["local"].update(statistics_bins=1000)
        assert "'local.statistics_bins'" in try_task(tmp_path, relay.url, owner)


def test_a_clip_norm_may_adapt_but_not_vanish(tmp_path, owner):
    job = signed_job(tmp_path, f"{PRIVATE}clipping = 'adaptive'")
    with Server(tmp_path, job) as server, tampered(server) as relay:
        relay.offer = lambda task: task["config"]["upload"].update(clip_norm=0.7)
        assert try_task(tmp_path, relay.url, owner) is None
        relay.offer = lambda task: task["config"]["upload"].update(clip_norm=0.0)
        assert "'config.upload.clip_norm'" in try_task(tmp_path, relay.url, owner)


def test_another_program_is_declined_also_when_the_device_has_stored_it(tmp_path, owner):
    with Server(tmp_path, signed_job(tmp_path, concurrency=1, rounds=9)) as server, tampered(server) as relay:
        other = tmp_path / "other"
        other.mkdir()
        server.job("submit", xor_job(other, name="other"), "--set", "loss=nll")
        onlooker = Device(server, "onlooker", "other")
        program = onlooker.request("GET", onlooker.task()["program"]["path"]).body
        relay.offer = lambda task: relay.swap(task["program"], program)
        assert try_task(tmp_path, relay.url, None, "phone") is None  # it is a sound program
        fetched = sum("program" in path for path in relay.requests)
        assert "(altered): its program is not" in try_task(tmp_path, relay.url, owner, "phone")
        assert sum("program" in path for path in relay.requests) == fetched
        assert "(altered): its program is not" in try_task(tmp_path, relay.url, owner)
        assert try_task(tmp_path, server.url, owner) is None


def test_a_loaded_program_does_not_run_under_the_signature_of_another(tmp_path, owner):
    with Server(tmp_path, signed_job(tmp_path, concurrency=1)) as server, tampered(server) as relay:
        statement = statement_in((tmp_path / "job.sig").read_text()) | {"program": "0" * 64}
        with device.Runner("job", (X, Y), server=relay.url, state=False, owner_keys=owner) as runner:
            assert runner.run_once().accepted == 1
            line = line_of(secret_of(tmp_path / "owner.key"), statement)
            relay.offer = lambda task: task.update(signatures=line)
            with pytest.raises(device.DeviceError, match="its program is not"):
                runner.run()


def test_another_base_is_never_used_whether_sent_cached_or_bundled(tmp_path, owner):
    net = nn.Sequential(nn.Linear(2, 520), nn.Linear(520, 520), nn.Linear(520, 2))
    model = redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=["2.*"], check=False)
    model.save(tmp_path / "net.redpoll")
    job = write_job(tmp_path, f'model = "net.redpoll"\nfederation = {{concurrency = 1}}\n[devices]\n{SIGNED}')
    redpoll.sign(job, tmp_path / "owner.key")
    with Server(tmp_path, job) as server, tampered(server) as relay:
        assert try_task(tmp_path, relay.url, owner, "phone") is None
        (cached,) = (tmp_path / "phone" / "base-cache").glob("*.base")
        base = cached.read_bytes()
        # CRC-32's own polynomial changes a tensor, and leaves its checksum as it is.
        wrong = bytearray(base)
        wrong[9000:9005] = bytes(
            np.frombuffer(base[9000:9005], np.uint8) ^ np.uint8([0x41, 6, 0x71, 0xDB, 1])
        )
        assert (zlib.crc32(wrong), wrong != base) == (zlib.crc32(base), True)
        cached.write_bytes(wrong)
        (tmp_path / "wrong.base").write_bytes(wrong)
        assert try_task(tmp_path, relay.url, owner, "phone", bundled_base=tmp_path / "wrong.base") is None
        assert cached.read_bytes() == base

        relay.offer = lambda task: relay.files.update({task["base"]["path"]: bytes(wrong)})
        assert "does not have the hash" in try_task(tmp_path, relay.url, owner)
        relay.offer = lambda task: task["base"].update(sha256=sha256(wrong))
        assert "(altered): its 'base.sha256'" in try_task(tmp_path, relay.url, owner)


def test_keys_rotate(tmp_path, owner):
    new = redpoll.make_owner_key(tmp_path / "new.key")
    job = signed_job(tmp_path)
    with Server(tmp_path, job) as server:
        assert "foreign_signature" in try_task(tmp_path, server.url, new)
        assert try_task(tmp_path, server.url, f"{new.upper()}, {owner}\n") is None
        redpoll.sign(job, tmp_path / "new.key")
        server.job("set", "job", "--signature", tmp_path / "job.sig")
        assert [try_task(tmp_path, server.url, key) for key in (owner, new)] == [None, None]


def test_a_result_from_before_the_key_was_pinned_is_not_sent(tmp_path, owner):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        http = device.HttpTransport(server.url)
        with device.Runner("job", (X, Y), state=tmp_path / "phone") as runner:
            while isinstance(action := runner.next(), device.Request):
                runner.deliver(http.send(action))
            runner.work()
        assert "(unsigned)" in try_task(tmp_path, server.url, owner, "phone")
        assert server.status()["updates"] == 0


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"owner_keys": ""}, "owner_keys"),
        ({"owner_keys": " , "}, "there is no key"),
        ({"owner_keys": "ab" * 31}, "64 hexadecimal digits"),
        ({"owner_keys": "redpoll-secret-key-" + "ab" * 32}, "64 hexadecimal digits"),
        ({"owner_keys": "ab" * 32, "protocol": "flare"}, "FLARE's protocol has no signatures"),
    ],
)
def test_a_runner_refuses_keys_that_it_cannot_use(options, saying):
    with pytest.raises(ValueError, match=saying):
        device.Runner("job", (X, Y), state=False, **options)


def test_the_command_agrees_on_no_columns_with_the_server(tmp_path, owner):
    write_points(tmp_path / "mine.csv", 20)
    command = Command(BINARY, tmp_path)
    with Server(tmp_path, signed_job(tmp_path)) as server, tampered(server) as relay:
        flags = "--server", relay.url, "--job", "job", "--data", "mine.csv", "--no-state", "--once"
        command.refuses("device", *flags, "--owner-keys", owner, saying=["list data.features"])
        assert not [path for path in relay.requests if "columns" in path]


class TestModels:
    @pytest.fixture
    def server(self, tmp_path, owner):
        with Server(tmp_path, signed_job(tmp_path, concurrency=1)) as started:
            play_rounds(started, 2)
            yield started

    @pytest.fixture
    def sign(self, tmp_path, server):
        admin = redpoll.Admin(server.url, token=server.admin_token)
        return functools.partial(admin.publish, "job", sign_key=tmp_path / "owner.key")

    @pytest.fixture
    def fetch(self, tmp_path, server, owner):
        def run(url=server.url, **options):
            return device.fetch(url, "job", **{"state": tmp_path / "phone", "owner_keys": owner} | options)

        return run

    def test_an_altered_model_leaves_the_kept_one(self, server, sign, fetch):
        sign(1)
        assert_weights(fetch().model, served_weights(server, 1))
        sign("latest")
        onlooker = Device(server, "onlooker")
        offer = onlooker.request("GET", f"{onlooker.base}/published").json["model"]
        weights = onlooker.request("GET", offer["weights"]["path"]).body
        program = onlooker.request("GET", offer["program"]["path"]).body
        statement = statement_in(offer["signatures"], "model")
        assert (statement["weights"], statement["program"]) == (sha256(weights), sha256(program))
        other = save({name: 2 * tensor for name, tensor in load(weights).items()})
        of_job = onlooker.task()["signatures"]
        with tampered(server) as relay:
            for saying, edit in {
                "its weights are not": lambda model: relay.swap(model["weights"], other),
                "its program is not": lambda model: relay.swap(model["program"], program + bytes(64)),
                "its 'version' is not": lambda model: model.update(version=7),
                "'config.private_from'": lambda model: model["config"].update(private_from="other"),
                "unsigned": lambda model: model.pop("signatures"),
                "was not made by the key": lambda model: model.update(signatures=of_job),
            }.items():
                relay.offer = edit
                relay.files.clear()
                got = fetch(relay.url)
                assert (got.version, saying in got.error) == (1, True), got.error
        assert_weights(fetch().model, served_weights(server, 2))

    def test_a_kept_model_outlasts_its_signature_but_not_its_key(self, tmp_path, sign, fetch):
        sign(1, days=3 / 86400)
        assert fetch().version == 1
        time.sleep(4)
        assert (fetch(offline=True).version, fetch().error) == (1, None)
        with pytest.raises(device.DeviceError, match="has expired"):
            fetch(state=tmp_path / "new-install")
        new = redpoll.make_owner_key(tmp_path / "new.key")
        assert fetch(offline=True, owner_keys=new) is None

    def test_a_kept_model_gets_the_signature_of_a_new_key(self, tmp_path, server, sign, fetch):
        sign(1)
        fetch()
        new = redpoll.make_owner_key(tmp_path / "new.key")
        with pytest.raises(ValueError, match="has not signed this job"):
            sign(1, sign_key=tmp_path / "new.key")
        redpoll.sign(tmp_path / "job.toml", tmp_path / "new.key")
        server.job("set", "job", "--signature", tmp_path / "job.sig")
        sign(1, sign_key=tmp_path / "new.key")
        assert not fetch().is_new
        assert fetch(offline=True, owner_keys=new).version == 1

    def test_the_final_version_and_a_rounds_weights_need_a_signature(self, server, owner, sign, fetch):
        def final_model():
            options = {"server": server.url, "state": False, "keeps_model": True, "owner_keys": owner}
            with device.Runner("job", (X, Y), longest_wait=0.02, **options) as runner:
                runner.run()
            return runner.model

        assert final_model() is None
        assert fetch(owner_keys=None).version == 3
        assert fetch(offline=True) is None
        with pytest.raises(device.DeviceError, match="unsigned"):
            fetch()
        sign(3)
        assert_weights(final_model(), served_weights(server, 3))
        assert fetch().version == 3

    def test_the_owner_signs_only_what_was_checked_and_the_server_only_takes_that(
        self, tmp_path, server, sign
    ):
        server.job("download", "job", "--version", 1, "--out", tmp_path / "tried.redpoll")
        with pytest.raises(ValueError, match="the server's version has another"):
            sign(2, checked=tmp_path / "tried.redpoll")
        with pytest.raises(ValueError, match="give `redpoll job publish` its --sign-key"):
            sign(2, sign_key=None)
        assert sign(1, checked=tmp_path / "tried.redpoll", share=0.5).candidate == 1
        assert publish(server, 1)["version"] == 1
        asked = server.request("GET", "/v1/admin/jobs/job/versions/1/offer", bearer=server.admin_token)
        order = {"version": 2, "signatures": asked.json["model"]["signatures"]}
        refusal = server.request("POST", "/v1/admin/jobs/job/publish", order, server.admin_token)
        assert "differs in 'weights'" in refusal.json["error"]["message"]
        assert server.status()["published"]["version"] == 1

    def test_the_owner_signs_no_other_columns_than_were_checked(self, tmp_path, server, owner):
        def columns(*names):
            return {"features": [{"name": name, "kind": "number"} for name in names], "labels": ["y"]}

        proposer = Device(server, "proposer")
        assert proposer.request("POST", f"{proposer.base}/columns", columns("a", "b")).status == 200
        server.job("download", "job", "--version", 1, "--out", tmp_path / "tried.redpoll")
        given = {"sign_key": tmp_path / "owner.key", "checked": tmp_path / "tried.redpoll"}
        with tampered(server) as relay:
            admin = redpoll.Admin(relay.url, token=server.admin_token)
            assert admin.publish("job", 1, **given).version == 1
            relay.offer = lambda model: model["config"].update(columns=columns("b", "a"))
            with pytest.raises(ValueError, match="reads other columns"):
                admin.publish("job", 1, **given)

    def test_the_owner_signs_no_other_version_or_source_than_was_asked_for(self, tmp_path, server):
        with tampered(server) as relay:
            admin = redpoll.Admin(relay.url, token=server.admin_token)
            for saying, edit in {
                "offers version 2 in place of 1": lambda model: model.update(version=2),
                "another private_from": lambda model: model["config"].update(private_from="other"),
            }.items():
                relay.offer = edit
                with pytest.raises(ValueError, match=saying):
                    admin.publish("job", 1, sign_key=tmp_path / "owner.key")
            assert not [path for path in relay.requests if path.endswith("publish")]
