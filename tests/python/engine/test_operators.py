"""Every entry of the operator table against PyTorch: by its own samples, or else by a case of ours."""

import functools
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from marks import slow
from operator_cases import CASES
from operator_check import check
from operator_trace import TABLE
from test_random_operators import random_entries
from test_size_operators import ASSERTIONS, SIZE_ENTRIES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # some overloads are deprecated

# The only reasons for which a sample of a listed operator may be refused. docs/operators.md explains them.
KNOWN_REFUSALS = ["depends on the data", "needs singular values", "a convolution of integers"]


@functools.cache
def report_on(every):
    command = [sys.executable, HERE / "op_db.py", "--json", f"--every={every}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


# The step is prime, since PyTorch makes samples in nested loops over two or three choices.
@pytest.fixture(params=[pytest.param(11, id="some"), slow(1, id="all")])
def samples(request):
    return report_on(every=request.param)


@pytest.fixture(scope="module")
def cases():
    return {name: check(function, args, {}) for name, (function, *args) in CASES.items()}


def faults(samples, kind):
    return [f"{fault['sample']}: {fault['detail']}" for fault in samples["faults"] if fault["kind"] == kind]


def test_no_sample_gives_a_wrong_value(samples):
    assert faults(samples, "wrong") == []


def test_samples_are_refused_only_for_known_reasons(samples):
    refused = faults(samples, "refused")
    assert [one for one in refused if not any(reason in one for reason in KNOWN_REFUSALS)] == []
    assert len(refused) < samples["counts"]["passed"] / 100


@pytest.mark.parametrize("name", CASES)
def test_case(cases, name):
    assert (cases[name].kind, cases[name].detail) == ("passed", "")


@pytest.mark.slow
def test_every_entry_is_exercised(cases):
    exercised = set(report_on(every=1)["entries"]).union(*(verdict.entries for verdict in cases.values()))
    assert sorted(set(TABLE) - exercised - random_entries() - SIZE_ENTRIES - ASSERTIONS) == []


def test_parameters_are_named_as_in_the_schema():
    """An entry that serves several overloads may name more parameters than one of them has."""
    wrong = {}
    for name, parameters in TABLE.items():
        space, operator, *overload = name.split(".")
        if space == "aten" and parameters:
            schema = getattr(getattr(torch.ops.aten, operator), *overload)._schema
            ours, theirs = parameters.split(", "), [argument.name for argument in schema.arguments]
            if ours[: len(theirs)] != theirs[: len(ours)]:
                wrong[name] = (ours, theirs)
    assert wrong == {}


def test_the_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "list_operators.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "run scripts/list_operators.py"


def test_the_pages_example_is_real():
    page = (ROOT / "docs" / "operators.md").read_text()
    for language, source in [
        ("cpp", "src/engine/lower/ops/nn/activations.cpp"),
        ("python", "tests/python/engine/operator_cases.py"),
    ]:
        example = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
        assert "".join(example.split()) in "".join((ROOT / source).read_text().split())
