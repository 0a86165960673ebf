"""The cases of docs/limits.md for the engine and for model files."""

import json
import pickle
import struct
import sys

import numpy as np

from command import ROOT
from crafted import (
    BPTE,
    PTE,
    REDPOLL,
    Value,
    argument,
    members_of,
    program_of,
    ptd_file,
    redpoll_file,
    redpoll_header,
    write,
    write_zip,
    zip_of_one_member_listed,
)
from limits import GIB, MIB, check_edge, complaint_of, row

X = Value(0)
EXIR, EXIR_GRAPH = "executorch_0_6.exir", "serialized_exported_program.json"
PT2, PT2_GRAPH = "torch_2_15.pt2", "torch_2_15/models/model.json"


def loading(path, **options):
    return complaint_of("convert", path, path.with_name("out.safetensors"), **options)


def reading(folder, content, **options):
    return loading(write(folder / "model", content), **options)


def compiling(folder, shapes, *calls, **options):
    job = write(folder / "job.toml", 'model = "model.redpoll"')
    write(folder / "model.redpoll", program_of(shapes, *calls))
    return complaint_of("check", job, **options)


def unpacks_past(limit):
    return f"would unpack to more than {limit} bytes, the limit for its size"


@row("The engine: Dimensions")
def dimensions(folder, most):
    check_edge(lambda rank: reading(folder, program_of([[1] * rank])), most, f"the limit is {most}")


@row("The engine: Elements")
def elements(folder, most):
    check_edge(
        lambda count: reading(folder, program_of([[count]])), most, f"more elements than the limit of {most}"
    )


@row("The engine: Nodes")
def nodes(folder, most):
    pieces = 50_000
    count = most // pieces + 1
    splits = (("aten.split.Tensor", pieces, Value(at), 1, 1) for at in range(count))
    complaint = compiling(folder, [[1, pieces]] * count, *splits, memory=2 * GIB)
    assert f"more nodes than the limit of {most}" in complaint


