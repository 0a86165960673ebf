"""Compares the ways to average LoRA, with and without privacy, for docs/pretrained.md.

MiniLM sorts Debian's fortunes by topic. Its head is random and frozen, so LoRA does all the learning. Each
algorithm gets its best learning rate at seed 0, and is then measured at that rate with other seeds.
It needs the package `fortunes`, and about 15 minutes of one core.
"""

import argparse
import random
import re
import statistics
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import transformers
from torch import Tensor, nn

import redpoll

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ["computers", "definitions", "men-women", "politics", "science", "songs-poems", "work", "zippy"]
TRAINING, HELD_OUT = 440, 100  # of each topic
TOKENS = 32
ROUNDS, COHORT, DEVICES = 32, 8, 220
# A private job needs far more devices than one core can simulate. So the few get the noise that a round of
# a larger cohort would have in its mean, at this epsilon.
EPSILON, DELTA = 8, 1e-6
FIRST_RATE = 0.008

Examples = tuple[Tensor, Tensor]


class Score(NamedTuple):
    loss: float
    accuracy: float  # in per cent


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        encoder = transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False).eval()
        lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["query", "value"])
        self.encoder = peft.get_peft_model(encoder, lora).eval()
        self.head = nn.Linear(encoder.config.hidden_size, len(TOPICS), bias=False).requires_grad_(False)
        nn.init.normal_(self.head.weight, std=0.1)

    def forward(self, ids: Tensor) -> Tensor:
        mask = (ids != 0).long()
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        scores: Tensor = self.head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
        return scores


def fortunes() -> tuple[Examples, Examples]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    topics = []
    for topic in TOPICS:
        texts = sorted(set(re.split(r"^%\n", (FORTUNES / topic).read_text(), flags=re.MULTILINE)) - {""})
        chosen = random.Random(0).sample(texts, TRAINING + HELD_OUT)
        topics.append(tokenizer(chosen, padding="max_length", truncation=True, max_length=TOKENS).input_ids)
    ids = torch.tensor(topics)
    labels = torch.arange(len(TOPICS))[:, None].expand(ids.shape[:2])
    training = ids[:, :TRAINING].flatten(0, 1), labels[:, :TRAINING].flatten()
    return training, (ids[:, TRAINING:].flatten(0, 1), labels[:, TRAINING:].flatten())


def job_of(algorithm: str, rate: float, seed: int) -> dict[str, Any]:
    return {
        "seed": seed,
        "local": {"optimizer": "adam", "learning_rate": rate, "batch_size": 4},
        "federation": {"algorithm": algorithm, "rounds": ROUNDS, "concurrency": COHORT},
        "simulation": {"devices": DEVICES, "split": "dirichlet", "alpha": 0.3, "examples_per_device": 16},
    }


def noise_for_epsilon() -> float:
    """The tree's multiplier for these rounds. Unlike a BLT's, it is the same for each algorithm."""
    privacy = {"clip_norm": 1, "epsilon": EPSILON, "delta": DELTA, "mechanism": "tree"}
    job = job_of("fedavg", 0.1, 0) | {"privacy": privacy}
    points = torch.rand(16 * DEVICES, 2), torch.randint(2, (16 * DEVICES,))
    spend = redpoll.simulate(job, model=redpoll.load("builtin:xor"), data=points).privacy
    assert spend is not None
    return float(spend["noise_multiplier"])


class Trials:
    def __init__(self) -> None:
        self.training, self.held_out = fortunes()
        torch.manual_seed(0)
        example = (self.training[0][:4],)
        self.model = redpoll.export(Classifier(), example, loss="cross_entropy", frozen="int8", check=False)
        self.noise = noise_for_epsilon()

    def run(self, algorithm: str, cohort: int, rate: float, seed: int) -> Score:
        job = job_of(algorithm, rate, seed)
        if cohort:
            trained = self.model.trained_tensors()
            sent = sum(trained[name].size for name in trained if algorithm == "fedavg" or "lora_B" in name)
            # Adam's four steps move each number by up to four times the rate.
            privacy = {"clip_norm": 2 * rate * sent**0.5, "delta": DELTA, "noise": "seeded"}
            job["privacy"] = privacy | {"mechanism": "tree", "noise_multiplier": self.noise * COHORT / cohort}
        model = redpoll.simulate(job, model=self.model, data=self.training, threads=1).model
        trainer = redpoll.Trainer(model)
        ids, labels = self.held_out
        logits = torch.cat([torch.tensor(trainer.predict(part)) for part in torch.split(ids, 16)])
        accuracy = (logits.argmax(1) == labels).float().mean().item()
        score = Score(nn.functional.cross_entropy(logits, labels).item(), 100 * accuracy)
        print(f"  rate {rate}, seed {seed}: loss {score.loss:.3f}, {score.accuracy:.1f}%", flush=True)
        return score

    def best_rate(self, algorithm: str, cohort: int) -> float:
        """One whose held-out loss at seed 0 is below those of its half and its double."""
        losses: dict[float, float] = {}
        best = FIRST_RATE
        while untried := [rate for rate in (best / 2, best, 2 * best) if rate not in losses]:
            losses |= {rate: self.run(algorithm, cohort, rate, 0).loss for rate in untried}
            best = min(losses, key=losses.__getitem__)
        return best

    def report(self, algorithm: str, cohort: int, seeds: int) -> None:
        print(algorithm, f"with the noise of {cohort} devices a round" if cohort else "without privacy")
        rate = self.best_rate(algorithm, cohort)
        scores = [self.run(algorithm, cohort, rate, seed) for seed in range(1, seeds + 1)]
        for name, values in zip(Score._fields, zip(*scores, strict=True), strict=True):
            error = statistics.stdev(values) / seeds**0.5
            print(f"  mean {name} {statistics.mean(values):.3f}, with a standard error of {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="2 or more")
    parser.add_argument("--cohorts", type=int, nargs="+", default=[0, 500, 100], help="0 is without privacy")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "the noise follows from the job's seed")
    trials = Trials()
    for cohort in options.cohorts:
        for algorithm in ("fedavg", "ffa_lora", "fedsvd"):
            trials.report(algorithm, cohort, options.seeds)


if __name__ == "__main__":
    main()
