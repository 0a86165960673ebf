"""Dates as Python spells them, and tables as numpy and pandas write them, are read as what they hold."""

import gzip
import random
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import redpoll

JOB = {"federation.rounds": 1, "simulation.devices": 2, "federation.concurrency": 2}
ROWS = 200
LABELS = np.arange(ROWS) % 2


def hash_of_file(model, path):
    return redpoll.simulate(JOB | {"simulation.data": path}, model=model).model_sha256


def hash_in_memory(model, x):
    return redpoll.simulate(JOB, model=model, data=(x, LABELS)).model_sha256


class OfSeconds(nn.Module):
    """Takes a time as an integer. Any error in it, down to a second, changes the trained weights."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, seconds):
        return self.linear(torch.cat([seconds % 251, seconds % 241], 1).float() / 250)


@pytest.fixture(scope="module")
def of_seconds():
    torch.manual_seed(0)
    return redpoll.export(OfSeconds(), (torch.ones(2, 1, dtype=torch.int64),), loss="cross_entropy")


FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S%z",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%d-%m-%y",
    "%-m/%-d/%Y %-I:%M:%S %p",
    "%m/%d/%y %H:%M",
    "%-d %b %Y",
    "%d-%b-%y",
    "%A, %B %-d, %Y %I:%M %p",
    "%Y-%m",
    "%Y%m%dT%H%M%SZ",
    "%a %b %d %H:%M:%S %Y",
    "%d/%b/%Y:%H:%M:%S %z",
]


def random_moments(seed):
    draw = random.Random(seed)
    start = datetime(1900, 1, 1, tzinfo=UTC)
    for _ in range(ROWS):
        zone = timezone(timedelta(minutes=15 * draw.randint(-48, 56)))
        yield (start + timedelta(seconds=draw.randrange(200 * 365 * 86400))).astimezone(zone)


def assert_read_as(model, path, cells, moments):
    path.write_text("when;label\n" + "".join(f"{a};{b}\n" for a, b in zip(cells, LABELS, strict=True)))
    seconds = [[int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())] for moment in moments]
    assert hash_of_file(model, path) == hash_in_memory(model, np.array(seconds))


@pytest.mark.parametrize("spelling", FORMATS)
def test_dates_are_read_as_datetime_reads_them(of_seconds, tmp_path, spelling):
    cells = [moment.strftime(spelling) for moment in random_moments(spelling)]
    parsed = [datetime.strptime(cell, spelling.replace("%-", "%")) for cell in cells]
    assert_read_as(of_seconds, tmp_path / "t.csv", cells, parsed)


def test_one_column_may_mix_the_standard_stamps(of_seconds, tmp_path):
    moments = list(random_moments(0))
    writers = [datetime.isoformat, str, format_datetime]
    cells = [writers[row % 3](moment) for row, moment in enumerate(moments)]
    assert_read_as(of_seconds, tmp_path / "t.csv", cells, moments)


X = np.random.default_rng(0).normal(size=(ROWS, 3)).round(3)
TABLE = np.column_stack([X, LABELS])


def frame(**options):
    return pd.DataFrame(TABLE, **options)


WRITERS = {
    "savetxt": lambda path: np.savetxt(path, TABLE),
    "savetxt with a header": lambda path: np.savetxt(path, TABLE, header="a b c label"),
    "savetxt with commas": lambda path: np.savetxt(path, TABLE, delimiter=",", header="a,b,c,label"),
    "lined up": lambda path: np.savetxt(path, TABLE, fmt="%9.3f"),
    "double colons": lambda path: np.savetxt(path, TABLE, delimiter="::"),
    "pandas": lambda path: frame().to_csv(path),
    "pandas without its index": lambda path: frame().to_csv(path, index=False),
    "row names, as in R": lambda path: frame(columns=list("abcd")).to_csv(path, sep=" ", index_label=False),
    "printed": lambda path: path.write_text(frame(columns=list("abcd")).to_string()),
    "gzipped UTF-16": lambda path: path.write_bytes(
        gzip.compress(frame(columns=["°C", "€", "😀", "label"]).to_csv().encode("utf-16"))
    ),
}


@pytest.fixture(scope="module")
def of_numbers():
    torch.manual_seed(0)
    return redpoll.export(nn.Linear(3, 2), (torch.zeros(2, 3),), loss="cross_entropy", check=False)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_is_read_as_its_tool_wrote_it(of_numbers, tmp_path, writer):
    WRITERS[writer](tmp_path / "t.txt")
    assert hash_of_file(of_numbers, tmp_path / "t.txt") == hash_in_memory(of_numbers, X.astype(np.float32))
