"""Tables with gaps, dates, ids and several inputs or labels give the examples that their authors meant."""

import csv
import datetime as dt
import unicodedata

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from command import Command, settings
from devices import running
from serving import Server, write_job

JOB = {"federation.rounds": 2, "local.learning_rate": 0.01, "simulation.devices": 2}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2)).round(3)
Y = (X[:, 0] > X[:, 1]).astype(np.int64)


def exported(net, *example, **options):
    torch.manual_seed(0)
    return redpoll.export(net, example, check=False, **options)


def classifier(width):
    return exported(nn.Linear(width, 2), torch.zeros(4, width), loss="cross_entropy")


@pytest.fixture(scope="module")
def narrow():
    return classifier(2)


@pytest.fixture(scope="module")
def wide():
    return classifier(4)


@pytest.fixture(scope="module")
def regression():
    return exported(nn.Linear(2, 2), torch.zeros(4, 2), loss="mse")


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.rest = nn.Embedding(7, 1), nn.Embedding(7, 1), nn.Linear(2, 1)

    def forward(self, user, item, context):
        return (self.users(user % 7) * self.items(item) + self.rest(context))[:, 0]


@pytest.fixture(scope="module")
def recommender():
    return exported(Recommender(), torch.arange(4), torch.arange(4), torch.zeros(4, 2), loss="mse")


