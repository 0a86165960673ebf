"""A job's components in a simulation, against the same job served to real Python devices."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import redpoll
from command import Command, write_points
from python_device import Does, X, Y, job_text, raising, run, serve
from redpoll import device
from serving import wait_for, write_job

USERS = {f"user-{i}": (X[3 * i :] + i, Y[3 * i :]) for i in range(3)}


class Clip:
    def __init__(self, limit=0.01):
        self.limit = limit

    def filter(self, data, ctx, abort_signal):
        for tensor in data.data.get("weights", {}).values():
            tensor.clip(-self.limit, self.limit, out=tensor)
        return data


class Momentum:
    """Adds half of this device's last update to its next."""

    def __init__(self):
        self.last = {}

    def filter(self, data, ctx, abort_signal):
        for name, change in data.data["weights"].items():
            change += self.last.get(name, 0) / np.float32(2)
            self.last[name] = change.copy()
        return data


class Shift:
    """Reads the device's data itself, reports no loss, and claims a weight of its own choosing."""

    def execute(self, task_data, ctx, abort_signal):
        dataset = ctx["data_source"].get_dataset("train", ctx)
        dataset.reset()
        batch = dataset.get_next_batch(dataset.size())
        step = np.float32(batch.input[batch.label == 1].mean())
        weights = {name: weight + step for name, weight in task_data.data["weights"].items()}
        return device.DXO("model", {"weights": weights}, {"dataset_size": 40 - dataset.size()})


class Delegate:
    def __init__(self, inner):
        self.inner = inner

    def execute(self, task_data, ctx, abort_signal):
        task_data.meta["params"]["num_epochs"] = 3
        return self.inner.execute(task_data, ctx, abort_signal)


class Jitter:
    def transform(self, batch, ctx, abort_signal):
        noise = np.random.default_rng(ctx["random_seed"]).normal(size=batch.input.shape)
        return device.Batch(batch.input + noise.astype(np.float32), batch.label)


class Noise:
    """Scales the change, adds noise from the context's seed, and gives the tensors back in another order."""

    def filter(self, data, ctx, abort_signal):
        random = np.random.default_rng([ctx["seed"], ctx["model_version"], *ctx["device_id"].encode()])
        changes = reversed(data.data["weights"].items())
        data.data["weights"] = {name: 2.5 * one + random.normal(0, 0.01, one.shape) for name, one in changes}
        return data


TYPES = {kind.__name__: kind for kind in (Clip, Momentum, Shift, Delegate, Jitter, Noise)}


def one(type_name, key="out_filters", args="{}"):
    use = '{ train = "@own" }' if key == "executors" else '["@own"]'
    return f'components = [{{ name = "own", type = "{type_name}", args = {args} }}]\n{key} = {use}'


BUILT_IN = """components = [
  { name = "trainer", type = "Trainer.DLTrainer", args = { optimizer = "@adam", transforms = ["@scale"] } },
  { name = "adam", type = "Optimizer.Adam", args = { betas = [0.5, 0.9] } },
  { name = "scale", type = "Transform.Normalize", args = { mean = [1], std = [2] } },
]"""
DELEGATE = one("Delegate", "executors", '{ inner = "@trainer" }')
TRANSFORM = """components = [
  { name = "trainer", type = "Trainer.DLTrainer", args = { transforms = ["@own"] } },
  { name = "own", type = "Jitter" },
]"""
FIRST_LAYER = next(iter(redpoll.load("builtin:xor").state_dict()))
OWN_TENSORS = f'private = ["{FIRST_LAYER}"]\ncompression = {{ upload = "topk", keep = 0.3 }}'
DECAY = 'local = { schedule = "linear" }'
JOBS = {
    "out filter": ("", one("Clip", args="{ limit = 0.02 }")),
    "in filter": ("", one("Clip", "in_filters", "{ limit = 0.3 }")),
    "seeded, with compression": (
        'seed = 7\ncompression = { upload = "int8", download = "int8" }',
        one("Noise"),
    ),
    "executor": ("", one("Shift", "executors")),
    "stateful, beside a trainer that changes": (DECAY, one("Momentum")),
    "built-in trainer": ("", BUILT_IN),
    "transform": ("", TRANSFORM),
    "delegation, with private layers and error feedback": (OWN_TENSORS, DELEGATE),
}


def simulate(folder, devices="", more="", types=TYPES, data=USERS, **options):
    job = write_job(folder, job_text(more, devices, rounds=3, concurrency=3), "simulated.toml")
    return redpoll.simulate(job, data=data, resolver_registry=types, **options)


