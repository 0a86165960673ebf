"""The names that programs are written against."""

import inspect
import re
import subprocess
from pathlib import Path

import openapi
import redpoll
from serving import BINARY


def flags_of(*command):
    text = subprocess.check_output([BINARY, *command, "--help"], text=True)
    yield from (
        " ".join([*command, flag]) for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE)
    )
    for name in re.findall(r"^  (\w+) ", text.partition("\nCommands:")[2], re.MULTILINE):
        yield from flags_of(*command, name)


def names_in(owner, prefix):
    for name in getattr(owner, "__all__", None) or dir(owner):
        if name.startswith("_") and name != "__version__":
            continue
        yield f"{prefix}.{name}"
        member = getattr(owner, name, None)
        ours = (getattr(member, "__module__", None) or "").startswith("redpoll")
        if (
            ours
            and inspect.isclass(member)
            and inspect.ismodule(owner)
            and not issubclass(member, (Exception, int, str))
        ):
            yield from names_in(member, f"{prefix}.{name}")
            member = member.__init__
        if ours and inspect.isfunction(member):
            for parameter in inspect.signature(member).parameters.keys() - {"self"}:
                yield f"{prefix}.{name}({parameter})"


def surface():
    """What programs are written against, a line each."""
    library = Path(BINARY).parent / "lib" / "libredpoll.so"
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    modules = (redpoll, redpoll.device, redpoll.exir, redpoll.flare)
    return sorted(
        {f"c {name}" for name in re.findall(r" T (redpoll_\w+)", symbols)}
        | {f"python {name}" for module in modules for name in names_in(module, module.__name__)}
        | {f"flag {flag}" for flag in flags_of()}
        | {f"route {method} {path}" for method, path in openapi.OPERATIONS}
    )