@pytest.fixture
def cli(redpoll_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(redpoll_command, tmp_path)


def write(name, header, *columns):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([*([header.split(",")] if header else []), *zip(*columns, strict=True)])
    return name


def from_table(model, name, **data):
    return redpoll.simulate(JOB | {"simulation.data": name, "data": data}, model=model)


def hash_of(model, x, y, **data):
    return redpoll.simulate(JOB | {"data": data}, model=model, data=(x, y)).model_sha256


@pytest.mark.parametrize("gap", ["", "NA", "nan", "?", "NULL"])
def test_a_gap_gets_its_columns_mean_or_no_category_and_is_counted(cli, wide, gap):
    first = [gap if row % 4 == 0 else value for row, value in enumerate(X[:, 0])]
    towns = [["Lima", "Oslo", gap][row % 3] for row in range(40)]
    labels = [*Y[:-1], gap]
    run = from_table(wide, write("t.csv", "a,b,town,label", first, X[:, 1], towns, labels))
    kept = np.float32([value for value in first[:-1] if value != gap])
    mean = kept.mean(dtype=np.float64)
    filled = [mean if value == gap else value for value in first]
    x = np.float32([filled, X[:, 1], np.array(towns) == "Lima", np.array(towns) == "Oslo"]).T
    assert run.model_sha256 == hash_of(wide, x[:-1].copy(), Y[:-1])
    assert run.model.description["features"][0]["fill"] == pytest.approx(mean)
    seen = cli.json("inspect", "t.csv")
    assert (seen["filled_cells"], seen["rows_left_out"]) == (10 + 13, 1)
    assert "10 in 'a', 13 in 'town'" in run.summary["warnings"][0]


def test_none_is_a_category_and_a_class(cli):
    seen = cli.json("inspect", write("t.csv", "a,pain,label", X[:4, 0], *[["None", "mild"] * 2] * 2))
    assert (seen["examples"], seen["categories"], seen["classes"]) == (
        4,
        {"pain": ["None", "mild"]},
        ["None", "mild"],
    )


def test_amounts_are_numbers_and_letter_case_parts_only_short_codes(cli, narrow):
    amounts = ["$4.15", "(2.50)", "3.25-", "-€ 1.5", "12%", "7 £"] * 2
    numbers = [4.15, -2.5, -3.25, -1.5, 0.12, 7] * 2
    labels = ["Cat", "Dog", "Dog", "Cat", "DOG", "cat"] * 2
    labels[0] = "CAT"
    run = from_table(narrow, write("t.csv", "a,b,label", amounts, X[:12, 1], labels))
    assert run.model.classes == ("Cat", "Dog")
    assert run.model_sha256 == hash_of(
        narrow, np.float32([numbers, X[:12, 1]]).T.copy(), np.array([0, 1, 1, 0, 1, 0] * 2)
    )
    write("t.csv", "gene,price,label", ["AA", "Aa", "aa"], ["$123,456"] * 3, Y[:3])
    cli.refuses("inspect", "t.csv", saying=["'$123,456' may have a decimal comma or be in thousands"])
    seen = cli.json("inspect", "t.csv", "--set", "data.decimal=point")
    assert (seen["max"], seen["categories"]) == (123456, {"gene": ["AA", "Aa", "aa"]})


@pytest.mark.parametrize("first", ["name,smoker", "zoe,smoker"])
def test_one_word_that_recurs_does_not_make_a_row_an_example(cli, first):
    write("t.csv", first, ["ann", "bob", "cy", "dee"], ["smoker", "non-smoker"] * 2)
    cli.refuses("inspect", "t.csv", saying=["line 1 could be a header or an example"])
    assert cli.json("inspect", "t.csv", "--set", "data.header=true")["examples"] == 4


def test_codes_are_categories_though_some_look_like_numbers(cli):
    codes = ["150", "A320", "B737", "EMB-145"]
    assert cli.json("inspect", write("t.csv", "plane,label", codes, Y[:4]))["categories"] == {"plane": codes}


def test_other_data_is_filled_with_the_training_datas_mean(cli, narrow):
    model = from_table(narrow, write("t.csv", "a,b,label", X[:, 0] + 5, X[:, 1], Y)).model
    gap, mean = (model.predict([{"a": a, "b": 1}]).probabilities for a in (None, X[:, 0].mean() + 5))
    assert gap == pytest.approx(mean, abs=1e-6)


START = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
DAYS = [START + dt.timedelta(days=int(day)) for day in RANDOM.integers(0, 700, 40)]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_a_date_is_one_number_of_about_one(cli, narrow, spelling):
    run = from_table(narrow, write("t.csv", "day,b,label", [f"{day:{spelling}}" for day in DAYS], X[:, 1], Y))
    seconds = np.array([day.timestamp() for day in DAYS])
    day = run.model.description["features"][0]
    assert (day["origin"], day["unit"]) == pytest.approx((seconds.mean(), seconds.std()))
    x = np.float32([(seconds - day["origin"]) / day["unit"], X[:, 1]]).T.copy()
    assert run.model_sha256 == hash_of(narrow, x, Y)


def test_an_ambiguous_date_is_never_guessed(cli, narrow):
    write("t.csv", "day,b,label", [f"{row % 12 + 1:02}/03/2024" for row in range(40)], X[:, 1], Y)
    cli.refuses("inspect", "t.csv", saying=["line 2, column 1 ('day'): '01/03/2024'", "data.date_order"])
    model = from_table(narrow, "t.csv", date_order="day_first").model
    spelled, plain = (model.predict([{"day": day, "b": 0}]) for day in ("02/03/2024", "2024-03-02"))
    assert np.array_equal(spelled.probabilities, plain.probabilities)
    with pytest.raises(ValueError, match="'03/13/2024' is no date with the day first"):
        model.predict([{"day": "03/13/2024", "b": 0}])
    write("t.csv", "day,label", ["13/01/2024", "01/13/2024"], [0, 1])
    cli.refuses("inspect", "t.csv", saying=["has the day first, but line 3"])
    write("t.csv", "day,label", ["2024-13-45", "2024-01-02"], [0, 1])
    cli.refuses("inspect", "t.csv", saying=["'2024-13-45' is not a date or time"])


@pytest.mark.parametrize("first", [1_700_000_000_000, 987_654_321])
def test_large_numbers_keep_their_digits_until_they_are_scaled(cli, narrow, first):
    steps = np.arange(40)
    large = from_table(narrow, write("t.csv", "t,b,label", first + steps, X[:, 1], Y), standardize=True).model
    small = from_table(narrow, write("t.csv", "t,b,label", steps, X[:, 1], Y), standardize=True).model
    large.save("m.redpoll")
    got = redpoll.load("m.redpoll").predict([{"t": first + int(step), "b": 0} for step in steps])
    wanted = small.predict([{"t": int(step), "b": 0} for step in steps])
    assert got.probabilities == pytest.approx(wanted.probabilities, abs=1e-5)


USERS = RANDOM.integers(2**62, 2**63 - 1, 40)
ITEMS = np.arange(40) % 7


@pytest.mark.parametrize(
    ("header", "data"),
    [
        ("rating,item,speed,user,pulse", {"label": "rating"}),
        ("label,item_id,context_1,userId,context_2", {}),
        ("stars,film,a,who,b", {"label": "stars", "features": ["who", "film", "a", "b"]}),
        ("", {"label": 1, "features": [4, 2, 3, 5]}),
    ],
)
def test_columns_feed_several_inputs_and_ids_keep_all_their_digits(cli, recommender, header, data):
    write("t.csv", header, Y, ITEMS, X[:, 0], USERS, X[:, 1])
    wanted = hash_of(recommender, (USERS, ITEMS, np.float32(X)), np.float32(Y))
    assert from_table(recommender, "t.csv", **data).model_sha256 == wanted


def test_names_become_the_rows_of_an_embedding_and_a_later_input_is_scaled(cli, recommender):
    write("t.csv", "user,item,a,b,label", USERS, np.array(list("abcdefg"))[ITEMS], *(100 * X.T), Y)
    from_table(recommender, "t.csv", standardize=True).model.save("m.redpoll")
    model = redpoll.load("m.redpoll")
    scaled = np.float32((X - X.mean(0)) / X.std(0))
    row = {"user": int(USERS[3]), "item": "d", "a": 100 * X[3, 0], "b": 100 * X[3, 1]}
    wanted = redpoll.Trainer(model).predict((USERS, ITEMS, scaled))[3]
    assert model.predict([row]).values[0] == pytest.approx(wanted, abs=1e-5)
    for change, saying in (({"item": "z"}, "'item': 'z' is none"), ({"user": None}, "'user': the value is")):
        with pytest.raises(ValueError, match=saying):
            model.predict([row | change])


def test_inputs_that_no_column_is_named_for_are_not_guessed(cli, recommender):
    with pytest.raises(ValueError, match="list their columns in that order in data.features"):
        from_table(recommender, write("t.csv", "film,who,a,b,label", ITEMS, USERS, *X.T, Y))


def test_several_labels_are_scaled_and_come_back_in_their_own_units(cli, regression):
    y = X @ [[40_000, 0.002], [-15_000, 0.001]] + [200_000, 0.05]
    write("t.csv", "price,a,risk,b", y[:, 0], X[:, 0], y[:, 1], X[:, 1])
    regression.save("m.redpoll")
    keys = settings(data={"standardize_targets": True}, local={"epochs": 60, "learning_rate": 0.1})
    cli.text("train", "m.redpoll", "--data", "t.csv", "--label", "price,risk", "--out", "o.redpoll", *keys)
    rows = [{"a": a, "b": b} for a, b in X]
    assert redpoll.load("o.redpoll").predict(rows).values == pytest.approx(y, rel=1e-3)
    cli.refuses(
        "train", "builtin:xor", "--data", write("c.csv", "a,b,y", *X.T, Y), *keys, saying=["regression"]
    )


class Autoencoder(nn.Linear):
    def forward(self, x):
        return (super().forward(x) - x).square().mean()


def test_a_model_without_a_target_takes_every_column_but_a_named_label(cli):
    model = exported(Autoencoder(2, 2), torch.zeros(4, 2))
    plain = from_table(model, write("t.csv", "x,y", *X.T))
    assert [feature["name"] for feature in plain.model.description["features"]] == ["x", "y"]
    assert (
        from_table(model, write("t.csv", "a,label,b", X[:, 0], Y, X[:, 1])).model_sha256 == plain.model_sha256
    )


def test_excluded_and_extra_columns_are_passed_over(cli, narrow):
    write("t.csv", "Unnamed: 0,id,a,b,kind", range(40), range(40), *X.T, Y)
    assert from_table(narrow, "t.csv", exclude="id").model_sha256 == hash_of(narrow, np.float32(X), Y)
    narrow.save("m.redpoll")
    train = ("train", "m.redpoll", "--data", "t.csv", "--set", "data.exclude=id")
    write("other.csv", "kind,B,note,a,more", Y, X[:, 1], ["a b"] * 40, X[:, 0], 1 - Y)
    same, other = (cli.json(*train, "--set", f"evaluation.data={name}") for name in ("t.csv", "other.csv"))
    assert same["loss"] == other["loss"]
    cli.refuses(*train[:-1], "data.exclude=ide", saying=["data.exclude", "did you mean 'id'"])
    write("other.csv", "b_cm,a_cm,kind", X[:, 1], X[:, 0], Y)
    cli.refuses(*train, "--set", "evaluation.data=other.csv", saying=["none is named 'a'"])
    write("other.csv", "a,b,one,two", *X.T, Y, 1 - Y)
    cli.refuses(*train, "--set", "evaluation.data=other.csv", saying=["none is named 'kind'"])


def test_two_unicode_spellings_are_one_word(cli):
    towns = [
        unicodedata.normalize(["NFC", "NFD"][row % 2], ["Köln", "Malmö"][row // 20]) for row in range(40)
    ]
    seen = cli.json("inspect", write("t.csv", "a,town,label", X[:, 0], towns, towns))
    assert seen["categories"]["town"] == seen["classes"] == ["Köln", "Malmö"]


@pytest.mark.parametrize(
    "notes", [[f"word{row}" for row in range(600)], [f"this is note number {row % 80}" for row in range(600)]]
)
def test_free_text_is_not_taken_for_categories(cli, notes):
    write("t.csv", "a,note,label", range(600), notes, [0, 1] * 300)
    cli.refuses("inspect", "t.csv", saying=["'note'", "free text", "data.exclude"])
    assert cli.json("inspect", "t.csv", "--set", "data.exclude=note")["shape"] == [1]
    assert cli.json("inspect", "t.csv", "--set", "data.categories=note")["shape"] == [1 + len(set(notes))]


def test_check_points_out_ids_and_what_needs_scaling(cli, regression):
    regression.save("m.redpoll")
    job = write_job(
        cli.folder,
        'model = "m.redpoll"\ndata.label = ["p", "q"]\nsimulation = { data = "t.csv", devices = 2 }',
    )
    write("t.csv", "number,income,p,q", 1000 + np.arange(40), (50_000 + 9000 * X[:, 0]).round(), *(1e5 * X.T))
    ids, targets, inputs = cli.json("check", job)["warnings"]
    assert ids.startswith("'number' looks like an id")
    assert "data.standardize_targets" in targets
    assert "'income' is about 5" in inputs
    write("t.csv", "a,income,p,q", X[:, 1], (50_000 + 9000 * X[:, 0]).round(), *(1e5 * X.T))
    keys = settings(data={"standardize": True, "standardize_targets": True})
    assert cli.json("check", job, *keys)["warnings"] == []


def test_initial_weights_bring_their_description_or_refuse_another(cli, wide):
    write("t.csv", "a,b,town,kind", *(50 * X.T), ["Lima", "Oslo"] * 20, np.array(["no", "yes"])[Y])
    transforms = [{"type": "normalise", "mean": 1, "std": 2}]
    first = from_table(wide, "t.csv", standardize=True, transforms=transforms).model
    first.save("first.redpoll")
    write("later.csv", "kind,town,b,a", ["yes"] * 40, ["Oslo"] * 40, *X.T)
    later = JOB | {"simulation.data": "later.csv", "initial_weights": "first.redpoll"}
    again = redpoll.simulate(later, model=wide)
    assert again.model.description == first.description
    assert (
        again.model_sha256
        == redpoll.simulate(JOB | {"simulation.data": "later.csv"}, model=first).model_sha256
    )
    for data, saying in (
        ({"classes": ["yes", "no"]}, "the classes"),
        ({"mean": [0, 0], "deviation": [1, 1]}, "scaling of inputs"),
        ({"standardize": False}, "scaling of inputs"),
        ({"categories": {"town": ["Oslo", "Lima"]}}, "categories of 'town'"),
        ({"transforms": []}, "the transforms"),
    ):
        with pytest.raises(ValueError, match=f"first.redpoll: its weights were trained with.*{saying}"):
            redpoll.simulate(later | {"data": data}, model=wide)


def test_real_devices_with_gaps_dates_and_remembered_transforms_match_the_simulation(cli, narrow):
    users = np.array(["al", "bo"] * 20)
    days = np.array([f"{day:%d.%m.%Y}" for day in DAYS])
    b = np.array(["" if row % 5 == 0 else str(value) for row, value in enumerate(X[:, 1])])
    write("all.csv", "user,day,b,label", users, days, b, Y)
    transforms = [{"type": "normalise", "mean": 1, "std": 2}]
    start = redpoll.simulate(
        {"federation.rounds": 1, "simulation.data": "all.csv"},
        model=narrow,
        overrides={"data": {"device_column": "user", "transforms": transforms}},
    )
    start.model.save("net.redpoll")
    job = write_job(
        cli.folder,
        'model = "net.redpoll"\nfederation = { rounds = 2, concurrency = 2 }\nsimulation.data = "all.csv"\n'
        'data.device_column = "user"\ndevices.access = "open"',
    )
    with Server(cli.folder, job) as server, running(cli.folder) as run:
        devices = []
        for user in ("al", "bo"):
            own = users == user
            write(f"{user}.csv", "label,b,day", Y[own], b[own], days[own])
            devices.append(run(server.url, user, "--data", cli.folder / f"{user}.csv", "--max-wait", 0.02))
        assert [device.wait()["accepted"] for device in devices] == [2, 2]
        assert server.status()["model_sha256"] == redpoll.simulate(job).model_sha256


def test_a_private_job_fills_gaps_from_what_is_public_alone(cli, narrow):
    write("t.csv", "day,b,label", [f"{day:%Y-%m-%d}" for day in DAYS], ["", *X[1:, 1]], Y)
    job = JOB | {"simulation.data": "t.csv", "privacy": {"clip_norm": 1, "epsilon": 1, "delta": 1e-6}}
    with pytest.raises(ValueError, match="takes none from its training data"):
        redpoll.simulate(job, model=narrow)
    stated = {
        "features": ["day", "b"],
        "times": {"day": ["2024-01-01", "2024-01-05"]},
        "mean": 3,
        "deviation": 2,
    }
    described = redpoll.simulate(job | {"data": stated}, model=narrow).model.description
    day, b = described["features"]
    assert (day["origin"], day["unit"]) == ((START + dt.timedelta(days=2)).timestamp(), 86400)
    assert "fill" not in day | b
    assert described["input_scales"] == [{"mean": [0, 3], "deviation": [1, 2]}]
