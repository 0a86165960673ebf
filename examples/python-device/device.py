"""A device in Python, which trains on points that never leave it. In two terminals:

redpoll serve examples/python-device/job.toml --state state
python examples/python-device/device.py --token-file state/tokens/points.token
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from redpoll import device


class Progress(device.EventHandler):
    def handle_event(
        self, event_type: str, event_data: Any, ctx: device.Context, abort_signal: device.Signal
    ) -> None:
        if event_type == device.EventType.LOSS_GENERATED:
            ctx.setdefault("losses", []).append(event_data["loss"])  # each task has a fresh context
        elif event_type == device.EventType.AFTER_TRAIN:
            print(f"version {ctx['model_version']}: loss {fmean(ctx['losses']):.3f}")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--server", default="http://127.0.0.1:4321")
parser.add_argument("--token-file", type=Path, required=True, help="the job's enrolment token")
parser.add_argument("--state", help="a folder for its identity; by default one in ~/.local/state/redpoll")
parser.add_argument("--seed", type=int, default=0, help="draws its points")
arguments = parser.parse_args()

points = np.random.default_rng(arguments.seed).normal(size=(200, 2))
labels = (points[:, 0] * points[:, 1] > 0).astype(np.int64)

try:
    outcome = device.run(
        arguments.server,
        "points",
        (points, labels),
        token=arguments.token_file.read_text(),
        state=arguments.state,
        handlers=[Progress()],
    )
except (device.DeviceError, OSError, ValueError) as error:
    sys.exit(f"device.py: {error}")
except KeyboardInterrupt:
    sys.exit(130)
print(f"{outcome.reason}: the server took {outcome.accepted} updates")
