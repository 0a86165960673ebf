"""Hand-written modules, with every kind of layer and many odd habits, train as in PyTorch."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from agreement import assert_agrees

CLASSES = 3


class Net(nn.Module):
    """`body(self, x)` with these members, and then a linear head."""

    def __init__(self, body, example, **members):
        super().__init__()
        self.body = body
        for name, member in members.items():
            if name.startswith("buffer"):
                self.register_buffer(name, member, persistent=name != "buffer_unsaved")
            else:
                setattr(self, name, member)
        with torch.no_grad():
            self.head = nn.Linear(body(self, example).flatten(1).shape[1], CLASSES)

    def forward(self, x):
        return self.head(self.body(self, x).flatten(1))


def agrees(shape, body, members=dict, tokens=0, **options):
    def inputs(size):
        return torch.randint(tokens, (size, *shape)) if tokens else torch.randn(size, *shape)

    def batch(size):
        return inputs(size), torch.randint(CLASSES, (size,))

    return assert_agrees(lambda: Net(body, inputs(2), **members()), batch, **options)


class Parallel(nn.ModuleList):
    def forward(self, x):
        return torch.cat([branch(x).flatten(1) for branch in self], 1)


MODES = ("zeros", "reflect", "replicate", "circular")
ACTIVATIONS = (
    "ReLU ReLU6 LeakyReLU PReLU ELU SELU CELU GELU SiLU Mish Sigmoid Tanh Softplus Softsign Hardtanh"
)
ACTIVATIONS += " Hardswish Hardsigmoid Hardshrink Softshrink Tanhshrink LogSigmoid GLU"

# Each list runs side by side on the output of a convolution with four channels.
LAYERS = {
    "convolutions 1d": (
        1,
        lambda: [
            *(nn.Conv1d(4, 2, 3, padding=2, dilation=2, padding_mode=mode) for mode in MODES),
            nn.Conv1d(4, 6, 2, stride=3, groups=2),
            nn.Conv1d(4, 2, 4, padding="same"),
            nn.ConvTranspose1d(4, 2, 3, 2, 1, output_padding=1),
        ],
    ),
    "convolutions 2d": (
        2,
        lambda: [
            *(nn.Conv2d(4, 2, 3, (2, 1), 1, padding_mode=mode) for mode in MODES),
            nn.Conv2d(4, 8, (3, 2), dilation=(2, 1), groups=4),
            nn.ConvTranspose2d(4, 2, 3, 2, groups=2, dilation=2),
        ],
    ),
    "volumes": (3, lambda: [nn.Conv3d(4, 2, 2, 2), nn.MaxPool3d(2), nn.AvgPool3d(3), nn.BatchNorm3d(4)]),
    "pooling 1d": (
        1,
        lambda: [
            nn.MaxPool1d(2, ceil_mode=True),
            nn.AvgPool1d(3, 2, 1),
            nn.AdaptiveAvgPool1d(3),
            nn.AdaptiveMaxPool1d(2),
        ],
    ),
    "pooling 2d": (
        2,
        lambda: [
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.AdaptiveAvgPool2d((3, 2)),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveMaxPool2d(3),
            nn.LPPool2d(2, 2),
        ],
    ),
    "norms": (
        2,
        lambda: [
            nn.BatchNorm2d(4),
            nn.BatchNorm2d(4, affine=False, track_running_stats=False),
            nn.BatchNorm2d(4).eval(),
            nn.LayerNorm([7, 7]),
            nn.GroupNorm(2, 4),
            nn.InstanceNorm2d(4),
            nn.RMSNorm(7, eps=1e-6),
            nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
            nn.LocalResponseNorm(3),
        ],
    ),
    "cumulative batch norm": (1, lambda: [nn.BatchNorm1d(4, momentum=None)]),
    "activations": (
        0,
        lambda: [
            *(getattr(nn, name)() for name in ACTIVATIONS.split()),
            nn.GELU("tanh"),
            nn.Threshold(0.1, 2),
            nn.Softmax(1),
            nn.Softmin(1),
            nn.LogSoftmax(1),
            nn.RReLU().eval(),
            nn.ReLU(inplace=False),
        ],
    ),
    "dropouts": (2, lambda: [nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout(), nn.FeatureAlphaDropout()]),
    "resampling": (
        2,
        lambda: [
            nn.Upsample(scale_factor=2),
            nn.Upsample((5, 9), mode="bilinear"),
            nn.Upsample(4, mode="bicubic"),
            nn.UpsamplingBilinear2d(scale_factor=1.5),
            nn.PixelShuffle(2),
            nn.Unfold(3, stride=2),
            nn.ChannelShuffle(2),
        ],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    rank, layers = LAYERS[name]

    def members():
        stem = [nn.Linear(2, 4), nn.Conv1d(2, 4, 1), nn.Conv2d(2, 4, 1), nn.Conv3d(2, 4, 1)][rank]
        return {"layers": nn.Sequential(stem, Parallel(layers()))}

    agrees((2, *[7] * rank), lambda self, x: self.layers(x), members)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.RNN(4, 5, 2, nonlinearity="relu", batch_first=True),
        lambda: nn.RNN(4, 5, bidirectional=True, bias=False, batch_first=True),
        lambda: nn.GRU(4, 5, 2, bidirectional=True, dropout=0.5, batch_first=True),
        lambda: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3, dropout=0.5, batch_first=True),
    ],
)
def test_recurrent_layers_at_any_length(layer):
    def batch(size):
        return torch.randn(size, 1 + size % 7, 4), torch.randint(CLASSES, (size,))

    def build():
        return Net(lambda self, x: self.layer(x)[0].mean(1), batch(2)[0], layer=layer())

    assert assert_agrees(build, batch, sequence_axis=1).inputs[0].shape == ("batch", "sequence", 4)


def test_embeddings():
    def members():
        bags = [nn.EmbeddingBag(9, 4, mode=mode, padding_idx=2) for mode in ("sum", "mean", "max")]
        return {"layers": Parallel([nn.Embedding(9, 4, padding_idx=1), *bags])}

    agrees((5,), lambda self, x: self.layers(x), members, tokens=9)


def attention(self, x):
    padding = x[:, :, 0] > 1
    padding[:, 0] = False
    causal = nn.Transformer.generate_square_subsequent_mask(5, dtype=x.dtype)
    x = self.attend(x, x, x, key_padding_mask=padding)[0]
    x = self.encode(x, mask=causal)
    queries, keys = x.unflatten(2, (4, 2)).transpose(1, 2), x[..., :4].unflatten(2, (2, 2)).transpose(1, 2)
    return functional.scaled_dot_product_attention(queries, keys, keys, is_causal=True, enable_gqa=True)


def test_attention():
    def members():
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
        encode = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        return {"attend": nn.MultiheadAttention(8, 2, 0.1, batch_first=True), "encode": encode}

    agrees((5, 8), attention, members)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.strength * gradient, None


class ScaledSign(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x.sign() * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        x, scale = ctx.saved_tensors
        passed = gradient.clone()
        passed[x.abs() > 0.5] = 0
        return passed * scale, (gradient * x.sign()).sum(0)


scaled_sign = ScaledSign.apply


def indexing(self, x):
    h = self.a(x)
    order = x.argsort(1)
    picked = h[torch.arange(len(x)), x.argmax(1)]
    spread = torch.zeros_like(h).scatter_add(1, order // 2, h)
    outer = torch.einsum("bi,bj->bij", h, h.cumsum(1)).triu().amax(1)
    parts = [
        h.gather(1, order),
        h[:, ::2],
        h[:, [3, 0]],
        picked[:, None],
        spread,
        outer,
        h.where(x > 0, h.exp()),
    ]
    return torch.cat([*parts, h.std(1, keepdim=True), h.logsumexp(1, True), h.topk(2).values], 1).view(
        len(x), -1
    )


def writing_in_place(self, x):
    x.mul_(2)
    h = self.a(x)
    h[:, 1] = h[:, 0] * 2
    h[:, 2:] += 1
    h[x > 1] = 0
    return h.T.T.relu_() + x


def stopping_gradients(self, x):
    h = self.a(x)
    with torch.no_grad():
        frozen = self.b(h)
        h.clamp_(-0.5, 0.5)
    return h * frozen + h.detach() * self.b.bias.data + (h.round() - h).detach()


def keeping_averages(self, x):
    h = self.a(x)
    if self.training:
        with torch.no_grad():
            self.buffer_mean.lerp_(h.mean(0), 0.5)
        self.buffer_top = torch.maximum(self.buffer_top, h.detach().amax(0))
        self.buffer_unsaved += 1
        self.buffer_low.data = torch.minimum(self.buffer_low, h.amin(0))
    return h - self.buffer_mean + self.buffer_top + self.buffer_low + 0.1 * self.buffer_unsaved


def asserting(self, x):
    assert not x.isnan().any(), "NaN"
    if (x > 100).any():
        raise ValueError("too large")
    return self.a(x) / x.abs().max().item()


def with_other_precision(self, x):
    with torch.autocast("cpu", enabled=False):
        return self.a(x).double().square().to(x.dtype)


def linears():
    return {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4)}


def tied():
    members = linears()
    members["b"].weight = members["a"].weight
    return members | {"again": members["a"], "unused": nn.Linear(2, 2)}


def partly_frozen():
    return {"a": nn.Linear(4, 4).requires_grad_(False), "b": nn.Linear(4, 4)}


def averages():
    return linears() | {f"buffer_{name}": torch.zeros(4) for name in ("mean", "top", "low", "unsaved")}


def wrapped(wrap):
    return lambda: {"a": wrap(nn.Linear(4, 4)), "b": nn.Linear(4, 4)}


def chain(self, x):
    return self.b(self.a(x).tanh())


HABITS = {
    "indexing": (indexing, linears),
    "writing in place": (writing_in_place, linears),
    "stopping gradients": (stopping_gradients, linears),
    "keeping averages": (keeping_averages, averages),
    "asserting": (asserting, linears),
    "other precision": (with_other_precision, linears),
    "tied and unused": (chain, tied),
    "frozen": (chain, partly_frozen),
    "weight norm": (chain, wrapped(parametrizations.weight_norm)),
    "old weight norm": (chain, wrapped(nn.utils.weight_norm)),
    "spectral norm": (chain, wrapped(parametrizations.spectral_norm)),
    "old spectral norm": (chain, wrapped(nn.utils.spectral_norm)),
    "pruned": (chain, wrapped(lambda layer: prune.l1_unstructured(layer, "weight", 0.5))),
    "tensor attribute": (
        lambda self, x: self.a(x) * self.scale + torch.tensor([1.0, 2, 3, 4]),
        lambda: linears() | {"scale": torch.randn(4)},
    ),
    "gradient reversal": (lambda self, x: self.b(Reversed.apply(self.a(x), 0.3)), linears),
    "straight through": (lambda self, x: scaled_sign(self.a(x), self.b.bias), linears),
    "checkpoint": (lambda self, x: checkpoint(self.b, self.a(x), use_reentrant=False), linears),
    "reentrant checkpoint": (lambda self, x: checkpoint(self.b, self.a(x), use_reentrant=True), linears),
    "decomposed": (
        lambda self, x: torch.special.entr(self.a(x).sigmoid()) + torch.renorm(self.b(x), 2, 0, 0.5),
        linears,
    ),
    "layer drop of zero": (lambda self, x: x if torch.rand([]) < 0.0 else self.a(x), linears),
    "distances": (lambda self, x: torch.cdist(self.a(x), self.b.weight), linears),
    "scaled by the batch": (lambda self, x: self.a(x) / math.sqrt(x.size(0)) + x.shape[0] // 2, linears),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("name", HABITS)
def test_habits(name):
    model = agrees((4,), *HABITS[name], example_size=1)
    assert model.inputs[0].shape == ("batch", 4)


def soft(size):
    return torch.randn(size, CLASSES).softmax(1)


def labels(size):
    return torch.randint(CLASSES, (size,))


def focal(output, target):
    losses = functional.cross_entropy(output, target, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


LOSSES = {
    "cross_entropy": (soft, functional.cross_entropy),
    "nll": (labels, functional.nll_loss),
    "binary_cross_entropy_with_logits": (soft, functional.binary_cross_entropy_with_logits),
    "mse": (soft, functional.mse_loss),
    "l1": (soft, functional.l1_loss),
    "huber": (soft, functional.huber_loss),
    "kl_div": (soft, nn.KLDivLoss(reduction="batchmean")),
}
OTHER_LOSSES = {
    "weighted": (labels, nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.1)),
    "ignoring": (lambda size: torch.arange(size) % CLASSES, nn.CrossEntropyLoss(ignore_index=1)),
    "soft": (soft, nn.CrossEntropyLoss(label_smoothing=0.2, reduction="sum")),
    "positive weights": (soft, nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2, 3]))),
    "smooth": (soft, nn.SmoothL1Loss(beta=0.3)),
    "margin": (labels, nn.MultiMarginLoss()),
    "focal": (labels, focal),
    "a float each": (torch.randn, lambda output, target: (output[:, 0] - target).square().mean()),
    "picked": (
        labels,
        lambda output, target: -output.log_softmax(1)[torch.arange(len(target)), target].mean(),
    ),
}


@pytest.mark.parametrize("name", LOSSES | OTHER_LOSSES)
def test_losses(name):
    targets, function = (LOSSES | OTHER_LOSSES)[name]

    def batch(size):
        return torch.randn(size, 4), targets(size)

    assert_agrees(lambda: nn.Linear(4, CLASSES), batch, name if name in LOSSES else function, function)
