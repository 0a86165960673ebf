"""Cases for what PyTorch's samples do not reach: a function, then its arguments. Floats get gradients."""

import torch
from torch.nn import functional

aten = torch.ops.aten
generator = torch.Generator().manual_seed(0)


def floats(*shape):
    return torch.randn(shape, generator=generator).requires_grad_()


def integers(*shape, below=8):
    return torch.randint(below, shape, generator=generator)


def cell(gates, inputs=3):
    return [floats(gates * 4, inputs), floats(gates * 4, 4), floats(gates * 4), floats(gates * 4)]


def layers(gates):
    """The arguments after the state of a network of 2 layers and 2 directions, with the batch first."""
    weights = [*cell(gates), *cell(gates), *cell(gates, 8), *cell(gates, 8)]
    return weights, True, 2, 0.0, False, True, True


def written(write):
    """What `write` leaves in a copy of the first argument, and what a view taken before then shows."""

    def function(x, *others):
        x = x.clone()
        earlier = x.transpose(0, -1)
        write(x, *others)
        return x, earlier * 2

    return function


def put(index, value):
    return written(lambda x, *given: x.__setitem__(index, given[0] if given else value)), floats(4, 5, 3)


def in_place(op):
    return lambda x, *others: op(x.clone(), *others)


def observed(x, *, per_channel=False, symmetric=False, levels=(0, 255), observes=1, quantizes=1):
    """Two calls of the fused observer, the second with values that it must clip; then its buffers."""
    count = x.size(0) if per_channel else 1
    start = torch.full((count,), torch.inf if observes else -0.5)
    buffers = start, -start, torch.ones(count), torch.zeros(count, dtype=torch.int32)
    switches = torch.tensor([observes]), torch.tensor([quantizes])
    settings = 0.1, *levels, 0, per_channel, symmetric
    results = [torch.fused_moving_avg_obs_fake_quant(x * k, *switches, *buffers, *settings) for k in (1, 3)]
    return *results, *buffers, buffers[2] * 1e4


def ranges():
    """Rows of both signs, of one sign, of zeros, and too narrow for the least scale."""
    x = floats(6, 9).detach()
    return torch.stack([x[0], x[1].abs(), -x[2].abs(), 0 * x[3], x[4] / 1e3, x[5] + 1]).requires_grad_()


def ctc(*lengths, **options):
    return lambda x, targets: functional.ctc_loss(x, targets, *lengths, **options)


def spectra(*args, **options):
    return lambda x, *window: aten.stft(x, *args, *window, return_complex=False, **options)


def at_kinks(function):
    return function, torch.tensor([-6.0, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 30, -200, 200], requires_grad=True)


ROWS = torch.tensor([True, False, True, True])
TIES = torch.tensor([[1.0, 3, 3], [2, 2, 0]], requires_grad=True)
STATISTICS = (torch.zeros(3), torch.full((3,), 2.0))
BITS = ["__and__", "__or__", "__xor__", "__iand__", "__ior__", "__ixor__", "__lshift__", "__rshift__"]
SCALAR_FORMS = ["bitwise_and", "bitwise_or", "bitwise_xor", "floor_divide", "fmod", "not_equal"]
SCALAR_FORMS += ["greater", "greater_equal", "less", "less_equal"]
KINKED = ["relu", "relu6", "hardtanh", "hardsigmoid", "hardswish", "hardshrink", "softshrink", "leaky_relu"]
KINKED += ["elu", "selu", "celu", "softplus", "mish", "silu", "logsigmoid", "softsign"]

