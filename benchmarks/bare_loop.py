"""Rounds of the demo job as a bare PyTorch loop. Prints its device updates for each second of CPU."""

import json
import time

import torch
from torch.nn import functional

from command import fashion_test_set
from zoo import CASES

ROUNDS, DEVICES, EXAMPLES, BATCH = 6, 50, 60, 10

torch.set_flush_denormal(True)
images, labels = map(torch.from_numpy, fashion_test_set())
net = CASES["lenet"].build()
parameters: list[torch.Tensor] = list(net.parameters())
optimizer = torch.optim.SGD(parameters, lr=0.1, fused=True)


def play_round() -> None:
    start = [parameter.detach().clone() for parameter in parameters]
    total = [torch.zeros_like(parameter) for parameter in parameters]
    for rows in torch.randperm(len(images))[: DEVICES * EXAMPLES].view(DEVICES, EXAMPLES):
        with torch.no_grad():
            torch._foreach_copy_(parameters, start)
        for batch in rows.split(BATCH):
            optimizer.zero_grad()
            functional.cross_entropy(net(images[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        with torch.no_grad():
            torch._foreach_add_(total, parameters, alpha=1 / DEVICES)
    with torch.no_grad():
        torch._foreach_copy_(parameters, total)


def updates_per_second(with_onednn: bool) -> float:
    with torch.backends.mkldnn.flags(enabled=with_onednn):
        play_round()
        began = time.process_time()
        for _ in range(ROUNDS):
            play_round()
        return ROUNDS * DEVICES / (time.process_time() - began)


print(json.dumps({"per_second": max(updates_per_second(flag) for flag in (True, False))}))
