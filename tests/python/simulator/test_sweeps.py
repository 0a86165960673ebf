"""`redpoll sweep` and `redpoll.sweep`."""

import json
import os
import signal
import statistics
import threading

import numpy as np
import pytest

import redpoll
from command import Command, settings, write_points
from serving import wait_for

JOB = """
model = "builtin:xor"
federation = { rounds = 4, concurrency = 5 }
evaluation.data = "test.csv"
simulation = { data = "points.csv", devices = 20 }
"""
SWEEP = ("sweep", "job.toml", "--out", "sweep")
RATES = ("--vary", "local.learning_rate=0.1,1")


@pytest.fixture
def cli(redpoll_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_points(tmp_path / "points.csv", 400)
    write_points(tmp_path / "test.csv", 100, seed=1)
    (tmp_path / "job.toml").write_text(JOB)
    return Command(redpoll_command, tmp_path)


def runs_of(result):
    return [run for point in result["points"] for run in point["runs"]]


def hashes_of(result):
    return [run["summary"]["model_sha256"] for run in runs_of(result)]


def test_each_run_is_that_of_simulate_and_the_table_has_their_mean(cli):
    result = cli.json(*SWEEP, *RATES, "--seeds", 2, "--baselines", "--set", "seed=5", "--threads", 3)
    assert len(set(hashes_of(result))) == 12
    printed = cli.text(*SWEEP, *RATES, "--seeds", 2, "--baselines", "--set", "seed=5")
    for point in result["points"]:
        keys = point["settings"] | {"simulation.baseline": point["baseline"]}
        single = [redpoll.simulate("job.toml", overrides=keys | {"seed": seed}) for seed in (5, 6)]
        assert [run.model_sha256 for run in single] == hashes_of({"points": [point]})
        losses = [run.loss for run in single]
        assert f"{statistics.mean(losses):.4f} +- {statistics.stdev(losses):.4f}" in printed
    page = (cli.folder / "sweep/report.html").read_text()
    assert all(digest in page for digest in hashes_of(result))


def test_the_data_is_read_once(cli):
    """A pipe gives its content only once."""
    os.mkfifo("pipe.csv")
    content = (cli.folder / "points.csv").read_text()
    threading.Thread(target=(cli.folder / "pipe.csv").write_text, args=[content], daemon=True).start()
    piped = cli.json(*SWEEP, *RATES, "--seeds", 2, "--baselines", "--set", "simulation.data=pipe.csv")
    plain = cli.json("sweep", "job.toml", "--out", "plain", *RATES, "--seeds", 2, "--baselines")
    assert hashes_of(piped) == hashes_of(plain)


def test_keys_that_change_the_reading_get_their_own_data(cli):
    result = cli.json(*SWEEP, "--vary", 'data.features=["a","b"],["b","a"]')
    for point, digest in zip(result["points"], hashes_of(result), strict=True):
        assert redpoll.simulate("job.toml", overrides=point["settings"]).model_sha256 == digest


def test_a_larger_grid_adds_only_the_new_runs(cli):
    cli.json(*SWEEP, *RATES)
    larger = ("--vary", "local.learning_rate=0.10,1.0,2", "--vary", "local.epochs=1,2", "--seeds", 2)
    result = cli.json(*SWEEP, *larger)
    skipped = [run["folder"] for run in runs_of(result) if run["skipped"]]
    assert skipped == ["sweep/local.learning_rate=0.1,seed=0", "sweep/local.learning_rate=1,seed=0"]
    written = {path: path.stat().st_mtime_ns for path in cli.folder.glob("sweep/*/summary.json")}
    assert len(written) == 12
    assert hashes_of(cli.json(*SWEEP, *larger)) == hashes_of(result)
    assert written == {path: path.stat().st_mtime_ns for path in written}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_goes_on_to_the_same_models(cli, stop):
    keys = ("--baselines", *settings(federation={"rounds": 2000}, evaluation={"every": 500}))
    whole = cli.json("sweep", "job.toml", "--out", "whole", *keys)
    with cli.start(*SWEEP, *keys, "--threads", 3, "--set", "simulation.checkpoint_every=0s") as process:
        wait_for(lambda: len(list(cli.folder.glob("sweep/*/checkpoint.bin"))) == 3)
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    resumed = cli.json(*SWEEP, *keys)
    assert not all(run["skipped"] for run in runs_of(resumed))
    assert hashes_of(resumed) == hashes_of(whole)


def test_a_folder_of_something_else_is_refused(cli):
    cli.json(*SWEEP, *RATES)
    before = sorted(cli.folder.rglob("*"))
    cli.refuses(*SWEEP, *RATES, "--set", "federation.rounds=5", saying=["federation.rounds is 5, but was 4"])
    for name, count, seed in (("points.csv", 400, 0), ("test.csv", 100, 1)):
        write_points(cli.folder / name, count, seed=9)
        cli.refuses(*SWEEP, *RATES, saying=["another job", "other data"])
        write_points(cli.folder / name, count, seed)
    cli.refuses("sweep", "job.toml", "--out", ".", saying=["is no sweep's"])
    manifest = cli.folder / "sweep/sweep.json"
    manifest.write_text(manifest.read_text().replace('"local.learning_rate=1,', '"../'))
    cli.refuses(*SWEEP, *RATES, saying=["sweep.json", "no name of a run"])
    assert sorted(cli.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (("--vary", "local.epochs"), ["KEY=A,B"]),
        (("--vary", "local.epochs=1,,2"), ["empty value"]),
        (("--vary", 'trainable=["a","b"'), ["bracket open"]),
        (("--vary", "local.epoch=1,2"), ["did you mean 'local.epochs'"]),
        (("--vary", "local.epochs=1,0"), ["with 'local.epochs=0'"]),
        (("--vary", "federation.concurrency=5,21"), ["concurrency=21", "only 20 devices"]),
        (("--vary", "simulation.data=points.csv,none.csv"), ["none.csv"]),
        (("--vary", "simulation.alpha=1,2"), ["no effect"]),
        ((*RATES, *RATES), ["varied twice"]),
        (("--vary", "seed=1,2", "--seeds", 2), ["not both"]),
        (("--vary", "seed=1,x"), ["seed must"]),
        (("--baselines", "--set", "simulation.baseline=alone"), ["cannot have simulation.baseline"]),
    ],
)
def test_every_point_is_checked_before_any_runs(cli, arguments, saying):
    cli.refuses(*SWEEP, *arguments, saying=saying)
    assert not (cli.folder / "sweep").exists()


