"""Next-character prediction. Each topic of Python's own help stands for one user's writing."""

import argparse
from pydoc_data.topics import topics

import torch
from torch import nn

import redpoll

LETTERS = " abcdefghijklmnopqrstuvwxyz.,?"  # "?" stands for all others
LENGTH = 24


class Predictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(LETTERS), 16)
        self.lstm = nn.LSTM(16, 96, batch_first=True)
        self.head = nn.Linear(96, len(LETTERS))

    def forward(self, letters: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(self.lstm(self.embed(letters))[0])
        return scores.transpose(1, 2)  # the loss wants the classes second


def numbered(text: str) -> torch.Tensor:
    return torch.tensor([LETTERS.find(letter) % len(LETTERS) for letter in text])


def examples(text: str) -> tuple[torch.Tensor, torch.Tensor]:
    pieces = numbered(" ".join(text.lower().split())[:6000]).unfold(0, LENGTH + 1, LENGTH)
    return pieces[:, :-1], pieces[:, 1:]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=100)
rounds = parser.parse_args().rounds

torch.manual_seed(0)
users = {name: examples(text) for name, text in topics.items() if len(text) > 500}
model = redpoll.export(Predictor(), (torch.zeros(2, LENGTH, dtype=torch.int64),), loss="cross_entropy")
job = {
    "local": {"learning_rate": 1.0, "max_gradient_norm": 1.0},
    "federation": {
        "rounds": rounds,
        "concurrency": 10,
        "server_optimizer": "yogi",
        "server_learning_rate": 0.03,
    },
    "evaluation": {"devices": len(users)},
}
result = redpoll.simulate(job, model=model, data=users, progress=True)

perplexity = result.columns["device_perplexity"]
print(f"perplexity on held-out text: {perplexity[0]:.1f} before and {perplexity[-1]:.1f} after")
trainer, text = redpoll.Trainer(result.model), "the value of the argument"
for _ in range(40):
    scores = trainer.predict(numbered(text[-LENGTH:])[None])
    text += LETTERS[scores[0, :, -1].argmax()]
print(text)
