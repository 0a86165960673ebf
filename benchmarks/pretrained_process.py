"""One measurement of memory and time in a process of its own, printed as JSON. pretrained.py starts it.

pretrained_process.py train FILE CEILING STEPS    without PyTorch; a ceiling of 0 is none
pretrained_process.py export CASE FROZEN FILE     with the check
"""

import json
import re
import statistics
import sys
import threading
import time
from pathlib import Path

import numpy as np

import redpoll


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e6


def train(path: Path, ceiling: int, steps: int) -> dict[str, float]:
    batch = dict(np.load(path.with_suffix(".npz")))
    # Linux keeps the peak of all resident memory, but not that of the private part.
    private, done = [megabytes("RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            private.append(megabytes("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    times = [time.thread_time()]
    model, optimizer = redpoll.load(path), redpoll.AdamW(lr=1e-4)
    trainer = (
        redpoll.Trainer(model, optimizer, memory_ceiling=ceiling)
        if ceiling
        else redpoll.Trainer(model, optimizer)
    )
    times.append(time.thread_time())
    losses = []
    for _ in range(1 + steps):
        losses.append(trainer.step(batch))
        times.append(time.thread_time())
    done.set()
    load, first, *later = np.diff(times).tolist()
    assert "torch" not in sys.modules
    return {
        "start": load + first - statistics.median(later),
        "step": statistics.median(later),
        "resident": megabytes("VmHWM"),
        "private": max(*private, megabytes("RssAnon")) - private[0],
        "first_loss": losses[0],
        "last_loss": losses[-1],
    }


def export(name: str, frozen: str, path: Path) -> dict[str, float]:
    from pretrained_cases import case_named, save_with_batch

    case = case_named(name)
    before, start = megabytes("VmRSS"), time.process_time()
    model = (
        redpoll.export(case.net, case.batch)
        if frozen == "float32"
        else redpoll.export(case.net, case.batch, frozen=frozen)
    )
    seconds = time.process_time() - start
    save_with_batch(model, case, path)
    return {"seconds": seconds, "resident": megabytes("VmHWM"), "before": before}


if __name__ == "__main__":
    action, first, second, third = sys.argv[1:]
    is_export = action == "export"
    print(
        json.dumps(
            export(first, second, Path(third)) if is_export else train(Path(first), int(second), int(third))
        )
    )
