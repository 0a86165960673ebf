"""Federated fine-tuning of a pretrained model: a new head for ImageNet's ResNet-18 learns Fashion-MNIST.

The backbone comes from Hugging Face and stays frozen, so a device uploads 21 kB of a 45 MB model.
It needs timm, and Fashion-MNIST as `redpoll simulate` does.
"""

import argparse
import gzip
import os
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional

import redpoll

FASHION_MNIST = Path(os.environ.get("REDPOLL_FASHION_MNIST") or "/usr/share/datasets/fashion-mnist")


class Classifier(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        self.head = nn.Linear(512, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        enlarged = functional.interpolate(images, size=self.size, mode="bilinear")
        features = self.backbone(((enlarged - 0.45) / 0.225).expand(-1, 3, -1, -1))
        scores: torch.Tensor = self.head(features)
        return scores


def fashion_mnist(part: str, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int, size: int) -> torch.Tensor:
        with gzip.open(FASHION_MNIST / f"{part}-{name}-ubyte.gz") as file:
            return torch.tensor(np.frombuffer(file.read(header + count * size)[header:], np.uint8))

    return read("images-idx3", 16, 28 * 28).reshape(-1, 1, 28, 28) / 255, read("labels-idx1", 8, 1).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--size", type=int, default=96, help="the side to which images are enlarged")
    parser.add_argument("--test-images", type=int, default=2000)
    options = parser.parse_args()

    torch.manual_seed(0)
    net = Classifier(options.size)
    net.backbone.eval()  # freezing its weights alone would let batch norm replace ImageNet's statistics
    images, labels = fashion_mnist("train", 6000)
    test_images, test_labels = fashion_mnist("t10k", options.test_images)

    model = redpoll.export(net, (images[:2],), loss="cross_entropy", trainable=["head.*"])
    job = {
        "local": {"batch_size": 10, "learning_rate": 0.1, "schedule": "cosine"},
        "federation": {"rounds": options.rounds, "concurrency": 4},
        "simulation": {"devices": 100, "split": "dirichlet", "alpha": 1.0},
    }
    result = redpoll.simulate(
        job, model=model, data=(images, labels), evaluation_data=(test_images, test_labels), progress=True
    )

    net.load_state_dict({name: torch.from_numpy(array) for name, array in result.state_dict().items()})
    with torch.no_grad():
        scores = torch.cat([net.eval()(batch) for batch in torch.split(test_images, 100)])
    accuracy = (scores.argmax(1) == test_labels).double().mean()
    loss = functional.cross_entropy(scores, test_labels)
    print(f"before:     accuracy {result.metrics[0].accuracy:.2%}, loss {result.metrics[0].loss:.4f}")
    print(f"after:      accuracy {result.accuracy:.2%}, loss {result.loss:.4f}")
    print(f"in PyTorch: accuracy {accuracy:.2%}, loss {loss:.4f}")
    print(f"an update:  {result.bytes_up // result.updates} bytes")


if __name__ == "__main__":
    main()
