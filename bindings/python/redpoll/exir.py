"""EXIR archives, as ExecuTorch's `exir.serde` saves and loads them. Neither it nor PyTorch is needed.

archive = redpoll.exir.load("net.exir")
trainer = redpoll.Trainer(archive.model(), redpoll.SGD(lr=0.1))
redpoll.exir.save(archive.with_state_dict(trainer.state_dict()), "trained.exir")
"""

import json
import os
import warnings
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from . import _core
from ._arguments import as_integer, as_path, as_text, wrong_type
from ._arrays import Array, State, as_state
from ._model import Model

__all__ = [
    "Archive",
    "ArchiveWarning",
    "CompileSpec",
    "Delegate",
    "SerializedArtifact",
    "deserialize",
    "load",
    "save",
    "serialize",
]


class ArchiveWarning(UserWarning):
    """An archive has loaded, but holds something deprecated or something that Redpoll cannot run."""


@dataclass
class SerializedArtifact:
    """The graph as JSON, and three files from `torch.save`. The fields are those of ExecuTorch's class."""

    exported_program: bytes
    state_dict: bytes
    constants: bytes
    example_inputs: bytes


class CompileSpec(NamedTuple):
    key: str
    value: bytes


class Delegate(NamedTuple):
    """A part of the graph that was compiled for a backend."""

    name: str
    backend_id: str
    processed_bytes: bytes
    compile_specs: list[CompileSpec]
    original_module: "Archive"


class Archive:
    """An exported program, kept whole: saving it loses nothing, not even what Redpoll cannot run.

    An archive never changes, and each property gives a copy.
    """

    def __init__(self, core: _core.Archive) -> None:
        if not isinstance(core, _core.Archive):
            raise TypeError("an Archive is not made directly: call redpoll.exir.load")
        self._core = core

    @property
    def graph(self) -> dict[str, Any]:
        """The JSON: nodes and their metadata, signature, module call graph, range constraints, verifiers."""
        graph: dict[str, Any] = json.loads(self._core.graph())
        return graph

    @property
    def state_dict(self) -> dict[str, Array]:
        """Parameters and persistent buffers. Those that a delegate has taken are in its original module."""
        return self._core.state_dict()

    @property
    def constants(self) -> dict[str, Array]:
        """Tensor constants and buffers that are not persistent."""
        return self._core.constants()

    @property
    def example_inputs(self) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """The positional and keyword arguments of the export, with arrays for tensors."""
        structure, arrays = self._core.example_inputs()
        try:
            examples: tuple[tuple[Any, ...], dict[str, Any]] | None = _rebuild(json.loads(structure), arrays)
        except TypeError as error:
            raise ValueError(f"example inputs: damaged: {error}") from None
        return examples

    @property
    def extra_files(self) -> dict[str, str]:
        return self._core.extra_files()

    @property
    def delegates(self) -> list[Delegate]:
        """One for each call, in order."""
        return [
            Delegate(name, backend, processed, list(map(CompileSpec._make, specs)), Archive(original))
            for name, backend, processed, specs, original in self._core.delegates()
        ]

    def model(self, *, loss: str | None = None) -> Model:
        """The model that runs and trains it, each delegate through its original module.

        Args:
            loss: The name of a loss, such as "cross_entropy", for a program that has none.
        """
        core = self._core.model()
        return Model(core if loss is None else core.with_loss(as_text("loss", loss)))

    def with_state_dict(self, state: State) -> "Archive":
        """The same graph with other values for some or all of `state_dict`, such as a trainer's."""
        return Archive(self._core.with_state_dict(as_state(state)))

    def to_bytes(self) -> bytes:
        """The file that `save` writes."""
        return self._core.content({})

    def __deepcopy__(self, memo: object) -> "Archive":
        return self


