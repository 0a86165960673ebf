"""A job from a file or a dict, as the extension takes it."""

import datetime
import json
import os
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from . import _core
from ._arguments import as_path, wrong_type

Plain: TypeAlias = "bool | int | float | str | list[Plain] | dict[str, Plain] | None"
Encoded: TypeAlias = "bool | int | float | bytes | list[Encoded] | dict[bytes, Encoded] | None"

MAX_DEPTH = 16


def as_job(job: object, overrides: object) -> _core.Job:
    if overrides is not None and not isinstance(overrides, Mapping):
        raise wrong_type("overrides", "a dict of job keys", overrides)
    # These go the way of the command's --set, whose values are TOML.
    assignments = [
        os.fsencode(f"{key}={value if isinstance(value, str) else as_toml(value)}")
        for key, value in dotted_keys("overrides", overrides or {}).items()
        if value is not None
    ]
    if not isinstance(job, Mapping):
        return _core.Job.load(as_path("job", job, "the path of a job file, or a dict"), assignments)
    keys = {os.fsencode(key): encoded(value) for key, value in dotted_keys("job", job).items()}
    return _core.Job.from_keys(keys, assignments)


def dotted_keys(name: str, table: Mapping[object, object]) -> dict[str, Plain]:
    keys: dict[str, Plain] = {}
    for key, value in leaves(name, table, ()):
        if key in keys:
            raise ValueError(f"{name} gives the key {key} twice")
        keys[key] = plain(f"{name}: {key}", value)
    return keys


def leaves(name: str, table: Mapping[object, object], path: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"{name} may be nested {MAX_DEPTH} levels deep at most")
    for key, value in table.items():
        if not isinstance(key, str):
            raise wrong_type(f"a key of {name}", "a string", key)
        if isinstance(value, Mapping):
            yield from leaves(name, value, (*path, key))
        else:
            yield ".".join((*path, key)), value


def plain(name: str, value: object, depth: int = 0) -> Plain:
    if isinstance(value, np.generic | np.ndarray):
        # By its shortest text, so that float32(0.1) is the 0.1 of a job file.
        value = float(str(value)) if isinstance(value, np.floating) else value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} should fit in int64")
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, list | tuple) and depth % 2 == 0 and depth < MAX_DEPTH:
        return [plain(name, item, depth + 1) for item in value]
    if isinstance(value, Mapping) and depth < MAX_DEPTH:  # such as a class of devices, or a transform
        return {str(key): plain(name, item, depth + 1) for key, item in value.items() if item is not None}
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
