"""The code in the manual, for tests to run."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

from command import ROOT
from serving import BINARY, Server

DOCS = ROOT / "docs"
PAGES = ["../README.md", *sorted(path.name for path in DOCS.glob("*.md"))]


@functools.cache
def tokens(page):
    """Those inside paragraphs and tables too."""
    parsed = MarkdownIt().enable("table").parse((DOCS / page).read_text())
    return [token for outer in parsed for token in (outer, *(outer.children or ()))]


def blocks(page, language=None, having=""):
    return [
        token.content
        for token in tokens(page)
        if token.type in ("fence", "code_block")
        and language in (None, token.info)
        and having in token.content
    ]


def block(page, having):
    found = blocks(page, having=having)
    assert len(found) == 1, f"{len(found)} blocks of {page} have {having!r}"
    return found[0]


# Keeps each command short, and off the usual port, which may be another server's.
# A server replaces the shell, so that signals reach it.
PRELUDE = """
redpoll() {
  case "$* " in
    *" --print-key "*) command redpoll "$@" ;;
    *" --listen "*) exec redpoll "$@" ;;
    "serve "* | "unmasker "*) exec redpoll "$@" --listen 127.0.0.1:0 ;;
    "device "*) command redpoll "$@" --max-wait 0.02 ;;
    *" --server "*) command redpoll "$@" ;;
    "job "*) command redpoll "$@" --server "$SERVER" ;;
    "simulate "*) command redpoll "$@" ${ROUNDS:+--set federation.rounds=$ROUNDS} ;;
    "bench "*) command redpoll "$@" --seconds 0.05 ;;
    *) command redpoll "$@" ;;
  esac
}
"""


class Terminal:
    """A shell in a folder that has the clone's examples, with `redpoll` and `python` on its PATH."""

    def __init__(self, folder, **variables):
        self.folder, self.server = folder, None
        (folder / "examples").symlink_to(ROOT / "examples")
        path = f"{Path(BINARY).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
        self.variables = inherited | {"PATH": path, "HOME": str(folder), "no_proxy": "*"} | variables
        self.variables.pop("XDG_STATE_HOME", None)

    def local(self, text):
        """With the addresses of servers replaced by that of ours."""
        text = re.sub(r"--listen \S+", "--listen 127.0.0.1:0", text)
        return re.sub(r"https?://(127\.0\.0\.1:4321|fl\.example\.org)", lambda _: self.server.url, text)

    def command(self, script):
        return ["bash", "-euo", "pipefail", "-c", f"{PRELUDE}{self.local(script)}\n[[ $? == 0 ]]\nwait"]

    def run(self, script):
        """What it printed, errors included."""
        variables = self.variables | ({"SERVER": self.server.url} if self.server else {})
        with subprocess.Popen(
            self.command(script),
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as shell:
            try:
                printed, _ = shell.communicate(timeout=300)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0, printed
        return printed

    def serve(self, script, log="server.log"):
        """For a `with`: a script whose last command listens."""
        self.server = ScriptedServer(self.folder, self.command(script), self.variables, log)
        return self.server


class ScriptedServer(Server):
    def __init__(self, folder, script, variables, log):
        super().__init__(folder, cwd=folder)
        self.script, self.variables, self.log_file = script, variables, folder / log

    def command(self):
        return self.script

    def environment(self):
        return self.variables