def save(
    program: Archive | Model,
    f: str | os.PathLike[str] | BinaryIO,
    *,
    extra_files: Mapping[str, str] | None = None,
    opset_version: Mapping[str, int] | None = None,
) -> None:
    """Writes an archive that ExecuTorch's `load` reads.

    Args:
        program: An archive, or a model, whose graph is written in evaluation mode.
        f: A path, where the file appears whole or not at all, or a file that is open for writing bytes.
        extra_files: Text by name, in addition to the archive's own.
        opset_version: Versions by namespace, such as {"aten": 10}, recorded in place of the archive's own.
    """
    core = _core_of(program)
    opsets = _as_opsets("opset_version", opset_version)
    if extra_files is not None:
        core = core.with_extra_files(core.extra_files() | _as_extra_files(extra_files))
    if not isinstance(f, str | os.PathLike) and hasattr(f, "write"):
        f.write(core.content(opsets))
    else:
        core.save(as_path("f", f, "a path or a binary file"), opsets)


def load(
    f: str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO,
    *,
    extra_files: MutableMapping[str, str] | None = None,
    expected_opset_version: Mapping[str, int] | None = None,
) -> Archive:
    """Reads an archive, running none of its code.

    Args:
        f: A path, the file's bytes, or a file that is open for reading bytes.
        extra_files: A dict that gains the archive's extra files, as with ExecuTorch's `load`.
        expected_opset_version: Versions by namespace. An opset that differs is upgraded, or refused by name.
    """
    expected = _as_opsets("expected_opset_version", expected_opset_version)
    if extra_files is not None and not isinstance(extra_files, MutableMapping):
        raise wrong_type("extra_files", "a dict", extra_files)
    if isinstance(f, bytes | bytearray | memoryview):
        core = _core.read_archive(bytes(f), expected)
    elif not isinstance(f, str | os.PathLike) and hasattr(f, "read"):
        # As with `zipfile`, a file that was just written need not be rewound.
        if hasattr(f, "seekable") and f.seekable():
            f.seek(0)
        core = _core.read_archive(_as_bytes("what f holds", f.read()), expected)
    else:
        core = _core.load_archive(as_path("f", f, "a path, bytes or a binary file"), expected)
    if extra_files is not None:
        extra_files.update(core.extra_files())
    return _with_warnings(core)


def serialize(program: Archive | Model, opset_version: Mapping[str, int] | None = None) -> SerializedArtifact:
    """The four parts of what `save` writes. The extra files are not among them."""
    return SerializedArtifact(*_core_of(program).parts(_as_opsets("opset_version", opset_version)))


def deserialize(
    artifact: SerializedArtifact, expected_opset_version: Mapping[str, int] | None = None
) -> Archive:
    """The archive of four parts, which may come from ExecuTorch's `serialize` too."""
    fields = SerializedArtifact.__dataclass_fields__
    if not all(hasattr(artifact, field) for field in fields):
        raise wrong_type("artifact", "a SerializedArtifact", artifact)
    program, state, constants, examples = (_as_bytes(field, getattr(artifact, field)) for field in fields)
    expected = _as_opsets("expected_opset_version", expected_opset_version)
    return _with_warnings(_core.archive_of_parts(program, state, constants, examples, expected))


def _with_warnings(core: _core.Archive) -> Archive:
    for message in core.warnings():
        warnings.warn(message, ArchiveWarning, stacklevel=3)
    return Archive(core)


def _core_of(program: object) -> _core.Archive:
    if isinstance(program, Archive):
        return program._core
    if isinstance(program, Model):
        return _core.archive_of_model(program._core)
    raise wrong_type("program", "an Archive from redpoll.exir.load, or a Model from redpoll.export", program)


def _as_bytes(name: str, given: object) -> bytes:
    if not isinstance(given, bytes | bytearray | memoryview):
        raise wrong_type(name, "bytes", given)
    return bytes(given)


def _as_opsets(name: str, given: object) -> dict[str, int]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise wrong_type(name, 'a dict such as {"aten": 10}', given)
    return {
        as_text(f"a key of {name}", space): as_integer(f"{name}[{space!r}]", version, 0, 2**63 - 1)
        for space, version in given.items()
    }


def _as_extra_files(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise wrong_type("extra_files", "a dict from names to text", given)
    return {
        as_text("a key of extra_files", name): as_text(f"extra_files[{name!r}]", content)
        for name, content in given.items()
    }


def _rebuild(node: Any, arrays: list[Array]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "tensor":
        return arrays[content]
    items = [_rebuild(item, arrays) for item in content]
    if kind == "dict":
        return dict(zip(items[::2], items[1::2], strict=True))
    return tuple(items) if kind == "tuple" else items
