"""The names that programs are written against: those that the code offers, and those that the docs show.

Each is a line that starts with its kind. `.member` is a member of a type whose own name the docs do not
show, such as that of a result. `python frozen_names.py` prints the names that the docs show.
"""

import dataclasses
import inspect
import re
import subprocess
import tempfile
from pathlib import Path

import openapi
import redpoll
from command import ROOT
from serving import BINARY

HEADERS = ROOT / "include"
LIBRARY_FOLDER = Path(BINARY).parent / "lib"
FOR_CONTRIBUTORS = {"architecture", "checks", "extending", "fuzzing"}
PYTHON_PAGES = {
    "redpoll": ("python", "export", "simulate", "executorch", "tutorial"),
    "redpoll.device": ("python", "from-flare", "device"),
    "redpoll.exir": ("exir",),
    "redpoll.flare": ("from-flare", "executorch"),
}
# Matching identifiers finds nearly all that the docs show. These two lists correct it.
SHOWN_WITHOUT_THEIR_CLASS = (
    "cases case method passed largest_error mismatch backend_id processed_bytes compile_specs "
    "original_module exported_program buffer"
)
COINCIDENCES = {
    "js .device",
    "js .loss",
    "kotlin .device",
    "kotlin DataSource.examples",
    "kotlin Device.options",
    "kotlin Examples.labels",
    "kotlin TrainingWorker.context",
    "kotlin TrainingWorker.parameters",
    "python redpoll.Simulation.name",
    "python redpoll.device.HttpTransport(server)",
    "python redpoll.device.HttpTransport.close",
    *(f"python redpoll.device.Request({name})" for name in ("body", "headers", "timeout")),
    *(f"python redpoll.device.Request.{name}" for name in ("body", "headers", "timeout")),
}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def code_in(text):
    """The code blocks and code spans of some Markdown."""
    return "\n".join(block or span for block, span in re.findall(r"```(.*?)```|`([^`]+)`", text, re.DOTALL))


def identifiers_in(text):
    return set(re.findall(r"\w+", code_in(text)))


# The command and its jobs


def flags_of(*command):
    text = subprocess.check_output([BINARY, *command, "--help"], text=True)
    yield from (
        " ".join([*command, flag]) for flag in re.findall(r"^  (?:-\w,)? {0,7}(--[\w-]+)", text, re.MULTILINE)
    )
    for name in re.findall(r"^  (\w+) ", text.partition("\nCommands:")[2], re.MULTILINE):
        yield from flags_of(*command, name)


def shown_flags():
    pages = (file.stem for file in (ROOT / "docs").glob("*.md") if file.stem not in FOR_CONTRIBUTORS)
    shown = {flag for name in pages for flag in re.findall(r"--[\w-]+", code_in(page(name)))}
    return {flag for flag in flags_of() if flag.split()[-1] in shown}


def shown_job_keys():
    def keys_in_tables(text):
        tables = re.findall(r"^\| Key .*?\n\n", text + "\n", re.MULTILINE | re.DOTALL)
        return re.findall(r"`([\w.]+)`", " ".join(re.findall(r"^\|([^|]+)", "".join(tables), re.MULTILINE)))

    return {
        *keys_in_tables(page("jobs")),
        *(f"simulation.fleet.{key}" for key in keys_in_tables(page("fleets"))),
    }


def is_job_key(key, job_file):
    """A key that exists may well refuse this value, but for another reason."""
    asked = [BINARY, "check", job_file, "--set", f"{key}=0"]
    done = subprocess.run(asked, capture_output=True, text=True, check=False)
    return not re.search("unknown key|is unknown", done.stderr)


# Python


def members_of(owner):
    """A class's own public members, and those that it inherits from classes of ours."""
    ours = (base for base in owner.__mro__ if base.__module__.startswith("redpoll"))
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(owner):
        names |= {field.name for field in dataclasses.fields(owner)}
    return {name for name in names if not name.startswith("_")}


def parameters_of(member):
    function = member.__init__ if inspect.isclass(member) else member
    if not (inspect.isfunction(function) and function.__module__.startswith("redpoll")):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [
        one.name
        for one in parameters
        if one.name != "self" and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]


def python_names(module):
    """Each as its path from the module, and a parameter or None."""
    for name in module.__all__:
        owner = getattr(module, name)
        members = members_of(owner) if inspect.isclass(owner) else ()
        named = {(name,): owner} | {(name, member): getattr(owner, member, None) for member in members}
        for path, value in named.items():
            yield from ((path, parameter) for parameter in [None, *parameters_of(value)])


def python_line(module, path, parameter):
    return ".".join([module.__name__, *path]) + (f"({parameter})" if parameter else "")


def python_modules():
    return redpoll, redpoll.device, redpoll.exir, redpoll.flare


def offered_python_names(module):
    for path, parameter in python_names(module):
        yield python_line(module, path, parameter)
        yield from (f".{member}" for member in path[1:])


def shown_python_names(module):
    """A name is shown if one section has all its identifiers. A parameter also needs a call of its owner."""
    text = "\n## ".join(page(name) for name in PYTHON_PAGES[module.__name__])
    sections = [identifiers_in(section) for section in text.split("\n## ")]
    # The fields of a Round are those of metrics.jsonl.
    sections.append(
        {"Round"} | identifiers_in(page("commands").split("\n## ")[1]) | identifiers_in(page("jobs"))
    )
    calls = set(re.findall(r"(\w+)\(", code_in(text)))
    for path, parameter in python_names(module):
        identifiers = {*path, parameter} - {None}
        if any(identifiers <= section for section in sections) and (not parameter or path[-1] in calls):
            yield python_line(module, path, parameter)


