"""Texts in any table, and in any form that Python has for them, train the same model."""

import csv
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import redpoll
from redpoll import device
from serving import Server, write_job
from text_models import byte_tokenizer, fortunes, tiny_llama, word_tokenizer, write_lines

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
AWKWARD = [
    '"Well," she said; "no."',
    "  spaces, at both ends  ",
    "null",
    "12345",
    'a""b | c',
    "one,\n\ttwo\n",
]
TEXTS = [*AWKWARD, *fortunes("law")[:14]]
LABELS = ["short" if len(text) < 99 else "long" for text in TEXTS]
JOB = {"federation.rounds": 1, "local.batch_size": 4, "data.max_length": 48, "simulation.devices": 2}


def hash_of(model, data, **keys):
    return redpoll.simulate(JOB | keys, model=model, data=data).model_sha256


def hash_of_file(model, path, **keys):
    return redpoll.simulate(JOB | keys | {"simulation.data": path}, model=model).model_sha256


def ids_of(texts):
    return byte_tokenizer()(texts).input_ids


def test_each_form_of_texts_trains_as_their_ids(language_model):
    expected = hash_of(language_model, ids_of(TEXTS))
    assert expected != hash_of(language_model, [text.strip() for text in TEXTS])
    data_set = datasets.Dataset.from_dict({"text": TEXTS})
    padded = [[*ids, *[1] * (2000 - len(ids))] for ids in ids_of(TEXTS)]
    masks = [[int(index < len(ids)) for index in range(2000)] for ids in ids_of(TEXTS)]
    for form in (
        TEXTS,
        tuple(TEXTS),
        (TEXTS, None),
        np.array(TEXTS, object),
        [{"text": text} for text in TEXTS],
        {"text": TEXTS},
        ({"text": TEXTS}, None),
        pd.DataFrame({"id": range(20), "message": TEXTS}),
        pd.Series(TEXTS, range(20, 0, -1)),
        pl.DataFrame({"text": TEXTS}),
        pl.Series(TEXTS),
        pa.chunked_array([TEXTS[:5], TEXTS[5:]]),
        data_set,
        data_set["text"],
        list(map(torch.tensor, ids_of(TEXTS))),
        pl.Series(ids_of(TEXTS)),
        datasets.Dataset.from_dict(dict(byte_tokenizer()(TEXTS))),
        {"input_ids": padded, "attention_mask": masks},
    ):
        assert hash_of(language_model, form) == expected, type(form)


def test_two_texts_are_no_pair(language_model):
    one = {"simulation.devices": 1}
    expected = hash_of(language_model, {"text": TEXTS[:2]}, **one)
    for form in (TEXTS[:2], tuple(TEXTS[:2]), ids_of(TEXTS[:2]), [{"text": text} for text in TEXTS[:2]]):
        assert hash_of(language_model, form, **one) == expected


def test_each_form_of_prompts_and_responses(language_model):
    expected = hash_of(language_model, {"prompt": TEXTS, "response": LABELS})
    assert expected != hash_of(language_model, TEXTS)
    assert (
        hash_of(language_model, (TEXTS, LABELS))
        == hash_of(language_model, list(zip(TEXTS, LABELS, strict=True)))
        == expected
    )
    frame = pd.DataFrame({"answer": LABELS, "question": TEXTS})
    assert hash_of(language_model, frame, **{"data.text": "question", "data.response": "answer"}) == expected


def test_labels_are_names_or_numbers(classifier):
    numbers = [int(label == "short") for label in LABELS]
    run = redpoll.simulate(JOB, model=classifier, data=(TEXTS, LABELS))
    assert run.model.classes == ("long", "short")
    for form in (
        (TEXTS, numbers),
        (pd.DataFrame({"message": TEXTS}), LABELS),
        list(zip(word_tokenizer()(TEXTS).input_ids, numbers, strict=True)),
        (pd.Series(TEXTS), torch.tensor(numbers)),
        {"text": TEXTS, "label": LABELS},
    ):
        assert hash_of(classifier, form) == run.model_sha256
    data_set = datasets.Dataset.from_dict({"text": TEXTS, "label": numbers})
    named = data_set.cast_column("label", datasets.ClassLabel(names=["wordy", "brief"]))
    other = redpoll.simulate(JOB, model=classifier, data=named, evaluation_data=(["Hi"], ["brief"]))
    assert (other.model.classes, other.model_sha256) == (("wordy", "brief"), run.model_sha256)


