"""The network of tests/host/interop/data. Run this there under a PyTorch release to add its .pt2."""

import re

import torch
from torch import nn


class Fixture(nn.Module):
    """One of everything that an archive stores in a way of its own."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.drop = nn.Dropout(0.5)
        self.tied = nn.Linear(4, 4, bias=False)
        self.tied.weight = self.first.weight
        pool = torch.zeros(30)
        self.strided = nn.Parameter(pool[2:26:2].view(3, 4).t())
        self.frozen = nn.Parameter(pool[27:], requires_grad=False)
        self.register_buffer("calls", torch.zeros(()), persistent=False)
        self.register_buffer("scale", torch.tensor([1.0, 2.0, 0.5]), persistent=False)
        self.shift = torch.tensor([0.1, 0.2, 0.3])
        with torch.no_grad():
            for i, parameter in enumerate(self.parameters()):
                steps = (7 * torch.arange(parameter.numel()) + i) % 13 - 6  # the same bits in every release
                parameter.copy_(steps.view_as(parameter) / 8)

    def forward(self, x):
        self.calls.add_(1)
        hidden = self.drop(self.norm(self.first(x).tanh()))
        with torch.no_grad():
            gate = self.tied(hidden).sigmoid()
        scores = (self.tied(hidden) * gate) @ self.strided + self.frozen
        return (scores * self.scale + self.shift / self.calls).clamp(max=float("inf"))


if __name__ == "__main__":
    program = torch.export.export(
        Fixture(), (torch.zeros(3, 4),), dynamic_shapes=({0: torch.export.Dim("n")},), strict=False
    )
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if trace := node.meta.get("stack_trace"):
                trace = re.sub(r'File "[^"]*/(site-packages/)', r'File "\1', trace)
                node.meta["stack_trace"] = re.sub(r'File "/[^"]*/', 'File "tests/', trace)
    torch.export.save(program, f"torch_{'_'.join(torch.__version__.split('.')[:2])}.pt2")
    torch.save(Fixture().state_dict(), "unzipped.pth", _use_new_zipfile_serialization=False)
