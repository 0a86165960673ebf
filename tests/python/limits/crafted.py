"""Files that no exporter would write: FlatBuffers that share their parts, sparse files, and bombs."""

import functools
import re
import struct
import zipfile
import zlib

import flatbuffers
import numpy as np

from command import ROOT

SCALARS = {
    "bool": "Bool", "byte": "Int8", "ubyte": "Uint8", "int": "Int32", "uint": "Uint32", "long": "Int64",
    "ulong": "Uint64", "float": "Float32", "double": "Float64",
}  # fmt: skip


class Schema:
    """Packs dicts by a .fbs file. An object that occurs twice is stored once; a union is (member, table)."""

    def __init__(self, name):
        source = re.sub(r"//.*", "", (ROOT / "src" / "device" / "formats" / name).read_text())
        self.root = re.search(r"root_type (\w+)", source)[1]
        self.identifier = re.search(r'file_identifier "(\w+)"', source)[1].encode()
        self.tables, self.enums, self.unions = {}, {}, {}
        for kind, title, body in re.findall(r"(table|enum|union) (\w+)[^{]*{([^}]*)}", source):
            members = re.findall(r"(\w+)(?: = (\d+))?", body)
            if kind == "table":
                self.tables[title] = re.findall(r"(\w+): ([\w\[\]]+)", body)
            elif kind == "enum":
                self.enums[title] = {
                    member: int(value or position) for position, (member, value) in enumerate(members)
                }
            else:
                self.unions[title] = [member for member, _ in members]

    def pack(self, root):
        self.builder, self.offsets = flatbuffers.Builder(), {}
        self.builder.Finish(self.store(root, self.root), self.identifier)
        return bytes(self.builder.Output())

    def store(self, value, kind):
        key = id(value), kind
        if key not in self.offsets:
            self.offsets[key] = self.store_anew(value, kind)
        return self.offsets[key]

    def store_anew(self, value, kind):
        builder, item = self.builder, kind.strip("[]")
        if kind == "string":
            return builder.CreateString(value)
        if item in SCALARS:
            return builder.CreateNumpyVector(np.asarray(value, SCALARS[item].lower()))
        if item == kind:
            return self.store_table(value, kind)
        offsets = [self.store(one, item) for one in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def store_table(self, table, title):
        assert table.keys() <= dict(self.tables[title]).keys(), title
        slots = []
        for name, kind in self.tables[title]:
            value = table.get(name)
            if value is None:
                slots += [None] * (2 if kind in self.unions else 1)
            elif kind in self.unions:
                member, content = value
                slots.append(("Uint8", self.unions[kind].index(member) + 1))
                slots.append(("UOffsetTRelative", self.store(content, member)))
            elif kind in self.enums:
                slots.append(("Uint8", self.enums[kind][value]))
            elif kind in SCALARS:
                slots.append((SCALARS[kind], value))
            else:
                slots.append(("UOffsetTRelative", self.store(value, kind)))
        self.builder.StartObject(len(slots))
        for position, slot in enumerate(slots):
            if slot:
                getattr(self.builder, f"Prepend{slot[0]}Slot")(position, slot[1], None)
        return self.builder.EndObject()


REDPOLL = Schema("redpoll/redpoll.fbs")
PTE, PTD, BPTE = (Schema(f"pte/{name}.fbs") for name in ("pte", "ptd", "bpte"))


def redpoll_header(description_size, weights_size):
    """From the version on, which is what the checksum covers."""
    return struct.pack("<IQQ32x", 1, description_size, weights_size)


def redpoll_front(model, weights_size):
    """Up to where its weights would start."""
    description = REDPOLL.pack({"training": {}} | model)
    front = redpoll_header(len(description), weights_size) + description + bytes(-len(description) % 64)
    return b"REDPOLL\n" + struct.pack("<I", zlib.crc32(front)) + front


def redpoll_file(model, weights=b""):
    """`weights` is the bytes of the model's one tensor, if it has one."""
    block = weights and weights + struct.pack("<I", zlib.crc32(weights))
    return redpoll_front(model, len(block)) + block


def spec(*shape):
    return {"shape": [{"constant": size} for size in shape]}


class Value(int):
    """The number of a value in a program."""


def argument(given):
    if isinstance(given, list):
        return {"kind": "List", "items": [argument(item) for item in given]}
    kind, field = {
        Value: ("Value", "value"), bool: ("Bool", "integer"), int: ("Integer", "integer"),
        float: ("Real", "real"), str: ("Text", "text"),
    }[type(given)]  # fmt: skip
    return {"kind": kind, field: given}


def program_of(shapes, *calls):
    """A .redpoll file with inputs of these shapes, numbered from 0, and then calls of (operator, count of
    results, arguments...). Its loss is the sum of the first result of the last."""
    inputs = [{"name": f"x{at}", "value": at, "spec": spec(*shape)} for at, shape in enumerate(shapes)]
    operations, count = [], len(shapes)

    def add(operator, results, *arguments):
        nonlocal count
        numbers = list(range(count, count := count + results))
        operations.append({"op": operator, "arguments": [*map(argument, arguments)], "results": numbers})

    for call in calls:
        add(*call)
    add("aten.sum.default", 1, Value(operations[-1]["results"][0] if calls else 0))
    loss = {"role": "Loss", "name": "loss", "value": count - 1, "spec": spec()}
    return redpoll_file({"training": {"inputs": inputs, "operations": operations, "outputs": [loss]}})


def write_classifier(path, classes):
    """A sparse .redpoll file of one linear layer from one input, with zeros for weights and no loss."""

    def rows_of(width):
        return {"shape": [{"symbol": 0}, {"constant": width}]}

    program = {
        "symbols": [{"name": "batch", "min": 1, "max": 1000, "example": 1}],
        "inputs": [
            {"name": "x", "value": 0, "spec": rows_of(1)},
            {"name": "w", "value": 1, "spec": spec(classes, 1), "role": "State"},
        ],
        "operations": [
            {
                "op": "aten.linear.default",
                "arguments": [argument(Value(0)), argument(Value(1))],
                "results": [2],
            }
        ],
        "outputs": [{"name": "y", "value": 2, "spec": rows_of(classes)}],
    }
    state = [{"name": "w", "shape": [classes, 1], "trainable": True}]
    size, checksum, zeros = 4 * classes, 0, bytes(2**20)
    for left in range(size, 0, -len(zeros)):
        checksum = zlib.crc32(zeros[:left], checksum)
    front = redpoll_front({"training": program, "state": state}, size + 4)
    with write(path, front, len(front) + size).open("ab") as file:
        file.write(struct.pack("<I", checksum))
    return path


def ptd_file(root, segments=b""):
    packed = PTD.pack(root)
    header = struct.pack("<4sI4Q8x", b"FH01", 40, 48, len(packed), 48 + len(packed), len(segments))
    return (
        struct.pack("<I", struct.unpack_from("<I", packed)[0] + 48) + b"FT01" + header + packed[8:] + segments
    )


def write(path, content, size=None):
    """Zeros that take no room on the disk fill it up to `size`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.truncate(size)
    return path


def write_zip(path, members, stored=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content, zipfile.ZIP_STORED if name in stored else None)
    return path


def zip_of_one_member_listed(times):
    """Under as many names. zipfile would take seconds."""
    member = struct.pack("<4s22xH2x", b"PK\3\4", 6) + b"000000"
    listing = b"".join(struct.pack("<4s24xH16x", b"PK\1\2", 6) + b"%06d" % number for number in range(times))
    end64 = struct.pack("<4sQ12x4Q", b"PK\6\6", 44, times, times, len(listing), len(member))
    locator = struct.pack("<4s4xQI", b"PK\6\7", len(member) + len(listing), 1)
    return member + listing + end64 + locator + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)


@functools.cache
def members_of(name):
    """Of an archive that a real exporter wrote."""
    with zipfile.ZipFile(ROOT / "tests" / "host" / "interop" / "data" / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    size = chunk(b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + size + chunk(b"IDAT" + zlib.compress(b"\0")) + chunk(b"IEND")
