"""Ten architectures outside the zoo, chosen before any was timed, at sizes that a device could train."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from zoo import Case

CLASSES = 10
VOCABULARY = 1000


def from_torchvision(name: str, **settings: Any) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import torchvision

        net: nn.Module = getattr(torchvision.models, name)(num_classes=CLASSES, **settings)
        return net

    return build


def from_timm(name: str, **settings: Any) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import timm

        net: nn.Module = timm.create_model(name, num_classes=CLASSES, **settings)
        return net

    return build


class LastToken(nn.Module):
    """Classifies a text by what a decoder of `transformers` makes of its last token."""

    def __init__(self, kind: str, **settings: Any) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, use_cache=False, **settings
        )
        self.decoder = transformers.AutoModel.from_config(config)
        self.head = nn.Linear(config.hidden_size, CLASSES)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.decoder(input_ids=tokens).last_hidden_state[:, -1])


def gpt2() -> nn.Module:
    return LastToken("gpt2", n_embd=96, n_layer=3, n_head=4, n_positions=64)


def llama() -> nn.Module:
    sizes = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 3}
    return LastToken("llama", num_attention_heads=4, num_key_value_heads=2, **sizes)


class BidirectionalGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(40, 64, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(128, CLASSES)

    def forward(self, frames: Tensor) -> Any:
        return self.head(self.gru(frames)[0].mean(1))


class TemporalConvolutions(nn.Module):
    """Residual blocks of causal, dilated convolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(6, 32, 1)
        self.blocks = nn.ModuleList(nn.Sequential(*self.causal(2**i), *self.causal(2**i)) for i in range(4))
        self.head = nn.Linear(32, CLASSES)

    @staticmethod
    def causal(dilation: int) -> list[nn.Module]:
        return [nn.ConstantPad1d((2 * dilation, 0), 0), nn.Conv1d(32, 32, 3, dilation=dilation), nn.ReLU()]

    def forward(self, signal: Tensor) -> Any:
        x = self.stem(signal)
        for block in self.blocks:
            x = torch.relu(x + block(x))
        return self.head(x.mean(2))


VIT = {"img_size": 32, "patch_size": 4, "embed_dim": 96, "depth": 4}

OUTSIDE = {
    "resnet18": Case(from_torchvision("resnet18"), (3, 32, 32), CLASSES, 16),
    "mobilenet_v3": Case(from_torchvision("mobilenet_v3_small"), (3, 96, 96), CLASSES, 8),
    "shufflenet_v2": Case(from_torchvision("shufflenet_v2_x0_5"), (3, 96, 96), CLASSES, 8),
    "squeezenet": Case(from_torchvision("squeezenet1_1"), (3, 64, 64), CLASSES, 8),
    "convnext": Case(from_timm("convnext_atto"), (3, 64, 64), CLASSES, 8),
    "vit": Case(from_timm("vit_tiny_patch16_224", **VIT), (3, 32, 32), CLASSES, 8),
    "gpt2": Case(gpt2, (32,), CLASSES, 8, vocabulary=VOCABULARY),
    "llama": Case(llama, (32,), CLASSES, 8, vocabulary=VOCABULARY),
    "bi_gru": Case(BidirectionalGru, (50, 40), CLASSES, 16),
    "tcn": Case(TemporalConvolutions, (6, 128), CLASSES, 16),
}
