"""What training changed, saved alone: as a peft adapter, and as plain tensors."""

import copy
import json

import numpy as np
import peft
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from torch import nn

import redpoll
from command import Command

IDS = torch.tensor([[1, 2, 3, 9], [4, 5, 6, 8], [7, 1, 1, 2]])
LABELS = torch.tensor([0, 1, 1])


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 80}
    config = transformers.LlamaConfig(num_hidden_layers=1, pad_token_id=0, **sizes)
    return transformers.LlamaForSequenceClassification(config)


def lora(**settings):
    return peft.LoraConfig(**{"r": 2, "lora_alpha": 7, "target_modules": ["q_proj", "v_proj"]} | settings)


class Logits(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids):
        return self.inner(input_ids=ids).logits


def trained(net, **options):
    trainer = redpoll.Trainer(
        redpoll.export(net, (IDS,), loss="cross_entropy", **options), redpoll.Adam(lr=0.05)
    )
    for _ in range(3):
        trainer.step(IDS, LABELS)
    return trainer.to_model()


def assert_peft_agrees(model, folder):
    loaded = peft.PeftModel.from_pretrained(llama(), folder)
    output = redpoll.Trainer(model).predict(IDS)
    ours = output if isinstance(output, np.ndarray) else output.logits
    np.testing.assert_allclose(loaded(input_ids=IDS).logits.detach(), ours, atol=1e-4)
    assert not np.allclose(llama()(IDS).logits.detach(), ours, atol=1e-2)


@pytest.fixture(scope="module")
def tuned():
    return trained(peft.get_peft_model(llama(), lora(task_type="SEQ_CLS")))


def test_peft_loads_the_adapter_with_its_head(tuned, tmp_path):
    tuned.save_adapter(tmp_path / "new" / "ours")
    assert_peft_agrees(tuned, tmp_path / "new" / "ours")

    peft.get_peft_model(llama(), lora(task_type="SEQ_CLS")).save_pretrained(tmp_path / "theirs")
    folders = tmp_path / "new" / "ours", tmp_path / "theirs"
    ours, theirs = (safetensors.torch.load_file(one / "adapter_model.safetensors") for one in folders)
    assert ours.keys() == theirs.keys()
    ours, theirs = (json.loads((one / "adapter_config.json").read_text()) for one in folders)
    assert ours == theirs | {"target_modules": ["q_proj", "v_proj"]}


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"modules_to_save": ["score"], "use_dora": True}, "mine"),
        ({"target_modules": ["embed_tokens", "o_proj"], "lora_bias": False, "use_rslora": True}, "default"),
    ],
)
def test_the_peft_model_may_be_inside_a_module(settings, name, tmp_path):
    model = trained(Logits(peft.get_peft_model(llama(), lora(**settings), adapter_name=name)))
    model.save_adapter(tmp_path)
    assert_peft_agrees(model, tmp_path)


def test_an_injected_adapter_is_saved_with_its_frozen_half(tmp_path):
    net = peft.inject_adapter_in_model(lora(r=64), llama())
    model = trained(net, trainable="*lora_B*")
    model.save_adapter(tmp_path)
    assert_peft_agrees(model, tmp_path)


@pytest.mark.parametrize("source", ["owner/name", "{folder}", "local"])
def test_only_a_name_on_the_hub_is_recorded(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local").mkdir()
    base = llama()
    base.name_or_path = source.format(folder=tmp_path / "gone")
    model = redpoll.export(peft.get_peft_model(base, lora()), (IDS,), check=False)
    model.save("model.redpoll")
    assert str(tmp_path).encode() not in (tmp_path / "model.redpoll").read_bytes()
    model.save_adapter("adapter")
    config = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == (source if source == "owner/name" else None)


def small_net():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3), nn.BatchNorm1d(3))