def served(folder, devices, more="", users=USERS):
    with serve(folder, more, devices, rounds=3, concurrency=3) as server, ThreadPoolExecutor(3) as pool:

        def join(user):
            return run(server.url, "job", users[user], device_id=user, resolver_registry=TYPES).accepted

        assert list(pool.map(join, users)) == [3, 3, 3]
        return server.status()["model_sha256"]


@pytest.mark.parametrize("name", JOBS)
def test_a_job_has_the_same_hash_simulated_and_served(tmp_path, name):
    more, devices = JOBS[name]
    real = served(tmp_path, devices, more)
    assert simulate(tmp_path, devices, more).model_sha256 == real
    assert simulate(tmp_path, devices, more, threads=3).model_sha256 == real
    assert simulate(tmp_path, "", more, types=None).model_sha256 != real
    if devices == BUILT_IN:
        assert simulate(tmp_path, devices, more, types=None).model_sha256 == real


@pytest.mark.parametrize(
    "more",
    [
        f"{OWN_TENSORS}\nevaluation.devices = 3\nlocal = {{ momentum = 0.5, proximal_mu = 0.1 }}",
        'privacy = { clip_norm = 1, delta = 1e-5, noise_multiplier = 1, noise = "seeded", '
        "max_participations = 3, min_separation = 1 }\nlocal = { batch_size = 18, drop_last = true }",
    ],
)
@pytest.mark.filterwarnings("ignore:the noise follows")
def test_components_that_do_nothing_change_no_bit(tmp_path, more):
    def outcome(*arguments, **options):
        done = simulate(tmp_path, *arguments, more=more, **options)
        return done.model_sha256, [metrics._replace(seconds=0) for metrics in done.metrics]

    idle = one("Filter.NoOpFilter")
    assert outcome(types=None) == outcome(idle, types=None) == outcome(idle)


def test_components_that_do_nothing_change_no_bit_when_devices_have_less_than_a_batch():
    users = {f"user-{i}": (X[i : 4 * i + 1], Y[i : 4 * i + 1]) for i in range(8)}
    job = {
        "model": "builtin:xor",
        "local": {"batch_size": 8, "drop_last": True},
        "federation": {"mode": "async", "rounds": 6, "concurrency": 3, "updates_per_round": 2},
    }
    idle = {
        "devices": {"components": [{"name": "own", "type": "Filter.NoOpFilter"}], "out_filters": ["@own"]}
    }

    def outcome(keys, **options):
        with pytest.warns(RuntimeWarning, match="tasks were declined"):
            done = redpoll.simulate(keys, data=users, **options)
        return done.model_sha256, done.tasks, [metrics._replace(seconds=0) for metrics in done.metrics]

    assert outcome(job) == outcome(job | idle) == outcome(job | idle, resolver_registry={})


def test_an_executor_may_train_on_less_than_the_jobs_batch(tmp_path):
    done = simulate(tmp_path, one("Shift", "executors"), "local = { batch_size = 22, drop_last = true }")
    assert (done.updates, done.tasks["declined"]) == (9, 0)


def test_an_apps_transform_gets_bytes_as_on_a_device_and_may_reshape_them(tmp_path):
    def first_two(batch, *_):
        assert batch.input.dtype == np.uint8
        return batch.input[:, :2] / np.float32(100), batch.label

    pixels = {user: (np.tile(abs(x) * 50, 2).astype(np.uint8), y) for user, (x, y) in USERS.items()}
    floats = {user: (x[:, :2] / np.float32(100), y) for user, (x, y) in pixels.items()}
    types = {"Jitter": lambda: Does(transform=first_two)}
    got = simulate(tmp_path, TRANSFORM, "data.pixels = false", types=types, data=pixels)
    assert got.model_sha256 == simulate(tmp_path, types=None, data=floats).model_sha256


def test_a_task_passes_through_a_component_once_though_its_round_is_planned_again(tmp_path):
    calls = []

    class Picky:
        def filter(self, data, ctx, abort_signal):
            calls.append((ctx["device_id"], ctx["model_version"], id(self)))
            if ctx["device_id"] == "user-1":
                raise device.Aborted
            data.meta["dataset_size"] = 7
            return data

    with pytest.warns(RuntimeWarning, match="3 tasks were declined .* or by their components"):
        done = simulate(tmp_path, one("Picky"), types={"Picky": Picky})
    assert sorted(call[:2] for call in calls) == [(user, version) for user in USERS for version in range(3)]
    assert (done.updates, len({call[2] for call in calls})) == (6, 3)


