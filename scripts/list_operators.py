"""Rewrites the list at the end of docs/operators.md from the table of the installed `redpoll` package."""

import textwrap
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from redpoll import _core

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
MARK = "<!-- The rest is written by scripts/list_operators.py. -->\n"


def spelled(name: str, overloads: list[str]) -> str:
    return f"`{name}`" if overloads == ["default"] else f"`{name}` ({', '.join(overloads)})"


def paragraph(items: list[str], lead: str = "") -> str:
    return textwrap.fill(lead + ", ".join(items), 120, subsequent_indent="  " if lead else "") + "\n"


def initial(name: str) -> str:
    return name.lstrip("_")[0].upper()


def listing() -> str:
    overloads: dict[str, list[str]] = defaultdict(list)
    on_sizes = []
    for entry in sorted(_core.operators()):
        space, name, *overload = entry.split(".")
        if space == "aten":
            overloads[name] += overload
        else:
            on_sizes.append(f"`{name}`")
    names = sorted(overloads, key=lambda name: (name.lstrip("_").lower(), name))
    by_letter = [
        paragraph([spelled(name, overloads[name]) for name in group], f"- **{letter}** ")
        for letter, group in groupby(names, initial)
    ]
    total = sum(map(len, overloads.values()))
    return "\n".join(
        [
            f"\n{len(names)} ATen operators in {total} overloads (unnamed if only `default`):\n",
            "".join(by_letter),
            paragraph(["Arithmetic on sizes, as `operator.NAME`: " + on_sizes[0], *on_sizes[1:]]),
        ]
    )


def current_page() -> str:
    return PAGE.read_text().partition(MARK)[0] + MARK + listing()


if __name__ == "__main__":
    PAGE.write_text(current_page())
