"""Compares one call of a PyTorch function with Redpoll's: its results, and the gradient of each argument."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import redpoll
from operator_trace import KINDS, Trace, Unlisted, tensors_in
from redpoll._record import build

UNUSED = np.zeros(1, np.float32)
TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}
RELATIVE = 1e-4  # of each element
ABSOLUTE = 1e-5  # of the largest element, or of 1 if that is larger


@dataclass
class Verdict:
    kind: str  # "passed", "random", "refused", "wrong", "unlisted" or "invalid"
    detail: str = ""
    entries: set[str] = field(default_factory=set)


def copied(tree, dtype=None):
    """Contiguous copies of the tensors. One that is given twice is still one."""
    copies = {}

    def copy(tensor):
        if tensor.layout != torch.strided:
            raise Unlisted(str(tensor.layout))
        if id(tensor) not in copies:
            wanted = dtype if dtype and tensor.is_floating_point() else tensor.dtype
            one = tensor.detach().to(wanted, copy=True, memory_format=torch.contiguous_format)
            copies[id(tensor)] = one.requires_grad_(tensor.requires_grad)
        return copies[id(tensor)]

    return tree_map_only(torch.Tensor, copy, tree), list(copies.values())


class Reference:
    """What PyTorch gives. The loss is a random weighting of the results that have a gradient."""

    def __init__(self, function, call, dtype=None):
        self.function, self.call = function, call
        (args, kwargs), leaves = copied(call, dtype)
        outputs = tensors_in(function(*args, **kwargs))
        generator = torch.Generator().manual_seed(0)
        self.weights = {
            index: torch.randn(output.shape, generator=generator)
            for index, output in enumerate(outputs)
            if output.requires_grad
        }
        self.values = {f"output {index}": output.detach() for index, output in enumerate(outputs)}
        if self.weights:
            sum((outputs[index] * weight).sum() for index, weight in self.weights.items()).backward()
            for index, leaf in enumerate(leaves):
                if leaf.requires_grad:
                    found = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense()
                    self.values[f"gradient {index}"] = found.detach()

    def is_as_accurate(self, name, ours):
        """Where terms cancel, PyTorch is inexact too: we may be 3 times as far from float64 as it is."""
        exact = as_array(Reference(self.function, self.call, torch.float64).values[name])
        error = np.abs(as_array(self.values[name]) - exact)
        return agree(ours, exact, 3 * error[np.isfinite(error)].max(initial=0.0)).all()


def traced(function, call, decompose):
    (args, kwargs), leaves = copied(call)
    trace = Trace(decompose)
    for index, leaf in enumerate(leaves):
        trace.add_state(f"gradient {index}", leaf, leaf.requires_grad)
        leaf.requires_grad_(False)
    with torch.inference_mode(), trace:
        outputs = tensors_in(function(*args, **kwargs))
    if not outputs or not trace.entries:
        raise Unlisted("no operator")
    for output in outputs:
        trace.add_output(output)
    return trace, outputs


def run(trace, outputs, weights):
    for output in outputs:
        trace.add_probe(trace.refer(output))
    if weights:
        trace.add_loss((outputs[index], weight) for index, weight in weights.items())
    trainer = redpoll.Trainer(build(trace.record))
    found = trainer.predict(UNUSED)
    values = {
        f"output {index}": found[index].astype(TYPES[KINDS[probe.item()]])
        for index, probe in enumerate(found[len(outputs) :])
    }
    return values | trainer.gradients(UNUSED) if weights else values


def as_array(tensor):
    array = tensor.numpy(force=True)
    return array.astype(TYPES[array.dtype.kind.replace("u", "i")])


def agree(ours, theirs, slack=0.0):
    """Element by element. NaN and infinity must be in the same positions."""
    if theirs.dtype.kind != "f":
        return ours == theirs
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0)
    return np.isclose(ours, theirs, rtol=RELATIVE, atol=ABSOLUTE * largest + slack, equal_nan=True)


def first_difference(ours, reference, only_types):
    for name, tensor in reference.values.items():
        theirs = as_array(tensor)
        found = ours.get(name, np.zeros_like(theirs))  # an unused parameter has no gradient
        if (found.shape, found.dtype.kind) != (theirs.shape, theirs.dtype.kind):
            return f"{name} is {found.dtype}{found.shape}, but should be {theirs.dtype}{theirs.shape}"
        if only_types or (same := agree(found, theirs)).all():
            continue
        if theirs.dtype.kind == "f" and reference.is_as_accurate(name, found):
            continue
        index = tuple(int(one) for one in np.argwhere(~same)[0])
        return f"{name} at {index} is {found[index]}, but should be {theirs[index]}"
    return None


def judge(trace, outputs, reference, only_types):
    try:
        ours = run(trace, outputs, reference.weights)
    except (ValueError, NotImplementedError) as error:
        return Verdict("refused", str(error))
    only_types |= trace.is_random
    if difference := first_difference(ours, reference, only_types):
        return Verdict("wrong", f"{difference}, by {' '.join(sorted(trace.entries))}")
    return Verdict("random" if only_types else "passed", entries=trace.entries)


def check(function, args, kwargs, only_types=False):
    """Tensors that require a gradient are compared in it. Composite operators run whole, then in parts."""
    call = (args, kwargs)
    try:
        trace, outputs = traced(function, call, decompose=False)
        reference = Reference(function, call)
    except Unlisted as error:
        return Verdict("unlisted", str(error))
    except RuntimeError as error:
        return Verdict("invalid", f"PyTorch itself says: {error}")
    whole = judge(trace, outputs, reference, only_types)
    if whole.kind in ("refused", "wrong") or not trace.has_composite:
        return whole
    try:
        parts = judge(*traced(function, call, decompose=True), reference, only_types)
    except Unlisted:
        return whole
    parts.entries |= whole.entries
    return parts
