"""`redpoll sign`, and what a server does with a job's signatures."""

import json
import re
import stat
import time

import numpy as np
import pytest

import redpoll
from cluster import Postgres, replicas
from command import write_points
from manual import Terminal, block
from operating import Operator, Server, play_rounds, xor_job
from python_device import X, Y
from redpoll import device
from serving import Device, wait_for
from signing import statement_in

SIGNED = 'access = "open"\nsignature = "job.sig"'
PRIVATE = "[privacy]\nclip_norm = 1\nepsilon = 8\ndelta = 1e-5\nmax_participations = 1\n"
SIGN = "sign", "job.toml", "--key", "owner.key"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as started:
        yield started


@pytest.fixture
def operator(server, tmp_path):
    operator = Operator(server, tmp_path)
    operator.key = operator.json("sign", "--new-key", "owner.key")["owner_keys"]
    xor_job(tmp_path, devices=SIGNED, rounds=20)
    return operator


def trains(url, key, state=False, **options):
    with device.Runner("job", (X, Y), server=url, state=state, owner_keys=key, **options) as runner:
        return runner.run_once().accepted == 1


def days_left(server):
    return [round((one["expires_ms"] / 1000 - time.time()) / 86400) for one in server.status()["signatures"]]


def test_a_key_is_secret_is_never_overwritten_and_never_reaches_the_server(tmp_path, server, operator):
    key = tmp_path / "owner.key"
    secret = key.read_text()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    operator.refuses("sign", "--new-key", "owner.key", saying=["never overwritten"])
    operator.refuses(*SIGN, "--out", "owner.key", saying=["something other than signatures"])
    operator.refuses("job", "submit", "job.toml", "--set", "devices.signature=owner.key", saying=["line 1"])
    assert key.read_text() == secret
    assert operator.key in operator.text("sign", "--key", "owner.key")

    operator.text(*SIGN)
    operator.text("job", "submit", "job.toml")
    operator.text("job", "publish", "job", "--version", 0, "--sign-key", "owner.key")
    assert re.search(rf"signed by +{operator.key}, until 2\d+-", operator.text("job", "status", "job"))
    stored = b"".join(path.read_bytes() for path in server.state.rglob("*") if path.is_file())
    seed = secret.strip()[-64:]
    assert [part in stored for part in (operator.key.encode(), seed.encode(), bytes.fromhex(seed))] == [
        1,
        0,
        0,
    ]