CASES = {
    # Overloads that Python's spellings do not choose.
    **{f"{name}.Tensor": (in_place(getattr(aten, name).Tensor), integers(9), integers(9)) for name in BITS},
    **{
        f"{name}.Scalar": (in_place(getattr(aten, name).Scalar), integers(9) - 4, 3)
        for name in BITS + SCALAR_FORMS
    },
    "left shift": (aten.bitwise_left_shift.Tensor_Scalar, integers(9) - 4, 3),
    "right shift": (aten.bitwise_right_shift.Tensor_Scalar, integers(9) - 4, 1),
    "div.Scalar_mode": (lambda x: aten.div.Scalar_mode(x, -3, rounding_mode="floor"), integers(9) - 4),
    "divide.Tensor_mode": (lambda x, y: torch.divide(x, y, rounding_mode="trunc"), floats(9), floats(9)),
    "remainder.Scalar_Tensor": (aten.remainder.Scalar_Tensor, -7, integers(9) + 1),
    "signed zeros": (
        lambda x: [(x / torch.full_like(x, zero)).sign() for zero in (0.0, -0.0)],
        integers(9) + 1.0,
    ),
    "clamp_max": (aten.clamp_max, floats(9), 0.2),
    "xlogy.Scalar_Self": (lambda y: aten.xlogy.Scalar_Self(2, y.exp()), floats(9)),
    "xlogy.Scalar_Other": (aten.xlogy.Scalar_Other, floats(9), 2),
    "where.Scalar": (aten.where.Scalar, ROWS, 1, 2.5),
    "where.ScalarSelf": (aten.where.ScalarSelf, ROWS, 1, floats(4)),
    "where.ScalarOther": (aten.where.ScalarOther, ROWS, floats(4), 1),
    "isin.Tensor_Scalar": (aten.isin.Tensor_Scalar, integers(9, below=3), 1),
    "norm.Scalar": (aten.norm.Scalar, floats(3, 4), 3),
    "norm with a dtype": (
        lambda x: aten.norm.ScalarOpt_dim_dtype(x, 1, [0], True, dtype=x.dtype),
        floats(3, 4),
    ),
    "frobenius_norm": (aten.frobenius_norm.dim, floats(3, 4, 2), [0, 2]),
    "contiguous": (lambda x: x.T.contiguous(), floats(3, 4)),
    "_conj_physical": (aten._conj_physical, floats(3)),
    "type_as": (aten.type_as, integers(4), torch.ones(1)),
    "to.other": (aten.to.other, floats(4), integers(1)),
    "fill.Tensor": (aten.fill.Tensor, floats(4), floats()),
    "lift_fresh_copy": (aten.lift_fresh_copy, integers(3)),
    "detach_copy": (aten.detach_copy, integers(3)),
    "select_copy": (aten.select_copy.int, floats(3, 4), 1, -1),
    "slice_copy": (aten.slice_copy.Tensor, floats(3, 6), 1, -5, 2**63 - 1, 2),
    "split_copy": (aten.split_copy.Tensor, floats(3, 5), 2, 1),
    "split.sizes": (aten.split.sizes, floats(5, 2), [2, 3]),
    "squeeze_copy.dims": (aten.squeeze_copy.dims, floats(1, 3, 1), [0, 1]),
    "movedim.int": (aten.movedim.int, floats(2, 3, 4), 0, -1),
    "moveaxis.int": (aten.moveaxis.int, floats(2, 3, 4), -1, 1),
    "meshgrid": (aten.meshgrid.default, [floats(2), floats(3)]),
    "_unsafe_index": (aten._unsafe_index.Tensor, floats(4, 8), [None, integers(2, 3)]),
    "_unsafe_index_put": (aten._unsafe_index_put, floats(8, 2), [integers(9)], floats(9, 2), True),
    "repeat_interleave": (
        lambda x, n: x.repeat_interleave(n, 0, output_size=5),
        floats(3, 2),
        torch.tensor([2, 0, 3]),
    ),
    # Layers.
    "hardshrink": (aten.hardshrink, floats(3, 4), 0.3),
    "rnn_tanh": (aten.rnn_tanh.input, floats(2, 5, 3), floats(4, 2, 4), *layers(1)),
    "rnn_relu": (aten.rnn_relu.input, floats(2, 5, 3), floats(4, 2, 4), *layers(1)),
    "gru": (aten.gru.input, floats(2, 5, 3), floats(4, 2, 4), *layers(3)),
    "lstm": (aten.lstm.input, floats(2, 5, 3), [floats(4, 2, 4), floats(4, 2, 4)], *layers(4)),
    "rnn_tanh_cell": (aten.rnn_tanh_cell, floats(2, 3), floats(2, 4), *cell(1)),
    "rnn_relu_cell": (aten.rnn_relu_cell, floats(2, 3), floats(2, 4), *cell(1)),
    "gru_cell": (aten.gru_cell, floats(2, 3), floats(2, 4), *cell(3)),
    "lstm_cell": (aten.lstm_cell, floats(2, 3), [floats(2, 4), floats(2, 4)], *cell(4)),
    "embedding_bag": (
        lambda *a: aten.embedding_bag(*a)[0],
        floats(8, 3),
        integers(6),
        torch.tensor([0, 2, 2]),
    ),
    "_embedding_bag": (
        lambda *a: aten._embedding_bag(*a)[0],
        floats(8, 3),
        integers(6),
        torch.tensor([0, 4]),
    ),
    "weight norm": (aten._weight_norm, floats(3, 4, 2), floats(1, 4, 1), 1),
    "weight norm's parts": (lambda *a: aten._weight_norm_interface(*a)[0], floats(3, 4), floats(3, 1)),
    "batch norm, functional": (
        lambda *a: [one.detach() for one in aten._native_batch_norm_legit_functional(*a)],
        *(floats(4, 3, 2), floats(3), floats(3), *STATISTICS, True, 0.1, 1e-5),
    ),
    "batch norm, not training": (
        lambda *a: aten._native_batch_norm_legit_no_training(*a)[0],
        *(floats(4, 3, 2), floats(3), floats(3), *STATISTICS, 0.1, 1e-5),
    ),
    "avg_pool2d_backward": (
        aten.avg_pool2d_backward,
        floats(2, 3, 4, 4),
        floats(2, 3, 6, 7),
        [3, 2],
        [2],
        [1],
        True,
        False,
        None,
    ),
    "_adaptive_avg_pool2d_backward": (
        aten._adaptive_avg_pool2d_backward,
        floats(2, 3, 2, 3),
        floats(2, 3, 5, 6),
    ),
    "convolution_backward": (
        aten.convolution_backward,
        *(torch.randn(shape, generator=generator) for shape in [(2, 4, 3, 3), (2, 6, 5, 5), (4, 3, 3, 3)]),
        *([4], [2, 2], [1, 1], [1, 1], False, [0, 0], 2, [True, True, True]),
    ),
    "bicubic with antialias": (
        lambda x: functional.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        floats(1, 2, 7, 9),
    ),
    "affine_grid": (lambda x: functional.affine_grid(x, [2, 1, 3, 4], align_corners=False), floats(2, 2, 3)),
    "fold": (lambda x: functional.fold(x, (4, 5), 2, padding=1, stride=(1, 2)), floats(2, 8, 15)),
    "nll_loss": (aten.nll_loss, floats(5, 8), integers(5)),
    "nll_loss2d": (aten.nll_loss2d, floats(2, 8, 3, 2), integers(2, 3, 2)),
    # Writes reach the tensor that a view is of, and its other views.
    "write through chunk": (written(lambda x: x.chunk(2, 1)[1].mul_(3)), integers(2, 5)),
    "write through unbind": (written(lambda x, y: x.unbind(1)[2].copy_(y)), integers(2, 5), integers(2)),
    "write through narrow": (written(lambda x: x.movedim(0, 1).narrow(0, 1, 2).zero_()), floats(2, 5)),
    "write through unflatten": (written(lambda x: x.unflatten(1, (3, -1))[..., ::2].sin_()), floats(2, 9)),
    "write through diagonal": (written(lambda x, y: x.diagonal(1, 2, 0).add_(y)), floats(4, 2, 3), floats(3)),
    "write through unfold": (written(lambda x: x.unfold(1, 2, 3).mul_(3)), floats(2, 6)),
    "fill_diagonal_": (written(lambda x: x.fill_diagonal_(7)), floats(3, 4)),
    "put under a mask": put(ROWS, 1.5),
    "put a row under a mask": (*put(ROWS, None), floats(3)),
    "put rows under a mask": (*put(ROWS, None), floats(3, 5, 3)),
    "put under a later mask": (*put((slice(None), integers(5, 3) > 3), None), floats()),
    "put apart, from the end": (
        *put((torch.tensor([-1, 0]), slice(None), torch.tensor([2, -3])), None),
        floats(2, 5),
    ),
    # Gradients where a function has a kink or a tie, which random samples miss.
    **{f"kinks of {name}": at_kinks(getattr(functional, name)) for name in KINKED},
    "kinks of clamp": at_kinks(lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(3), x.abs())),
    "kinks of norms": at_kinks(
        lambda x: [torch.linalg.vector_norm(x[:, None], p, 1) for p in (0.5, 1, 2, 3)]
    ),
    "ties of extremes": (
        lambda x: (x.max(), x.amin(1), *x.max(1), *x.min(1), *x.cummax(1), x.median()),
        TIES,
    ),
    "ties of pairs": (
        lambda x: [f(x, x.flip(1)) for f in (torch.maximum, torch.fmin, torch.clamp_min)],
        TIES,
    ),
    "ties of scatter_reduce": (lambda x: x.scatter_reduce(1, torch.ones(2, 3).long(), x, "amax"), TIES),
    "deviation of equals": (lambda x: x[1, :2].std(), TIES),
    "write to infinity through detach": (
        written(lambda x: x.detach().clamp_(max=2)),
        torch.tensor([1, 3, torch.inf]),
    ),
    "fake_quantize": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7), floats(4, 9)),
    "fake_quantize by tensors": (
        lambda x: torch.fake_quantize_per_tensor_affine(
            x, torch.tensor([0.2]), torch.tensor([5]).int(), 0, 15
        ),
        floats(4, 9),
    ),
    **{
        f"fake_quantize by channel, {zero_points.dtype}": (
            torch.fake_quantize_per_channel_affine,
            *(floats(4, 3, 5), torch.tensor([0.1, 0.2, 0.4]), zero_points, 1, 0, 15),
        )
        for zero_points in (torch.tensor([0, 7, 15]).int(), torch.tensor([0.3, 7.6, 12.5]))
    },
    "observer": (observed, floats(5, 9)),
    "observer that is off": (lambda x: observed(x, observes=0), floats(5, 9)),
    "observer that only observes": (lambda x: observed(x, quantizes=0), floats(5, 9)),
    "observer by channel": (lambda x: observed(x, per_channel=True, levels=(0, 127)), ranges()),
    "symmetric observer": (
        lambda x: observed(x, per_channel=True, symmetric=True, levels=(-128, 127)),
        ranges(),
    ),
    "ctc of joined targets": (ctc([6, 4, 5], [3, 0, 2]), floats(6, 3, 4), torch.tensor([1, 1, 2, 3, 1])),
    "ctc of one example": (ctc(torch.tensor(5), torch.tensor(2)), floats(6, 4), torch.tensor([2, 2])),
    "ctc of more labels than steps": (
        ctc([2, 2], [3, 1], reduction="none"),
        floats(2, 2, 4).detach(),
        torch.tensor([[1, 2, 3], [3, 0, 0]]),
    ),
    "stft": (spectra(8), floats(30)),
    "stft with a short window": (spectra(9, 4, 6, normalized=True, onesided=False), floats(2, 30), floats(6)),
    "windows": (
        lambda: [
            getattr(torch, f"{name}_window")(length, **options)
            for name in ("hann", "hamming", "blackman", "bartlett")
            for length, options in ((8, {}), (1, {}), (7, {"periodic": False}))
        ],
    ),
    "hamming_window of other weights": (lambda: torch.hamming_window(6, True, 0.6, 0.4),),
}