def test_any_text_as_a_list_of_values_gets_an_answer(cli):
    random = np.random.default_rng(0)
    for _ in range(40):
        values = "".join(random.choice(list("[]{}\"'\\, =a1\n\xe9"), random.integers(12)))
        cli.refuses(*SWEEP, "--vary", f"federation.mode={values}", saying=["federation.mode"])


def test_a_run_that_diverges_loses_no_other(cli):
    arguments = (*SWEEP, "--vary", "local.weight_decay=0,1e30", "--seeds", 2)
    done = cli.run(*arguments, "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 1
    assert [run["status"] for run in runs_of(result)] == ["finished"] * 2 + ["failed"] * 2
    assert "2 of 4 runs failed; first local.weight_decay=1e30,seed=0" in result["error"]
    assert result["points"][1]["mean"] == {}
    assert (cli.folder / "sweep/report.html").exists()
    assert "0 of 2" in cli.run(*arguments).stdout


def test_values_make_safe_and_distinct_folders(cli):
    paths = [
        "../" + cli.folder.name + "/points.csv",
        "a/points.csv",
        "A/points.csv",
        "é $(x)" * 30 + "/p.csv",
    ]
    for seed, path in enumerate(paths[1:], 1):
        (cli.folder / path).parent.mkdir(exist_ok=True)
        write_points(cli.folder / path, 400, seed)
    result = cli.json(*SWEEP, "--vary", "simulation.data=" + ",".join(paths))
    assert len(set(hashes_of(result))) == 4
    names = [path.parent.name for path in cli.folder.glob("sweep/*/summary.json")]
    assert len(names) == 4
    assert all(name.isascii() and name.islower() and not set(name) & set(" $(") for name in names)


def test_baselines_are_not_repeated_over_keys_that_cannot_affect_them(cli):
    grid = ("federation.algorithm=fedavg,scaffold", "simulation.split=iid,dirichlet", "simulation.alpha=1,9")
    result = cli.json(*SWEEP, "--baselines", *(part for axis in grid for part in ("--vary", axis)))
    splits = [{"simulation.split": "iid"}] + [
        {"simulation.split": "dirichlet", "simulation.alpha": alpha} for alpha in (1, 9)
    ]
    by_kind = {
        kind: [point["settings"] for point in result["points"] if point["baseline"] == kind]
        for kind in (None, "central", "alone")
    }
    assert (len(by_kind[None]), by_kind["central"], by_kind["alone"]) == (6, [{}], splits)


def test_ranks_share_the_runs_out(cli):
    launcher, *options = os.environ.get("REDPOLL_MPIRUN", "mpirun.mpich").split()
    grid = ("--vary", "local.weight_decay=0,1e30,0.1", "--seeds", 2, "--json")
    spread = Command(launcher, cli.folder).run(*options, "-n", 2, cli.binary, *SWEEP, *grid)
    single = cli.run("sweep", "job.toml", "--out", "single", *grid)
    assert "6 runs on 2 ranks" in spread.stderr
    assert spread.stderr.count("  accuracy ") == 4
    outcomes = [
        [run["error"] or run["summary"]["model_sha256"] for run in runs_of(json.loads(done.stdout))]
        for done in (spread, single)
    ]
    assert outcomes[0] == outcomes[1]


class Slowing(redpoll.Strategy):
    """It keeps a count in itself, which a run must not inherit."""

    def __init__(self, fails_at=None):
        self.calls, self.fails_at = 0, fails_at

    def aggregate(self, round):
        self.calls += 1
        if self.calls == self.fails_at:
            raise ZeroDivisionError("mine")
        return {name: weight + round.mean[name] / self.calls for name, weight in round.weights.items()}


def test_python_sweeps_objects_in_memory(cli):
    x, y = write_points(cli.folder / "unused.csv", 300)
    job = {"federation.rounds": 3, "redraw_weights": True}
    given = {
        "model": redpoll.load("builtin:xor"),
        "data": {user: (x[user::5], y[user::5]) for user in range(5)},
        "evaluation_data": (x, y),
        "metrics": {"spread": lambda outputs, targets: float(outputs.std())},
    }
    vary = {"local.learning_rate": np.array([0.1, 1], np.float32)}
    result = redpoll.sweep(job, vary, seeds=2, baselines=True, out="sweep", strategy=Slowing(), **given)
    keys = {"local.learning_rate": 0.1}
    for baseline in (None, "central", "alone"):
        overrides = keys | {"seed": 1, "simulation.baseline": baseline}
        single = redpoll.simulate(job, overrides=overrides, strategy=Slowing(), **given)
        run = result.at(keys, baseline).runs[1]
        assert run.summary["model_sha256"] == single.model_sha256
        assert run.summary["spread"] == single.summary["spread"]
        np.testing.assert_equal(run.load_model().state_dict(), single.state_dict())
    losses = [row["loss"] for row in result.table(by_seed=True)[:2]]
    assert result.table()[0]["loss_std"] == pytest.approx(statistics.stdev(losses))
    with pytest.raises(KeyError, match="no federated point"):
        result.at({"local.learning_rate": 7})
    with pytest.raises(ValueError, match="model cannot be varied"):
        redpoll.sweep(job, {"model": ["builtin:xor"]}, out="other", **given)
    with pytest.raises(ValueError, match="read once"):
        redpoll.sweep(job, {"data.label": ["a", "b"]}, out="other", **given)


class Scaled(redpoll.Strategy):
    def __init__(self, scale):
        self.scale = scale

    def aggregate(self, round):
        return {name: weight + self.scale * round.mean[name] for name, weight in round.weights.items()}


def labels_in(report):
    return [(group["label"], len(group["folders"])) for group in report["groups"]]


def test_a_strategys_settings_tell_sweeps_apart_in_folders_and_in_a_report(cli):
    for scale in (0.5, 2):
        redpoll.sweep("job.toml", seeds=2, strategy=Scaled(scale), out=f"by-{scale}")
    assert redpoll.sweep("job.toml", strategy=Scaled(2), out="by-2").at().runs[0].skipped
    with pytest.raises(ValueError, match=r"scale=3.*but was.*scale=2"):
        redpoll.sweep("job.toml", strategy=Scaled(3), out="by-2")
    (cli.folder / "by-2/seed=0/summary.json").unlink()
    assert labels_in(cli.json("report", "by-0.5", "by-2/")) == [
        ("strategy = Scaled(scale=0.5)", 2),
        ("strategy = Scaled(scale=2)", 1),
    ]
    (cli.folder / "by-2/seed=1/summary.json").unlink()
    cli.refuses("report", "by-0.5", "by-2", saying=["by-2", "none of the sweep's runs"])


def test_a_printed_report_says_which_means_have_unfinished_runs(cli):
    redpoll.simulate("job.toml", out="whole")
    redpoll.simulate("job.toml", out="cut", overrides={"seed": 1}, on_round=lambda round: round.stop())
    assert "unfinished" not in cli.text("report", "whole")
    assert "cut (unfinished)" in cli.text("report", "cut")
    assert "job (1 unfinished)" in cli.text("report", "whole", "cut")


def test_devices_alone_are_reported_with_the_size_of_their_fleet(cli):
    cli.json(*SWEEP, "--vary", "simulation.devices=10,20", "--baselines")
    assert labels_in(cli.json("report", "sweep"))[-2:] == [
        (f"Each device alone, devices = {devices}", 1) for devices in (10, 20)
    ]


@pytest.mark.parametrize("privacy", ["", "privacy = { clip_norm = 1, delta = 1e-5, noise_multiplier = 1 }"])
def test_baselines_put_no_devices_labels_into_a_private_sweeps_report(cli, privacy):
    (cli.folder / "job.toml").write_text(JOB + privacy)
    cli.json(*SWEEP, "--baselines")
    assert ('"labels":[[' in (cli.folder / "sweep/report.html").read_text()) == (not privacy)


def test_a_partition_is_part_of_what_a_folder_holds(cli):
    job = {"model": "builtin:xor", "federation.rounds": 2, "simulation.data": "points.csv"}
    halves = [range(200), range(200, 400)]
    (run,) = redpoll.sweep(job, partition=halves, out="sweep").at().runs
    assert run.summary["model_sha256"] == redpoll.simulate(job, partition=halves).model_sha256
    with pytest.raises(ValueError, match="other data"):
        redpoll.sweep(job, partition=halves[::-1], out="sweep")


def test_python_warns_of_failures_and_raises_the_callers_exceptions(cli):
    with pytest.warns(RuntimeWarning, match="1 of 2 runs failed"):
        result = redpoll.sweep("job.toml", {"local.weight_decay": [0, 1e30]}, out="sweep")
    assert [row["finished"] for row in result.table()] == [1, 0]
    assert runs_of(cli.json(*SWEEP, "--vary", "local.weight_decay=0"))[0]["skipped"]
    with pytest.raises(ZeroDivisionError, match="mine"):
        redpoll.sweep("job.toml", out="stopped", strategy=Slowing(fails_at=3))
    assert json.loads((cli.folder / "stopped/seed=0/summary.json").read_text())["rounds"] == 2
    with pytest.raises(TypeError, match="a list of values"):
        redpoll.sweep("job.toml", {"local.optimizer": "adam"}, out="other")


def test_seeds_keep_the_weights_of_a_model_file_and_say_so(cli):
    redpoll.load("builtin:xor").save("net.redpoll")

    def sweep(out, **keys):
        result = cli.json(
            "sweep", "job.toml", "--out", out, "--seeds", 2, *settings(model="net.redpoll", **keys)
        )
        firsts = [
            (cli.folder / run["folder"] / "metrics.jsonl").read_text().splitlines()[0]
            for run in runs_of(result)
        ]
        return len({json.loads(line)["loss"] for line in firsts}), "redraw_weights" in str(result["warnings"])

    assert sweep("kept") == (1, True)
    assert sweep("redrawn", redraw_weights="true") == (2, False)


def test_train_takes_a_job_file(cli):
    protected = 'private = ["linear2.bias"]\nlocal.epochs = 2\n' + JOB
    (cli.folder / "job.toml").write_text(protected)
    keys = settings(local={"epochs": 2}, evaluation={"data": "test.csv"}, seed=3)
    for data, flags in (("points.csv", ()), ("test.csv", ("--data", "test.csv"))):
        by_job = cli.json("train", "job.toml", "--set", "seed=3", *flags)
        assert by_job | {"seconds": 0} == cli.json("train", "builtin:xor", "--data", data, *keys) | {
            "seconds": 0
        }
    cli.refuses("train", "job.toml", "--set", "federation.rounds=2", saying=["no effect on this command"])


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_trains_schedule_runs_over_the_epochs_that_its_steps_take(cli, schedule):
    def trained(**length):
        keys = settings(local={"schedule": schedule, "batch_size": 100} | length)
        return cli.json("train", "job.toml", *keys)["model_sha256"]

    assert trained(steps=16) == trained(epochs=4)