# C and Swift. The headers are the manual's reference, so all that they declare is shown.


def c_names():
    """Each exported function with its types, each field with its offset, and each constant with its value."""
    headers = "".join(file.read_text() for file in (HEADERS / "redpoll").glob("*.h"))
    headers = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    numbers = {f"enum {name} =": name for name in re.findall(r"\b(REDPOLL_\w+) = ", headers)}
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", headers, re.DOTALL):
        # A callback's declaration becomes that of a plain field.
        for field in re.findall(r"(\w+)[,;]", re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.DOTALL)):
            numbers[f"struct {struct}.{field} at"] = f"offsetof({struct}, {field})"
    prints = "".join(f'printf("{line} %ld\\n", (long){number});\n' for line, number in numbers.items())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "names.c").write_text(
            f"#include <redpoll/redpoll.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
        )
        compile_it = ["gcc", "-I", HEADERS, "-aux-info", "prototypes", "names.c", "-o", "names"]
        subprocess.run(compile_it, cwd=folder, check=True)
        yield from subprocess.check_output([f"{folder}/names"], text=True).splitlines()
        prototypes = Path(folder, "prototypes").read_text()
    yield from (f"struct {name}" for name in re.findall(r"typedef struct (\w+)", headers))
    library = LIBRARY_FOLDER / "libredpoll.so"
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True).split()
    for prototype, name in re.findall(r"\*/ extern (.*?(redpoll_\w+) \(.*\));", prototypes):
        if name in exported:
            yield f"function {prototype}"
    yield from (f"function {name}" for name in re.findall(r"static inline \w+ (\w+)", headers))


def swift_modules():
    module_map = ROOT / "bindings/swift/Sources/CRedpoll/module.modulemap"
    return re.findall(r"^module (\w+)", module_map.read_text(), re.MULTILINE)


# Kotlin and JavaScript are read from their sources, since the Android module cannot be built here.


def declarations(files, start):
    """The name and text of each top-level declaration whose first line matches `start`."""
    for file in files:
        source = re.sub(r"/\*.*?\*/|//.*?$", "", file.read_text(), flags=re.DOTALL | re.MULTILINE)
        for text in re.split(r"\n(?=\w)", source):
            if found := re.match(start, text):
                yield found[1], text


def kotlin_types():
    """Each public type with its members, and the parameters of its constructors."""
    files = (ROOT / "bindings" / "kotlin").glob("**/src/main/**/*.kt")
    for name, text in declarations(files, r"public [a-z ]*(?:class|interface|object) (\w+)"):
        members = re.findall(r" (?:public|protected) [a-z ]*?(?:fun|va[lr]|class|object) (\w+)", text)
        constructors = re.findall(
            rf"(?:class {name}|public constructor)\((.*?)\)(?: [:{{]|$)", text, re.DOTALL | re.MULTILINE
        )
        yield name, {*members, *re.findall(r"(\w+): ", " ".join(constructors))}


def js_types():
    """Each exported type with its members, and the `type` of each event."""
    folder = ROOT / "bindings" / "js" / "src"
    exported = re.findall(r"\w+", (folder / "index.ts").read_text())
    for name, text in declarations(folder.glob("*.ts"), r"export (?:class|interface|type) (\w+)"):
        if name in exported:
            members = re.findall(
                r"^(?:  |    (?=readonly))(?:static |async |readonly )*(\w+)\??[:(]", text, re.MULTILINE
            )
            yield name, {*members, *re.findall(r'type: "(\w+)"', text)} - {"constructor"}


def names_of_types(types):
    for name, members in types:
        yield from (name, *(f"{owner}.{member}" for member in members for owner in (name, "")))


def shown_names_of_types(types, identifiers):
    for name, members in types:
        owner = name if name in identifiers else ""
        yield from {name} & identifiers
        yield from (f"{owner}.{member}" for member in members & identifiers)


def lines(**kinds):
    return {f"{kind} {name}" for kind, names in kinds.items() for name in names}


def wholly_shown():
    routes = (f"{method} {path}" for method, path in openapi.OPERATIONS)
    return lines(c=c_names(), route=routes, swift=swift_modules())


def offered():
    """All that the code has, a line each. Job keys are not listed: see `is_job_key`."""
    return wholly_shown() | lines(
        flag=flags_of(),
        python=(line for module in python_modules() for line in offered_python_names(module)),
        kotlin=names_of_types(kotlin_types()),
        js=names_of_types(js_types()),
    )


def shown():
    """What the user docs show of that, and the job keys."""
    matched = lines(
        flag=shown_flags(),
        key=shown_job_keys(),
        python=(line for module in python_modules() for line in shown_python_names(module)),
        kotlin=shown_names_of_types(kotlin_types(), identifiers_in(page("kotlin"))),
        js=shown_names_of_types(js_types(), identifiers_in(page("browser"))),
    )
    members = lines(python=(f".{name}" for name in SHOWN_WITHOUT_THEIR_CLASS.split()))
    return wholly_shown() | members | (matched - COINCIDENCES)


if __name__ == "__main__":
    print(*sorted(shown()), sep="\n")
