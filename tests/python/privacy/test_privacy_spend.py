"""A stated epsilon is never too low: through files, further training, other jobs, backups and checkpoints."""

import hashlib
import json
import shutil
import signal
import sqlite3
import stat
import uuid
from contextlib import closing

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load, load_file, save, save_file

import redpoll
from command import Command, settings, write_points
from devices import running
from serving import Device, Server, wait_for, write_job
from test_privacy import googles_epsilon

DELTA = 1e-6
NOISE = 2
PRIVACY = {"clip_norm": 0.5, "delta": DELTA, "noise_multiplier": NOISE}


def users(count):
    points = np.random.default_rng(0).normal(size=(count, 10, 2)).astype(np.float32)
    return {f"u{i}": (x, (x[:, 0] > x[:, 1]).astype(np.int64)) for i, x in enumerate(points)}


def epsilon_of(releases):
    """Of so many rounds that one device is in, each with noise of its own."""
    return pytest.approx(googles_epsilon(NOISE, 1, releases, DELTA), rel=0.002)


@pytest.fixture
def cli(redpoll_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_points(tmp_path / "points.csv", 400)
    return Command(redpoll_command, tmp_path)


def stamp(cli, path):
    return (cli.json("inspect", path)["privacy"] or {}).get("epsilon")


def four_rounds(out, **keys):
    job = {"model": "builtin:xor", "federation": {"rounds": 4, "concurrency": 5}, "privacy": PRIVACY}
    return redpoll.simulate(job | keys, data=users(5), out=out, threads=1)


@pytest.mark.parametrize(
    "key,file", [("model", "redpoll"), ("initial_weights", "redpoll"), ("initial_weights", "safetensors")]
)
def test_a_job_counts_on_from_the_weights_that_it_starts_with(cli, key, file):
    four_rounds("first")
    assert stamp(cli, f"first/model.{file}") == epsilon_of(4)
    assert four_rounds("second", **{key: f"first/model.{file}"}).summary["privacy"]["epsilon"] == epsilon_of(
        8
    )
    assert stamp(cli, f"second/model.{file}") == epsilon_of(8)


def test_convert_carries_the_stamp_or_says_that_it_cannot(cli, tmp_path):
    run = four_rounds("run")
    weights = load_file("run/model.safetensors")
    assert hashlib.sha256(save(weights)).hexdigest() == run.model_sha256
    for source, out in [
        ("redpoll", "a.redpoll"),
        ("redpoll", "b.safetensors"),
        ("safetensors", "c.safetensors"),
    ]:
        cli.json("convert", f"run/model.{source}", out)
        assert stamp(cli, out) == epsilon_of(4)
    for source in ("redpoll", "safetensors"):
        assert "the privacy stamp" in cli.json("convert", f"run/model.{source}", "d.ptd")["left_out"]


def test_a_stamp_goes_when_the_weights_change_without_noise(cli):
    model = four_rounds("run").model
    trainer = redpoll.Trainer(model, redpoll.SGD(lr=0.5))
    trainer.save("same.redpoll")
    assert stamp(cli, "same.redpoll") == epsilon_of(4)
    trainer.step(*users(1)["u0"])
    trainer.save("trained.redpoll")
    trainer.save("trained.safetensors")
    cli.json("train", "run/model.redpoll", "--data", "points.csv", "--out", "command.redpoll")
    plain = {"model": "run/model.redpoll", "federation": {"rounds": 1}}
    redpoll.simulate(plain, data=users(2), out="plain", threads=1)
    for path in ("trained.redpoll", "trained.safetensors", "command.redpoll", "plain/model.redpoll"):
        assert stamp(cli, path) is None

    # Another program may keep the metadata beside other weights.
    with safe_open("run/model.safetensors", "np") as file:
        save_file(trainer.state_dict(), "foreign.safetensors", file.metadata())
    assert stamp(cli, "foreign.safetensors") is None


def test_a_stamp_without_a_checksum_counts_on_until_the_weights_change(cli):
    mechanisms = [{"noise_multiplier": NOISE, "sampling_rate": 1, "times": 3}]
    old = json.dumps({"epsilon": 4.2, "delta": DELTA, "mechanisms": mechanisms})
    save_file(redpoll.load("builtin:xor").state_dict(), "old.safetensors", {"redpoll.privacy": old})
    assert four_rounds("run", initial_weights="old.safetensors").summary["privacy"]["epsilon"] == epsilon_of(
        7
    )


TREE = {"model": "builtin:xor", "federation": {"rounds": 16, "concurrency": 2}, "privacy": PRIVACY}


def interrupted(out, job):
    def stop(round):
        if round.round == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        redpoll.simulate(job, data=users(40), out=out, threads=1, on_round=stop)


def secrets_in(folder):
    with open(f"{folder}/checkpoint.bin", "rb") as file:
        content = load(file.read()[:-4])
    about = json.loads(content["about"].tobytes())
    return about["secret"], about["state"]["noise_seeds"], len(content.get("noise", ""))


@pytest.mark.parametrize("sampling", ["none", "poisson"])
def test_copies_of_a_checkpoint_release_the_same_and_the_last_holds_no_secret(cli, tmp_path, sampling):
    job = TREE | {"privacy": PRIVACY | {"sampling": sampling}}
    interrupted("run", job)
    assert stat.S_IMODE((tmp_path / "run/checkpoint.bin").stat().st_mode) == 0o600
    assert secrets_in("run")[0]
    shutil.copytree("run", "copy")

    # One of them is also stopped on the way, so its secret has moved on.
    def stop(round):
        if round.round == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        redpoll.simulate(job, data=users(40), out="run", resume=True, on_round=stop)
    assert secrets_in("run")[0] != secrets_in("copy")[0]
    ends = [redpoll.simulate(job, data=users(40), out=out, resume=True) for out in ("run", "copy", "other")]
    assert ends[0].model_sha256 == ends[1].model_sha256 != ends[2].model_sha256
    assert secrets_in("run") == (None, "", 0)


FLEET = '[simulation]\ndata = "points.csv"\n'
KEYS = f"[privacy]\nclip_norm = 0.5\ndelta = {DELTA}\nnoise_multiplier = {NOISE}\n"


def test_a_private_run_does_not_go_on_where_a_round_could_come_out_otherwise(cli, tmp_path, monkeypatch):
    interrupted("run", TREE)
    renamed = {f"other {name}": data for name, data in users(40).items()}
    with pytest.raises(ValueError, match="the data, its scaling or the trace differs"):
        redpoll.simulate(TREE, data=renamed, out="run", resume=True)

    scored = '[evaluation]\ndata = "points.csv"\nevery = 1\n[local]\nlearning_rate = 0.5\n'
    write_job(
        tmp_path,
        f'model = "builtin:xor"\n{FLEET}{scored}{KEYS}[federation]\nrounds = 100000\nconcurrency = 20\n',
    )
    assert cli.json("simulate", "job.toml", "--out", "ended", "--set", "evaluation.target=0.8")[
        "reached_target"
    ]
    cli.refuses("simulate", "job.toml", "--out", "ended", "--resume", saying=["has ended", "model.redpoll"])

    with cli.start("simulate", "job.toml", "--out", "killed") as run:
        wait_for((tmp_path / "killed/checkpoint.bin").exists)
        run.kill()
    monkeypatch.setenv("REDPOLL_ISA", "portable")
    cli.refuses("simulate", "job.toml", "--out", "killed", "--resume", saying=["twice", "REDPOLL_ISA"])


def served(tmp_path, privacy="", federation="rounds = 8"):
    """Without a tree, and with every round open to every device: n rounds are n releases."""
    text = f'model = "builtin:xor"\n[devices]\naccess = "open"\n[federation]\nconcurrency = 1\n{federation}\n'
    text += f'[evaluation]\ndata = "points.csv"\nevery = 1\n{KEYS}min_separation = 1\n{privacy}\n'
    return Server(tmp_path, write_job(tmp_path, text))


def play(server, rounds):
    device = Device(server, uuid.uuid4().hex)
    for _ in range(rounds):
        assert device.contribute(0.0).status == 200


def spent(server, job="job"):
    return server.status(job)["privacy"]["epsilon"]


def test_every_download_and_a_devices_model_hold_what_was_released(cli, tmp_path):
    with served(tmp_path) as server, running(tmp_path) as start:
        play(server, 3)
        start(server.url, "app", "--data", "points.csv", "--once", "--out", "device.redpoll").wait()
        wait_for(lambda: server.status()["scored_version"] == 4)
        for version, out in (("best", "best.redpoll"), (1, "first.safetensors")):
            server.job("download", "job", "--version", version, "--out", out)
            assert stamp(cli, out) == epsilon_of(4)
    assert stamp(cli, "device.redpoll") == epsilon_of(3)


def test_a_job_that_is_submitted_again_counts_the_earlier_ones_once(cli, tmp_path):
    with served(tmp_path, federation="rounds = 2") as server:
        play(server, 2)
        server.job("download", "job", "--out", "two.redpoll")
        server.job("submit", "job.toml")
        play(server, 2)
        assert spent(server) == epsilon_of(4)
        server.job("submit", "job.toml", "--set", "model=two.redpoll")
        play(server, 2)
        assert spent(server) == epsilon_of(6)
        server.job("submit", "job.toml", "--set", "name=twin")
        server.job("submit", "job.toml", *settings(name="stranger", seed=1))
        assert (spent(server, "twin"), spent(server, "stranger")) == (epsilon_of(4), 0)

        server.stop(signal.SIGKILL)
        server.arguments = ()
        server.start()
        assert spent(server) == epsilon_of(6)
        again = ("job", "submit", "job.toml", "--server", server.url, "--set", "privacy.epsilon=5")
        cli.refuses(*again, env=server.environment(), saying=["privacy.epsilon is 5", "'job'", "Raise it"])


def restore(server, backup):
    server.stop()
    shutil.rmtree(server.state)
    shutil.copytree(backup, server.state)
    server.start()


def test_the_rounds_that_a_backup_has_lost_are_counted_each_time(cli, tmp_path):
    with served(tmp_path) as server:
        play(server, 2)
        server.stop(signal.SIGKILL)
        shutil.copytree(server.state, "backup")
        server.start()
        play(server, 3)
        assert server.status()["privacy"]["rounds_lost"] == 0
        restore(server, "backup")
        assert (server.status()["rounds"], spent(server)) == (2, epsilon_of(5))
        play(server, 1)
        restore(server, "backup")
        play(server, 6)
        server.stop()
        server.start()
        assert (server.status()["privacy"]["rounds_lost"], spent(server)) == (4, epsilon_of(12))
        server.job("download", "job", "--out", "model.redpoll")
    assert stamp(cli, "model.redpoll") == epsilon_of(12)


def test_lost_rounds_end_a_job_within_its_budget(cli, tmp_path):
    budget = googles_epsilon(NOISE, 1, 8, DELTA) + 0.05
    with served(tmp_path, f"epsilon = {budget}") as server:
        cli.json("state", "copy", "state", "first")
        play(server, 1)
        cli.json("state", "copy", "state", "backup")
        play(server, 3)
        restore(server, "backup")
        play(server, 4)
        status = server.status()
        assert (status["status"], status["rounds"], spent(server)) == ("finished", 5, epsilon_of(8))
        for backup, rounds in (("backup", 1), ("first", 0)):
            restore(server, backup)
            status = server.status()
            assert (status["status"], status["rounds"], spent(server)) == ("finished", rounds, epsilon_of(8))


@pytest.mark.parametrize(("how", "releases"), [((), 8), (("--move",), 2)])
def test_without_a_ledger_a_copy_counts_the_worst_and_a_move_nothing(
    cli, tmp_path, monkeypatch, how, releases
):
    # A server whose home cannot be written serves all the same.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "points.csv"))
    with served(tmp_path) as server:
        play(server, 2)
        server.stop()
        cli.json("state", "copy", "state", "elsewhere", *how)
        server.state = tmp_path / "elsewhere"
        for _ in range(2):
            server.start()
            assert spent(server) == epsilon_of(releases)
            server.stop()
        assert server.events("ledger_failed")
        server.start()


def test_a_ledger_does_not_vouch_for_a_job_that_has_moved_away(cli, tmp_path):
    with served(tmp_path) as server:
        play(server, 2)
        server.stop()
        cli.json("state", "copy", "state", "backup")
        cli.json("state", "copy", "state", "elsewhere", "--move")
        server.state = tmp_path / "backup"
        server.start()
        assert spent(server) == epsilon_of(8)


def stored_jobs(server):
    with closing(sqlite3.connect(server.state / "redpoll.db")) as database:
        formats = [json.loads(text)["format"] for (text,) in database.execute("SELECT definition FROM jobs")]
        packages = [
            load(part) for (part,) in database.execute("SELECT bytes FROM blobs WHERE kind = 0 ORDER BY job")
        ]
    return formats, packages


def test_a_package_of_an_earlier_command_does_not_get_its_defaults(cli, tmp_path):
    plain = write_job(tmp_path, 'model = "builtin:xor"\n', "plain.toml")
    server = served(tmp_path)
    server.arguments += (plain,)
    with server:
        replies = []
        for package in stored_jobs(server)[1]:
            definition = json.loads(package["definition"].tobytes()) | {"format": 1}
            definition["job"]["name"] += "-again"
            package["definition"] = np.frombuffer(json.dumps(definition).encode(), np.uint8)
            replies.append(server.request("POST", "/v1/admin/jobs", save(package), server.admin_token))
        assert "submit it with the server's release" in replies[0].json["error"]["message"]
        assert replies[1].status == 201
        formats, packages = stored_jobs(server)
    assert formats == [3, 3, 3]
    assert json.loads(packages[2]["definition"].tobytes())["format"] == 3


LIMITS = ("noise_multiplier", "max_participations", "min_separation", "blt")


def limits(report):
    return {key: report["privacy"][key] for key in LIMITS}


def test_the_default_limits_follow_from_the_real_fleet(cli, tmp_path):
    required = "[privacy]\nclip_norm = 0.5\ndelta = 1e-6\nepsilon = 8\n"
    write_job(
        tmp_path, f'model = "builtin:xor"\n{FLEET}{required}[federation]\nrounds = 32\nconcurrency = 2\n'
    )
    run = cli.json("simulate", "job.toml", "--out", "run")
    expected = limits(run)
    assert (run["devices"], expected["min_separation"], expected["max_participations"]) == (40, 16, 2)
    assert expected["blt"]["decays"]
    assert (
        limits(cli.json("check", "job.toml"))
        == limits({"privacy": cli.json("privacy", "job.toml")})
        == expected
    )
    assert limits(redpoll.simulate("job.toml", data=users(40)).summary) == expected

    cli.refuses(
        "serve", "job.toml", "--state", "state", saying=["privacy.max_participations", "64 / (0.8 * devices)"]
    )
    with Server(tmp_path, "job.toml", "--set", "simulation.devices=40") as server:
        assert limits(server.status()) == expected
    bare = write_job(tmp_path, (tmp_path / "job.toml").read_text().replace(FLEET, ""), "bare.toml")
    cli.refuses("check", bare, saying=["privacy.max_participations"])
    assert limits(cli.json("check", bare, "--set", "simulation.devices=40")) == expected

    # Data that names its devices has the last word.
    rows = (f"{i % 20},{i % 7},{i % 3},{i % 2}\n" for i in range(400))
    (tmp_path / "points.csv").write_text("user,a,b,label\n" + "".join(rows))
    named = ("job.toml", *settings(data={"device_column": "user"}, simulation={"devices": 1000}))
    assert cli.json("privacy", *named)["min_separation"] == 8
    assert cli.json("simulate", *named, "--out", "named")["privacy"]["min_separation"] == 8
