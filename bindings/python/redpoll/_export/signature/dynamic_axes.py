"""Finding the batch axis of each input, by running the module at other sizes."""

import contextlib
import enum
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..._arguments import as_integer, as_text, wrong_type
from .. import ExportError
from ..large_modules import is_large
from ..sandbox import Float32Mode, sandboxed
from .examples import BATCH, SEQUENCE, Arguments, Example, distinct_size, least_size, sizes_of
from .pytree import flatten, main_output

MAX_GUESSES = 12


class Evidence(enum.IntEnum):
    """That a guess has found the batch axis, weakest first."""

    RUNS = 0
    OUTPUT_FOLLOWS = 1
    CERTAIN = 2


def with_named_axes(examples: Sequence[Example], dynamic_axes: object) -> list[Example]:
    if not isinstance(dynamic_axes, Mapping) or not all(
        isinstance(one, Mapping) for one in dynamic_axes.values()
    ):
        raise wrong_type("dynamic_axes", 'a dict such as {"x": {0: "batch"}}', dynamic_axes)
    names = [one.name for one in examples]
    if unknown := [name for name in dynamic_axes if name not in names]:
        raise ExportError(f"dynamic_axes should name inputs out of {names}, but names {unknown}")
    marked = []
    for one in examples:
        given = dynamic_axes.get(one.name, {}).items()
        axes = {
            as_axis(f"an axis of {one.name!r}", axis, one): as_text("a size's name", name)
            for axis, name in given
        }
        marked.append(replace(one, axes=axes))
    sizes = sizes_of(marked)
    for one in marked:
        for axis, name in one.axes.items():
            if one.tensor.size(axis) != sizes[name]:
                found = f"{one.tensor.size(axis)} in {one.name!r}"
                raise ExportError(f"the size {name!r} should be one number, but is {sizes[name]} and {found}")
    return marked


def as_axis(what: str, given: object, example: Example) -> int:
    rank = example.tensor.dim()
    return as_integer(what, given, -rank, rank - 1) % rank


def with_sequence_axis(examples: Sequence[Example], given: object) -> list[Example]:
    """Frees that axis of the first input, and its counterparts of the same length in the others.

    The counterpart is the same axis if possible, or else the last. In a mask, every such axis is one.
    """
    axis = as_axis("sequence_axis", given, examples[0])
    if axis in examples[0].axes:
        raise ExportError(
            f"sequence_axis should not be {axis}, which is the batch; name the axes in dynamic_axes"
        )
    length, marked = examples[0].tensor.size(axis), []
    for one in examples:
        alike = [
            index for index, size in enumerate(one.tensor.shape) if size == length and index not in one.axes
        ]
        is_mask = "mask" in one.name and length > 1
        chosen = alike if is_mask else [axis] if axis in alike else alike[-1:] if length > 1 else []
        marked.append(replace(one, axes={**one.axes, **dict.fromkeys(chosen, SEQUENCE)}))
    return marked


def like_inputs(target: Example, inputs: Sequence[Example]) -> Example:
    """Gives a target the free axes that its sizes suggest."""
    axes: dict[int, str] = {}
    usual = {name: axis for one in reversed(inputs) for axis, name in one.axes.items()}
    for name, size in sorted(sizes_of(inputs).items(), key=lambda item: item[0] != BATCH):
        alike = [axis for axis, other in enumerate(target.tensor.shape) if other == size and axis not in axes]
        if alike:
            axes[usual[name] if usual[name] in alike else alike[0]] = name
    return replace(target, axes=axes)


def guesses(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """The likeliest first: axis 0 of every input that is as long there as the first."""
    seen = set()
    for axis, anchor in itertools.product((0, 1), examples):
        if axis >= anchor.tensor.dim():
            continue
        options: list[list[int | None]] = []
        for one in examples:
            alike = [
                index for index, size in enumerate(one.tensor.shape[:2]) if size == anchor.tensor.size(axis)
            ]
            alike.sort(key=lambda index: index != axis)
            options.append([axis] if one is anchor else [*alike, None])
        choices = itertools.islice(itertools.product(*options), 1024)
        usual = [one[0] for one in options]
        for choice in sorted(choices, key=lambda axes: sum(map(operator.ne, axes, usual)))[:MAX_GUESSES]:
            if choice not in seen:
                seen.add(choice)
                yield [
                    replace(one, axes={} if at is None else {at: BATCH})
                    for one, at in zip(examples, choice, strict=True)
                ]


def find_batch(net: nn.Module, arguments: Arguments) -> tuple[list[Example], int] | None:
    """The examples with their batch axes, and a size to trace at; None if no other size runs."""

    def output_at(examples: Sequence[Example], size: int, *, flip: bool = False) -> Tensor:
        tensors = [one.resized({BATCH: size}).tensor.flip(list(one.axes) if flip else []) for one in examples]
        torch.default_generator.manual_seed(0)
        leaves, _ = flatten(arguments.call(net, tensors))
        leaves = [leaf for leaf in leaves if leaf[1].dim() > 0] or leaves
        main: Tensor = leaves[main_output(leaves)][1]
        return main

    def try_out(examples: Sequence[Example], size: int, other: int) -> tuple[int, Evidence]:
        output = output_at(examples, size)
        if output.dim() == 0:
            return size, Evidence.CERTAIN
        shape = output_at(examples, other).shape
        moved = [axis for axis in range(output.dim()) if output.size(axis) != shape[axis]]
        if not moved:
            return size, Evidence.RUNS
        # Along time, unlike along the batch, the order matters.
        orderless = False
        with contextlib.suppress(Exception):
            orderless = is_close(output_at(examples, size, flip=True).flip(moved), output)
        if size in shape and other == size + 1:
            size = distinct_size(examples, *shape)
        return size, Evidence.CERTAIN if orderless else Evidence.OUTPUT_FOLLOWS

    def try_cheaply(examples: list[Example]) -> tuple[list[Example], int] | None:
        """For the usual case: axis 0 of the inputs is that of the output, and its order does not matter."""
        if any(list(one.axes) != [0] for one in examples):
            return None
        size = least_size(examples)
        output = output_at(examples, size)
        if output.dim() == 0:
            return examples, size
        if len(output) != size or not is_close(output_at(examples, size, flip=True).flip(0), output):
            return None
        return examples, least_size(examples, *output.shape[1:])

    fallbacks = []
    with sandboxed(net, training=False), torch.no_grad(), Float32Mode():
        # The statistics of two examples would magnify rounding too much for the check.
        if is_large(net) and not any(isinstance(one, _BatchNorm) for one in net.modules()):
            with contextlib.suppress(Exception):
                if found := try_cheaply(next(guesses(arguments.examples))):
                    return found
        for examples in itertools.islice(guesses(arguments.examples), 2 * MAX_GUESSES):
            size, given = distinct_size(examples), sizes_of(examples)[BATCH]
            for pair in ((size, size + 1), (given, 2 * given)):
                try:
                    chosen, evidence = try_out(examples, *pair)
                except Exception:  # the module may object to a wrong guess in any way
                    continue
                if evidence == Evidence.CERTAIN:
                    return examples, max(chosen, 2)
                fallbacks.append((evidence, examples, max(chosen, 2)))
                break
    return max(fallbacks, key=lambda one: one[0])[1:] if fallbacks else None


def is_close(got: Tensor, expected: Tensor) -> bool:
    expected = expected.float().nan_to_num(0, 0, 0)
    return bool(got.float().nan_to_num(0, 0, 0).sub_(expected).norm() <= 1e-3 * expected.norm())