def test_users_share_one_list_of_classes(classifier):
    rows = [{"user": label, "text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
    expected = hash_of(classifier, rows, **{"data.device_column": "user"})
    own = {user: [row["text"] for row in rows if row["user"] == user] for user in ("short", "long")}
    users = {user: (texts, [user] * len(texts)) for user, texts in own.items()}
    run = redpoll.simulate(JOB, model=classifier, data=users, evaluation_data=users)
    assert (run.model.classes, run.model_sha256) == (("long", "short"), expected)
    assert redpoll.simulate(JOB, model=classifier, data=users | {"nobody": []}).devices == 3


def test_a_private_job_takes_no_classes_from_its_own_texts(classifier):
    job = JOB | {"privacy": {"clip_norm": 1, "delta": 1e-5, "noise_multiplier": 1}}
    with pytest.raises(ValueError, match="takes no names from its training data"):
        own = pd.DataFrame({"id": range(20), "label": LABELS, "text": TEXTS})
        redpoll.simulate(job, model=classifier, data=(TEXTS, LABELS), evaluation_data=own)
    public = (fortunes("food")[:20], LABELS)
    run = redpoll.simulate(job, model=classifier, data=(TEXTS, LABELS), evaluation_data=public)
    assert run.model.classes == ("long", "short")


def test_bad_texts_name_their_user_and_row(language_model, classifier):
    for model, data, saying in [
        (language_model, ["fine", "not \ud800 fine"], "data: row 2: .*lone surrogate"),
        (language_model, {"ann": TEXTS, "bob": ["fine", "\udc00"]}, r"data\['bob'\], row 2.*lone surrogate"),
        (language_model, {"ann": TEXTS, "bob": [[1, 2], [3, 4, 400]]}, r"data\['bob'\], row 2.*out of range"),
        (language_model, {"ann": TEXTS, "bob": (TEXTS, LABELS)}, r"data\['bob'\] should have the same form"),
        (classifier, (TEXTS, LABELS[1:]), "20 texts, but 19 labels"),
        (classifier, TEXTS, "needs a label for each text"),
        (classifier, {"ann": TEXTS}, "label"),
        (
            classifier,
            {"ann": (TEXTS, [0] * 20), "bob": (["a", "b"], [1, 2])},
            r"data\['bob'\], row 2.*label 2",
        ),
    ]:
        with pytest.raises(ValueError, match=saying):
            hash_of(model, data)


def test_a_model_without_a_tokenizer_takes_lists_of_ids(language_model):
    ids = torch.ones(2, 8, dtype=torch.int64)
    bare = redpoll.export(tiny_llama(), (), {"input_ids": ids, "labels": ids}, sequence_axis=1)
    short = [ids[:40] for ids in ids_of(TEXTS)]
    job = {key: value for key, value in JOB.items() if key != "data.max_length"}
    runs = [
        redpoll.simulate(job, model=model, data=data, evaluation_data=data).loss
        for model, data in [(language_model, short), (bare, short), (bare, pa.table({"input_ids": short}))]
    ]
    assert runs[1] == runs[2] == pytest.approx(runs[0], rel=1e-4)
    with pytest.raises(ValueError, match="export it with tokenizer="):
        redpoll.simulate(job, model=bare, data=TEXTS)


LINES = [" ".join(text.split()) for text in TEXTS] + ['"An open quote, and no end', 'The end"']


def write_plain(path, rows, delimiter):
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows))


@pytest.mark.parametrize("delimiter", ",\t;|")
@pytest.mark.parametrize("header", [("text", "label"), ("Sentence", "Class"), None])
def test_a_table_of_texts_is_cut_at_its_own_delimiter(classifier, delimiter, header, tmp_path):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [header] * bool(header) + [*zip(TEXTS, LABELS, strict=True)]
        )
    assert hash_of_file(classifier, tmp_path / "a.csv") == hash_of(classifier, (TEXTS, LABELS))


