"""Whatever a run writes, it can read."""

import stat

import pytest
from safetensors.numpy import load, load_file

from command import Command, settings, write_points
from serving import write_job

JOB = 'model = "builtin:xor"\n[federation]\nrounds = 1\n[simulation]\ndata = "points.csv"\n'


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 400)
    return Command(redpoll_command, tmp_path)


def test_a_checkpoint_names_no_more_tensors_for_more_devices(cli, tmp_path):
    write_job(tmp_path, f'private = ["linear2.*"]\n{JOB}')
    names = []
    for devices in (2, 40):
        folder = tmp_path / str(devices)
        cli.json("simulate", "job.toml", "--out", folder, *settings(federation={"concurrency": devices}))
        names.append(set(load((folder / "checkpoint.bin").read_bytes()[:-4])))
        assert len(load_file(folder / "private.safetensors")) == 2 * devices
        for file in ("checkpoint.bin", "private.safetensors"):
            assert stat.S_IMODE((folder / file).stat().st_mode) == 0o600
    assert names[0] == names[1]


def test_the_most_deeply_nested_job_is_resumed_and_reported(cli, tmp_path):
    def nested(depth):
        args = "{a = " * depth + "1" + "}" * depth
        return write_job(
            tmp_path, f'{JOB}[[devices.components]]\nname = "x"\ntype = "Filter.NoOpFilter"\nargs = {args}\n'
        )

    cli.refuses("simulate", nested(13), "--out", "run", saying=["nesting is limited"])
    first = cli.json("simulate", nested(12), "--out", "run")
    assert (
        cli.json("simulate", "job.toml", "--out", "run", "--resume")["model_sha256"] == first["model_sha256"]
    )
    cli.text("report", "run", "--out", "report.html")
