"""A job from a file or a dict, as the extension takes it."""

import datetime
import json
import os
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from . import _core
from ._arguments import as_path, wrong_type

Plain: TypeAlias = "bool | int | float | str | list[Plain] | dict[str, Plain]"
Encoded: TypeAlias = "bool | int | float | bytes | list[Encoded] | dict[bytes, Encoded]"

MAX_DEPTH = 16


def as_job(job: object, overrides: object, own_keys: dict[str, Plain] | None = None) -> _core.Job:
    """`own_keys` follow from the caller's other arguments, and replace any of those names."""
    source, assignments = job_source(job, overrides, own_keys)
    if isinstance(source, bytes):
        return _core.Job.load(source, assignments)
    return _core.Job.from_keys(source, assignments)


def job_source(
    job: object, overrides: object, own_keys: dict[str, Plain] | None
) -> tuple[bytes | dict[bytes, Encoded], list[bytes]]:
    """The job's path or its keys, and the assignments that go on top."""
    if overrides is not None and not isinstance(overrides, Mapping):
        raise wrong_type("overrides", "a dict of job keys", overrides)
    assignments = as_assignments(plain_table("overrides", overrides or {}))
    assignments += [os.fsencode(f"{key}={as_toml(value)}") for key, value in (own_keys or {}).items()]
    if not isinstance(job, Mapping):
        return as_path("job", job, "the path of a job file, or a dict"), assignments
    keys = {os.fsencode(key): encoded(value) for key, value in plain_table("job", job).items()}
    return keys, assignments


def as_assignments(overrides: dict[str, Plain]) -> list[bytes]:
    """As the command's --set takes them, whose values are TOML or bare text."""
    keys: dict[str, Plain] = {}
    for name, given in overrides.items():
        entries = {name: given}
        # A job's tables are one level deep. An empty one stays whole, since it may switch something on.
        if isinstance(given, dict) and given and "." not in name:
            entries = {f"{name}.{key}": value for key, value in given.items()}
        if twice := entries.keys() & keys.keys():
            raise ValueError(f"overrides gives the key {min(twice)} twice")
        keys |= entries
    return [os.fsencode(f"{key}={as_override(value)}") for key, value in keys.items()]


def as_override(value: Plain) -> str:
    return value if isinstance(value, str) else as_toml(value)


def plain_table(name: str, table: Mapping[object, object], depth: int = 0) -> dict[str, Plain]:
    """Without the entries that are None."""
    entries: dict[str, Plain] = {}
    for key, value in table.items():
        if not isinstance(key, str | int | np.integer):  # a column may go by its number
            raise wrong_type(f"a key of {name}", "a string", key)
        if value is not None:
            entries[str(key)] = plain(f"{name}{'.' if depth else ': '}{key}", value, depth + 1)
    return entries


def plain(name: str, value: object, depth: int) -> Plain:
    if depth > MAX_DEPTH:
        raise ValueError(f"{name} may be nested {MAX_DEPTH} levels deep at most")
    if isinstance(value, np.ndarray) and value.ndim <= 1:
        value = list(value) if value.ndim else value[()]
    if isinstance(value, np.generic):
        # By its shortest text, so that float32(0.1) is the 0.1 of a job file.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} should fit in int64")
    if isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, list | tuple):
        return [plain(name, item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return plain_table(name, value, depth)
    advice = "; objects go in the arguments model, data and evaluation_data"
    raise TypeError(f"{wrong_type(name, 'a number, text, a path or a list of them', value)}{advice}")


def encoded(value: Plain) -> Encoded:
    if isinstance(value, list):
        return [encoded(item) for item in value]
    if isinstance(value, dict):
        return {os.fsencode(key): encoded(item) for key, item in value.items()}
    return os.fsencode(value) if isinstance(value, str) else value


def as_toml(value: Plain) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{as_toml(key)} = {as_toml(item)}' for key, item in value.items())}}}"
    return json.dumps(value, ensure_ascii=False)
