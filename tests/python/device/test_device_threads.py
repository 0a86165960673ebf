"""The threads that a device starts for a task."""

import os
from pathlib import Path

import numpy as np
import pytest

import redpoll
from command import Command
from python_device import On, run
from serving import Server, write_job

SHAPES = {"lenet": (1, 28, 28), "resnet8": (3, 32, 32)}


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def batch_for(model, count=20):
    chance = np.random.default_rng(0)
    return chance.normal(size=(count, *SHAPES[model])).astype(np.float32), chance.integers(10, size=count)


def write_job_for(folder, model):
    folder.mkdir()
    keys = '[federation]\nrounds = 1\nconcurrency = 1\n[devices]\naccess = "open"\n[local]\nbatch_size = 10'
    return write_job(folder, f'model = "builtin:{model}"\n{keys}')


def train(folder, model, **options):
    """The threads that a task adds, and the model that it leaves."""
    seen = []
    handlers = [
        On(event, lambda *_: seen.append(thread_ids())) for event in ("before_train", "loss_generated")
    ]
    with Server(folder, write_job_for(folder, model)) as server:
        assert run(
            server.url, "job", batch_for(model), device_id="one", handlers=handlers, **options
        ).accepted
        return len(seen[-1] - seen[0]), server.status()["model_sha256"]


@pytest.fixture
def two_cores():
    """Confines this thread to two cores of one kind."""
    allowed = os.sched_getaffinity(0)
    cores = {}
    for processor in sorted(allowed):
        with open(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list") as siblings:
            cores.setdefault(siblings.read(), processor)
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    if len(cores) < 2 or (quota != "max" and int(quota) < 2 * int(period)):
        pytest.skip("it needs two cores")
    os.sched_setaffinity(0, list(cores.values())[:2])
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.usefixtures("two_cores")
def test_a_large_step_takes_the_allowed_cores_and_gives_the_same_bits(tmp_path):
    added, model = train(tmp_path / "default", "resnet8")
    assert added == 1
    assert train(tmp_path / "one", "resnet8", threads=1) == (0, model)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert train(tmp_path / "confined", "resnet8") == (0, model)


@pytest.mark.usefixtures("two_cores")
def test_a_small_step_starts_no_thread_unless_it_is_told_to(tmp_path):
    added, model = train(tmp_path / "default", "lenet")
    assert added == 0
    assert train(tmp_path / "two", "lenet", threads=2) == (1, model)


@pytest.mark.usefixtures("two_cores")
def test_threads_that_would_break_the_ceiling_are_not_started(tmp_path, redpoll_command):
    job = write_job_for(tmp_path / "check", "resnet8")
    needed = Command(redpoll_command, tmp_path).json("check", job)["peak_memory_bytes"]
    added, model = train(tmp_path / "roomy", "resnet8", memory_ceiling=2 * needed)
    assert added == 1
    assert train(tmp_path / "tight", "resnet8", memory_ceiling=needed) == (0, model)


@pytest.mark.usefixtures("two_cores")
@pytest.mark.parametrize(("options", "added"), [({}, 0), ({"threads": None}, 1)])
def test_a_trainer_has_one_thread_unless_it_is_left_to_choose(options, added):
    before = thread_ids()
    trainer = redpoll.Trainer(redpoll.load("builtin:resnet8"), **options)
    trainer.step(*batch_for("resnet8"))
    assert len(thread_ids() - before) == added


def test_the_least_ceiling_for_one_thread_does_for_two_and_gives_the_same_bits():
    model, batch = redpoll.load("builtin:resnet8"), batch_for("resnet8", 8)
    with pytest.raises(Exception, match="needs at least") as refusal:
        redpoll.Trainer(model, memory_ceiling=1).step(*batch)
    least = int(str(refusal.value).split("at least ")[1].split()[0])
    for ceiling in (least, least * 5 // 4):
        alone, shared = (redpoll.Trainer(model, threads=count, memory_ceiling=ceiling) for count in (1, 2))
        assert [alone.step(*batch) for _ in range(3)] == [shared.step(*batch) for _ in range(3)]
