"""Frozen weights in bfloat16, int8 and int4, beside PyTorch with the same dequantised weights."""

import copy
import functools

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn

import redpoll
from command import Command

TYPES = ["bfloat16", "int8", "int4"]
VOCABULARY = 1100


def tokens(*shape):
    return torch.randint(3, VOCABULARY, shape)


def with_ignored(labels):
    return labels.masked_fill(torch.rand(labels.shape) < 0.3, -100)


def llama():
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=128, intermediate_size=184, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True,
    )  # fmt: skip
    ids = tokens(2, 150)
    batch = {"input_ids": ids, "labels": with_ignored(ids)}
    return transformers.LlamaForCausalLM(config), ["q_proj", "v_proj"], batch


def gpt2():
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=120, n_layer=2, n_head=3, n_positions=64)
    ids = tokens(3, 21)
    return transformers.GPT2LMHeadModel(config), ["c_attn"], {"input_ids": ids, "labels": ids}


ENCODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}


def bert():
    net = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=VOCABULARY, **ENCODER))
    mask = (torch.arange(19) < torch.tensor([[19], [11], [5]])).long()
    batch = {"input_ids": tokens(3, 19), "attention_mask": mask, "labels": with_ignored(tokens(3, 19))}
    return net, ["query", "value"], batch


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, **ENCODER)
    batch = {"pixel_values": torch.randn(3, 3, 32, 32), "labels": torch.tensor([0, 4, 2])}
    return transformers.ViTForImageClassification(config), ["q_proj", "v_proj"], batch


def t5():
    config = transformers.T5Config(
        vocab_size=VOCABULARY,
        d_model=64,
        d_kv=32,
        d_ff=128,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
    )
    batch = {"input_ids": tokens(3, 17), "labels": with_ignored(tokens(3, 9))}
    return transformers.T5ForConditionalGeneration(config), ["q", "v"], batch


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 128}
    config = transformers.WhisperConfig(
        vocab_size=VOCABULARY, d_model=64, num_mel_bins=16, max_source_positions=70, max_target_positions=64,
        pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )  # fmt: skip
    batch = {"input_features": torch.randn(2, 16, 140), "labels": with_ignored(tokens(2, 11))}
    return transformers.WhisperForConditionalGeneration(config), ["q_proj", "v_proj"], batch


def adapted(build):
    torch.manual_seed(0)
    net, targets, batch = build()
    config = peft.LoraConfig(r=4, target_modules=targets, fan_in_fan_out=build is gpt2)
    net = peft.get_peft_model(net, config)
    for name, weight in net.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(weight, std=0.02)
    return net.eval(), batch


@functools.cache
def exported(build):
    net, batch = adapted(build)
    return net, batch, redpoll.export(net, batch)


def flat(arrays):
    return np.concatenate([np.ravel(one) for one in arrays]).astype(np.float64)


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def in_pytorch(net, model, batch, names):
    net = copy.deepcopy(net)
    net.load_state_dict({name: torch.from_numpy(array) for name, array in model.state_dict().items()})
    output, weights = net(**batch), dict(net.named_parameters())
    gradients = torch.autograd.grad(output.loss, [weights[name] for name in names])
    return output.loss.item(), flat([output.logits.detach()]), flat(gradients)


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


@pytest.mark.parametrize("frozen", TYPES)
@pytest.mark.parametrize("build", [llama, gpt2, bert, vit, t5, whisper])
def test_pytorch_agrees_on_the_dequantised_weights(build, frozen, command, tmp_path):
    net, batch, wide = exported(build)
    wide.save(tmp_path / "wide.redpoll")
    report = command.json("convert", "wide.redpoll", "narrow.redpoll", "--frozen", frozen)["frozen"]
    assert report["bytes"] < {"bfloat16": 0.62, "int8": 0.42, "int4": 0.36}[frozen] * report["bytes_before"]
    model = redpoll.load(tmp_path / "narrow.redpoll").without_dropout()
    loss, logits, gradient = in_pytorch(net, model, batch, model.trainable)
    for precision, tolerance in (("float32", 1e-4), ("mixed", 1e-4 if frozen == "bfloat16" else 0.08)):
        trainer = redpoll.Trainer(model, redpoll.SGD(lr=1), precision=precision)
        gradients = trainer.gradients(batch)
        assert error(flat(gradients[name] for name in model.trainable), gradient) < tolerance
        assert error(flat([trainer.evaluate(batch).output.logits]), logits) < tolerance
        assert trainer.step(batch) == pytest.approx(loss, rel=tolerance / 10)
        before, after = (flat(one.trained_tensors().values()) for one in (model, trainer.to_model()))
        assert error(before - after, gradient) < tolerance + 1e-3


@pytest.mark.parametrize("build", [llama, gpt2, bert, vit])
def test_labels_are_targets_though_pytorch_reads_the_batch_size_from_them(build):
    net, batch, model = exported(build)
    assert [one.name for one in model.targets] == ["labels"]
    x = {name: tensor[:1] for name, tensor in batch.items() if name != "labels"}
    assert error(redpoll.Trainer(model).predict(x).logits, net(**x).logits.detach().numpy()) < 1e-4


def test_a_tokenizers_batch_and_a_target_export_as_they_are():
    net, batch = adapted(t5)
    labels, ids = batch["labels"], batch["input_ids"]
    inputs = transformers.BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    model = redpoll.export(net, inputs, target=labels, frozen="int4").without_dropout()
    assert model.targets[0].name == "labels"
    assert redpoll.Trainer(model).step(inputs, labels) == pytest.approx(net(**batch).loss.item(), rel=0.05)


