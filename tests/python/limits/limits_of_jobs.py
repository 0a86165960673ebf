"""The cases of docs/limits.md for data, job files and the simulator."""

import gzip
import json

import numpy as np
import pytest
import torch

import redpoll
from command import write_points
from crafted import png_header, write, write_classifier
from limits import MIB, check_edge, complaint_of, row
from text_models import byte_tokenizer, tiny_llama

XOR = 'model = "builtin:xor"\n'
PRIVACY = "privacy = {clip_norm = 1, delta = 1e-6, noise_multiplier = 1%s}\n"


def inspecting(path, content, *flags, size=None, **options):
    return complaint_of("inspect", write(path, content, size), *flags, **options)


def checking(folder, job, name="job.toml"):
    write_points(folder / "points.csv", 20)
    return complaint_of("check", write(folder / name, job))


def training_on(path, **options):
    return complaint_of("train", "builtin:xor", "--data", path, **options)


@row("Data: What is read")
def data_file(folder, most):
    table = write(folder / "a.csv", "a,b,label\n" + "1,2,0\n" * 1000, most + 1)
    assert f"larger than the limit of {most} bytes" in training_on(table)


@row("Data: What is read")
def gzip_bomb(folder, most):
    rows = gzip.compress(b"1,2,0\n" * MIB)
    bomb = write(folder / "a.csv.gz", rows * (most // (6 * MIB) + 1))
    assert f"larger than the limit of {most} bytes" in training_on(bomb, memory=2 * most)


@row("Data: What is read")
def categories_that_widen_a_table(folder, most):
    columns, categories = 100, 1000
    rows = most // (4 * columns * categories) + 1
    table = "".join(f"w{number % categories}," * columns + "0\n" for number in range(rows))
    header = "".join(f"c{number}," for number in range(columns)) + "label\n"
    assert f"more than the limit of {most} bytes" in inspecting(folder / "a.csv", header + table)


@row("Data: One text")
def one_text(folder, most):
    redpoll.export(tiny_llama(), tokenizer=byte_tokenizer(), check=False).save(folder / "model.redpoll")

    def predicting(size):
        return complaint_of(
            "predict", folder / "model.redpoll", "--data", write(folder / "a.txt", "a" * size)
        )

    assert "limit" not in predicting(most)
    for size in (most + 1, 100_000_000):
        assert f"line 1: the text has {size} bytes, and the limit is {most}" in predicting(size)


@row("Data: Classes")
def classes(folder, most):
    table = "a,label\n" + "".join(f"0,c{number}\n" for number in range(most + 1))
    assert f"the limit is {most} classes" in inspecting(folder / "a.csv", table)


@row("Data: Columns")
def columns(folder, most):
    assert f"the limit is {most} columns" in inspecting(folder / "a.csv", "0," * most + "0\n")


@row("Data: A line of JSON Lines")
def json_line(folder, most):
    def attempt(size):
        line = '{"a": 1, "label": 0}'
        return inspecting(folder / "a.jsonl", f"{line}\n{line:{size}}\n")

    check_edge(attempt, most, f"line 2 is longer than the limit of {most} bytes")
    endless = gzip.compress(b'{"text": "') + gzip.compress(b"a" * MIB) * 4096
    assert "line 1 is longer" in inspecting(folder / "a.jsonl.gz", endless)


@row("Data: Rows ")
def json_cells(folder, most):
    lines = "".join(f'{{"key {number}": 1}}\n' for number in range(10_000))
    assert f"more than the limit of {most} cells" in inspecting(folder / "a.jsonl", lines)


@row("Data: Categories")
def categories(folder, most):
    def attempt(count):
        return inspecting(
            folder / "a.csv", "a,label\n" + "".join(f"w{number},0\n" for number in range(count))
        )

    check_edge(attempt, most, f"more than the limit of {most} categories")


@row("Data: Nesting of its folders")
def folder_depth(folder, most):
    (folder / "loop").symlink_to(folder)
    assert f"nested at most {most} deep" in complaint_of("inspect", folder)


@row("Data: An image's file")
def image_file(folder, most):
    write(folder / "cat" / "a.png", png_header(1, 1), most + 1)
    assert f"larger than the limit of {most} bytes" in complaint_of("inspect", folder)


@row("Data: An image's pixels")
def image_pixels(folder, most):
    write(folder / "cat" / "a.png", png_header(10_000, most // 10_000 + 1))
    assert f"pixels; the limit is {most} in all" in complaint_of("inspect", folder)


@row("Data: Classes × devices")  # noqa: RUF001
def dirichlet_split(folder, most):
    classes, devices = 1000, most // 1000 + 1
    write(folder / "a.csv", "a,label\n" + "".join(f"0,{number % classes}\n" for number in range(devices)))
    write_classifier(folder / "m.redpoll", classes)
    simulation = f'simulation = {{data = "a.csv", split = "dirichlet", devices = {devices}}}'
    assert f"the limit of their product is {most}" in checking(
        folder, f'model = "m.redpoll"\nloss = "cross_entropy"\n{simulation}'
    )


def partitioning(folder, content):
    write(folder / "rows.json", content)
    return checking(folder, XOR + 'simulation = {data = "points.csv", partition = "rows.json"}')


@row("Data: A partition's file")
def partition_file(folder, most):
    assert f"larger than the limit of {most} bytes" in partitioning(folder, gzip.compress(bytes(most + 1), 1))
    np.savez_compressed(folder / "rows.npz", ann=np.zeros(most // 8 + 1, np.int8))
    assert f"more than the limit of {most} bytes" in partitioning(folder, (folder / "rows.npz").read_bytes())


@row("Data: Devices in a partition's file")
def partition_devices(folder, most):
    saying = f"more than the limit of {most} devices"
    check_edge(lambda count: partitioning(folder, f"[{'[],' * (count - 1)}[-1]]"), most, saying)


@row("A job: Its file")
def job_file(folder, most):
    check_edge(lambda size: checking(folder, XOR.ljust(size)), most, f"larger than the limit of {most} bytes")


@row("A job: Its nesting")
def job_nesting(folder, most):
    saying = f"nesting is limited to {most} levels"
    check_edge(lambda depth: checking(folder, f"a = {'[' * depth}{']' * depth}"), most, saying)
    check_edge(lambda depth: checking(folder, f'{{"a": {"[" * depth}{"]" * depth}}}', "a.json"), most, saying)


@row("A job: Dots")
def job_dots(folder, most):
    check_edge(lambda count: checking(folder, f"{XOR}#{'.' * count}"), most, f"more than {most} dots")


@row("A job: Updates")
def updates_in_a_round(folder, most, most_if_sampled):
    def attempt(count, more=""):
        return checking(
            folder, f"{XOR}{more}federation = {{concurrency = {count}, updates_per_round = {count}}}"
        )

    check_edge(attempt, most, f"at most {most}")
    sampled = PRIVACY % ', sampling = "poisson"'
    sampled += 'simulation = {data = "points.csv", devices = 100_000, examples_per_device = 10}\n'
    check_edge(lambda count: attempt(count, sampled), most_if_sampled, f"at most {most_if_sampled:,}")


@row("A job: Rounds")
def private_rounds(folder, most):
    job = f"{XOR}{PRIVACY % ''}federation.rounds = {most + 1}"
    assert f"at most {most:,} with [privacy]" in checking(folder, job)


@row("A job: Components")
def components(folder, most):
    def attempt(count):
        listed = [{"type": "Any", "name": f"c{number}"} for number in range(count)]
        return checking(
            folder, json.dumps({"model": "builtin:xor", "devices": {"components": listed}}), "a.json"
        )

    check_edge(attempt, most, f"limited to {most} components")


@row("A job: Sums in a statistics job")
def sums_of_statistics(folder, most):
    def attempt(count):
        # The count, 19 numbers of 1,000 sums each, and a label.
        statistics = {"shape": [19], "bounds": {"input": [0, 1]}, "bins": 995}
        job = {"statistics": statistics, "data": {"classes": list(range(count - 19_003))}}
        return checking(folder, json.dumps(job), "a.json")

    check_edge(attempt, most, f"the limit of {most} sums")


@row("A job: The file of data.statistics")
def file_of_statistics(folder, most):
    def attempt(size):
        write(folder / "a.json", "{}".ljust(size))
        return checking(folder, f'{XOR}data.statistics = "a.json"')

    check_edge(attempt, most, f"limit of {most} bytes")


@row("A job: data.transforms")
def transforms(folder, most):
    def attempt(count):
        return checking(folder, f"{XOR}data.transforms = {['flip'] * count}")

    check_edge(attempt, most, f"the limit is {most} transforms")


@row("A job: A length")
def transform_length(folder, most):
    def attempt(length):
        return checking(folder, f'{XOR}data.transforms = [{{type = "crop", padding = {length}}}]')

    check_edge(attempt, most, f"to {most}")


@row("A job: A file of tokens")
def secret_files(folder, most):
    write(folder / "secret", "", most + 1)
    for key in ("token_file", "jwt_key"):
        assert f"larger than the limit of {most} bytes" in checking(folder, f'{XOR}devices.{key} = "secret"')


@row("A job: A JWKS")
def key_set(folder, most_bytes, most_keys):
    def attempt(content):
        write(folder / "keys.json", content)
        return checking(folder, f'{XOR}devices.jwks = "keys.json"')

    check_edge(lambda size: attempt(" " * size), most_bytes, f"limit of {most_bytes} bytes")
    check_edge(lambda count: attempt(f'{{"keys": {[0] * count}}}'), most_keys, f"limit of {most_keys} keys")


@row("The simulator: Days")
def trace_days(folder, most):
    def attempt(seconds):
        write(folder / "trace.csv", f"device,from,until\nann,0,{seconds}\n")
        return checking(folder, XOR + 'simulation = {data = "points.csv", trace = "trace.csv"}')

    check_edge(attempt, most * 86_400, "seconds since the start")


@row("The simulator: Custom metrics")
def custom_metrics(folder, most, longest):
    def simulating(*names):
        data, job = (np.zeros((2, 2)), np.arange(2)), {"model": "builtin:xor", "federation.rounds": 1}
        try:
            redpoll.simulate(
                job, data={0: data}, evaluation_data=data, metrics=dict.fromkeys(names, lambda *_: 0)
            )
        except ValueError as error:
            return str(error)
        return ""

    check_edge(lambda count: simulating(*map(str, range(count))), most, f"the limit is {most}")
    check_edge(lambda length: simulating("a" * length), longest, f"1 to {longest} bytes")


@row("The simulator: The outputs and targets")
def arrays_for_metrics(folder, most):
    classes = 2**14 - 2  # with its label, an example takes 64 KiB
    model = redpoll.export(torch.nn.Linear(1, classes), (torch.zeros(2, 1),), loss="cross_entropy")
    count = most // 2**16 + 1
    x, y = np.zeros((count, 1), np.float32), np.zeros(count, int)
    with pytest.raises(ValueError, match=f"take {most + 2**16} bytes or more, but the limit is {most}"):
        redpoll.simulate(
            {}, model=model, data={0: (x[:2], y[:2])}, evaluation_data=(x, y), metrics={"a": max}
        )


@row("The simulator: Runs")
def runs_in_a_report(folder, most):
    check_edge(lambda count: complaint_of("report", *[folder] * count), most, f"from 1 to {most} run folders")


@row("The simulator: A file that")
def report_files(folder, most, most_json):
    write_points(folder / "points.csv", 20)
    job = write(folder / "job.toml", XOR + 'simulation.data = "points.csv"\nfederation.rounds = 1')
    assert not complaint_of("simulate", job, "--out", folder / "run", "--threads", 1)
    for content, limit in (("{", most), ("{".ljust(most_json + 1, "a"), most_json)):
        write(folder / "run" / "metrics.jsonl", content, limit + 1)
        assert f"than the limit of {limit} bytes" in complaint_of(
            "report", folder / "run", "--out", folder / "a.html"
        )


@row("The simulator: A sweep's runs")
def runs_of_a_sweep(folder, most):
    sweep = ("sweep", write(folder / "job.toml", XOR), "--out", folder / "sweep", "--seeds", most)
    assert "simulation.data is missing" in complaint_of(*sweep)
    for more in (["--baselines"], ["--vary", "local.epochs=1,2"]):
        assert f"at most {most} runs" in complaint_of(*sweep, *more)


@row("The simulator: Rounds of an audit")
def size_of_an_audit(folder, rounds, canaries):
    job = write(folder / "job.toml", XOR + "privacy = {clip_norm = 1, epsilon = 1, delta = 1e-6}")
    most = ("audit", job, "--set", f"federation.rounds={rounds}", "--canaries", canaries)
    assert "simulation.data is missing" in complaint_of(*most)
    assert f"at most {rounds} rounds" in complaint_of(
        "audit", job, "--set", f"federation.rounds={rounds + 1}"
    )
    assert f"to {canaries}" in complaint_of("audit", job, "--canaries", canaries + 1)


@row("The simulator: Examples in a round of the central")
def central_round(folder, most):
    write_points(folder / "points.csv", 1000)
    keys = 'simulation = {data = "points.csv", devices = 1, baseline = "central"}\n'
    job = write(folder / "job.toml", f"{XOR}{keys}local.epochs = {most // 1000 + 1}")
    assert f"at most {most} examples" in complaint_of("simulate", job, "--out", folder / "run")