def test_bad_input_to_sign_is_refused_with_its_cause(tmp_path, operator):
    (tmp_path / "public.key").write_text(operator.key)
    (tmp_path / "cut.key").write_text((tmp_path / "owner.key").read_text()[:-9])
    for arguments, saying in {
        ("sign",): "give --new-key",
        ("sign", "job.toml"): "needs a key",
        ("sign", "job.toml", "--key", "public.key"): "not a secret key",
        ("sign", "job.toml", "--key", "cut.key"): "damaged",
        ("sign", "job.toml", "--key", "none.key"): "none.key",
        ("sign", "job.toml", "--new-key", "new.key"): "takes no job",
        (*SIGN, "--days", 0): "--days",
        (*SIGN, "--spent", "{}"): "without [privacy]",
        ("job", "submit", "job.toml"): "devices.signature",
        ("job", "publish", "job", "--version", 0, "--days", 3): "need --sign-key",
    }.items():
        operator.refuses(*arguments, saying=[saying])
    operator.text("check", "job.toml")  # which needs no signature
    xor_job(tmp_path)
    operator.refuses(*SIGN, saying=['add signature = "job.sig"'])
    assert not list(tmp_path.glob("*.sig"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_may_be_saved_as_on_windows(tmp_path, server, operator, encoding):
    def save_again(path):
        path.write_text(f" {path.read_text()}\n", encoding, newline="\r\n")

    save_again(tmp_path / "owner.key")
    operator.text(*SIGN)
    save_again(tmp_path / "job.sig")
    operator.text("job", "submit", "job.toml")
    assert trains(server.url, operator.key)


def test_a_signature_of_another_job_is_refused_with_what_differs(tmp_path, server, operator):
    operator.text(*SIGN)
    for change, saying in {
        "name=other": "the job's name",
        "loss=nll": "the program",
        "seed=5": "'seed'",
        "evaluation.devices=3": "whether devices score",
        "compression.upload=int8": "'config.upload'",
        "federation.algorithm=fednova": "differs in",
    }.items():
        operator.refuses(
            "job", "submit", "job.toml", "--set", change, saying=[saying, "`redpoll sign` again"]
        )
    serving = "serve", "job.toml", "--state", "other-state", "--listen", "127.0.0.1:0"
    operator.refuses(*serving, "--set", "seed=5", saying=["devices.signature", "'seed'"])
    operator.text(*SIGN, "--days", 1e-5)
    time.sleep(2)
    operator.refuses("job", "submit", "job.toml", saying=["expired on"])
    assert server.job("list")["jobs"] == []


def test_a_change_that_would_void_a_signature_needs_a_new_one(tmp_path, server, operator):
    operator.text(*SIGN)
    operator.text("job", "submit", "job.toml")
    operator.text("job", "set", "job", "local.optimizer=adam", "local.steps=3", "federation.rounds=30")
    assert trains(server.url, operator.key)
    scoring = "evaluation.devices=1"
    operator.refuses("job", "set", "job", scoring, saying=["would void", operator.key, "--signature"])
    operator.refuses("job", "set", "job", scoring, "--signature", "job.sig", saying=["whether devices score"])

    http = device.HttpTransport(server.url)
    with device.Runner("job", (X, Y), state=tmp_path / "slow") as runner:
        for _ in ("enrol", "check-in"):
            runner.deliver(http.send(runner.next()))
    assert server.status()["round"]["open_tasks"] == 1
    operator.text(*SIGN, "--set", scoring, "--out", "scoring.sig")
    assert "new signatures" in operator.text("job", "set", "job", scoring, "--signature", "scoring.sig")
    assert trains(server.url, operator.key, tmp_path / "slow")  # with the terms that it was given
    assert trains(server.url, operator.key)
    operator.text("job", "submit", "job.toml")  # whose signature is of the job as it was
    assert trains(server.url, operator.key)


def test_a_restart_takes_a_newer_signature_and_keeps_one_that_is_newer_than_its_file(tmp_path, operator):
    folder = tmp_path / "own"
    folder.mkdir()
    operator.text(*SIGN, "--days", 5)
    with Server(folder, tmp_path / "job.toml") as server:
        assert days_left(server) == [5]
        operator.text(*SIGN, "--days", 20, "--out", "later.sig")
        server.job("set", "job", "--signature", tmp_path / "later.sig")
        assert server.job("events", "job")["events"][-1]["summary"] == "Took new signatures."
    with server:
        assert days_left(server) == [20]
    operator.text(*SIGN, "--days", 40)
    with server:
        assert days_left(server) == [40]
        assert trains(server.url, operator.key)


def test_replicas_and_a_copy_of_the_state_have_the_signatures(tmp_path, server, operator):
    operator.text(*SIGN, "--days", 5)
    operator.text("job", "submit", "job.toml")
    operator.text("job", "publish", "job", "--version", 0, "--sign-key", "owner.key")
    with Postgres() as postgres:
        state = postgres.new_database()
        operator.text("state", "copy", server.state, state)
        with replicas(tmp_path, 2, state) as (one, other):
            assert device.fetch(other.url, "job", state=False, owner_keys=operator.key).version == 0
            new = operator.json("sign", "--new-key", "new.key")["owner_keys"]
            operator.text("sign", "job.toml", "--key", "new.key", "--days", 9)
            one.job("set", "job", "--signature", tmp_path / "job.sig")
            assert trains(other.url, new)
            wait_for(lambda: days_left(other) == [9, 5])


def test_the_refusal_of_a_private_job_after_another_says_how_to_sign_it(tmp_path, server, operator):
    xor_job(tmp_path, more=PRIVATE, devices=SIGNED)
    operator.text(*SIGN)
    first = statement_in((tmp_path / "job.sig").read_text())
    operator.text("job", "submit", "job.toml")
    assert trains(server.url, operator.key, tmp_path / "first")
    operator.text("job", "cancel", "job")

    larger = "--set", "privacy.epsilon=12"
    operator.text(*SIGN, *larger)
    refusal = operator.run("job", "submit", "job.toml", *larger).stderr
    spent = re.search(r"earlier job 'job' has spent.* --spent '(.*)'$", refusal)[1]
    assert 0 < json.loads(spent)["epsilon"] <= 8
    operator.text(*SIGN, *larger, "--spent", spent)
    assert statement_in((tmp_path / "job.sig").read_text())["program"] != first["program"]
    operator.text("job", "submit", "job.toml", *larger)
    assert trains(server.url, operator.key, tmp_path / "second")
    operator.text(*SIGN, *larger, "--spent", spent, "--days", 200)
    operator.text("job", "submit", "job.toml", *larger)
    assert days_left(server) == [200]


def test_the_status_says_that_a_final_version_waits_for_its_signature(tmp_path, server, operator):
    xor_job(tmp_path, devices=SIGNED, rounds=1, concurrency=1)
    operator.text(*SIGN)
    operator.text("job", "submit", "job.toml")
    assert trains(server.url, operator.key)
    assert "do not take the published version 1" in operator.text("job", "status", "job", "--wait")
    operator.text("job", "publish", "job", "--version", 1, "--sign-key", "owner.key")
    assert server.status()["explanation"] == "The job has finished its 1 round."


class Counting(redpoll.Strategy):
    def extras(self, weights):
        return {"count": np.zeros(1, np.float32)}

    def train(self, task):
        task.fit()


def test_python_signs_a_job_with_its_own_model_and_strategy(tmp_path):
    key = redpoll.make_owner_key(tmp_path / "owner.key")
    job = {"name": "job", "devices": {"access": "open", "signature": str(tmp_path / "job.sig")}}
    given = {"model": redpoll.load("builtin:xor"), "strategy": Counting()}
    expires = redpoll.sign(job, tmp_path / "owner.key", days=2, **given)
    assert expires.timestamp() == pytest.approx(time.time() + 2 * 86400, abs=60)
    serving = {"state": tmp_path / "state", "listen": "127.0.0.1:0", "block": False}
    with pytest.raises(ValueError, match=r"devices\.signature"):
        redpoll.serve(job, model=given["model"], **serving)
    with redpoll.serve(job, **given, **serving) as server:
        assert trains(server.url, key, strategy=Counting())
    with pytest.raises(ValueError, match="days must be"):
        redpoll.sign(job, tmp_path / "owner.key", days=float("nan"), **given)


def test_a_device_that_pins_nothing_is_offered_the_same_but_for_the_signatures(tmp_path, server, operator):
    operator.text(*SIGN)
    operator.text("job", "submit", "job.toml")
    operator.text("job", "submit", xor_job(tmp_path, name="plain", rounds=20))
    signed, plain = (Device(server, "old", job).task() for job in ("job", "plain"))
    assert signed.keys() - plain.keys() == {"signatures"}
    assert (signed["config"], signed["local"]) == (plain["config"], plain["local"])


def test_the_guide_to_signing_can_be_followed(tmp_path, server, monkeypatch):
    terminal = Terminal(tmp_path, REDPOLL_ADMIN_TOKEN=server.admin_token)
    terminal.server = server

    def follow(piece, **variables):
        terminal.variables |= variables
        return terminal.run(block("signing.md", piece))

    table = block("signing.md", "[devices]").removeprefix("[devices]")
    xor_job(tmp_path, "fashion", "[data]\nfeatures = ['a', 'b']", f'access = "open"\n{table}')
    write_points(tmp_path / "mine.csv", 20)
    key = re.search("[0-9a-f]{64}", follow("--new-key"))[0]
    play_rounds(server, 2, "fashion")
    follow("--owner-keys", OWNER=key)
    follow("--checked")
    follow("--days 30")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REDPOLL_ADMIN_TOKEN", server.admin_token)
    names = {"server": server.url}
    exec(block("signing.md", "make_owner_key"), names)
    for pinned in (key, names["public_key"]):
        assert device.fetch(server.url, "fashion", state=False, owner_keys=pinned).version == 2
