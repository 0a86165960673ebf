"""Fixtures that all the Python tests share."""

import os
import signal
import sys
from pathlib import Path

import pytest

from cluster import Postgres
from command import ROOT


@pytest.fixture(scope="session")
def redpoll_command() -> Path:
    """The `redpoll` binary: $REDPOLL_BINARY, or the one that scripts/test builds."""
    binary = Path(os.environ.get("REDPOLL_BINARY", ROOT / "build" / "redpoll")).resolve()
    if not binary.is_file():
        pytest.fail(f"{binary} is missing: run scripts/test, or name the binary in REDPOLL_BINARY")
    return binary


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the tests of Ctrl-C would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A test's random tensors must not depend on which tests its worker ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as started:
        yield started


@pytest.fixture
def database(postgres):
    """The URL of an empty one."""
    return postgres.new_database()


@pytest.fixture(scope="session", autouse=True)
def shared_state_home(tmp_path_factory):
    """Keeps what devices and servers store by default out of the home folder, also in shared fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        yield


@pytest.fixture(autouse=True)
def state_home(shared_state_home, tmp_path_factory, monkeypatch):
    """$XDG_STATE_HOME, empty for each test."""
    folder = tmp_path_factory.mktemp("state-home")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder
