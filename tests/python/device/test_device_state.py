"""A device's identity and files by default, and the servers that it will talk to."""

import os
import queue
import signal
import stat
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

from command import Command, write_points
from devices import proxy, running
from python_device import X, Y
from redpoll import device
from serving import Server, write_job

JOB = 'model = "builtin:xor"\ndevices.access = "open"\nfederation.concurrency = 1\nfederation.rounds = 8\n'
JOB += 'data.features = ["a", "b"]\n'
PRIVACY = "[privacy]\nclip_norm = 1.0\nepsilon = 2\ndelta = 1e-6\nmax_participations = 1\n"
PERSONAL = 'private = ["linear2.*"]\n'


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 40)
    return Command(redpoll_command, tmp_path)


def joining(url, job="job"):
    return ["device", "--server", url, "--job", job, "--data", "points.csv", "--once"]


def test_a_restarted_device_does_not_participate_twice(tmp_path, cli, state_home):
    with Server(tmp_path, write_job(tmp_path, JOB + PRIVACY)) as server:
        first = cli.json(*joining(server.url))
        again = [cli.json(*joining(server.url + "/")), device.run(server.url, "job", (X, Y))]
        assert (first["accepted"], again[0]["accepted"], again[1].accepted) == (1, 0, 0)
        assert first["device"] == again[0]["device"] == again[1].device_id

        assert cli.json(*joining(server.url.replace("127.0.0.1", "localhost")))["device"] == first["device"]
        cli.refuses(*joining(server.url, server.status()["id"]), saying=[first["device"], "reinstate"])
        cli.refuses(*joining(server.url), "--no-state", saying=["private job", "keeps no state"])
        with pytest.raises(device.DeviceError, match="keeps no state"):
            device.run(server.url, "job", (X, Y), state=False)
        assert server.status()["updates"] == 1
    assert len(list((state_home / "redpoll").glob("device-*"))) == 2


def test_a_private_job_needs_a_lasting_device_on_flares_protocol_too(tmp_path, cli):
    with Server(tmp_path, write_job(tmp_path, f"{JOB}{PRIVACY}[flare]\n")) as server:
        flare = [*joining(server.url), "--protocol", "flare"]
        cli.refuses(*flare, "--no-state", saying=["private job", "keeps no state"])
        assert [cli.json(*flare)["accepted"] for _ in range(2)] == [1, 0]


def test_a_taken_id_is_an_error_whose_remedy_works(tmp_path, cli):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        ann = [*joining(server.url), "--device-id", "ann"]
        cli.json(*ann, "--state", "lost")
        cli.refuses(*ann, saying=["enrolled as 'ann'", "redpoll job reinstate"])
        server.job("reinstate", "job", "ann")
        assert cli.json(*ann)["accepted"] == 1
        assert server.status()["enrolled_devices"] == 1


def test_devices_that_run_at_once_are_several(caplog):
    def runner(job="job", **options):
        return device.Runner(job, (X, Y), server="https://server.invalid", **options)

    with runner() as first, runner() as second, runner(device_id="ann"), runner("other", device_id="ann"):
        assert first.outcome.device_id != second.outcome.device_id
        assert "keeps no state" in caplog.text
        with pytest.raises(OSError, match="another device is using"):
            runner(device_id="ann")


def test_a_follow_up_job_inherits_private_layers_from_the_default_state(tmp_path, cli):
    jobs = {"job": "", "heir": 'private_from = "job"\nlocal.learning_rate = 1e-12\n'}
    files = [write_job(tmp_path, JOB + PERSONAL + text, f"{name}.toml") for name, text in jobs.items()]
    with Server(tmp_path, *files) as server:
        for name in jobs:
            cli.json(*joining(server.url, name), "--out", f"{name}.safetensors")
    trained, inherited = (load_file(tmp_path / f"{name}.safetensors") for name in jobs)
    np.testing.assert_allclose(inherited["linear2.weight"], trained["linear2.weight"], atol=1e-7)


def test_its_files_are_its_owners_alone(tmp_path, cli):
    folder, out = tmp_path / "existing", tmp_path / "mine.redpoll"
    folder.mkdir()
    folder.chmod(0o755)
    out.touch()
    out.chmod(0o644)
    with Server(tmp_path, write_job(tmp_path, JOB + PERSONAL)) as server:
        cli.json(*joining(server.url), "--state", folder, "--out", out)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [out, *folder.iterdir()]} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("extra", ["", PERSONAL], ids=["shared", "personal"])
def test_a_saved_model_has_the_spend_of_its_weights_or_none(tmp_path, cli, extra):
    privacy = PRIVACY.replace("max_participations = 1", "max_participations = 8\nmin_separation = 1")
    with Server(tmp_path, write_job(tmp_path, JOB + extra + privacy)) as server:
        cli.json(*joining(server.url))
        spent = server.status()["privacy"]["epsilon"]
        cli.json(*joining(server.url), "--out", "seen.redpoll")
    stamp = cli.json("inspect", "seen.redpoll").get("privacy")
    assert spent > 0
    assert not stamp if extra else stamp["epsilon"] == pytest.approx(spent)


@pytest.mark.parametrize("client", ["command", "python"])
def test_ctrl_c_during_a_check_in_gives_the_task_back(tmp_path, cli, client):
    victims, hit = queue.SimpleQueue(), threading.Event()

    def choose(request):
        if not request.path.endswith("/check-in") or hit.is_set():
            return None
        hit.set()
        # The server gives the task, and Ctrl-C comes in place of its reply.
        server.request("POST", request.path, {}, request.headers["Authorization"].removeprefix("Bearer "))
        os.kill(victims.get(timeout=30), signal.SIGINT)
        return "drop request"

    with Server(tmp_path, write_job(tmp_path, JOB)) as server, proxy(server.port, choose) as url:
        if client == "python":
            victims.put(os.getpid())
            with pytest.raises(KeyboardInterrupt):
                device.run(url, "job", (X, Y))
        else:
            with running(tmp_path) as start:
                process = start(url, "phone", "--data", tmp_path / "points.csv").process
                victims.put(process.pid)
                process.communicate(timeout=30)
        tasks = server.status()["tasks"]
    assert (tasks["open"], tasks["returned"]) == (0, 1)


def test_plain_http_beyond_loopback_is_refused_before_any_connection(tmp_path, cli):
    url, saying = "http://server.invalid", ["plain HTTP", "--allow-plain-http"]
    cli.refuses(*joining(url), saying=saying)
    cli.refuses("job", "list", "--server", url, saying=saying)
    # When it is allowed, each goes on to its next check, which fails without a connection.
    cli.refuses(*joining(url), "--allow-plain-http", "--token-file", "absent", saying=["absent"])
    cli.refuses(
        "job", "list", "--server", url, "--allow-plain-http", "--token-file", "absent", saying=["absent"]
    )

    masking = f'[masking]\nunmasker = "{url}"\npublic_key = "{"1" * 64}"\n'
    job = write_job(tmp_path, 'model = "builtin:xor"\n' + masking)
    (tmp_path / "token").write_text("a-token-for-the-unmasker")
    options = ["--state", "state", "--listen", "127.0.0.1:0", "--unmasker-token-file", "token"]
    cli.refuses("serve", job, *options, saying=saying)

    for spelling in (url, "http://127.0.0.1.server.invalid"):
        with pytest.raises(ValueError, match="allow_plain_http"):
            device.Runner("job", (X, Y), server=spelling)
        device.Runner("job", (X, Y), server=spelling, allow_plain_http=True).close()
