"""Weights as PyTorch, transformers and peft save them, and files that need another export."""

import argparse
import collections
import dataclasses
import datetime
import enum
import json
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import redpoll
from command import ROOT, Command, settings, write_points
from redpoll import exir


def network():
    return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Sequential(nn.ReLU(), nn.Linear(4, 2)))


def export(net):
    return redpoll.export(net, (torch.randn(3, 2),), loss="cross_entropy")


def trained():
    net = network()
    net(torch.randn(8, 2))
    return net


def assert_holds(loaded, net):
    np.testing.assert_equal(loaded.state_dict(), {k: v.numpy() for k, v in net.state_dict().items()})


@pytest.fixture(scope="module")
def model():
    return export(network())


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


class Holder(nn.Module):
    """Keeps its children under the given names, as a LightningModule keeps its `model`."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return sum(child(x) for child in self.children())


def with_last(net, wrap):
    return nn.Sequential(net[0], net[1], wrap(net[2]))


WRAPPINGS = {
    "parallel": nn.DataParallel,
    "compiled": lambda net: torch.compile(net, backend="eager"),
    "both": lambda net: WRAPPINGS["compiled"](nn.DataParallel(nn.DataParallel(net))),
    "a compiled part": lambda net: with_last(net, WRAPPINGS["compiled"]),
    "a parallel part": lambda net: nn.DataParallel(with_last(net, nn.DataParallel)),
    "held": lambda net: nn.DataParallel(Holder(model=WRAPPINGS["compiled"](net))),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_names_of_wrappers_are_taken_off(model, wrapping, tmp_path):
    net = trained()
    state = WRAPPINGS[wrapping](net).state_dict()
    assert state.keys() != net.state_dict().keys()
    assert_holds(model.with_state_dict(state), net)
    torch.save({"state_dict": state}, tmp_path / "last.ckpt")
    trainer = redpoll.Trainer(model)
    trainer.load_state_dict(tmp_path / "last.ckpt")
    assert_holds(trainer, net)
    model.save(tmp_path / "net.exir")
    assert_holds(exir.load(tmp_path / "net.exir").with_state_dict(state).model(), net)


def test_a_models_own_names_come_first_and_an_ambiguous_name_is_refused():
    def build():
        inner = Holder(fc=nn.Linear(2, 2))
        return Holder(fc=nn.Linear(2, 2), module=inner, model=Holder(fc=nn.Linear(2, 2)))

    model, net = export(build()), build()
    for saved in (net, nn.DataParallel(net), Holder(model=net)):
        assert_holds(model.with_state_dict(saved.state_dict()), net)
    state = net.state_dict()
    with pytest.raises(ValueError, match="may stand for 'fc.bias' or for 'module.fc.bias'"):
        model.with_state_dict({k.replace("module.fc.bias", "_orig_mod.fc.bias"): v for k, v in state.items()})
    with pytest.raises(ValueError, match="both 'model.fc.bias' and 'model._orig_mod.fc.bias'"):
        model.with_state_dict(state | {"model._orig_mod.fc.bias": torch.zeros(2)})


def test_what_is_wrong_beneath_a_prefix_is_named(model):
    state = nn.DataParallel(network()).state_dict()
    with pytest.raises(ValueError, match=r"'module.0.bias' should have shape \[4\]"):
        model.with_state_dict(state | {"module.0.bias": torch.zeros(5)})
    with pytest.raises(ValueError, match="'0.bias' .* is missing"):
        model.with_state_dict({k: v for k, v in state.items() if k != "module.0.bias"})
    with pytest.raises(ValueError, match="without 'teacher.' it has one"):
        model.with_state_dict(Holder(teacher=network()).state_dict())


@dataclasses.dataclass
class Options:
    rate: float = 0.1


class Mode(enum.Enum):
    FAST = 1


class Settings(dict):
    pass


def safe_extras(net):
    optimizer = torch.optim.Adam(net.parameters(), lr=0)
    net(torch.randn(4, 2)).sum().backward()
    optimizer.step()
    return {
        "optimizer": optimizer.state_dict(),
        "steps": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "plateau": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer).state_dict(),
        "device": torch.device("cuda:0"),
        "plain": [torch.float16, torch.Size([2]), {1, 2}, b"\xff", bytearray(b"a"), 1j, 2**99, torch.strided],
        "counts": collections.Counter("aab"),
        "rng": torch.get_rng_state(),
        "loss": torch.tensor(0.5),
        "tensors": [torch.ones(2, dtype=d) for d in (torch.uint32, torch.complex64, torch.float8_e5m2)]
        + [torch.eye(2).to_sparse(), torch.empty(2, device="meta")],
    }


OTHER_EXTRAS = {
    "args": argparse.Namespace(rate=0.1, out=Path("runs")),
    "numpy": [np.float32(0.5), np.arange(3), np.random.RandomState(0).get_state(), np.random.default_rng(0)],
    "python": [random.Random(0).getstate(), frozenset([1]), range(3), 2**3000, collections.deque([1])],
    "day": datetime.datetime.now(datetime.UTC),
    "history": collections.defaultdict(list, loss=[1.0]),
    "own": [Options(), Options, Mode.FAST, Settings(a=1), nn.CrossEntropyLoss(torch.ones(2))],
}


@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}], ids=str
)
def test_whatever_lies_beside_the_weights_is_passed_over(model, options, tmp_path):
    net, path = trained(), tmp_path / "checkpoint.pt"
    extras = safe_extras(net)
    torch.save(extras, path)
    torch.load(path, weights_only=True)
    state = net.state_dict()
    for checkpoint in (
        extras | OTHER_EXTRAS | {"ema": network().state_dict(), "model": state},
        extras | {"model": {"name": "mlp"}, "my_weights": state},
        {"epoch": 3, "device": torch.device("cpu")} | state,
    ):
        torch.save(checkpoint, path, **options)
        assert_holds(model.with_state_dict(path), net)


def test_a_checkpoint_is_never_run_and_never_guessed_at(model, tmp_path):
    class Call:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    net, path, mark = trained(), tmp_path / "checkpoint.pt", tmp_path / "mark"
    state = net.state_dict()
    torch.save({"model": state, "extra": Call(Path.touch, (mark,))}, path)
    assert_holds(model.with_state_dict(path), net)
    for checkpoint, cause in (
        ({"model": state, "extra": Call(os.mkdir, (str(mark),))}, "names 'posix.mkdir'"),
        ({"student": state, "teacher": network().state_dict()}, "under 'student' and under 'teacher'"),
        (state | {"ema": network().state_dict()}, "at its top and under 'ema'"),
        ({"epoch": 1, "model": net}, "a whole 'torch.nn.modules.container.Sequential'"),
        (state | {"0.weight": torch.ones(4, 2).to_sparse()}, "tensor '0.weight'.*sparse"),
    ):
        torch.save(checkpoint, path)
        with pytest.raises((ValueError, NotImplementedError), match=cause):
            model.with_state_dict(path)
    assert not mark.exists()


def test_an_old_checkpoint_may_lack_batch_norms_counter(model):
    state = {k: v for k, v in trained().state_dict().items() if "num_batches_tracked" not in k}
    net = network()
    net.load_state_dict(state)
    assert_holds(model.with_state_dict(state), net)


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt", "unzipped.pt"])
def test_unsigned_integers_are_read_as_int64(command, name, tmp_path):
    def save(tensors):
        if name.endswith(".pt"):
            torch.save(tensors, tmp_path / name, _use_new_zipfile_serialization=name == "w.pt")
        else:
            safetensors.torch.save_file({k: v.contiguous() for k, v in tensors.items()}, tmp_path / name)

    arrays = {
        f"u{bits}": np.array([[0, 1, 2], [3, 4, 2 ** min(bits, 63) - 1]], f"uint{bits}")
        for bits in (16, 32, 64)
    }
    save({key: torch.from_numpy(array).T[1:] for key, array in arrays.items()})
    command.text("convert", name, "out.safetensors")
    read = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert {k: v.tolist() for k, v in read.items()} == {k: v.T[1:].tolist() for k, v in arrays.items()}
    save({"seed": torch.from_numpy(np.array([2**63], np.uint64))})
    command.refuses("convert", name, "out.safetensors", saying=["'seed'", str(2**63), "int64"])


def llama():
    config = transformers.LlamaConfig(
        vocab_size=20,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
        use_cache=False,
    )
    return transformers.LlamaForSequenceClassification(config)


class Logits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids):
        return self.inner(input_ids=ids).logits


IDS = torch.tensor([[1, 2, 3], [4, 5, 6]])


@pytest.fixture(scope="module")
def base_model():
    return redpoll.export(llama(), (IDS,))


@pytest.mark.parametrize(
    ("config", "adapter"),
    [
        (peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_proj", "embed_tokens"]), "default"),
        (peft.LoraConfig(r=2, target_modules=["v_proj"], use_dora=True), "mine"),
    ],
)
def test_a_peft_adapter_loads_as_peft_loads_it(config, adapter, base_model, tmp_path):
    net, tuned = (peft.get_peft_model(llama(), config, adapter_name=adapter) for _ in range(2))
    for parameter in tuned.parameters():
        nn.init.normal_(parameter)
    tuned.save_pretrained(tmp_path)
    folder = tmp_path if adapter == "default" else tmp_path / adapter
    whole = net if adapter == "default" else Logits(net)
    model = redpoll.export(whole, (IDS,))
    saved = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    peft.set_peft_model_state_dict(net, dict(saved), adapter)
    for source in (folder, folder / "adapter_model.safetensors", saved):
        assert_holds(model.with_state_dict(source), whole)

    with pytest.raises(ValueError, match=f"lora_B.{adapter}.weight' .* is missing"):
        model.with_state_dict({k: v for k, v in saved.items() if "lora_B" not in k})
    with pytest.raises(ValueError, match="'.*base_layer.weight' .* is missing"):
        model.with_state_dict({k: v for k, v in whole.state_dict().items() if "_proj.base_layer" not in k})
    with pytest.raises(ValueError, match="a peft adapter"):
        base_model.with_state_dict({k: v for k, v in saved.items() if "lora_" in k})


def test_shards_load_by_their_index_or_its_folder(base_model, command, tmp_path):
    net, folder = llama(), tmp_path / "saved"
    net.save_pretrained(folder, max_shard_size="1KB")
    index, shards = folder / "model.safetensors.index.json", sorted(folder.glob("model-*.safetensors"))
    assert len(shards) > 1
    for source in (folder, index):
        assert_holds(base_model.with_state_dict(source), net)
        command.text("convert", source, "one.safetensors")
        assert_holds(base_model.with_state_dict(tmp_path / "one.safetensors"), net)
        assert len(command.json("inspect", source)["tensors"]) == len(net.state_dict())
        command.refuses("convert", source, "net.redpoll", saying=["weights but no program"])

    weight_map = json.loads(index.read_text())["weight_map"]
    for changed, cause in (
        ({"score.weight": "../one.safetensors"}, "beside the index"),
        ({"score.weight": str(tmp_path / "one.safetensors")}, "beside the index"),
        ({"score.weight": "lost.safetensors"}, "lost.safetensors: cannot read"),
        ({"score.weight": index.name}, "not a .redpoll"),
        ({"other": shards[0].name}, "puts 'other' in"),
    ):
        index.write_text(json.dumps({"weight_map": weight_map | changed}))
        command.refuses("convert", folder, "out.safetensors", saying=[index.name, cause])
    command.refuses("inspect", folder, saying=["puts 'other' in"])
    with pytest.raises(ValueError, match="no 'weight_map'"):
        base_model.with_state_dict(folder / "config.json")
    with pytest.raises(ValueError, match="the folder has none of"):
        base_model.with_state_dict(tmp_path)


def test_a_job_starts_from_a_checkpoint(command, tmp_path):
    write_points(tmp_path / "points.csv", 8)
    state = {k: torch.from_numpy(v) for k, v in redpoll.load("builtin:xor", seed=5).state_dict().items()}
    wrapped = {f"module._orig_mod.{k}": v for k, v in state.items()}
    torch.save({"model": wrapped, **OTHER_EXTRAS}, tmp_path / "checkpoint.pt")
    keys = settings(initial_weights="checkpoint.pt", local={"learning_rate": 1e-30})
    command.text("train", "builtin:xor", "--data", "points.csv", "--out", "out.safetensors", *keys)
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "out.safetensors"), state, rtol=0, atol=0
    )


@pytest.mark.parametrize(("version", "schema"), [("1", 1), ("2", 2), ("4.1", {"major": 4, "minor": 1})])
def test_an_old_pt2_needs_another_export(command, version, schema, tmp_path):
    with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:
        archive.writestr("serialized_exported_program.json", json.dumps({"schema_version": schema}))
        archive.writestr("version", version)
    for arguments in (["inspect", "old.pt2"], ["convert", "old.pt2", "new.redpoll"]):
        error = command.run(*arguments).stderr
        assert "export the module again" in error and "upgrade" not in error


@pytest.mark.parametrize("name", ["cortex_m.pte", "cortex_m_one_layer.pte"])
def test_a_kernel_with_a_scratch_tensor_is_named_and_its_file_described(command, name):
    path = ROOT / "tests" / "device" / "formats" / "data" / name  # from cortex_m_fixture.py
    report = command.json("inspect", path)
    assert "'cortex_m::quantized_conv2d': this kernel takes a scratch tensor" in report["refusal"]
    (method,) = report["methods"]
    assert method["inputs"] == ["float32[1, 3, 8, 8]"]
    assert method["operators"]["cortex_m::quantized_conv2d.out"] == 1
    assert "quantized_conv2d" in command.json("inspect", path, "--graph")["graph"]
    with pytest.raises(NotImplementedError, match="cortex_m::quantized_conv2d"):
        redpoll.load(path)
