"""What the line that asks for a tensor's value does with it."""

import ast
import enum
import functools
import linecache
import sys

from .places import OUR_FOLDER, frames_from

REPORTS = ("print", "warn", "warning", "warning_once", "info", "debug", "error")


class Use(enum.Enum):
    ASSERTION = enum.auto()  # which raises or reports, and so changes no result
    BRANCH = enum.auto()
    OTHER = enum.auto()


def use_of_value() -> Use:
    for frame, line in frames_from(sys._getframe(1)):
        file = frame.f_code.co_filename
        if not file.startswith(OUR_FOLDER) and not file.endswith(("overrides.py", "_tensor.py")):
            return conditions_in("".join(linecache.getlines(file))).get(line, Use.OTHER)
    return Use.OTHER


@functools.lru_cache(maxsize=16)
def conditions_in(source: str) -> dict[int, Use]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    uses: dict[int, Use] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert | ast.If | ast.While):
            use = Use.ASSERTION if only_complains(node) else Use.BRANCH
            uses |= dict.fromkeys(range(node.lineno, (node.test.end_lineno or node.lineno) + 1), use)
    return uses


def only_complains(node: ast.Assert | ast.If | ast.While) -> bool:
    if isinstance(node, ast.Assert):
        return True
    if isinstance(node, ast.While) or node.orelse:
        return False
    return isinstance(node.body[-1], ast.Raise) or all(map(is_report, node.body))


def is_report(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    return ast.unparse(statement.value.func).rpartition(".")[2] in REPORTS
