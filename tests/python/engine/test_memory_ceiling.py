"""Steps under a memory ceiling: what they cost, and that they still give the right gradients."""

import functools
import re

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn

import redpoll
from command import Command


def language_model():
    config = transformers.LlamaConfig(
        vocab_size=1100, hidden_size=128, intermediate_size=384, num_hidden_layers=6, num_attention_heads=4,
        num_key_value_heads=2, attention_dropout=0.1,
    )  # fmt: skip
    adapter = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    net = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)
    ids = torch.randint(0, 1100, (4, 160))
    model = redpoll.export(net, {"input_ids": ids, "labels": ids}, frozen="int8", check=False)
    return model, ({"input_ids": ids.numpy(), "labels": ids.numpy()},)


def vision_model():
    layers = [nn.Conv2d(3, 16, 3, padding=1)]
    for _ in range(8):
        layers += [nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(16, 16, 3, padding=1)]
    net = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16 * 24 * 24, 5))
    x, y = torch.randn(8, 3, 48, 48), torch.arange(8) % 5
    return redpoll.export(net, x, loss="cross_entropy", check=False), (x.numpy(), y.numpy())


@functools.cache
def built(build):
    torch.manual_seed(0)
    model, batch = build()
    if len(batch) == 1 and model.targets:
        return model, (batch[0]["input_ids"], batch[0]["labels"])
    return model, batch


def least_for(model, batch):
    with pytest.raises(Exception, match="memory_ceiling is 1000$") as refusal:
        redpoll.Trainer(model, redpoll.SGD(0.01), memory_ceiling=1000).step(*batch)
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


def change_after_two_steps(model, batch, **options):
    trainer = redpoll.Trainer(model, redpoll.SGD(0.01), **options)
    start = trainer.state_dict()
    for _ in range(2):
        trainer.step(*batch)
    return np.concatenate([(value - start[name]).ravel() for name, value in trainer.state_dict().items()])


@pytest.mark.parametrize("build", [language_model, vision_model])
def test_recomputing_and_threads_change_no_bit(build, redpoll_command, tmp_path):
    model, batch = built(build)
    model.save(tmp_path / "model.redpoll")
    cli = Command(redpoll_command, tmp_path)
    rows = len(next(iter(batch[0].values())) if isinstance(batch[0], dict) else batch[0])
    bench = ["bench", "model.redpoll", "--batch-size", rows, "--seconds", 0, "--set", "local.momentum=0"]
    free = cli.json(*bench)
    ceiling = free["private_memory_bytes"] - free["arena_bytes"] // 4
    held = cli.json(*bench, "--max-memory", ceiling)
    assert held["means"] == "recomputes"
    assert held["private_memory_bytes"] <= ceiling

    expected = change_after_two_steps(model, batch)
    assert np.abs(expected).max() > 0
    for options in [{"threads": 2}, {"memory_ceiling": ceiling}, {"memory_ceiling": ceiling, "threads": 2}]:
        assert np.array_equal(change_after_two_steps(model, batch, **options), expected), options


@pytest.mark.parametrize("build", [language_model, vision_model])
def test_the_least_ceiling_that_a_refusal_names_does_and_nothing_less(build):
    model, batch = built(build)
    least = least_for(model, batch)
    expected = change_after_two_steps(model, batch)
    change = change_after_two_steps(model, batch, memory_ceiling=least)
    assert np.linalg.norm(change - expected) < 0.05 * np.linalg.norm(expected)
    with pytest.raises(Exception, match=f"needs at least {least} bytes"):
        change_after_two_steps(model, batch, memory_ceiling=least - 1)


def test_check_shows_memory_against_time(redpoll_command, tmp_path):
    built(vision_model)[0].save(tmp_path / "model.redpoll")
    (tmp_path / "job.toml").write_text('model = "model.redpoll"\nlocal.batch_size = 32\n')
    cli = Command(redpoll_command, tmp_path)
    checked = cli.json("check", "job.toml")
    memory = [one["peak_memory_bytes"] for one in checked["ceilings"]]
    times = [one["relative_time"] for one in checked["ceilings"]]
    assert (memory[0], times[0]) == (checked["peak_memory_bytes"], 1)
    assert memory == sorted(set(memory), reverse=True)
    assert memory[-1] < 0.7 * memory[0]
    assert 1 < times[-1] < 1.4


def test_a_wrong_precision_or_ceiling_is_named():
    model = redpoll.load("builtin:xor")
    with pytest.raises(ValueError, match=r"precision.*float32.*mixed"):
        redpoll.Trainer(model, precision="half")
    with pytest.raises(ValueError, match="memory_ceiling"):
        redpoll.Trainer(model, memory_ceiling=0)
