"""What the operators refuse: shapes that depend on data, indices out of range, and nonsense."""

import contextlib
import dataclasses
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import redpoll
from operator_cases import CASES
from operator_check import UNUSED, traced
from operator_trace import Trace
from redpoll._record import ProgramOutput, Spec, build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # some overloads are deprecated

X = torch.arange(12.0).view(3, 4)
NONSENSE = [None, -1, 0, 2**63 - 1, -(2**63), math.nan, "x", [], [None], [2**31 - 1, 1 - 2**31]]


@pytest.mark.parametrize(
    "op", ["nonzero.default", "masked_select.default", "_unique2.default", "index.Tensor"]
)
def test_a_shape_that_depends_on_data_is_refused_with_advice(op):
    trace = Trace()
    result = trace.emit(f"aten.{op}", trace.refer(X), [trace.refer(X > 2)])
    trace.program.outputs.append(ProgramOutput("output", "result", result, Spec("float32", (1,))))
    with pytest.raises((ValueError, NotImplementedError), match="depends on the data.*torch.where"):
        redpoll.Trainer(build(trace.record))


@pytest.mark.parametrize("index", [4, -5])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[:, i],
        lambda x, i: x[torch.tensor([1]), i],  # flattened, either index would be another valid one
        lambda x, i: x.index_put((torch.tensor([1]), i), x[0, 0]),
        lambda x, i: x.index_fill(1, i, 0),
        lambda x, i: x.index_reduce(1, i, x[:, :1], "prod"),
        lambda x, i: functional.one_hot(i, 4),
    ],
)
def test_an_index_out_of_range_fails_the_run(function, index):
    trace, _ = traced(function, ((X, torch.tensor([0])), {}), decompose=False)
    trace.record.state[1].value = np.array([index])
    with pytest.raises(ValueError, match="range 0 to 3"):
        redpoll.Trainer(build(trace.record)).predict(UNUSED)


def test_nonsense_arguments_never_crash():
    seen, tried, accepted = set(), 0, 0
    for function, *args in CASES.values():
        trace, _ = traced(function, (args, {}), decompose=False)
        operations = trace.program.operations
        for number, operation in enumerate(list(operations)):
            if operation.op in seen:
                continue
            seen.add(operation.op)
            for position, (name, _) in enumerate(operation.arguments):
                for nonsense in NONSENSE:
                    arguments = list(operation.arguments)
                    arguments[position] = (name, nonsense)
                    operations[number] = dataclasses.replace(operation, arguments=arguments)
                    tried += 1
                    with contextlib.suppress(ValueError, NotImplementedError):
                        redpoll.Trainer(build(trace.record))
                        accepted += 1
            operations[number] = operation
    assert 0 < accepted < tried / 2
