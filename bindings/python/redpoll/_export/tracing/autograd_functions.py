"""Gradients that the user wrote by hand.

The engine derives gradients from the forward graph alone. A `torch.autograd.Function` whose backward is
`B(g)`, linear in `g`, therefore becomes `forward(x).detach() + Bᵀ(x - x.detach())`: the same value, and the
gradient that the user wrote.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.utils.checkpoint import CheckpointFunction

from ..diagnostics import Faults, Location, Locator, summary

HOOK_ADVICE = "a backward hook cannot be exported; remove it, or write it as a torch.autograd.Function"


class Context:
    """Stands in for autograd's, whose saved tensors cannot be read during the forward pass."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(is_float(value) for value in args)
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self.without_gradient: list[Tensor] = []

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tuple(None if tensor is None else tensor.detach() for tensor in tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.without_gradient += tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        raise NotImplementedError("it changes an input in place")

    def set_materialize_grads(self, value: bool) -> None:
        """Gradients are always tensors here."""

    def save_for_forward(self, *tensors: Tensor) -> None:
        """Only reverse mode is used."""


def is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


class FunctionCall:
    """One call of a function, whose forward pass has been run."""

    def __init__(self, function: Any, forward: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function, self.args, self.context = function, args, Context(args)
        if takes_context(function):
            self.result = forward(self.context, *args)
        else:
            self.result = forward(*args)
            function.setup_context(self.context, args, self.result)
        self.outputs = list(self.result) if isinstance(self.result, tuple) else [self.result]

    def backward(self, seeds: Sequence[Tensor | None]) -> list[tuple[Tensor, Tensor]]:
        """Each input that gets a gradient, with it."""
        backward = self.function.backward
        if backward.__code__.co_filename == torch.autograd.function.__file__:  # once_differentiable
            backward = inspect.unwrap(backward)
        found = backward(self.context, *seeds)
        pairs = zip(self.args, found if isinstance(found, tuple) else (found,), strict=False)
        return [(value, gradient) for value, gradient in pairs if is_float(value) and gradient is not None]

    def seeds(self, make: Callable[[Tensor], Tensor]) -> list[Tensor | None]:
        return [make(output) if is_float(output) else None for output in self.outputs]


def takes_context(function: Any) -> bool:
    return bool(function.setup_context is Function.setup_context)


def transposed(call: FunctionCall, changes: Callable[[Tensor], Tensor]) -> list[Tensor | None]:
    """For each output, Bᵀ of the changes of the inputs."""
    seeds = call.seeds(lambda output: torch.zeros_like(output.detach()).requires_grad_())
    pairs = [(value, gradient) for value, gradient in call.backward(seeds) if gradient.requires_grad]
    if not pairs:
        return [None] * len(seeds)
    found = iter(
        torch.autograd.grad(
            [gradient.sum_to_size(value.shape) for value, gradient in pairs],
            [seed for seed in seeds if seed is not None],
            [changes(value) for value, _ in pairs],
            allow_unused=True,
        )
    )
    return [None if seed is None else next(found) for seed in seeds]


def with_surrogate(call: FunctionCall) -> Any:
    with torch.enable_grad():
        zeros = transposed(call, lambda value: value - value.detach())
        outputs = []
        for output, zero in zip(call.outputs, zeros, strict=True):
            if is_float(output):
                marked = any(output is other for other in call.context.without_gradient)
                output = output.detach() if zero is None or marked else output.detach() + zero
            outputs.append(output)
    return tuple(outputs) if isinstance(call.result, tuple) else outputs[0]


def require_linear(call: FunctionCall) -> None:
    """<B g, v> = <g, Bᵀ v>, for gradients of any size and sign."""
    changes = {id(value): torch.randn_like(value) for value in call.args if is_float(value)}
    # A large module's sandbox would drop the saved tensors.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
        moved = transposed(call, lambda value: changes[id(value)])
    for scale in (2.0**-20, 1.0, 2.0**20):
        seeds = [one if one is None else scale * one for one in call.seeds(torch.randn_like)]
        pairs = zip(seeds, moved, strict=True)
        terms = [-seed * one for seed, one in pairs if seed is not None and one is not None]
        terms += [gradient * changes[id(value)] for value, gradient in call.backward(seeds)]
        if abs(sum(float(term.sum()) for term in terms)) > 1e-3 * sum(float(term.norm()) for term in terms):
            raise NotImplementedError("its backward is not linear in the gradient that it is given")


def all_functions(base: Any = Function) -> Iterator[Any]:
    for function in base.__subclasses__():
        if not function.__module__.startswith(("torch._", "torch.nn.modules._functions")):
            yield function
        yield from all_functions(function)


@contextlib.contextmanager
def intercepted(replacement: Callable[[Any, Callable[..., Any], Sequence[Any]], Any]) -> Iterator[None]:
    """Calls `replacement(function, forward, args)` in place of each function's forward, on this thread."""
    thread, depth = threading.get_ident(), 0

    def wrap(function: Any, forward: Callable[..., Any]) -> Any:
        @functools.wraps(forward)
        def wrapper(*args: Any) -> Any:
            nonlocal depth
            if depth or threading.get_ident() != thread:
                return forward(*args)
            depth += function is not CheckpointFunction
            try:
                return replacement(function, forward, args)
            finally:
                depth -= function is not CheckpointFunction

        return staticmethod(wrapper)

    wrappers = {function: wrap(function, function.forward) for function in all_functions()}
    with contextlib.ExitStack() as patches:
        for function, wrapper in wrappers.items():
            patches.enter_context(mock.patch.object(function, "forward", wrapper))
        yield


def checked_autograd_functions(locator: Locator, faults: Faults) -> contextlib.AbstractContextManager[None]:
    """For a run on real tensors: notes each function that cannot be rewritten."""

    def examine(function: Any, forward: Callable[..., Any], args: Sequence[Any]) -> Any:
        if function is not CheckpointFunction and function.backward is not Function.backward:
            try:
                require_linear(FunctionCall(function, forward, args[takes_context(function) :]))
            except Exception as error:
                why = str(error) if isinstance(error, NotImplementedError) else summary(error)
                advice = "write it with detach, as in `x + (f(x) - x).detach()`"
                faults.add(f"torch.autograd.Function {function.__name__}", locator.here(), f"{why}; {advice}")
        return forward(*args)

    return intercepted(examine)


def rewritten_autograd_functions(faults: Faults) -> contextlib.AbstractContextManager[None]:
    def rewrite(function: Any, forward: Callable[..., Any], args: Sequence[Any]) -> Any:
        if function is CheckpointFunction:
            _, run, _, *inputs = args
            with torch.enable_grad():
                return run(*inputs)
        # A model with a fault is traced only to find its others.
        if faults or function.backward is Function.backward:
            return forward(*args)
        return with_surrogate(FunctionCall(function, forward, args[takes_context(function) :]))

    return intercepted(rewrite)


def find_backward_hooks(net: nn.Module, faults: Faults) -> None:
    for path, module in net.named_modules():
        for hook in (*module._backward_hooks.values(), *module._backward_pre_hooks.values()):
            faults.add(f"the hook {name_of(hook)}", Location(path), HOOK_ADVICE)
    for name, weight in net.named_parameters():
        for hooks in (weight._backward_hooks, weight._post_accumulate_grad_hooks):
            for hook in (hooks or {}).values():
                faults.add(f"the hook {name_of(hook)} on {name!r}", Location(), HOOK_ADVICE)


def name_of(hook: object) -> str:
    return str(getattr(hook, "__name__", type(hook).__name__))