@row("The engine: Time steps")
def recurrence(folder, most):
    shapes = [[1, most // 2 + 1, 1], [2, 1, 1], [1, 1]]
    call = ("aten.rnn_tanh.input", 2, X, Value(1), [Value(2)] * 4, False, 1, 0.0, True, True, True)
    assert f"directions is {most + 2}; the limit is {most}" in compiling(folder, shapes, call)


@row("The engine: Pixels")
def pooled_pixels(folder, most):
    complaint = compiling(folder, [[1, 1, 1, most + 1]], ("aten.max_pool2d.default", 1, X, [1, 2]))
    assert f"cannot pool an image of more than {most} pixels" in complaint


@row("The engine: Pieces")
def split_pieces(folder, most):
    complaint = compiling(folder, [[1, most + 1]], ("aten.split.Tensor", most + 1, X, 1, 1))
    assert f"cannot make {most + 1} pieces; the limit is {most}" in complaint


@row("The engine: Letters")
def einsum_letters(folder, most):
    def attempt(length):
        return compiling(folder, [[1, 2]], ("aten.einsum.default", 1, "ab->ba".ljust(length), [X]))

    check_edge(attempt, most, f"the equation is longer than {most} characters")


@row("The engine: Order")
def diff_order(folder, most):
    def attempt(order):
        return compiling(folder, [[1, 2 * most]], ("aten.diff.default", 1, X, order))

    check_edge(attempt, most, f"n must be from 0 to {most}")


@row("The engine: Views")
def views_of_views(folder, most):
    def attempt(count):
        transposes = [("aten.transpose.int", 1, Value(number), 1, 2) for number in range(count)]
        return compiling(folder, [[1, 2, 3]], *transposes)

    assert f"the limit is {most} views of views" in attempt(most + 1)
    assert "views of views" not in attempt(most - 10)  # the model's own steps add a few


@row("Any model file: File, which")
def model_file(folder, most):
    assert f"larger than the limit of {most} bytes" in loading(write(folder / "a", b"REDPOLL\n", most + 1))


@row("Any model file: File, through the C")
def model_file_in_c(folder, most):
    program = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.redpoll_last_error.restype = ctypes.c_char_p
if library.redpoll_model_load(sys.argv[2].encode(), ctypes.byref(ctypes.c_void_p())):
    sys.exit(library.redpoll_last_error().decode())
"""
    library, path = ROOT / "build" / "lib" / "libredpoll.so", write(folder / "a", b"REDPOLL\n", most + 1)
    complaint = complaint_of("-c", program, library, path, program=sys.executable)
    assert f"larger than the limit of {most} bytes" in complaint


@row("Any model file: Names")
def names(folder):
    assert "UTF-8" in reading(folder, redpoll_file({"state": [{"name": b"caf\xe9"}]}, bytes(4)))


@row(".redpoll: Description")
def description(folder, most):
    def attempt(size):
        return reading(folder, b"REDPOLL\n" + bytes(4) + redpoll_header(size, 0))

    check_edge(attempt, most, f"the limit is {most}")


@row(".redpoll: Its text")
def shared_text(folder, times):
    def model(uses):
        return {"training": {}, "classes": [{"text": "a" * 100_000}] * uses}

    limit = times * len(REDPOLL.pack(model(times + 1)))
    assert unpacks_past(limit) in reading(folder, redpoll_file(model(times + 1)))
    assert "unpack" not in reading(folder, redpoll_file(model(times)))


def nested_lists(depth):
    return [nested_lists(depth - 1)] if depth > 1 else []


@row(".redpoll: Lists")
def argument_lists(folder, most):
    def attempt(depth):
        return reading(folder, program_of([[1]], ("aten.view.default", 1, X, nested_lists(depth))))

    check_edge(attempt, most, f"lists nest deeper than the limit of {most}")


@row(".redpoll: Copies")
def tied_names(folder, times, free):
    size = MIB // 4

    def attempt(count):
        aliases = [{"text": f"alias{number}"} for number in range(count)]
        state = {"name": "w", "shape": [size // 4], "aliases": aliases}
        return reading(folder, redpoll_file({"state": [state]}, bytes(size)))

    check_edge(attempt, times + free // size, f"larger than the limit of {times} times its tensors")


TOO_MANY_TABLES = "has an offset, size or nesting that is out of range"


@row(".redpoll, .pte, .ptd, .bpte: FlatBuffer tables")
def shared_tables(folder, bytes_for_each):
    def model(uses):
        # Each use adds an offset of 4 bytes and two tables, and the name makes room for some.
        state = {"aliases": [{}]}
        return {"training": {}, "name": "a" * 4000, "state": [state] * uses}

    most = next(
        n for n in range(1000, 1100) if 2 + 2 * (n + 1) > len(REDPOLL.pack(model(n + 1))) // bytes_for_each
    )
    check_edge(lambda uses: reading(folder, redpoll_file(model(uses))), most, TOO_MANY_TABLES)

    # Each of these has a thousand million tables, counted at each use.
    case = {"inputs": [{}] * 1000}
    bundle = {"method_test_suites": [{"test_cases": [case] * 1000}] * 1000}
    program = {"execution_plan": [{"chains": [{"instructions": [{}] * 1000}] * 1000}] * 1000}
    assert TOO_MANY_TABLES in reading(folder, BPTE.pack(bundle))
    assert TOO_MANY_TABLES in reading(folder, PTE.pack(program))
    assert TOO_MANY_TABLES in reading(folder, ptd_file({"named_data": [{"tensor_layout": {}}] * 1000}))


@row(".redpoll, .pte, .ptd, .bpte: Tables inside")
def nested_tables(folder, most):
    def attempt(depth):
        operation = {"arguments": [argument(nested_lists(depth - 3))]}  # inside a model and a program
        return reading(folder, redpoll_file({"training": {"operations": [operation]}}))

    check_edge(attempt, most, TOO_MANY_TABLES)


@row(".pte, .ptd, .bpte: FlatBuffer, which")
def flatbuffer_size(folder, most):
    complaint = loading(write(folder / "a.bpte", BPTE.pack({}), most), memory=most + GIB // 2)
    assert f"the bundle is larger than the limit of {most // GIB} GiB" in complaint


def tensor(size, **fields):
    return {"val": ("Tensor", {"scalar_type": "Float32", "sizes": [size], "dim_order": [0]} | fields)}


def method(**fields):
    return {"name": "forward", "values": [tensor(1)], "inputs": [0], "outputs": [0], "chains": [{}]} | fields


def pte_of(*methods, **fields):
    return PTE.pack({"execution_plan": list(methods)} | fields)


def bundle_of(suites):
    return BPTE.pack({"method_test_suites": suites, "program": np.frombuffer(pte_of(method()), np.uint8)})


@row(".bpte: Methods")
def bundled_methods(folder, most):
    def attempt(count):
        return reading(folder, bundle_of([{"method_name": f"m{number}"} for number in range(count)]))

    check_edge(attempt, most, f"cases for more than {most} methods")


@row(".bpte: The cases' values")
def bundled_values(folder, times):
    value = {"val": ("Tensor", {"sizes": [MIB], "dim_order": [0], "data": np.zeros(MIB, np.uint8)})}
    past, within = (bundle_of([{"test_cases": [{"inputs": [value] * uses}]}]) for uses in (times + 1, times))
    assert unpacks_past(times * len(past)) in reading(folder, past)
    assert "unpack" not in reading(folder, within)


@row(".pte: Arguments")
def pte_entries(folder, times):
    program = pte_of(method(outputs=[0] * 1000))
    assert unpacks_past(times * len(program)) in reading(folder, program)
    string = {"val": ("String", {"string_val": "a" * 10_000})}
    program = pte_of(method(values=[tensor(1), string], outputs=[1] * (2 * times)))
    assert unpacks_past(times * len(program)) in complaint_of("inspect", write(folder / "a.pte", program))


@row(".pte: A tensor's name")
def pte_tensor_name(folder, most):
    def attempt(length):
        named = tensor(1, extra_tensor_info={"fully_qualified_name": "a" * length})
        return reading(folder, pte_of(method(values=[named])))

    check_edge(attempt, most, f"a tensor's name is longer than {most} bytes")


@row(".pte: An operator's name")
def pte_operator_name(folder, most):
    def attempt(length):
        chain = {"instructions": [{"instr_args": ("KernelCall", {"args": [0, 0]})}]}
        return reading(folder, pte_of(method(operators=[{"name": "a" * length}], chains=[chain])))

    check_edge(attempt, most, f"is longer than {most}")


@row(".pte: Methods")
def pte_methods(folder, most):
    def attempt(count):
        program = pte_of(*(method(name=f"m{number}") for number in range(count)))
        return complaint_of("inspect", write(folder / "a.pte", program))

    check_edge(attempt, most, f"there are more than {most} methods")


@row(".pte, .ptd: State")
def shared_state(folder, times, free):
    uses = times + free // MIB + 2
    layout = {"sizes": [MIB], "dim_order": [0]}
    entries = [{"key": f"w{number}", "tensor_layout": layout} for number in range(uses)]
    weights = ptd_file({"segments": [{"size": MIB}], "named_data": entries}, bytes(MIB))
    assert unpacks_past(times * len(weights) + free) in reading(folder, weights)

    values = [tensor(1), *(tensor(MIB // 4 - less, data_buffer_idx=1) for less in range(uses))]
    stored = [{}, {"storage": np.zeros(MIB, np.uint8)}]
    program = pte_of(method(values=values, outputs=range(1, uses + 1)), constant_buffer=stored)
    assert unpacks_past(times * len(program) + free) in reading(folder, program)


def with_graph(folder, graph, padding=0):
    """A .pt2 and an .exir. Padding that is not compressed lets them unpack to more."""
    for name, member in ((PT2, PT2_GRAPH), (EXIR, EXIR_GRAPH)):
        pad = member.removesuffix(member.rpartition("/")[2]) + "padding"
        yield write_zip(folder / name, members_of(name) | {member: graph, pad: bytes(padding)}, stored=[pad])


def saved_pickle(folder, content, padding=0):
    members = {"a/data.pkl": content, "a/padding": bytes(padding)}
    return write_zip(folder / "a.pt", members, stored=["a/padding"])


@row(".pt2, .exir, .pt: Unpacked")
def zip_bomb(folder, times, free):
    bomb = bytes(2 * free)
    for path in (*with_graph(folder, bomb), saved_pickle(folder, bomb)):
        assert unpacks_past(times * path.stat().st_size + free) in loading(path)


@row(".pt2, .exir, .pt, .npz: Zip members")
def zip_members(folder, most):
    path = write(folder / "a.npz", zip_of_one_member_listed(most + 1))
    saying = f"{most + 1} members; the limit is {most}"
    assert saying in loading(path)
    assert saying in complaint_of("train", "builtin:xor", "--data", path)


@row(".pt2, .exir, .pt: Instructions")
def pickle_instructions(folder, most):
    def attempt(count):
        repeated = pickle.BINPUT + b"\0"
        content = pickle.PROTO + b"\2" + pickle.EMPTY_DICT + repeated * (count - 3) + pickle.STOP
        return loading(saved_pickle(folder, content, padding=MIB))

    check_edge(attempt, most, f"more instructions than the limit of {most}")


@row(".pt2, .exir: A JSON member")
def json_size(folder, most):
    path = next(with_graph(folder, bytes(most + 1), padding=most // 32))
    assert f"the JSON has {most + 1} bytes; the limit is {most}" in loading(path, memory=GIB)


@row(".pt2, .exir: Its values")
def json_values(folder, most):
    path = next(with_graph(folder, "[" + "0," * (most - 1) + "0]", padding=MIB))
    assert f"more values than the limit of {most}" in loading(path, memory=GIB)


@row(".pt2, .exir: Its nesting")
def json_depth(folder, most):
    for path in with_graph(folder, "[" * (most + 1) + "]" * (most + 1)):
        assert f"nests deeper than the limit of {most}" in loading(path)
    for path in with_graph(folder, "[" * most + "]" * most):
        assert "nests deeper" not in loading(path)


def delegated(graph):
    """The same program, as one call of a delegate."""
    empty = dict.fromkeys(("processed_bytes", "original_state_dict", "original_constants"), "")
    lowered = {"backend_id": "Any", "compile_specs": [], "original_module": graph} | empty
    call = {
        "target": "torch.ops.higher_order.executorch_call_delegate",
        "inputs": [{"name": "lowered", "arg": {"as_string": json.dumps(lowered)}}],
        "outputs": [],
        "metadata": {},
    }
    module = graph["graph_module"]
    return graph | {"graph_module": module | {"graph": module["graph"] | {"nodes": [call]}}}


@row(".exir: Delegates")
def delegates(folder, most):
    def attempt(depth):
        graph = json.loads(members_of(EXIR)[EXIR_GRAPH])
        for _ in range(depth):
            graph = delegated(graph)
        members = members_of(EXIR) | {EXIR_GRAPH: json.dumps(graph)}
        return loading(write_zip(folder / EXIR, members, stored=members))

    check_edge(attempt, most, f"delegates nest deeper than the limit of {most}")


@row(".exir: Containers")
def example_inputs(folder, most):
    def attempt(depth):
        # The pair of args and kwargs does not count, and the tuple of args does.
        saved = saved_pickle(folder, pickle.dumps(((nested_lists(depth - 1),), {}), 2)).read_bytes()
        path = write_zip(folder / EXIR, members_of(EXIR) | {"serialized_example_inputs.pt": saved})
        program = "import sys, redpoll.exir; redpoll.exir.load(sys.argv[1]).example_inputs"
        return complaint_of("-c", program, path, program=sys.executable, memory=2 * GIB)

    check_edge(attempt, most, f"nests deeper than the limit of {most}")


@row("safetensors: Header")
def safetensors_header(folder, most):
    check_edge(lambda size: reading(folder, struct.pack("<Q", size) + b"{}"), most, f"the limit is {most}")


@row("safetensors: Its nesting")
def safetensors_depth(folder, most):
    def attempt(depth):
        entry = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0], "more": nested_lists(depth - 2)}
        header = json.dumps({"w": entry}).encode()
        return reading(folder, struct.pack("<Q", len(header)) + header)

    check_edge(attempt, most, "the header has a bad 'more' for 'w'")