@pytest.mark.parametrize("frozen", TYPES)
def test_export_reports_the_cost_and_writes_what_convert_does(frozen, command, tmp_path, capsys):
    net, batch, wide = exported(llama)
    model = redpoll.export(net, batch, frozen=frozen)
    cost = model.reduction
    assert str(cost) in capsys.readouterr().err
    assert wide.reduction is None

    before, after = (in_pytorch(net, one, batch, model.trainable) for one in (wide, model))
    assert (cost.loss_before, cost.loss_after) == pytest.approx((before[0], after[0]), rel=1e-3)
    assert cost.output_error == pytest.approx(
        error(after[1], before[1]), rel=0.7 if frozen == "int8" else 0.05
    )
    cosine = before[2] @ after[2] / np.linalg.norm(before[2]) / np.linalg.norm(after[2])
    assert cost.gradient_cosine == pytest.approx(cosine, abs=2e-3)

    model.save(tmp_path / "exported.redpoll")
    wide.save(tmp_path / "wide.redpoll")
    assert "Rounding moved its weights by" in command.text(
        "convert", "wide.redpoll", "made.redpoll", "--frozen", frozen
    )
    assert (tmp_path / "made.redpoll").read_bytes() == (tmp_path / "exported.redpoll").read_bytes()
    loaded = redpoll.load(tmp_path / "exported.redpoll")
    np.testing.assert_equal(loaded.state_dict(), model.state_dict())
    np.testing.assert_equal(redpoll.Trainer(loaded).gradients(batch), redpoll.Trainer(model).gradients(batch))
    base = command.json("inspect", "exported.redpoll")["base"]
    assert base == {"type": frozen, "values": cost.bytes_before // 4, "bytes": cost.bytes_after}
    assert f" in {frozen}, for " in command.text("inspect", "exported.redpoll")


def test_convert_measures_the_weights_and_widens_them_again(command, tmp_path):
    net = nn.Sequential(nn.Linear(128, 64).requires_grad_(False), nn.Linear(64, 3))
    wide = redpoll.export(net, torch.randn(4, 128), loss="cross_entropy")
    wide.save(tmp_path / "wide.redpoll")
    report = command.json("convert", "wide.redpoll", "narrow.redpoll", "--frozen", "int4")["frozen"]
    narrow = redpoll.load(tmp_path / "narrow.redpoll").state_dict()
    assert report["weight_error"] == pytest.approx(
        error(narrow["0.weight"], wide.state_dict()["0.weight"]), 1e-4
    )

    command.text("convert", "narrow.redpoll", "again.redpoll", "--frozen", "float32")
    assert command.json("inspect", "again.redpoll")["base"]["type"] == "float32"
    command.text("convert", "narrow.redpoll", "narrow.safetensors")
    for name in ("again.redpoll", "narrow.safetensors"):
        np.testing.assert_equal(wide.with_state_dict(tmp_path / name).state_dict(), narrow)
    for name in ("narrow.pte", "narrow.exir"):
        command.text("convert", "narrow.redpoll", name, "--batch-size", 4)
        x, y = torch.randn(4, 128), torch.tensor([0, 1, 2, 0])
        expected = redpoll.Trainer(wide.with_state_dict(narrow)).step(x, y)
        trainer = redpoll.Trainer(redpoll.load(tmp_path / name), precision="float32")
        assert trainer.step(x, y) == pytest.approx(expected, rel=1e-5)

    command.refuses("convert", "wide.redpoll", "a.pte", "--frozen", "int8", saying=["needs a .redpoll file"])
    command.refuses(
        "convert", "wide.redpoll", "a.redpoll", "--frozen", "int3", saying=["int8 or int4", "int3"]
    )
    command.refuses("convert", "builtin:lenet", "a.redpoll", "--frozen", "int8", saying=["no weight can be"])


def test_a_reduction_that_ruins_the_model_is_refused():
    """One huge weight in each row, on an input that is always zero, leaves no levels for the others."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 64, bias=False), nn.Linear(64, 3, bias=False))
    net[0].weight.data[:, 0] = 300 * torch.randn(64)
    x = torch.randn(8, 64).index_fill(1, torch.tensor([0]), 0)
    options = {"loss": "cross_entropy", "trainable": "1.*"}
    with pytest.raises(
        redpoll.ExportError, match='(?s)"int4" ruins the model.*use frozen="int8", or check=F'
    ):
        redpoll.export(net, x, frozen="int4", **options)
    assert redpoll.export(net, x, frozen="bfloat16", **options).reduction.output_error < 0.01
    assert redpoll.export(net, x, frozen="int4", check=False, **options).reduction is None


def test_a_bad_type_and_a_model_without_a_base_are_refused():
    with pytest.raises(ValueError, match="one of float32, bfloat16, int8, int4, but is 'int3'"):
        redpoll.export(nn.Linear(64, 64), torch.randn(2, 64), frozen="int3")
    with pytest.raises(redpoll.ExportError, match="no weight can be stored as int8"):
        redpoll.export(nn.Linear(64, 64), torch.randn(2, 64), frozen="int8")


@pytest.mark.parametrize("frozen", ["float32", "int8"])
def test_a_weight_that_starts_at_an_odd_byte_gives_the_same_model(frozen):
    net = nn.Sequential(nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 2))
    x = torch.randn(2, 64)
    expected = redpoll.export(net, x, loss="cross_entropy", frozen=frozen).state_dict()
    for weight in net.parameters():
        stored = bytearray(3) + weight.detach().numpy().tobytes()
        weight.data = torch.frombuffer(stored, dtype=torch.float32, offset=3).view(weight.shape)
    for name, value in redpoll.export(net, x, loss="cross_entropy", frozen=frozen).state_dict().items():
        np.testing.assert_array_equal(value, expected[name])
