"""Jobs that are large enough for a lane of their own, and what a server holds."""

import functools

import psutil
import torch

import redpoll
from serving import write_job


@functools.cache
def linear_model(width):
    """A model with `width` squared weights."""
    net = torch.nn.Linear(width, width)
    return redpoll.export(net, (torch.zeros(2, width),), loss="cross_entropy", check=False)


def large_job(folder, name="large", more="", width=600, **federation):
    linear_model(width).save(folder / f"{width}.redpoll")
    keys = "".join(
        f"{key} = {value}\n" for key, value in ({"rounds": 3, "concurrency": 1} | federation).items()
    )
    text = (
        f"name = '{name}'\nmodel = '{width}.redpoll'\ndevices.access = 'open'\n[federation]\n{keys}{more}\n"
    )
    return write_job(folder, text, f"{name}.toml")


def resident_bytes(server):
    return psutil.Process(server.process.pid).memory_info().rss


def bytes_in(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