def test_a_round_that_every_device_declines_gives_the_reason(tmp_path):
    def decline(task_data, ctx, abort_signal):
        ctx["decline_reason"] = "memory"
        raise MemoryError

    with pytest.raises(ValueError, match=r"all 3 tasks were declined; first on 'user-.', .*MemoryError"):
        simulate(tmp_path, one("Own", "executors"), types={"Own": lambda: Does(execute=decline)})


def test_an_evaluation_goes_through_the_components(tmp_path):
    def double(data, *_):
        if data.kind == "metrics":
            data.data["loss_sum"] *= 2
        return data

    more = "evaluation.devices = 3"
    plain = simulate(tmp_path, more=more, types=None)
    doubled = simulate(tmp_path, one("Own"), more, types={"Own": lambda: Does(filter=double)})
    assert doubled.metrics[-1].device_loss == pytest.approx(2 * plain.metrics[-1].device_loss)


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()])
@pytest.mark.parametrize("threads", [1, 3])
def test_an_exception_is_raised_and_the_run_resumes_from_its_last_round(tmp_path, error, threads):
    class Failing(Clip):
        def filter(self, data, ctx, abort_signal):
            if ctx["model_version"] == 2:
                raise error
            return super().filter(data, ctx, abort_signal)

    out = tmp_path / "run"
    with pytest.raises(type(error)) as raised:
        simulate(tmp_path, one("Clip"), types={"Clip": Failing}, out=out, threads=threads)
    assert raised.value is error
    with pytest.raises(ValueError, match=r"another job: devices\.components"):
        simulate(tmp_path, one("Clip", args="{ limit = 1 }"), out=out, resume=True)
    with pytest.warns(RuntimeWarning, match="built anew after round 2"):
        resumed = simulate(tmp_path, one("Clip"), out=out, resume=True)
    assert resumed.model_sha256 == simulate(tmp_path, one("Clip")).model_sha256


def test_a_private_run_with_an_apps_components_is_not_resumed(tmp_path):
    more = "privacy = { clip_norm = 1, delta = 1e-5, noise_multiplier = 1, max_participations = 3, "
    more += "min_separation = 1 }"
    options = {"devices": one("Filter.NoOpFilter"), "more": more, "out": tmp_path / "run"}
    with pytest.raises(ZeroDivisionError):
        simulate(tmp_path, on_round=lambda metrics: 1 / (1 - metrics.round), **options)
    with pytest.raises(ValueError, match="release it twice"):
        simulate(tmp_path, resume=True, **options)
    with pytest.raises(ValueError, match="resolver_registry was given"):
        simulate(tmp_path, resume=True, types=None, **options)


def test_ctrl_c_triggers_the_signal_of_components_on_other_threads(tmp_path):
    stopped, elsewhere = [], threading.Event()

    def wait(data, ctx, abort_signal):
        if threading.current_thread() is threading.main_thread():
            assert elsewhere.wait(30)
            os.kill(os.getpid(), signal.SIGINT)
        elsewhere.set()
        stopped.append(wait_for(lambda: abort_signal.triggered))
        return data

    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, one("Own"), types={"Own": lambda: Does(filter=wait)}, threads=2)
    assert stopped == [True]


def test_a_factorys_exception_and_an_unknown_type_reach_the_caller(tmp_path):
    with pytest.raises(ZeroDivisionError):
        simulate(tmp_path, one("Own"), types={"Own": raising(ZeroDivisionError())})
    with pytest.raises(NotImplementedError, match=r"'Clop'; the nearest is 'Clip'.*resolver_registry"):
        simulate(tmp_path, one("Clop"))


def test_the_commands_run_built_in_types_and_refuse_others(redpoll_command, tmp_path):
    cli = Command(redpoll_command, tmp_path)
    write_points(tmp_path / "points.csv", 60)

    def job(devices):
        return write_job(tmp_path, job_text('simulation = { data = "points.csv", devices = 3 }', devices))

    by_command = cli.json("simulate", job(BUILT_IN), "--out", "run")["model_sha256"]
    assert by_command == redpoll.simulate(job(BUILT_IN), resolver_registry={}).model_sha256
    assert cli.json("check", job(BUILT_IN))["ok"]
    saying = [
        "devices.components",
        "'Filter.NoOpFiltre'",
        "nearest is 'Filter.NoOpFilter'",
        "resolver_registry",
    ]
    cli.refuses("check", job(one("Filter.NoOpFiltre")), saying=saying)
    cli.refuses("simulate", job(one("Filter.NoOpFiltre")), "--out", "other", saying=saying)
    misfit = BUILT_IN.replace("mean = [1], std = [2]", "mean = [1, 2, 3], std = [1, 2, 3]")
    cli.refuses("check", job(misfit), saying=["a trial of the job's components", "transform 1"])
