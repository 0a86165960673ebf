"""For `redpoll.bundle`: exports each method, and records what PyTorch gives for its test cases."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import _core
from .._arguments import as_text, wrong_type
from .._arrays import Array, as_array
from .._model import Model
from .._trainer import Trainer
from .pipeline import Request, export_model
from .sandbox import global_state_kept, sandboxed
from .signature.examples import Arguments, read_examples, signature_of
from .signature.losses import Loss, Targets
from .signature.pytree import flatten, split_own_loss

Arrays = dict[str, Array]
# ExecuTorch's MethodTestSuite: a method's name, its model, whether it trains, and each case's inputs and
# expected outputs.
Suite = tuple[str, _core.Model, bool, list[tuple[Arrays, Arrays]]]


class Method(nn.Module):
    """A method of a module, as the `forward` of another that has its signature."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module, self.training = module, module.training
        function = module if name == "forward" else getattr(module, name)

        @functools.wraps(getattr(module, name))
        def forward(*args: Any, **kwargs: Any) -> Any:
            return self.wrapped(function(*args, **kwargs))

        self.forward = forward

    def wrapped(self, output: Any) -> Any:
        return output


class Predictor(Method):
    """Never leaves evaluation mode, where batch norm takes one example. No output is taken for a loss."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__(module, name)
        self.training = False

    def train(self, mode: bool = True) -> Self:
        self.module.eval()
        return self

    def wrapped(self, output: Any) -> Any:
        return {"output": output}


class Case:
    """The inputs of one call, and its targets if there is a loss to give them to."""

    def __init__(self, net: nn.Module, given: Any, loss: Loss | None) -> None:
        self._net, self._loss, self.x, self.y = net, loss, given, None
        self._targets = Targets([])
        if loss is not None:
            if not isinstance(given, tuple | list) or len(given) != 2:
                raise wrong_type("with a loss, each case", "a pair (x, y)", given)
            self.x, self.y = given
            self._targets = Targets(*read_examples("target", self.y))
        if isinstance(self.x, Mapping):  # the program takes by position what `forward` takes by name
            known = {name: self.x[name] for name in signature_of(net).parameters if name in self.x}
            self.x = known | dict(self.x)
        self._arguments = Arguments(net, self.x, None, None)

    def inputs(self, model: Model) -> list[Tensor]:
        """In the program's order, where labels come last."""
        names = [one.name for one in (*model.inputs, *(model.targets if self._loss is None else ()))]
        given = {one.name: one.tensor for one in self._arguments.examples}
        if given.keys() != set(names):
            raise ValueError(f"each case should have the tensors {names}, but one has {list(given)}")
        return [*(given[name] for name in names), *(one.tensor for one in self._targets.examples)]

    def call(self) -> Any:
        return self._arguments.call(self._net, [one.tensor.clone() for one in self._arguments.examples])

    def outputs(self, trains: bool, parameters: Sequence[Tensor]) -> list[Tensor]:
        """All that the program gives: in training the loss first, and the gradients and parameters last."""
        with torch.set_grad_enabled(trains):
            output = self.call()
        loss: Tensor | None
        if self._loss is not None:
            loss = self._loss(output, self._targets, [one.tensor for one in self._targets.examples])
        else:
            loss, output = split_own_loss(output)
        leaves = [tensor for _, tensor in flatten(output)[0]]
        if loss is None:
            return leaves
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return [loss, *leaves, *(gradient.to_dense() for gradient in gradients), *parameters]


def suites_of(module: object, cases: object, loss: Any) -> list[Suite]:
    by_method = cases if isinstance(cases, Mapping) else {"forward": cases}
    if not by_method:
        raise ValueError("cases should name at least one method, but is empty")
    names = [as_text("a key of cases", name) for name in by_method]
    return [suite_of(name, module, by_method[name], loss) for name in names]


def owner_of(module: object, name: str) -> tuple[nn.Module, str]:
    """The module that has this method of the bundle, and what it calls it."""
    if isinstance(module, Mapping):
        if name not in module:
            raise ValueError(f"there are cases for {name!r}, but the methods are {list(module)}")
        return owner_of(module[name], "forward")
    if not isinstance(module, nn.Module):
        raise wrong_type("module", "a torch.nn.Module, or a dict of them", module)
    if not callable(getattr(module, name, None)):
        raise ValueError(f"there are cases for {name!r}, but {type(module).__name__} has no such method")
    return module, name


def gives_own_loss(net: nn.Module, example: Any) -> bool:
    with global_state_kept(), sandboxed(net, training=False, large_weights="copied"):
        loss, _ = split_own_loss(Case(net, example, None).call())
        return loss is not None and loss.requires_grad


def suite_of(name: str, module: object, given: object, loss: Any) -> Suite:
    owner, method = owner_of(module, name)
    # A tensor or a tuple is one case by itself, and taking it apart would give others in silence.
    if not isinstance(given, Iterable) or isinstance(given, Tensor | np.ndarray | Mapping | tuple | str):
        raise wrong_type(f"the cases of {name!r}", "a list, such as [(x1,), (x2,)]", given)
    examples = list(given)
    if not examples:
        raise ValueError(f"the cases of {name!r} should be at least one, but are none")
    net = owner if method == "forward" else Method(owner, method)
    if loss is None and not gives_own_loss(net, examples[0]):
        net = Predictor(owner, method)
    cases = [Case(net, one, None if loss is None else Loss(loss)) for one in examples]
    model = export_model(Request(net, cases[0].x, loss=loss, target=cases[0].y, dynamic_axes={}))
    first = cases[0].inputs(model)
    for index, case in enumerate(cases):
        if (shapes := shapes_of(case.inputs(model))) != shapes_of(first):
            raise ValueError(
                f"method {name!r} is written for the shapes of its first case, {shapes_of(first)}, "
                f"but case {index} has {shapes}"
            )

    data, targets = tuple(first[: len(model.inputs)]), tuple(first[len(model.inputs) :])
    trained = Trainer(model).gradients(data, targets) if model.has_loss else {}
    with global_state_kept(), sandboxed(net, training=model.has_loss, large_weights="copied"):
        named = dict(net.named_parameters(remove_duplicate=False))
        parameters = [named[one] for one in trained]
        recorded = [
            (copies(case.inputs(model)), copies(case.outputs(model.has_loss, parameters))) for case in cases
        ]
    return name, model._core, model.has_loss, recorded


def shapes_of(tensors: Sequence[Tensor]) -> list[list[int]]:
    return [list(tensor.shape) for tensor in tensors]


def copies(tensors: Sequence[Tensor]) -> Arrays:
    """An output may be a buffer, which the next case changes."""
    return {str(index): as_array("an output", tensor).copy() for index, tensor in enumerate(tensors)}
