"""What schemathesis loads for scripts/api-fuzz. It runs in schemathesis's own environment."""

import itertools
import json
import os
from typing import Any
from urllib.request import Request, urlopen

import schemathesis  # type: ignore[import-not-found]

RESIDENT = f"Bearer {os.environ['API_FUZZ_CREDENTIAL']}"
DEVICE_NUMBERS = itertools.count()
# The only findings that are let pass: refusals of what fits the schema, by rules that it cannot express.
BEYOND_THE_SCHEMA = (
    # The formats of binary bodies, which scripts/fuzz covers
    "this is not a job's package",
    "the update is not safetensors",
    # Lengths in bytes, where a schema counts characters
    "a device id is limited to 128 bytes",
    "keys and values of up to 256 bytes",
    "longer than the limit of 8192 bytes",
    # Rules between two values, or between a value and what the server holds
    "only a .pte file is written for one batch size",
    "the range is not within",
    "the score's sums are not those of any examples",
    "the three dotted parts of a JWT",
)


class Tokens:
    def get(self, case: Any, _context: Any) -> str:
        if case.path.endswith("/enrol"):
            return f"Bearer {os.environ['API_FUZZ_TOKEN']}"
        is_device = case.path.startswith("/v1/jobs/")
        return RESIDENT if is_device else f"Bearer {os.environ['API_FUZZ_ADMIN_TOKEN']}"

    def set(self, case: Any, bearer: str, _context: Any) -> None:
        case.headers["Authorization"] = bearer


def post(route: str, bearer: str, message: dict[str, Any]) -> Any:
    url = f"{os.environ['API_FUZZ_URL']}/v1/jobs/job/{route}"
    request = Request(url, json.dumps(message).encode(), {"Authorization": f"Bearer {bearer}"})
    with urlopen(request, timeout=30) as reply:
        return json.load(reply)


def before_call(_context: Any, case: Any, _arguments: dict[str, Any]) -> None:
    """Puts an open task, of a new device, in place of any even id. An odd one stays unknown."""
    task = case.path_parameters.get("task")
    if case.headers.get("Authorization") != RESIDENT or not str(task).isdecimal() or int(task) % 2:
        return
    device = {"device": f"holder-{next(DEVICE_NUMBERS)}"}
    credential = post("enrol", os.environ["API_FUZZ_TOKEN"], device)["credential"]
    offer = post("check-in", credential, {"can_evaluate": case.path.endswith("/score")})
    case.path_parameters["task"] = offer["task"]["id"]
    case.headers["Authorization"] = f"Bearer {credential}"


def after_call(_context: Any, case: Any, response: Any) -> None:
    with open("statuses.jsonl", "a") as log:
        print(json.dumps([case.operation.label, response.status_code]), file=log)


def filter_failure(_context: Any, failure: Any, case: Any, response: Any) -> bool:
    if type(failure).__name__ != "RejectedPositiveData":
        return True
    # JSON Schema takes 4.0 for an integer, and cannot say that the server does not.
    fields = case.body.items() if isinstance(case.body, dict) else ()
    with_points = (f"'{key}' should be a whole number" for key, value in fields if isinstance(value, float))
    return not any(rule in response.text for rule in (*BEYOND_THE_SCHEMA, *with_points))


schemathesis.auth(refresh_interval=None)(Tokens)
for hook in (before_call, after_call, filter_failure):
    schemathesis.hook(hook)