def test_a_files_texts_are_as_they_were_written(language_model, tmp_path):
    frame, expected = pd.DataFrame({"text": TEXTS}), hash_of(language_model, TEXTS)
    frame.to_csv(tmp_path / "one.csv", index=False)
    frame.to_csv(tmp_path / "indexed.csv.gz", encoding="utf-8-sig")
    frame.to_csv(tmp_path / "tabs.tsv", sep="\t")
    frame.set_axis(["message"], axis=1).to_csv(tmp_path / "other.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    write_lines(tmp_path / "ids.jsonl", [{"input_ids": ids} for ids in ids_of(TEXTS)])
    write_lines(tmp_path / "a.jsonl", frame.to_dict("records"))
    for path in tmp_path.iterdir():
        assert hash_of_file(language_model, path) == expected, path.name


def test_only_the_texts_keep_their_spaces(classifier, tmp_path):
    (tmp_path / "a.csv").write_text("user,text,label\nann,one,yes\n  \nann ,two, no\n bob,three,no \n")
    keys = {"simulation.data": tmp_path / "a.csv", "data.device_column": "user"}
    run = redpoll.simulate(JOB | keys, model=classifier)
    assert (run.devices, run.model.classes) == (2, ("no", "yes"))


def test_one_bad_byte_does_not_garble_a_file(language_model, tmp_path):
    texts = ["déjà vu", "naïve", "plain", "café"]
    content = "\n".join(["text", *texts])
    for name in ("a.csv", "a.txt"):
        (tmp_path / name).write_bytes(content.encode()[:-1])
        with pytest.raises(ValueError, match="line 5 is not valid UTF-8"):
            hash_of_file(language_model, tmp_path / name)
    (tmp_path / "a.csv").write_bytes(content.encode("cp1252"))
    assert hash_of_file(language_model, tmp_path / "a.csv") == hash_of(language_model, texts)
    stored = pa.array([b"fine", b"caf\xe9"]).view(pa.string())
    parquet.write_table(pa.table({"text": stored}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="row 2, column 'text'.*lone surrogate"):
        hash_of_file(language_model, tmp_path / "a.parquet")


def test_quotes_in_prose_need_no_quoting(language_model, tmp_path):
    write_plain(
        tmp_path / "a.tsv", [("id", "text"), *((str(row), text) for row, text in enumerate(LINES))], "\t"
    )
    assert hash_of_file(language_model, tmp_path / "a.tsv") == hash_of(language_model, LINES)
    typed = ["Hello, world", '"Stop," he said; then', "Yes, sir", "No, sir"]
    write_plain(tmp_path / "a.csv", [["text"], *zip(typed)], "")
    assert hash_of_file(language_model, tmp_path / "a.csv") == hash_of(language_model, typed)
    (tmp_path / "a.csv").write_text('text,id\n"one\ntwo",1\nthree, four,2\n')
    with pytest.raises(ValueError, match="line 4 has 3 cells"):
        hash_of_file(language_model, tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text('text\nfine\n"cut\nshort')
    with pytest.raises(ValueError, match="line 3, column 1: a quote is opened and never closed"):
        hash_of_file(language_model, tmp_path / "a.csv")


@pytest.mark.parametrize("task", ["next token", "label"])
def test_devices_with_texts_train_as_their_simulation(language_model, classifier, task, tmp_path):
    (language_model if task == "next token" else classifier).save(tmp_path / "model.redpoll")
    own = {"ann": TEXTS[:7], "bob": pd.Series(TEXTS[7:14]), "cy": {"text": TEXTS[14:]}}
    keys = "[federation]\nrounds = 2\nconcurrency = 3\n[local]\nbatch_size = 4\n[data]\nmax_length = 48\n"
    if task == "label":
        own = {"ann": (own["ann"], LABELS[:7]), "bob": (own["bob"], LABELS[7:14])} | {
            "cy": own["cy"] | {"label": LABELS[14:]}
        }
        keys += 'classes = ["short", "long"]'
    job = write_job(tmp_path, f'model = "model.redpoll"\n[devices]\naccess = "open"\n{keys}')
    store = device.ExampleStore(tmp_path / "examples")
    store.extend(TEXTS[:7], LABELS[:7] if task == "label" else None)
    given = own | {"ann": store}
    with store, Server(tmp_path, job) as server, ThreadPoolExecutor() as threads:
        runs = [threads.submit(device.run, server.url, "job", given[user], device_id=user) for user in own]
        assert [run.result().accepted for run in runs] == [2, 2, 2]
        served = server.job("status", "job", "--wait")["model_sha256"]
    own["cy"] = TEXTS[14:] if task == "next token" else (TEXTS[14:], LABELS[14:])
    assert served == redpoll.simulate(job, data=own).model_sha256
    assert served == redpoll.simulate(job, data=own, resolver_registry={}).model_sha256


@pytest.mark.parametrize("task", ["next token", "label"])
def test_a_large_store_of_texts_is_encoded_in_parts_as_it_is_whole(
    language_model, classifier, task, tmp_path
):
    model = language_model if task == "next token" else classifier
    rows = [{"text": text, "label": row % 2} for row, text in enumerate(sorted(TEXTS, key=len))]
    with device.ExampleStore(tmp_path / "small") as small, device.ExampleStore(tmp_path / "large") as large:
        small.extend(rows)
        large.extend([row | {"note": "n" * 400_000} for row in rows])
        assert large.usage().bytes > 6_000_000
        whole, parts = small._encode(model), large._encode(model)
    assert whole.size() == parts.size() >= len(rows)
    for chosen in ([0], [whole.size() - 1, 3], list(range(whole.size()))):
        np.testing.assert_equal(parts.rows(chosen), whole.rows(chosen))
