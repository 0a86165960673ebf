"""`redpoll device` against NVIDIA FLARE's own server."""

import pytest

from devices import running
from flare_server import FlareServer

XOR = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(2, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.linear2(self.linear1(x).sigmoid())
"""
ROUNDS = 2


@pytest.mark.slow
def test_devices_complete_a_job_with_each_payload(tmp_path):
    data = tmp_path / "xor.csv"
    data.write_text("0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    with FlareServer(tmp_path / "flare") as flare, running(tmp_path) as start:
        for done, (payload, more) in enumerate(
            [("executorch", []), ("weights", ["--model", "builtin:xor"])], 1
        ):
            flare.submit(payload, XOR, payload, input_shape=(2, 2), devices=2, rounds=ROUNDS)
            arguments = ["--protocol", "flare", "--data", data, "--max-wait", "1", *more]
            for device in [
                start(flare.url, f"{payload}-{index}", *arguments, job=payload) for index in range(2)
            ]:
                assert device.wait(seconds=400)["accepted"] >= ROUNDS
            # The first version is the starting model.
            assert flare.versions_made() == done * (ROUNDS + 1)
