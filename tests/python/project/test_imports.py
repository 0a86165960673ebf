"""The Python package has no import cycle, among its modules or among its folders."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[3] / "bindings/python/redpoll"


def imports_of(module, source, modules):
    """Those of `modules` that it imports, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = ()
            if isinstance(node, ast.ImportFrom):
                base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                name = (*base, *alias.name.split("."))
                candidates = (name, (*name, "__init__"), base, (*base, "__init__"))
                yield from [one for one in candidates if one in modules][:1]


def dependencies(package):
    """An import is an edge between the two entries of the innermost folder that holds both modules."""
    files = [*package.rglob("*.pyi"), *package.rglob("*.py")]
    modules = {file.relative_to(package.parent).with_suffix("").parts: file for file in files}
    graph = defaultdict(set)
    for module, file in modules.items():
        # The extension imports nothing. Its stub only names the types that it is given.
        if file.suffix == ".pyi":
            continue
        for other in set(imports_of(module, file.read_text(), modules)) - {module}:
            depth = next(at for at, part in enumerate(module) if part != other[at]) + 1
            graph[".".join(module[:depth])].add(".".join(other[:depth]))
    return graph


def test_the_package_has_no_import_cycle():
    graph = dependencies(PACKAGE)
    assert "redpoll._export.tracing" in graph["redpoll._export.conversion"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "back",
    [
        "from .. import a",
        "import package.a",
        "from package.a import name",
        "def later():\n    from ..a import name",
        "if TYPE_CHECKING:\n    from ..a import Name",
    ],
)
def test_a_cycle_through_a_folder_is_found(tmp_path, back):
    package = tmp_path / "package"
    (package / "folder").mkdir(parents=True)
    (package / "a.py").write_text("from .folder.b import name")
    (package / "folder/b.py").write_text("")
    (package / "folder/c.py").write_text(back)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(dependencies(package)).prepare()
