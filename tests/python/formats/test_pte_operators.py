"""Each portable kernel becomes the functional operator that PyTorch's schemas say it is.

One hand-made program calls them all. It is converted to .redpoll, which is read as docs/formats.md describes.
"""

import json
import re
import struct
import subprocess
import zlib
from importlib import resources
from pathlib import Path

import executorch.exir.passes.dim_order_ops_registry  # noqa: F401 (defines dim_order_ops)
import torch
import yaml
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary

import redpoll

ROOT = Path(__file__).resolve().parents[3]
SCHEMA = ROOT / "src/device/formats/redpoll/redpoll.fbs"
# They say where and how a result is stored, which a program does not record.
STORAGE_ARGUMENTS = {"memory_format", "non_blocking", "dim_order"}


def schema_of(space, name, overload):
    return getattr(getattr(getattr(torch.ops, space), name), overload or "default")._schema


def portable_kernels():
    entries = yaml.safe_load((resources.files("executorch.kernels.portable") / "functions.yaml").read_text())
    keys = (entry.get("op") or entry["func"].partition("(")[0] for entry in entries)
    for key in keys:
        space, _, rest = key.rpartition("::")
        name, _, overload = rest.partition(".")
        if space != "et_copy":  # copies between devices, which have no functional form
            yield schema_of(space or "aten", name, overload)


def program_calling(kernels):
    """Every argument is the input tensor or the number 6, which as a dtype is float32."""
    values, instructions = [], []

    def add(value):
        values.append(schema.EValue(value))
        return len(values) - 1

    def tensor(size=1):
        static = schema.TensorShapeDynamism.STATIC
        return add(schema.Tensor(schema.ScalarType.FLOAT, 0, [size], [0], False, 0, 0, None, static))

    def slot_for(argument):
        if argument.is_out:
            return (
                tensor(2) if str(argument.type) == "Tensor" else add(schema.TensorList([tensor(), tensor()]))
            )
        if argument.alias_info and argument.alias_info.is_write and argument.name == "self":
            return target
        return x if str(argument.type) == "Tensor" else number

    x, target, number = tensor(), tensor(2), add(schema.Int(6))
    for index, kernel in enumerate(kernels):
        slots = [slot_for(argument) for argument in kernel.arguments]
        outs = [
            slot for slot, argument in zip(slots, kernel.arguments, strict=True) if argument.is_out
        ] or slots[:1]
        returned = outs[0] if len(outs) == 1 else add(schema.TensorList(outs))
        instructions.append(schema.Instruction(schema.KernelCall(index, [*slots, returned])))
    plan = schema.ExecutionPlan(
        name="forward",
        container_meta_type=schema.ContainerMetadata("", ""),
        values=values,
        inputs=[x, target],
        outputs=[x],
        chains=[schema.Chain([], [], instructions, None)],
        operators=[schema.Operator(kernel.name, kernel.overload_name) for kernel in kernels],
        delegates=[],
        non_const_buffer_sizes=[0],
    )
    return bytes(
        serialize_pte_binary(PTEFile(schema.Program(0, [plan], [], [], [], schema.SubsegmentOffsets(0, []))))
    )


def description_of(path):
    content = path.read_bytes()
    magic, checksum, version, size, weights_size = struct.unpack_from("<8sIIQQ", content)
    weights_offset = (64 + size + 63) // 64 * 64
    assert (magic, version, len(content)) == (b"REDPOLL\n", 1, weights_offset + weights_size)
    assert checksum == zlib.crc32(content[12:weights_offset])
    path.with_suffix(".bin").write_bytes(content[64 : 64 + size])
    options = ["--json", "--strict-json", "--defaults-json", "-o", path.parent]
    subprocess.run(["flatc", *options, SCHEMA, "--", path.with_suffix(".bin")], check=True)
    return json.loads(path.with_suffix(".json").read_text())


def signature(arguments):
    return [(a.name, str(a.type)) for a in arguments if not a.is_out and a.name not in STORAGE_ARGUMENTS]


def test_every_portable_kernel(tmp_path):
    kernels = list(portable_kernels())
    assert len(kernels) > 200
    redpoll.load(program_calling(kernels)).save(tmp_path / "all.redpoll")
    operations = description_of(tmp_path / "all.redpoll")["training"]["operations"]

    for kernel, operation in zip(kernels, operations, strict=True):
        functional = schema_of(*operation["op"].split("."))
        positional = [argument for argument in operation["arguments"] if "name" not in argument]
        named = {argument["name"]: argument for argument in operation["arguments"] if "name" in argument}
        given, omitted = functional.arguments[: len(positional)], functional.arguments[len(positional) :]
        what = f"{kernel} became {functional}"

        assert not any(argument.is_out for argument in functional.arguments), what
        assert (
            functional.name.removeprefix("aten::").strip("_") in kernel.name or "dim_order" in kernel.name
        ), what
        assert signature(given) == signature(kernel.arguments), what
        assert all(argument.has_default_value() for argument in omitted), what
        assert set(named) == {"dtype"} & {argument.name for argument in omitted}, what
        for argument, value in zip(given, positional, strict=True):
            assert (value["kind"] == "DType") == (argument.name == "dtype"), what
            assert argument.name != "memory_format", what
        count = sum(1 if str(result.type) == "Tensor" else 2 for result in functional.returns)
        assert len(operation["results"]) == count, what


def test_the_manual_lists_the_kernels_that_we_lack(tmp_path):
    kernels = list(portable_kernels())
    redpoll.load(program_calling(kernels)).save(tmp_path / "all.redpoll")
    operations = description_of(tmp_path / "all.redpoll")["training"]["operations"]
    known = set(redpoll._core.operators())
    lacking = {
        f"{kernel.name.removeprefix('aten::')}.{kernel.overload_name}"
        for kernel, operation in zip(kernels, operations, strict=True)
        if operation["op"] not in known
    }
    section = (
        (ROOT / "docs/formats.md").read_text().partition("### Portable operators")[2].partition("\n#")[0]
    )
    assert set(re.findall(r"`(\w+\.\w+)`", section)) == lacking
