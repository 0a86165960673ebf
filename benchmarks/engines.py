"""The engines that are timed. To add one, write a function that prepares it and enter it in ENGINES."""

import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import redpoll

# So low that thousands of steps on one batch still leave gradients of an ordinary size.
LEARNING_RATE = 1e-3
MOMENTUM = 0.9


@dataclass(frozen=True, eq=False)
class Workload:
    """A case's network and a batch for it. Engines train copies, so that all start alike."""

    net: nn.Module
    inputs: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Setting:
    """One way to run an engine, ready to train. An engine's figure is that of its fastest setting."""

    name: str
    train: Callable[[int], float]  # takes that many steps, and gives the last one's loss
    weights: Callable[[], Mapping[str, Any]]
    clock: Callable[[], float] = time.process_time


def repeated(step: Callable[..., Any], *arguments: object) -> Callable[[int], float]:
    def train(steps: int) -> float:
        for _ in range(steps - 1):
            step(*arguments)
        return float(step(*arguments))

    return train


def without_prefix(weights: Mapping[str, Any]) -> dict[str, Any]:
    """FLARE's export wraps the network in a module that calls it `net`."""
    return {name.removeprefix("net."): value for name, value in weights.items()}


def on_redpoll(model: redpoll.Model, work: Workload, threads: int = 1) -> Setting:
    trainer = redpoll.Trainer(model, redpoll.SGD(lr=LEARNING_RATE, momentum=MOMENTUM), threads=threads)
    train = repeated(trainer.step, work.inputs, work.labels)
    clock = time.process_time if threads == 1 else time.perf_counter
    return Setting(
        redpoll.active_instruction_set(), train, lambda: without_prefix(trainer.state_dict()), clock
    )


@functools.lru_cache(maxsize=2)
def exported(work: Workload) -> redpoll.Model:
    # The benchmark compares the numbers itself.
    return redpoll.export(work.net, (work.inputs,), loss="cross_entropy", check=False)


def redpoll_exported(work: Workload) -> Iterator[Setting]:
    yield on_redpoll(exported(work), work)


def redpoll_two_threads(work: Workload) -> Iterator[Setting]:
    yield on_redpoll(exported(work), work, threads=2)


def redpoll_stock_pte(work: Workload) -> Iterator[Setting]:
    yield on_redpoll(redpoll.load(stock_pte(work)), work)


def pytorch_eager(work: Workload) -> Iterator[Setting]:
    layouts = (False, True) if work.inputs.dim() == 4 else (False,)
    for channels_last, onednn in itertools.product(layouts, (False, True)):
        yield on_pytorch(work, channels_last, onednn)


def pytorch_compiled(work: Workload) -> Iterator[Setting]:
    torch.compiler.reset()
    yield on_pytorch(work, channels_last=work.inputs.dim() == 4, onednn=True, compiled=True)


def on_pytorch(work: Workload, channels_last: bool, onednn: bool, compiled: bool = False) -> Setting:
    net: Any = copy.deepcopy(work.net)
    inputs, labels = work.inputs, work.labels
    if channels_last:
        net, inputs = net.to(memory_format=torch.channels_last), inputs.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM, fused=True)

    def plain_loss(x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(net(x), y)

    loss_of = torch.compile(plain_loss, dynamic=False) if compiled else plain_loss

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(inputs, labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    def train(steps: int) -> float:
        torch.backends.mkldnn.enabled = onednn  # type: ignore[assignment]
        return repeated(step)(steps)

    name = f"channels {'last' if channels_last else 'first'}, oneDNN {'on' if onednn else 'off'}"
    return Setting(name, train, net.state_dict)


def jax_jit(work: Workload) -> Iterator[Setting]:
    import jax

    from jax_net import JaxTrainer

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    trainer = JaxTrainer(work.net, LEARNING_RATE, MOMENTUM)
    batch = [jax.numpy.array(tensor.numpy()) for tensor in (work.inputs, work.labels)]
    yield Setting("one jitted step", repeated(trainer.step, *batch), trainer.state_dict)


@functools.lru_cache(maxsize=2)
def stock_pte(work: Workload) -> bytes:
    """The training program that NVIDIA FLARE sends to devices, made by ExecuTorch's own exporter."""
    from nvflare.edge.models.model import DeviceModel, export_model

    return bytes(export_model(DeviceModel(copy.deepcopy(work.net)), work.inputs, work.labels).buffer)


def executorch(work: Workload) -> Iterator[Setting]:
    from executorch.extension import training
    from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool

    _unsafe_reset_threadpool(1)
    module = training._load_for_executorch_for_training_from_buffer(stock_pte(work))
    batch = (work.inputs, work.labels)
    module.forward_backward("forward", batch)  # only a first pass reveals the parameters
    optimizer = training.get_sgd_optimizer(module.named_parameters(), LEARNING_RATE, MOMENTUM)

    def step() -> Any:
        loss = module.forward_backward("forward", batch)[0]
        optimizer.step(module.named_gradients())
        return loss

    yield Setting("its training bindings", repeated(step), lambda: without_prefix(module.named_parameters()))


# The first is the one that the others are measured against.
ENGINES: dict[str, Callable[[Workload], Iterator[Setting]]] = {
    "redpoll": redpoll_exported,
    "redpoll-2": redpoll_two_threads,
    "redpoll-pte": redpoll_stock_pte,
    "pytorch": pytorch_eager,
    "torch.compile": pytorch_compiled,
    "jax": jax_jit,
    "executorch": executorch,
}

# The others are tried on every case.
ONLY_FOR = {"jax": {"flare_cifar", "lenet", "mlp"}}
