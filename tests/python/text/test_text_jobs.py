"""Texts in files and folders, bad texts, and jobs of texts on real devices."""

import gzip

import pytest

import redpoll
from command import Command, settings
from devices import running
from serving import Server, wait_for, write_job
from text_models import fortunes, word_tokenizer, write_lines

USERS = ("ann", "bob")
TEXTS = {
    user: [" ".join(text.split()) for text in fortunes(topic)[:23]]
    for user, topic in zip(USERS, ("law", "food"), strict=True)
}
ROWS = [{"user": user, "message": text} for user in USERS for text in TEXTS[user]]
SHORT = {"federation.rounds": 2, "local.batch_size": 4, "data.max_length": 48}


@pytest.fixture
def cli(redpoll_command, tmp_path, language_model, classifier):
    language_model.save(tmp_path / "words.redpoll")
    classifier.save(tmp_path / "topics.redpoll")
    return Command(redpoll_command, tmp_path)


def hash_of(model, path, **keys):
    return redpoll.simulate(SHORT | {"simulation.data": str(path)} | keys, model=model).model_sha256


def write_folders(root, files, encoding="utf-8", end="\n"):
    for path, texts in files.items():
        (root / path).mkdir(parents=True)
        for index, text in enumerate(texts):
            (root / path / f"{index:02}.txt").write_bytes((text + end).encode(encoding))
    return root


def test_a_folder_for_each_user_is_a_column_of_users(language_model, tmp_path):
    table = hash_of(
        language_model, write_lines(tmp_path / "all.jsonl", ROWS), **{"data.device_column": "user"}
    )
    assert hash_of(language_model, write_folders(tmp_path / "plain", TEXTS)) == table
    assert hash_of(language_model, write_folders(tmp_path / "windows", TEXTS, "utf-16", "\r\n")) == table
    assert redpoll.simulate(SHORT, model=language_model, data=TEXTS).model_sha256 == table


def test_a_partition_numbers_texts_and_lines_and_not_their_windows(language_model, tmp_path):
    keys = SHORT | {"data.max_length": 8}
    lines = [*TEXTS["ann"][:5], "", *TEXTS["ann"][5:], "", *TEXTS["bob"]]
    partition = {"ann": range(25), "bob": range(25, 48)}
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    expected = redpoll.simulate(keys, model=language_model, data=TEXTS).model_sha256
    for source, data in ((tmp_path / "lines.txt", None), (None, lines)):
        job = keys | {"simulation.data": source}
        assert (
            redpoll.simulate(job, model=language_model, data=data, partition=partition).model_sha256
            == expected
        )
    job = keys | {"simulation.data": write_folders(tmp_path / "files", TEXTS)}
    with pytest.raises(ValueError, match="have no row numbers"):
        redpoll.simulate(job, model=language_model, partition=[[0]])


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_a_folder_for_each_class_is_a_column_of_labels(classifier, tmp_path):
    keys = {"simulation.devices": 3}
    table = hash_of(classifier, write_lines(tmp_path / "all.jsonl", ROWS), **keys, **{"data.label": "user"})
    write_folders(tmp_path / "set" / "train", TEXTS)
    write_folders(tmp_path / "set" / "test", {user: ["other"] for user in USERS})
    (tmp_path / "set" / "train" / "README.txt").write_text("No example.")
    with pytest.warns(RuntimeWarning, match="not read as examples: .*README.txt"):
        assert hash_of(classifier, tmp_path / "set", **keys) == table
    (tmp_path / "table.txt").write_text(
        "".join(["label\ttext\n", *("{user}\t{message}\n".format(**row) for row in ROWS)])
    )
    assert hash_of(classifier, tmp_path / "table.txt", **keys) == table


def test_a_text_file_has_an_example_in_each_line(language_model, tmp_path):
    keys = {"simulation.devices": 2}
    table = hash_of(
        language_model, write_lines(tmp_path / "all.jsonl", [{"text": t} for t in TEXTS["ann"]]), **keys
    )
    (tmp_path / "lines.txt.gz").write_bytes(gzip.compress("\r\n\r\n".join(TEXTS["ann"]).encode("utf-8-sig")))
    assert hash_of(language_model, tmp_path / "lines.txt.gz", **keys) == table


