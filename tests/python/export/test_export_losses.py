"""Losses that read their data in Python or select by a mask, beside PyTorch's."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision import ops

import redpoll
from agreement import assert_agrees
from compare import assert_close
from export_helpers import Net, labels, refusal, rows


def test_gaussian_nll():
    def loss(out, y):
        mean, variance = out[:, :2], functional.softplus(out[:, 2:])
        return (
            nn.GaussianNLLLoss(full=True, eps=0.7)(mean, y, variance)  # some variances are below this floor
            + functional.gaussian_nll_loss(mean, y, variance[:, 0], reduction="sum")
            + functional.gaussian_nll_loss(mean, y, variance[:, 1:], reduction="none").square().mean()
            + functional.gaussian_nll_loss(mean, y, 0.5)
        )

    assert_agrees(
        lambda: nn.Linear(4, 4),
        lambda size: (rows(size), torch.randn(size, 2)),
        loss,
        target=torch.randn(2, 2),
    )


def boxes(numbers):
    return torch.cat([numbers[:, :2], numbers[:, :2] + 2 * functional.softplus(numbers[:, 2:])], 1)


def test_box_losses():
    def loss(out, y):
        return (
            ops.generalized_box_iou_loss(boxes(out), y, "sum")
            + ops.distance_box_iou_loss(boxes(out), y).square().mean()
            + ops.complete_box_iou_loss(boxes(out), y, "mean")
        )

    overlaps = ops.box_iou(boxes(rows(33)), boxes(rows(33))).diagonal() > 0
    assert 0 < overlaps.sum() < 33
    assert_agrees(lambda: nn.Linear(4, 4), lambda size: (rows(size), boxes(rows(size))), loss)


def test_elements_that_are_selected_and_written_back():
    def body(self, x):
        h = self.a(x)
        out, positive, some_rows = h.clone(), h > 0, x[:, 0] > 0
        out[positive] = 1 / (h[positive].sqrt() + self.a.bias[0].exp())  # NaN for the other elements
        out[some_rows] *= 3 - h[some_rows]
        return out

    assert_agrees(lambda: Net(body), lambda size: (rows(size), labels(size)))


@pytest.mark.parametrize("use", [lambda h, mask: h[mask].flip(0), lambda h, mask: h[mask.flip(0)]])
def test_selections_that_move_are_refused(use):
    def body(self, x):
        h = self.a(x)
        out, mask = h.clone(), h > 0
        out[mask] = use(h, mask)
        return out

    assert "depends on data" in refusal(Net(body), rows(4), check=False)


def transcribed(size, steps, longest=4):
    """Padded with -1. The first example has no labels, and the last too few steps for its own."""
    x, targets = torch.randn(size, steps, 3), torch.randint(1, 3, (size, longest))
    input_lengths, target_lengths = (
        torch.randint(2 * longest, steps + 1, (size,)),
        torch.randint(1, longest + 1, (size,)),
    )
    target_lengths[0], target_lengths[-1], input_lengths[-1] = 0, longest, longest - 1
    return x, (
        targets.where(torch.arange(longest) < target_lengths[:, None], -1),
        input_lengths,
        target_lengths,
    )


def test_ctc():
    def loss(out, y):
        scores = out.log_softmax(-1).transpose(0, 1)
        each = functional.ctc_loss(scores, *y, blank=4, reduction="none", zero_infinity=True)
        return nn.CTCLoss(zero_infinity=True)(scores, *y) + each.square().mean() / 10

    torch.manual_seed(0)
    net, (x, y) = nn.Linear(3, 5), transcribed(3, 10)
    trainer = redpoll.Trainer(redpoll.export(net, x, target=y, loss=loss, sequence_axis=1), redpoll.SGD(lr=0))
    for size, steps in ((2, 8), (7, 40)):
        x, y = transcribed(size, steps)
        net.zero_grad()
        (expected := loss(net(x), y)).backward()
        assert_close(trainer.gradients(x, y), {name: one.grad for name, one in net.named_parameters()})
        assert_close(trainer.step(x, y), expected)
    for wrong in ((y[0], y[1] + 40, y[2]), (y[0], y[1], y[2] + 4), (y[0] + 5, y[1], y[2])):
        with pytest.raises(ValueError, match="index"):
            trainer.step(x, wrong)


def test_ctc_with_lengths_from_the_data():
    def loss(out, y):
        steps = torch.full((out.size(0),), out.size(1))
        return functional.ctc_loss(
            out.log_softmax(-1).transpose(0, 1), y, steps, (y > 0).sum(1), reduction="sum"
        )

    def batch(size):
        return torch.randn(size, 7, 3), torch.randint(4, (size, 3)).sort(descending=True).values

    assert_agrees(lambda: nn.Linear(3, 4), batch, loss, target=batch(2)[1])
