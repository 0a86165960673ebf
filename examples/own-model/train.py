"""Your own PyTorch model, trained across 40 users who each hold a few noisy waves of three frequencies."""

import torch
from torch import nn

import redpoll

torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv1d(1, 8, 9), nn.BatchNorm1d(8), nn.SiLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 3)
)


def waves(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(3, (count,))
    phases = 0.4 * (labels[:, None, None] + 1) * torch.arange(64) + 6.3 * torch.rand(count, 1, 1)
    return phases.sin() + 0.5 * torch.randn(count, 1, 64), labels


users = {f"user-{number}": waves(10 + number) for number in range(40)}
model = redpoll.export(net, (waves(2)[0],), loss="cross_entropy")
job = {"federation": {"rounds": 30, "concurrency": 10}, "local": {"learning_rate": 0.2, "schedule": "cosine"}}
result = redpoll.simulate(job, model=model, data=users, evaluation_data=waves(500), progress=True)

net.load_state_dict({name: torch.from_numpy(array) for name, array in result.state_dict().items()})
print(f"accuracy {result.metrics[0].accuracy:.1%} before and {result.accuracy:.1%} after")
