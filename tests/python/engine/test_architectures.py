"""The zoo, and tiny forms of well-known architectures, train as in PyTorch."""

import peft
import pytest
import timm
import torch
import torchvision.models as vision
import transformers
from torch.nn import functional

from agreement import assert_agrees
from marks import quick_for, slow_for
from zoo import CASES

CLASSES, VOCABULARY, LENGTH = 5, 50, 7


@pytest.mark.parametrize("name", slow_for(CASES, "lenet_64", "pfl_cnn", "mobilenet_v2"))
def test_zoo(name):
    case = CASES[name]
    assert_agrees(case.build, case.batch, example_size=case.batch_size)


def from_timm(name, **settings):
    return lambda: timm.create_model(name, num_classes=CLASSES, **settings)


def efficientnet():
    block = vision.efficientnet.MBConvConfig
    blocks = [
        block(1, 3, 1, 16, 8, 1),
        block(4, 5, 2, 8, 16, 2),
        vision.efficientnet.FusedMBConvConfig(2, 3, 2, 16, 24, 1),
    ]
    return vision.EfficientNet(blocks, 0.2, stochastic_depth_prob=0, num_classes=CLASSES)


def convnext():
    block = vision.convnext.CNBlockConfig
    return vision.ConvNeXt([block(8, 16, 1), block(16, None, 2)], layer_scale=0.5, num_classes=CLASSES)


def regnet():
    blocks = vision.regnet.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25)
    return vision.RegNet(blocks, num_classes=CLASSES)


def swin():
    return vision.SwinTransformer(
        [2, 2], 8, [2, 2], [2, 2], [4, 4], stochastic_depth_prob=0, num_classes=CLASSES
    )


def mobilevit():
    attention = {"transformer_dim": 16, "transformer_depth": 1, "patch_size": 2}
    blocks = (
        timm.models.ByoBlockCfg("bottle", d=1, c=8, s=2, gs=1, br=2),
        timm.models.ByoBlockCfg("mobilevit", d=1, c=8, s=1, block_kwargs=attention),
    )
    config = timm.models.ByoModelCfg(blocks, stem_chs=8, stem_pool="", act_layer="silu", num_features=16)
    return timm.models.ByobNet(config, CLASSES, zero_init_last=False)


IMAGE_MODELS = {
    "torchvision resnet": (lambda: vision.ResNet(vision.resnet.BasicBlock, [1, 1, 1, 1], CLASSES), 48),
    "torchvision efficientnet": (efficientnet, 24),
    "torchvision convnext": (convnext, 16),
    "torchvision densenet": (lambda: vision.DenseNet(4, (2, 2), 8, num_classes=CLASSES), 32),
    "torchvision shufflenet": (lambda: vision.ShuffleNetV2([2, 2, 1], [8, 16, 16, 32, 32], CLASSES), 96),
    "torchvision regnet": (regnet, 24),
    "torchvision swin": (swin, 16),
    "timm vit": (from_timm("vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=2), 32),
    "timm vit with pooling": (from_timm("test_vit3", img_size=32, depth=1), 32),
    "timm nfnet": (from_timm("test_nfnet"), 32),
    "timm poolformer": (lambda: timm.models.MetaFormer(num_classes=CLASSES, depths=(1, 1), dims=(8, 16)), 32),
    "timm mobilevit": (mobilevit, 20),
}


@pytest.mark.parametrize("name", quick_for(IMAGE_MODELS, "torchvision efficientnet", "timm vit"))
def test_image_model(name):
    build, side = IMAGE_MODELS[name]
    assert_agrees(build, lambda size: (torch.randn(size, 3, side, side), torch.randint(CLASSES, (size,))))


SMALL = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}


def bert():
    config = transformers.BertConfig(
        **SMALL, intermediate_size=24, max_position_embeddings=32, num_labels=CLASSES
    )
    return transformers.BertForSequenceClassification(config).eval()  # as from_pretrained leaves it


def distilbert():
    config = transformers.DistilBertConfig(
        **SMALL, hidden_dim=24, max_position_embeddings=32, num_labels=CLASSES
    )
    return transformers.DistilBertForSequenceClassification(config)


def gpt2():
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**SMALL, n_positions=32, bos_token_id=1, eos_token_id=1)
    )


def llama():
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SMALL, intermediate_size=24, num_key_value_heads=2)
    )


def t5():
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=16, d_kv=4, d_ff=24, num_layers=1, num_heads=2, dropout_rate=0
    )
    return transformers.T5ForConditionalGeneration(config)


def with_lora(build, **settings):
    return lambda: peft.get_peft_model(build(), peft.LoraConfig(r=2, init_lora_weights=False, **settings))


def text(size, length=LENGTH):
    lengths = torch.randint(2, length + 1, (size, 1))
    return {
        "input_ids": torch.randint(VOCABULARY, (size, length)),
        "attention_mask": (torch.arange(length) < lengths).long(),
    }


def per_token(output, labels):
    return functional.cross_entropy(output.logits.flatten(0, 1), labels.flatten())


def any_length(size):
    return LENGTH + size % 5


CLASSIFIERS = {
    "bert": bert,
    "distilbert": distilbert,
    "distilbert with lora": with_lora(
        distilbert, task_type="SEQ_CLS", target_modules=["q_lin", "v_lin"], lora_dropout=0.1
    ),
}
LANGUAGE_MODELS = {
    "gpt2": gpt2,
    "llama": llama,
    "llama with dora": with_lora(llama, task_type="CAUSAL_LM", use_dora=True),
}


@pytest.mark.parametrize("name", quick_for(CLASSIFIERS, "distilbert with lora"))
def test_text_classifier(name):
    assert_agrees(
        CLASSIFIERS[name],
        lambda size: (text(size, any_length(size)), torch.randint(CLASSES, (size,))),
        sequence_axis=1,
    )


@pytest.mark.parametrize("name", quick_for(LANGUAGE_MODELS, "llama"))
def test_language_model(name):
    def batch(size):
        return text(size, any_length(size)), torch.randint(VOCABULARY, (size, any_length(size)))

    assert_agrees(LANGUAGE_MODELS[name], batch, reference_loss=per_token, sequence_axis=1)


@pytest.mark.slow
def test_encoder_and_decoder():
    def batch(size):
        start, labels = torch.randint(VOCABULARY, (2, size, 3))
        return text(size) | {"decoder_input_ids": start}, labels

    assert_agrees(t5, batch, per_token, example_size=1)
