"""Writes the cortex_m*.pte files of tests/device/formats/data, when run there. It needs tosa-tools."""

from pathlib import Path

import torch
from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.backends.cortex_m.target_config import CortexM, CortexMTargetConfig
from executorch.exir import to_edge
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


def write(path, layers, cpu):
    x = torch.rand(1, 3, 8, 8).to(memory_format=torch.channels_last)
    module = torch.export.export(nn.Sequential(*layers).eval(), (x,)).module(check_guards=False)
    observed = prepare_pt2e(module, CortexMQuantizer())
    observed(x)
    program = torch.export.export(convert_pt2e(observed), (x,))
    edge = to_edge(program, compile_config=cortex_m_edge_compile_config())
    passes = CortexMPassManager(target_config=CortexMTargetConfig(cpu=cpu))
    Path(path).write_bytes(edge.transform(passes).to_executorch().buffer)


if __name__ == "__main__":
    # In the first, the scratch tensor has memory of its own. In the second, it reuses another tensor's.
    write("cortex_m_one_layer.pte", [nn.Conv2d(3, 4, 3)], CortexM.M55)
    features = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4), nn.AvgPool2d(2)]
    write("cortex_m.pte", [*features, nn.Flatten(), nn.Linear(16, 2)], CortexM.M4)