def test_empty_texts_are_left_out_and_counted(language_model, tmp_path):
    keys = {"data.device_column": "user"}
    clean = hash_of(language_model, write_lines(tmp_path / "clean.jsonl", ROWS), **keys)
    gaps = [{"user": "ann", "message": text} for text in ("", None, "a")]
    with pytest.warns(RuntimeWarning, match="3 of 49 texts were left out, as they have no token to predict"):
        assert hash_of(language_model, write_lines(tmp_path / "gaps.jsonl", gaps + ROWS), **keys) == clean


def test_bad_texts_are_refused_with_their_place(language_model, classifier, tmp_path):
    def refused(model, path, saying, **keys):
        with pytest.raises(ValueError, match=saying):
            hash_of(model, path, **keys)

    def lines(*rows):
        return write_lines(tmp_path / "bad.jsonl", rows)

    refused(
        language_model, lines({"text": "fine"}, {"text": 1.5}), "line 2, column 'text': it should be a text"
    )
    refused(language_model, lines({"text": [3, 400]}), "line 1, column 'text': id 2 is out of range")
    refused(language_model, lines({"a": "one", "b": "two"}), "no column is named 'text'.*data.text can name")
    refused(language_model, lines({"text": "one"}), "data.text is 'body', but", **{"data.text": "body"})
    refused(language_model, lines({"text": ""}), "all 1 of 1 texts were left out")
    refused(classifier, lines({"text": "one"}), "no column is named 'label'")
    refused(classifier, lines({"text": "one", "label": 0}), "takes from . to 64", **{"data.max_length": 65})
    refused(
        classifier, lines({"text": "one", "label": 0}), "needs a language model", **{"data.response": "a"}
    )
    (tmp_path / "long.txt").write_text("a short line\n" + "a" * (2**24 + 1))
    refused(language_model, tmp_path / "long.txt", "line 2: the text has 16777217 bytes, and the limit")
    (tmp_path / "bad.jsonl").unlink()
    refused(language_model, tmp_path, "long.txt: a text has at most 16777216 bytes")
    for call in (language_model.predict, language_model.tokenize):
        with pytest.raises(ValueError, match="lone surrogate"):
            call(["fine", "not \ud800 fine"])


def test_the_command_predicts_and_shows_what_was_cut(cli, language_model, tmp_path):
    (tmp_path / "starts.txt").write_text("The law is\nOne more\n")
    answer = cli.json("predict", "words.redpoll", "--data", "starts.txt", "--top-k", 2)
    expected = language_model.predict(["The law is", "One more"], top_k=2)
    assert (answer["values"], answer["tokens"]) == (expected.values.tolist(), expected.tokens.tolist())
    write_lines(tmp_path / "all.jsonl", ROWS)
    write_job(tmp_path, 'model = "topics.redpoll"\n[simulation]\ndata = "all.jsonl"\ndevices = 2')
    cut = sum(len(ids) > 64 for ids in word_tokenizer()([row["message"] for row in ROWS]).input_ids)
    done = cli.run("check", "job.toml", *settings(data={"label": "user"}))
    assert f"{cut} of 46 texts were cut to 64 tokens" in done.stdout + done.stderr


JOB = """
name = "job"
model = "{model}"
[data]
{data}
max_length = 48
[local]
batch_size = 4
epochs = 2
[federation]
rounds = 2
[evaluation]
data = "all.jsonl"
[simulation]
data = "all.jsonl"
"""


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("words.redpoll", 'device_column = "user"\ntext = "message"'),
        ("topics.redpoll", 'device_column = "user"\ntext = "message"\nlabel = "size"'),
    ],
)
def test_a_served_job_equals_its_simulation(model, data, cli, tmp_path):
    rows = [row | {"size": "long" if len(row["message"]) > 99 else "short"} for row in ROWS]
    write_lines(tmp_path / "all.jsonl", rows)
    job = write_job(
        tmp_path, JOB.format(model=model, data=data).replace("rounds = 2", "rounds = 2\nconcurrency = 2")
    )
    simulated = cli.json("simulate", job, "--out", "run")
    with Server(tmp_path, job) as server, running(tmp_path) as start:
        (tmp_path / "token").write_text(server.token())
        devices = []
        for user in USERS:
            own = write_lines(tmp_path / f"{user}.jsonl", [row for row in rows if row["user"] == user])
            options = ("--data", own, "--token-file", tmp_path / "token", "--max-wait", 0.05)
            devices.append(start(server.url, user, *options))
        for device in devices:
            device.wait()
        wait_for(lambda: server.status()["scored_version"] == 2)
        status = server.status()
    assert status["model_sha256"] == simulated["model_sha256"]
    assert status["loss"] == simulated["loss"]
