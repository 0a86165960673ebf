"""Starts a server and aims schemathesis at it. See scripts/api-fuzz --help."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import yaml

from command import ROOT, write_points
from serving import Device, Server, write_job

DOCUMENT = ROOT / "docs" / "openapi.yaml"
MAX_SECONDS = 900
# No round ever fills, so there is a slot for each new device.
JOB = """
model = "builtin:xor"
federation = { rounds = 10, concurrency = 60000, deadline = "1h" }
evaluation = { data = "points.csv", devices = 60000 }
"""
# Operations that would spoil the job for the others get one of their own.
OWN_JOBS = ("pause", "resume", "cancel", "revoke", "reinstate", "token")
# No random bytes are a package or an update, so these have passed authorisation when their body is refused.
PARSED = {"POST /v1/admin/jobs": 400, "PUT /v1/jobs/{job}/tasks/{task}/update": 400}


def operations() -> list[str]:
    paths = yaml.safe_load(DOCUMENT.read_text())["paths"]
    return [f"{method.upper()} {path}" for path in paths for method in paths[path] if method != "parameters"]


def settings_of(operation: str) -> str:
    """Its table in schemathesis.toml."""
    action = operation.rpartition("/")[2]
    job = action if action in OWN_JOBS else "job"
    return f'[[operations]]\ninclude-name = "{operation}"\nparameters."path.job" = "{job}"\n'


def statuses_in(log: Path) -> dict[str, Counter[int]]:
    statuses: dict[str, Counter[int]] = defaultdict(Counter)
    for line in log.read_text().splitlines():
        operation, status = json.loads(line)
        statuses[operation][status] += 1
    return statuses


def fuzz(tool: str, folder: Path, seed: int, examples: int) -> bool:
    write_points(folder / "points.csv", 20)
    jobs = [write_job(folder, JOB, f"{name}.toml") for name in ("job", *OWN_JOBS)]
    with Server(folder, *jobs) as server:
        settings = (settings_of(operation) for operation in operations() if "{job}" in operation)
        (folder / "schemathesis.toml").write_text("".join(settings))
        options = f"--seed {seed} --max-examples {examples} --checks all --continue-on-failure"
        bounds = "--workers 1 --max-redirects 0 --request-timeout 30 --generation-database none"
        environment = {
            "SCHEMATHESIS_HOOKS": str(ROOT / "scripts" / "api_fuzz_hooks.py"),
            "API_FUZZ_URL": server.url,
            "API_FUZZ_TOKEN": server.token(),
            "API_FUZZ_CREDENTIAL": Device(server, "resident", token=server.token()).credential,
            "API_FUZZ_ADMIN_TOKEN": server.admin_token,
            "no_proxy": "*",
        }
        done = subprocess.run(
            [tool, "run", DOCUMENT, "--url", server.url, *options.split(), *bounds.split()],
            cwd=folder,
            env=os.environ | environment,
            timeout=MAX_SECONDS,
            check=False,
        )

    statuses, is_sound = statuses_in(folder / "statuses.jsonl"), done.returncode == 0
    for operation in operations():
        counts = ", ".join(f"{status} x{count}" for status, count in sorted(statuses[operation].items()))
        was_reached = statuses[operation][PARSED.get(operation, 200)] > 0
        print(f"{operation:48} {counts}{'' if was_reached else '  NEVER REACHED'}")
        is_sound &= was_reached
    return is_sound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/api-fuzz", description=__doc__)
    parser.add_argument("tool")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--examples", type=int, default=100)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not fuzz(asked.tool, Path(scratch), asked.seed, asked.examples))
