"""A small job, its data and some components, for the tests of `redpoll.device`."""

import functools
import json

import numpy as np

from redpoll import device
from serving import Server, write_job

X = np.random.default_rng(0).normal(size=(23, 2)).astype(np.float32)
Y = (X[:, 0] > X[:, 1]).astype(np.int64)

# Each run is a new device, which need not wait for its last run's round to close.
run = functools.partial(device.run, state=False, longest_wait=0.02, server_timeout=20)


def job_text(more="", devices="", access="open", **federation):
    federation = {"rounds": 2, "concurrency": 1} | federation
    keys = "\n".join(f"{key} = {json.dumps(value)}" for key, value in federation.items())
    tables = f'[federation]\n{keys}\n[devices]\naccess = "{access}"\n{devices}'
    return f'name = "job"\nmodel = "builtin:xor"\n{more}\n{tables}'


def serve(folder, *arguments, **settings):
    return Server(folder, write_job(folder, job_text(*arguments, **settings)))


class Stream(device.Dataset):
    def __init__(self):
        self.calls = []

    def size(self):
        return len(X)

    def reset(self):
        self.calls.append("reset")
        self.start = 0

    def get_next_batch(self, batch_size):
        self.calls.append(batch_size)
        rows = slice(self.start, self.start + batch_size)
        self.start += batch_size
        return device.Batch(X[rows], Y[rows])


class On(device.EventHandler):
    """Calls `action(data, ctx, signal)` at one type of event."""

    def __init__(self, event_type, action):
        self.event_type, self.action = event_type, action

    def handle_event(self, event_type, event_data, ctx, abort_signal):
        if event_type == self.event_type:
            self.action(event_data, ctx, abort_signal)


class Does:
    """A component or a data source whose one method is this function."""

    def __init__(self, **methods):
        vars(self).update(methods)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail
