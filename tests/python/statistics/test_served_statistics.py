"""Statistics jobs on a real server, with real devices that hold raw rows."""

import json
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import redpoll
from command import ROOT, Command
from devices import running
from manual import Terminal, block
from masking import Unmasker
from measuring import BOUNDS, CITIES, MEASURE, column, customers, values, weights_of
from redpoll import device
from serving import ADMIN_TOKEN, BINARY, Device, Server, wait_for

DEVICES = 12
TABLE = customers(DEVICES, 1200)
SERVED = {key: value for key, value in MEASURE.items() if key != "data.device_column"} | {
    "name": "measure",
    "devices.access": "open",
    "federation.updates_per_round": DEVICES,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job_file(keys):
    Path(f"{keys['name']}.json").write_text(json.dumps(keys))
    return Path(f"{keys['name']}.json").resolve()


def rows_of(user):
    return TABLE[TABLE["user"] == user].drop(columns="user")


def in_python(url, job, user, **options):
    """Users give a data frame, a list of dicts, or a store of those."""
    rows = rows_of(user).to_dict("records") if user % 2 else rows_of(user)
    if user == 7:
        with device.ExampleStore(tempfile.mkdtemp(dir=".")) as store:
            store.extend(rows)
            return device.run(url, job, store, state=f"device-{user}", longest_wait=0.02, **options)
    return device.run(url, job, rows, state=f"device-{user}", longest_wait=0.02, **options)


def run_fleet(folder, url, job, users=range(DEVICES)):
    """A third of the devices are the command, on CSV files with their columns in another order."""
    with running(folder) as start, ThreadPoolExecutor(DEVICES) as pool:
        commands = []
        for user in users[::3]:
            rows_of(user).iloc[:, ::-1].to_csv(folder / f"{user}.csv", index=False)
            commands.append(
                start(url, f"user-{user}", "--data", folder / f"{user}.csv", "--max-wait", 0.02, job=job)
            )
        list(
            pool.map(lambda user: in_python(url, job, user), [one for one in users if one not in users[::3]])
        )
        for command in commands:
            command.wait()


def test_a_table_job_runs_on_a_server_without_data_from_statistics_to_predictions(tmp_path):
    torch.manual_seed(0)
    redpoll.export(torch.nn.Linear(5, 2), torch.zeros(2, 5), loss="cross_entropy").save("net.redpoll")
    with Unmasker(tmp_path) as unmasker, unmasker.server(tmp_path) as server:
        admin = redpoll.Admin(server.url, token=ADMIN_TOKEN)
        # So few devices can hide in only a little noise.
        protection = {"masking": {"unmasker": unmasker.url, "public_key": unmasker.key}}
        protection |= {"privacy.delta": 1e-6, "privacy.noise_multiplier": 0.03}
        measuring = admin.submit(job_file(SERVED | protection))
        assert admin.status("measure").statistics is None
        with pytest.raises(ValueError, match="has no result"):
            admin.download("measure", "statistics.json")
        run_fleet(tmp_path, server.url, "measure")
        result = admin.status("measure", wait=True).statistics
        admin.download("measure", "statistics.json")
        assert json.loads(Path("statistics.json").read_text()) == result
        age, truth = column(result, "age")["mean"], np.average(TABLE["age"], weights=weights_of(TABLE, 1))
        assert 0 < abs(age["value"] - truth) < 1.5 * (age["high"] - age["low"]) < 3

        # Under the same name, the server knows of the statistics' spend as well.
        training = {
            "name": "measure",
            "model": "net.redpoll",
            "devices.access": "open",
            "local.learning_rate": 0.5,
        }
        training |= {"data": {"statistics": "statistics.json", "class_weights": "balanced"}}
        training |= {"federation": {"rounds": 6, "concurrency": DEVICES}}
        training |= {"privacy.clip_norm": 1, "privacy.max_participations": 6}
        admin.submit(job_file(training | protection))
        run_fleet(tmp_path, server.url, "measure")
        spend = admin.status("measure", wait=True).details["privacy"]
        admin.download("measure", "trained.redpoll")
        admin.download("measure", "trained.safetensors")

    content = Path("trained.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    earlier, _ = json.loads(header["__metadata__"]["redpoll.privacy"])["mechanisms"]
    assert [earlier] == result["privacy"]["mechanisms"]
    assert earlier["source"] == measuring.id
    assert spend["epsilon"] > result["privacy"]["epsilon"]
    unseen = customers(10, 500, seed=1)
    answers = np.array(redpoll.load("trained.redpoll").predict(unseen.drop(columns="bought")).values)
    for name in ("no", "yes"):
        assert np.mean(answers[unseen["bought"] == name] == name) > 0.8


def test_a_running_job_keeps_its_terms_and_its_sums_through_a_kill(tmp_path):
    with Server(tmp_path, job_file(SERVED)) as server:
        admin = redpoll.Admin(server.url, token=ADMIN_TOKEN)
        run_fleet(tmp_path, server.url, "measure", range(5))
        changes = {"federation.rounds": 2, "federation.device_reuse": True, "statistics.weight_cap": 3}
        changes |= {"statistics.bounds.age": [0, 50], "privacy.epsilon": 9, "federation.server_momentum": 0.5}
        for key, value in changes.items():
            with pytest.raises(ValueError, match="cannot change in a statistics job"):
                admin.set("measure", {key: value})
        with pytest.raises(ValueError, match="fewer than 10 devices"):
            admin.set("measure", {"federation.updates_per_round": 5})
        admin.set("measure", {"federation.deadline": "1h"})
        assert "local.epochs" not in admin.settings("measure")
        server.stop(signal.SIGKILL)
        server.start()
        run_fleet(tmp_path, server.url, "measure")
        result = admin.status("measure", wait=True).statistics
        with pytest.raises(ValueError, match="cannot be taken back"):
            admin.rollback("measure", 0)
        shown = Command(BINARY, tmp_path).run(
            "job", "status", "measure", "--server", server.url, env=server.environment()
        )
    assert result == redpoll.simulate(MEASURE, data=TABLE).statistics
    assert values(column(result, "city")["categories"], "count") == list(TABLE["city"].value_counts()[CITIES])
    assert f"{TABLE['income'].clip(*BOUNDS['income']).mean():.0f}" in shown.stdout


def test_devices_are_never_given_the_result(tmp_path):
    keys = SERVED | {"federation.updates_per_round": 2, "federation.min_updates": 2}
    with Server(tmp_path, job_file(keys)) as server:
        admin = redpoll.Admin(server.url, token=ADMIN_TOKEN)
        for user in range(2):
            in_python(server.url, "measure", user)
        status = admin.status("measure", wait=True)
        assert (status.statistics["devices"], status.details["published"]["version"]) == (2, None)
        onlooker = Device(server, "onlooker", job="measure")
        assert onlooker.check_in(wants_final=True).json.get("final") is None
        assert device.fetch(server.url, "measure", state=False) is None
        for path in ("1", "1?exact=true", "1/since/0"):
            assert onlooker.request("GET", f"{onlooker.base}/weights/{path}").status == 404
        with pytest.raises(ValueError, match="no model to publish"):
            admin.publish("measure", 1)


def test_python_serves_it_and_an_app_that_would_clip_declines():
    keys = SERVED | {"statistics.weight_cap": 1}
    with redpoll.serve(keys, state="state", listen="127.0.0.1:0", block=False, log_level="error") as server:
        with pytest.raises(Exception, match="would bias its sums"):
            in_python(server.url, "measure", 0, max_clip_norm=0.5)
        for user in range(DEVICES):
            in_python(server.url, "measure", user, max_clip_norm=1)
        result = wait_for(lambda: server.statistics)
    assert column(result, "age")["mean"]["value"] == pytest.approx(TABLE.groupby("user")["age"].mean().mean())


def test_a_server_must_be_told_how_many_devices_to_wait_for():
    with pytest.raises(ValueError, match="must say how many devices to wait for"):
        redpoll.serve(SERVED | {"federation.updates_per_round": None}, state="state", listen="127.0.0.1:0")


def test_the_guide_to_statistics_can_be_followed(tmp_path):
    def piece(having):
        return block("statistics.md", having)

    shutil.copytree(ROOT / "examples" / "statistics", tmp_path, dirs_exist_ok=True)
    terminal = Terminal(tmp_path)
    assert piece("[masking]") in Path("measure.toml").read_text()
    assert piece("class_weights") in Path("train.toml").read_text()
    assert "95% intervals" in terminal.run(piece("make_loans.py") + piece("runs/train"))
    result = json.loads(Path("runs/measure/statistics.json").read_text())
    assert round(result["devices"], -2) == 4900
    assert round(result["privacy"]["mechanisms"][0]["noise_multiplier"], 1) == 4.2
    other = column(result, "home")["categories"][2]["share"]
    assert other["high"] - other["value"] == pytest.approx(0.005, abs=0.0003)
    assert "late" in Path("answers.csv").read_text()

    Path("images.toml").write_text(piece("shape").replace(":train", ":test"))
    assert "0.2868" in terminal.run("redpoll simulate images.toml --out runs/images")

    keys = piece("updates_per_round").replace("2000", str(DEVICES))
    Path("measure.toml").write_text(
        f'{keys}[devices]\naccess = "open"\n[statistics]\n[data]\nlabel = "bought"\nclasses = ["no", "yes"]'
    )
    terminal.variables["REDPOLL_ADMIN_TOKEN"] = ADMIN_TOKEN
    with terminal.serve("redpoll serve measure.toml --state state") as server:
        run_fleet(tmp_path, server.url, "measure")
        assert f"{(TABLE['bought'] == 'yes').mean():.1%}" in terminal.run(piece("job download"))
    assert json.loads(Path("statistics.json").read_text())["count"]["value"] == len(TABLE)
