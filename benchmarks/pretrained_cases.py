"""Pretrained models with LoRA of rank 8 on query and value, a batch for each, and their cached exports."""

import functools
import os
import pydoc_data.topics
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from scipy.io import wavfile  # type: ignore[import-untyped]
from sklearn.datasets import load_sample_images  # type: ignore[import-untyped]
from torch import Tensor

import redpoll

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "redpoll" / "benchmarks"
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Case:
    net: Any
    batch: dict[str, Tensor]


@functools.cache
def tokens_of(name: str) -> Tensor:
    """Real text that every Python has: its language reference."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "\n".join(dict.fromkeys(pydoc_data.topics.topics.values()))
    return torch.tensor(tokenizer(text, verbose=False).input_ids)


def with_lora(net: Any, targets: list[str], head: list[str] | None = None) -> Any:
    net.config.use_cache = False
    net = peft.get_peft_model(
        net, peft.LoraConfig(r=8, lora_alpha=16, target_modules=targets, modules_to_save=head)
    )
    for name, weight in net.named_parameters():
        if "lora_B" in name:  # as after some training; at zero, A would have no gradient
            torch.nn.init.normal_(weight, std=0.01)
    return net.train()


def smollm2() -> Case:
    net = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    ids = tokens_of(SMOL)[:512].view(2, 256)
    return Case(with_lora(net, ["q_proj", "v_proj"]), {"input_ids": ids, "labels": ids})


def distilbert() -> Case:
    name = "distilbert/distilbert-base-uncased"
    net = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
    batch = {"input_ids": tokens_of(name)[:512].view(8, 64), "labels": torch.arange(8) % 2}
    return Case(with_lora(net, ["q_lin", "v_lin"], ["classifier"]), batch)


def vit() -> Case:
    name = "google/vit-base-patch16-224"
    net = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32)
    photographs = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 127.5 - 1
    crops = torch.cat([photographs[..., 100:324, left : left + 224] for left in (100, 300)])
    batch = {"pixel_values": crops.contiguous(), "labels": torch.arange(4)}
    return Case(with_lora(net, ["query", "value", "q_proj", "v_proj"]), batch)  # older and newer names


def whisper() -> Case:
    """Two sentences from LibriVox, as Debian's pocketsphinx-testdata has them, and their transcripts."""
    name = "openai/whisper-tiny"
    net = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
    said = re.findall(r"<s>(.*) </s> \((.*)\)", (SPEECH / "transcription").read_text())[:2]
    sounds = [wavfile.read(SPEECH / f"{clip}.wav")[1] / 2**15 for _, clip in said]
    listen = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = listen(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, language="en", task="transcribe")
    labels = torch.full((2, 32), -100)
    for row, (words, _) in zip(labels, said, strict=True):
        tokens = tokenizer(words).input_ids[1:33]  # the model puts the first one back
        row[: len(tokens)] = torch.tensor(tokens)
    return Case(with_lora(net, ["q_proj", "v_proj"]), {"input_features": features, "labels": labels})


def qwen(width: int, inner: int, layers: int, heads: int, length: int) -> Case:
    """Qwen2.5's shape, with random weights in bfloat16."""
    sizes: dict[str, Any] = {"vocab_size": 151_936, "num_key_value_heads": 2, "tie_word_embeddings": True}
    config = transformers.Qwen2Config(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        **sizes,
    )
    net = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    ids = torch.randint(config.vocab_size, (1, length))
    return Case(with_lora(net, ["q_proj", "v_proj"]), {"input_ids": ids, "labels": ids})


TIMED: dict[str, Callable[[], Case]] = {
    "smollm2": smollm2,
    "distilbert": distilbert,
    "vit": vit,
    "whisper": whisper,
}
SHAPES: dict[str, Callable[[], Case]] = {
    "qwen-0.5b": functools.partial(qwen, 896, 4864, 24, 14, 256),
    "qwen-1.5b": functools.partial(qwen, 1536, 8960, 28, 12, 64),
}


def case_named(name: str) -> Case:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    return (TIMED | SHAPES)[name]()


def save_with_batch(model: redpoll.Model, case: Case, path: Path) -> None:
    """The batch goes beside the model, for a process that has no PyTorch."""
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {key: tensor.numpy() for key, tensor in case.batch.items()}
    np.savez(path.with_suffix(".npz"), **arrays)
    model.save(path)


def exported(name: str, frozen: str) -> Path:
    """The cached file. One with reduced weights is made again after each build of Redpoll."""
    path = CACHE / redpoll.__version__ / f"{name}-{frozen}.redpoll"
    built = Path(redpoll._core.__file__).stat().st_mtime
    if path.exists() and (frozen == "float32" or path.stat().st_mtime > built):
        return path
    print(f"Exporting {name} in {frozen}", file=sys.stderr)
    if frozen == "float32" or name in SHAPES:
        case = case_named(name)
        save_with_batch(redpoll.export(case.net, case.batch, frozen=frozen, check=False), case, path)
        return path
    source = exported(name, "float32")
    path.with_suffix(".npz").write_bytes(source.with_suffix(".npz").read_bytes())
    command = [sys.executable, "-m", "redpoll", "convert", str(source), str(path), "--frozen", frozen]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path