def test_what_an_adapter_cannot_hold_is_refused(tmp_path):
    def refusal(net, **options):
        model = redpoll.export(net, (torch.randn(5, 4),), check=False, **options)
        with pytest.raises(ValueError) as caught:
            model.save_adapter(tmp_path / "adapter")
        assert not (tmp_path / "adapter").exists()
        return str(caught.value)

    def adapted():
        return peft.get_peft_model(small_net(), lora(target_modules=["0"]))

    assert "has no LoRA adapter" in refusal(small_net())
    assert "changes 'base_model.model.1.running_mean'" in refusal(adapted())
    still = adapted()
    still.base_model.model[1].eval()
    assert "changes 'base_model.model.2.weight'" in refusal(still, trainable=["*lora*", "*.2.weight"])
    other = peft.get_peft_model(small_net(), peft.IA3Config(target_modules=["0"], feedforward_modules=[]))
    assert "another kind than LoRA" in refusal(other)
    assert "2 active adapters" in refusal(nn.Sequential(adapted(), nn.Linear(3, 4), adapted()))


def test_trained_tensors_are_those_that_a_step_changes(tmp_path):
    net = small_net()
    net[3].eval()
    x, y = torch.randn(8, 4), torch.randint(3, (8,))
    model = redpoll.export(net, (x,), loss="cross_entropy", trainable="2.*")
    trainer = redpoll.Trainer(model)
    trainer.step(x, y)
    before, after = model.state_dict(), trainer.state_dict()
    changed = [name for name in before if not np.array_equal(before[name], after[name])]
    assert list(trainer.to_model().trained_tensors()) == changed
    assert "1.running_var" in changed

    trainer.to_model().save_trained_tensors(tmp_path / "trained.safetensors")
    np.testing.assert_equal(model.with_state_dict(tmp_path / "trained.safetensors").state_dict(), after)
    part = model.trained_tensors()
    with pytest.raises(ValueError, match="'2.bias' should have shape"):
        model.with_state_dict(part | {"2.bias": np.zeros(5, np.float32)})
    with pytest.raises(ValueError, match="is missing"):
        model.with_state_dict({name: part[name] for name in changed[1:]})
    with pytest.raises(ValueError, match=r"as a \.safetensors file"):
        model.save_trained_tensors(tmp_path / "trained.pte")


def test_a_trainer_gives_the_base_that_was_loaded_into_it(tuned):
    state = {name: array + 1 for name, array in copy.deepcopy(tuned.state_dict()).items()}
    trainer = redpoll.Trainer(tuned)
    trainer.load_state_dict(state)
    np.testing.assert_equal(trainer.to_model().state_dict(), state)


def test_convert_writes_both_and_a_job_starts_from_either(tuned, redpoll_command, tmp_path):
    command = Command(redpoll_command, tmp_path)
    tuned.save(tmp_path / "tuned.redpoll")
    assert "the peft adapter" in command.text("convert", "tuned.redpoll", "adapter", "--adapter")
    assert_peft_agrees(tuned, tmp_path / "adapter")
    assert "5 trained tensors" in command.text("convert", "tuned.redpoll", "part.safetensors", "--trained")
    np.testing.assert_equal(
        safetensors.numpy.load_file(tmp_path / "part.safetensors"), tuned.trained_tensors()
    )

    untrained = tuned.with_state_dict({name: 0 * array for name, array in tuned.trained_tensors().items()})
    expected = redpoll.Trainer(tuned).evaluate(IDS, LABELS).loss
    for weights in ("part.safetensors", "adapter"):
        job = {
            "initial_weights": str(tmp_path / weights),
            "federation": {"rounds": 1, "concurrency": 1},
            "local": {"batch_size": 3},
            "simulation": {"devices": 1},
        }
        result = redpoll.simulate(job, model=untrained, data=(IDS, LABELS), evaluation_data=(IDS, LABELS))
        assert result.metrics[0].loss == pytest.approx(expected, rel=1e-4, abs=1e-6)

    command.refuses("convert", "builtin:lenet", "none", "--adapter", saying=["has no LoRA adapter"])
    command.refuses("convert", "tuned.redpoll", "both", "--adapter", "--trained", saying=["not both"])
