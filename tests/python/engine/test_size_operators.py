"""Arithmetic on sizes, against Python's own. Operands are plain numbers, and then numbers read by `item`."""

import itertools
import math
import operator

import pytest
import torch

import redpoll
from operator_check import UNUSED
from operator_trace import KINDS, TABLE, Trace
from redpoll._record import DType, Operation, ProgramOutput, Spec, build

UNARY = {
    **{name: getattr(operator, name) for name in ["neg", "pos", "not_"]},
    **{name: getattr(math, name) for name in ["floor", "ceil", "trunc"]},
    "round": round,
    "sym_int": int,
    "sym_float": float,
    "sym_not": operator.not_,
}
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]
BINARY = {**{name: getattr(operator, name) for name in ARITHMETIC}, "sym_max": max, "sym_min": min}
NUMBERS = [7, -7, 2, -2, 2.5, -3.5]
TRUTHS = list(itertools.product([False, True], repeat=2))

# For each operator, what Python does and the operands to try.
CASES = {
    **{name: (function, [(a,) for a in [0, *NUMBERS]]) for name, function in UNARY.items()},
    **{name: (function, list(itertools.product(NUMBERS, repeat=2))) for name, function in BINARY.items()},
    "pow": (operator.pow, [(2, 10), (-3, 3), (0, 0), (9, 0.5), (2.0, -2)]),
    "sym_sqrt": (math.sqrt, [(49,), (6.25,)]),
    "sym_ite": (lambda a, b, c: b if a else c, [(True, 1, 2), (False, 1, 2)]),
    "and_": (operator.and_, TRUTHS),
    "or_": (operator.or_, TRUTHS),
    "lshift": (operator.lshift, [(3, 4), (-3, 0)]),
    "rshift": (operator.rshift, [(49, 4), (-49, 4)]),
}
SIZE_ENTRIES = {f"operator.{name}" for name in CASES} | {
    "aten.sym_size.int",
    "aten.sym_numel.default",
    "aten.item.default",
    "aten._local_scalar_dense.default",
}
ASSERTIONS = {name for name, parameters in TABLE.items() if not parameters}


def number_from(trace, value):
    """Runs the trace, and gives `value` as a Python number of its own kind."""
    number = trace.emit("aten.full.default", [], value)
    trace.program.outputs.append(ProgramOutput("output", "number", number, Spec("float32", ())))
    trace.add_probe(number)
    found, probe = redpoll.Trainer(build(trace.record)).predict(UNUSED)
    return found.item() if KINDS[probe.item()] == "f" else int(found)


def compute(name, operands, read_by=None):
    trace = Trace()
    if read_by:
        operands = [trace.emit(read_by, trace.refer(torch.tensor([one]))) for one in operands]
    return number_from(trace, trace.emit(f"operator.{name}", *operands))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("read_by", [None, "aten.item.default", "aten._local_scalar_dense.default"])
def test_numbers_are_as_in_python(name, read_by):
    function, samples = CASES[name]
    for operands in samples:
        if read_by and name.endswith("shift"):
            with pytest.raises(ValueError, match="does not depend on the data"):
                compute(name, operands, read_by)
            continue
        found, expected = compute(name, operands, read_by), function(*operands)
        assert found == pytest.approx(float(expected), rel=1e-6), operands
        if name not in ("sym_max", "sym_min"):  # as in PyTorch, one float makes these floats
            assert isinstance(found, float) == isinstance(expected, float), operands


def test_sizes_are_read_from_tensors():
    for op, arguments, expected in [("sym_size.int", [-1], 5), ("sym_numel.default", [], 15)]:
        trace = Trace()
        assert (
            number_from(trace, trace.emit(f"aten.{op}", trace.refer(torch.ones(3, 5)), *arguments))
            == expected
        )


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("floordiv", (1, 0), "divided by zero"),
        ("mod", (1.5, 0.0), "divided by zero"),
        ("truediv", (1, 0), "divided by zero"),
        ("pow", (0, -1), "divided by zero"),
        ("add", (2**63 - 1, 1), "too large"),
        ("mul", (2**32, 2**32), "too large"),
        ("floordiv", (-(2**63), -1), "too large"),
        ("neg", (-(2**63),), "too large"),
        ("pow", (3, 2**62), "too large"),
        ("floor", (math.nan,), "too large"),
        ("lshift", (1, 64), "shifted by 64"),
    ],
)
def test_what_has_no_answer_is_refused(name, operands, message):
    with pytest.raises(ValueError, match=message):
        compute(name, operands)


def test_assertions_do_nothing():
    trace = Trace()
    x = trace.refer(torch.tensor(3.0))
    assert ASSERTIONS
    for name in ASSERTIONS:
        trace.program.operations.append(Operation(name, [("", x), ("dtype", DType("float32"))], []))
    assert number_from(trace, x) == 3
