"""Spectrogram front ends, beside PyTorch's. A filter before each makes the gradient pass through it."""

import pytest
import torch
from torch import nn

import redpoll
from agreement import assert_agrees
from compare import assert_close
from export_helpers import labels, refusal


class Listener(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.filter, self.features = nn.Conv1d(1, 1, 3), features
        self.window = nn.Parameter(torch.hann_window(12) + 0.1)
        self.head = nn.Linear(features(self, torch.randn(2, 62)).size(1), 3)

    def forward(self, x):
        return self.head(self.features(self, self.filter(x[:, None])[:, 0]).mean(-1))


def log_power(self, x):
    window = torch.hann_window(16, dtype=x.dtype)
    spectrum = torch.stft(x, 16, 4, window=window, return_complex=True)
    return (spectrum[..., :-1].abs() ** 2 + 0.1).log()


def normalised_magnitude(self, x):
    spectrum = x.stft(15, 5, 12, self.window, pad_mode="constant", return_complex=True)
    spectrum = spectrum.reshape(x.shape[:1] + spectrum.shape[-2:]) / self.window.pow(2).sum().sqrt()
    spectrum *= 2
    return spectrum.abs().pow(1.5)


def parts(self, x):
    z = torch.stft(
        x, 12, window=self.window, center=False, normalized=True, onesided=False, return_complex=True
    )
    products = (z * z.conj()).real + torch.imag(z.pow(2) - z) + z.mT.real.mT * z.imag
    return torch.cat([products, torch.view_as_real(z).pow(2).sum(-1), z[:, 1:4].angle().cos()], 1)


@pytest.mark.parametrize("features", [log_power, normalised_magnitude, parts])
def test_front_end(features):
    assert_agrees(lambda: Listener(features), lambda size: (torch.randn(size, 64), labels(size)))


def test_any_length_and_silence():
    torch.manual_seed(0)
    net = Listener(normalised_magnitude)
    nn.init.zeros_(net.filter.bias)
    trainer = redpoll.Trainer(redpoll.export(net, torch.randn(2, 64), loss="cross_entropy", sequence_axis=1))
    x, y = torch.randn(3, 151), labels(3)
    x[1] = 0
    nn.functional.cross_entropy(net(x), y).backward()
    assert_close(trainer.gradients(x, y), {name: one.grad for name, one in net.named_parameters()}, 1e-3)


def test_other_complex_arithmetic_is_refused_at_its_line():
    def features(self, x):
        return torch.stft(x, 12, window=self.window, return_complex=True).exp().abs()

    message = refusal(Listener(features), torch.randn(2, 64))
    assert f"exp at test_export_spectra.py:{features.__code__.co_firstlineno + 1}" in message
    assert "first take abs()" in message
