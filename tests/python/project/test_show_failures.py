"""What scripts/test ends with when stages fail."""

import os
import subprocess
import sys

from command import ROOT

TESTS = """
import pytest

@pytest.fixture
def server():
    raise OSError("the port is taken")

def test_passes():
    pass

def test_needs_a_server(server):
    pass

def test_is_noisy():
    print("chatter\\n" * 5000)
    raise ValueError("first line\\n" + "more\\n" * 5000)

def test_sums():
    assert 1 + 1 == 3
"""


def shown(*logs):
    return subprocess.check_output([ROOT / "scripts/show-failures", *logs], text=True)


def test_each_failed_test_is_named_with_its_error_beside_another_stages_end(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    with (tmp_path / "slow").open("w") as log:
        command = [sys.executable, "-m", "pytest", "--quiet", "--durations=10"]
        environment = os.environ | {"CI": "true", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        assert subprocess.run(command, cwd=tmp_path, stdout=log, env=environment).returncode == 1
    (tmp_path / "arm").write_text("compiling\n" * 5000 + "a.cpp:1: error: no such type\n")
    text = shown(tmp_path / "slow", tmp_path / "arm")
    for name in ("needs_a_server", "is_noisy", "sums"):
        assert f"test_some.py::test_{name}" in text
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
    assert {"OSError: the port is taken", "ValueError: first line", "assert (1 + 1) == 3"} <= set(errors)
    assert "test_some.py:19: AssertionError" in text
    assert ("chatter" in text, "test_passes" in text) == (False, False)
    assert text.endswith("a.cpp:1: error: no such type\n")


def test_all_stages_fit_in_the_end_of_a_log(tmp_path):
    logs = [tmp_path / f"stage{number}" for number in range(11)]
    for log in logs:
        log.write_text(("x" * 1000 + "\n") * 200 + f"the end of {log.name}\n")
    text = shown(*logs)
    assert len(text) <= 8000
    assert all(f"the end of {log.name}\n" in text for log in logs)
