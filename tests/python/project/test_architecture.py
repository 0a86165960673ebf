"""The contributors' pages name files that exist, and show what the code really has and prints."""

import re
from pathlib import Path

import pytest

from command import ROOT, Command
from manual import DOCS, block, blocks, tokens
from serving import BINARY

SOURCES = [path for path in (ROOT / "src").rglob("*") if path.is_file()]


def squeezed(text):
    return " ".join(text.split())


def test_the_table_has_every_layer_and_a_file_of_it():
    layers = {str(path.parent.relative_to(ROOT / "src")) for path in SOURCES if path.name == "CMakeLists.txt"}
    table = (DOCS / "architecture.md").read_text().split("| Layer, in `src/`")[1].split("\n\n")[0]
    rows = dict(re.findall(r"^\| `([\w/]+)` \|.*\|(.*)\|$", table, re.MULTILINE))
    assert set(rows) == layers
    for layer, names in rows.items():
        assert all((ROOT / "src" / layer / name).exists() for name in re.findall(r"`(.*?)`", names)), layer


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_files_that_are_named_exist(page):
    spans = [token.content for token in tokens(page) if token.type == "code_inline"]
    paths = [span for span in spans if re.fullmatch(r"[\w/]+(\.(h|cpp|py|kt|ts)|/)", span)]
    assert len(paths) > 10
    known = [*(ROOT / "src").rglob("*"), *(ROOT / "bindings/python/redpoll").rglob("*")]
    for path in paths:
        assert (ROOT / path).exists() or any(one.match(path) for one in known), path


def test_the_small_model_is_compiled_as_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block("architecture.md", "tiny.redpoll"), {})
    command = Command(BINARY, Path())
    assert block("architecture.md", "aten.linear") in command.text("inspect", "tiny.redpoll", "--graph")
    plan = command.text("bench", "tiny.redpoll", "--batch-size", 2, "--plan")
    instructions = [line.strip() for line in plan.splitlines() if re.search(r"\)  # \w+$", line)]
    assert len(instructions) == 20
    shown = block("architecture.md", "matmul+bias").splitlines()
    assert [line for line in instructions if not line.endswith("# loss")] == shown


def test_the_recipes_quote_the_sources():
    code = squeezed(" ".join(path.read_text() for path in SOURCES))
    quoted = blocks("extending.md")
    assert quoted
    assert [text for text in quoted if squeezed(text) not in code] == []
