"""A job means the same as TOML, as JSON, through --set and as a Python dict."""

import datetime
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import redpoll
from command import Command, write_points
from redpoll import _core
from redpoll._job import as_job

# Between them these give every key, and no value is its key's default.
JOBS = {
    "partitioned": """
        [simulation]
        partition = "rows.json"
        state_memory = 1000
    """,
    "plain": """
        name = "a job, with 'quotes'"
        seed = 7
        model = "net.redpoll"
        loss = "mse"
        trainable = ["head.*", "body.0.weight"]
        initial_weights = "first.safetensors"
        private = ["head.*"]
        private_from = "earlier"
        [data]
        label = "price"
        features = ["age", "city.name"]
        exclude = ["id"]
        header = false
        device_column = "user"
        text = "question"
        response = "answer"
        max_length = 64
        classes = ["no", "yes"]
        categories = { "city.name" = ["Oslo", "Lima"] }
        delimiter = "tab"
        decimal = "comma"
        times = { day = ["2024-01-01", "2025-01-01"] }
        date_order = "day_first"
        missing = "skip"
        image_size = [24, 32]
        pixels = false
        standardize = true
        mean = [0.1, 40]
        deviation = [0.3, 12]
        standardize_targets = true
        target_mean = 2000
        target_deviation = 500
        transforms = [{ type = "crop", padding = 2 }, "flip"]
        [local]
        epochs = 2
        batch_size = 3
        shuffle = false
        drop_last = true
        learning_rate = 0.3
        weight_decay = 1e-7
        momentum = 0.9
        nesterov = true
        proximal_mu = 0.1
        precision = "float32"
        max_gradient_norm = 5
        schedule = "step"
        warmup_rounds = 2
        decay_rounds = 3
        decay_factor = 0.5
        min_learning_rate = 0.01
        [federation]
        mode = "async"
        algorithm = "ffa_lora"
        rounds = 9
        concurrency = 30
        updates_per_round = 10
        weight_cap = 77
        server_learning_rate = 0.7
        server_momentum = 0.6
        deadline = "90s"
        min_updates = 2
        staleness_weighting = "sqrt"
        max_staleness = 4
        min_free_places = 3
        device_reuse = false
        min_gap = "1h"
        give_up_after = "2d"
        keep_versions = 2
        [evaluation]
        data = "test.csv"
        every = 3
        devices = 4
        top_k = 2
        best_metric = "f1"
        metrics = ["brier", "kappa"]
        lower_is_better = ["brier"]
        target = 0.25
        target_metric = "loss"
        [simulation]
        data = "train.csv"
        devices = 40
        split = "dirichlet"
        alpha = 0.1
        examples_per_device = 6
        held_out = 0.3
        fleet = [{ name = "old", gflops = 0.5 }, { name = "new", delay = "2s" }]
        faulty = 0.1
        fault = "noise"
        fault_scale = 3
        checkpoint_every = "1m"
        baseline = "alone"
        [devices]
        token_file = "token"
        signature = "job.sig"
        base_url = "https://cdn.example.org/net.base"
        jwt_key = "keys.pem"
        jwt_issuer = "https://id.example.org"
        jwt_audience = "phones"
        jwks = "https://id.example.org/jwks.json"
        jwks_refresh = "1h"
        max_per_user = 3
        max_enrolled = 500
        enrolment_rate = 0.5
        forget_after = "7d"
        enrolled_from = "first"
        origins = ["https://app.example.org"]
        require = { platform = ["android", "ios"] }
        components = [{ name = "own", type = "App.Own", args = { grid = [[1, 2], [3]], notes = {} } }]
        executors = { train = "@own" }
        in_filters = ["@own"]
        out_filters = ["@own"]
        handlers = ["@own"]
        [compression]
        upload = "topk"
        download = "int8"
        keep = 0.01
        sparse_rows = false
        [robustness]
        norm_bound = 2
        rule = "trimmed_mean"
        groups = 5
        trim = 0.2
        outliers = "accept"
    """,
    "private": """
        redraw_weights = true
        [local]
        optimizer = "adamw"
        beta1 = 0.8
        beta2 = 0.9
        epsilon = 1e-6
        amsgrad = true
        [federation]
        weighting = "equal"
        server_optimizer = "yogi"
        server_beta1 = 0.5
        server_beta2 = 0.6
        server_epsilon = 0.01
        [simulation]
        split = "labels"
        labels_per_device = 3
        trace = "trace.csv"
        [evaluation]
        devices = 100
        max_loss = 3
        max_error = 20
        [privacy]
        clip_norm = 0.1
        delta = 1e-6
        epsilon = 2
        noise_multiplier = 3
        max_participations = 4
        min_separation = 5
        mechanism = "tree"
        noise = "seeded"
        [masking]
        unmasker = "https://unmasker.example.org"
        public_key = "0101010101010101010101010101010101010101010101010101010101010101"
        threshold = 7
        adds_noise = true
        [compression]
        upload = "int8"
        range = 0.5
    """,
    "sampled": """
        local.dampening = 0.1
        devices.access = "open"
        flare.payload = "weights"
        [privacy]
        clip_norm = 1
        delta = 1e-5
        epsilon = 1
        sampling = "poisson"
        clipping = "adaptive"
        clip_quantile = 0.3
        clip_learning_rate = 0.4
    """,
    "ditto": "federation.algorithm = 'ditto'\nfederation.population = 9\nlocal.ditto_lambda = 2",
    "measuring": """
        data.classes = ["no", "yes"]
        [statistics]
        bounds = { input = [-1, 2.5] }
        shape = [3, 4, 4]
        quantiles = [0.25, 0.75]
        bins = 7
        weight_cap = 9
    """,
    "measured": "data.statistics = 'runs/first'\ndata.class_weights = 'balanced'",
    "steps": "local.steps = 4",
    "strategy": "strategy.name = 'Mine'\nstrategy.hooks = ['train', 'select']",
    "masked range": "masking.range = 1e6",
    "empty masking": "[masking]",
    "empty flare": "devices.access = 'open'\n[flare]",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def meaning(job, overrides=None):
    return json.loads(as_job(job, overrides).settings())


def meaning_of_file(name, content):
    Path(name).write_text(content)
    return meaning(name)


def meaning_of_set(*assignments):
    return json.loads(_core.Job.from_keys({}, [one.encode() for one in assignments]).settings())


def dotted(job):
    keys = {}
    for name, value in job.items():
        is_table = isinstance(value, dict) and value
        keys |= {f"{name}.{key}": inner for key, inner in value.items()} if is_table else {name: value}
    return keys


def toml_of(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {toml_of(inner)}' for key, inner in value.items()) + "}"
    return "[" + ", ".join(map(toml_of, value)) + "]" if isinstance(value, list) else json.dumps(value)


def as_typed_in_a_shell(value):
    is_plain_list = isinstance(value, list) and not isinstance(value[0], dict) and value[0] != "@own"
    if is_plain_list:
        return ",".join(map(str, value))
    return toml_of(value) if isinstance(value, list | dict) else str(value)


def with_other_types(value):
    """As a notebook might hold it."""
    if isinstance(value, dict):
        return {key: with_other_types(inner) for key, inner in value.items()}
    if isinstance(value, list):
        is_numbers = all(isinstance(item, int) for item in value)
        return np.array(value) if is_numbers else tuple(map(with_other_types, value))
    if isinstance(value, str):
        others = {"90s": datetime.timedelta(seconds=90), "train.csv": Path("train.csv")}
        return others.get(value, np.str_(value))
    return {bool: np.bool_, int: np.int32, float: np.float32}[type(value)](value)


def test_the_jobs_here_give_every_key_a_value_that_is_not_its_default():
    defaults = meaning({})
    changed = set()
    for source in JOBS.values():
        job = tomllib.loads(source)
        meant = meaning(job)
        given = {*dotted(job), *(f"[{table}]" for table in job)}
        changed |= {key for key in given & meant.keys() if meant[key] != defaults[key]}
    assert changed == defaults.keys()


@pytest.mark.parametrize("source", JOBS.values(), ids=JOBS)
def test_every_form_of_a_job_means_the_same(source):
    job = tomllib.loads(source)
    expected = meaning_of_file("job.toml", source)
    nulls = {key: None for key in expected if not key.startswith("[")}
    Path("job.toml").write_text("")
    forms = {
        "JSON": meaning_of_file("job.json", json.dumps(job)),
        "JSON, dotted and with nulls": meaning_of_file("job.json", json.dumps(nulls | dotted(job))),
        "--set": meaning_of_set(*(f"{key}={toml_of(value)}" for key, value in dotted(job).items())),
        "--set, bare": meaning_of_set(*(f"{k}={as_typed_in_a_shell(v)}" for k, v in dotted(job).items())),
        "--set, by table": meaning_of_set(*(f"{key}={toml_of(value)}" for key, value in job.items())),
    }
    for spelling, keys in {
        "nested": job,
        "dotted": nulls | dotted(job),
        "NumPy": with_other_types(job),
    }.items():
        forms |= {f"dict, {spelling}": meaning(keys), f"overrides, {spelling}": meaning("job.toml", keys)}
    for form, meant in forms.items():
        assert meant == expected, form


def test_none_leaves_out_a_key_but_not_its_table():
    for job, is_masked in [({"masking": None}, False), ({"masking": {"threshold": None}}, True)]:
        for meant in (meaning(job), meaning({}, job), meaning_of_file("job.json", json.dumps(job))):
            assert meant["[masking]"] is is_masked
    job = {"simulation": {"fleet": [{"gflops": 2, "dropout": None}]}}
    assert meaning(job) == meaning_of_file("job.json", json.dumps(job))


def test_an_empty_privacy_table_is_refused_in_every_form():
    for read in (lambda: meaning({"privacy": {}}), lambda: meaning({}, {"privacy": {}})):
        with pytest.raises(ValueError, match=r"privacy\.clip_norm is missing"):
            read()


def test_a_key_that_is_given_twice_is_refused_in_every_form():
    job = {"data.categories.city": ["Oslo"], "data": {"categories": {"land": ["Peru"]}}}
    with pytest.raises(ValueError, match=r"data\.categories twice"):
        meaning(job)
    with pytest.raises(ValueError, match=r"local\.epochs twice"):
        meaning_of_file("job.json", '{"local": {"epochs": 1}, "local.epochs": 2}')
    with pytest.raises(ValueError, match=r"local\.epochs twice"):
        meaning({}, {"local": {"epochs": 1}, "local.epochs": 2})


def test_an_override_replaces_a_whole_value_as_set_does():
    job = {"data.categories": {"city": ["Oslo"]}}
    for overrides in ({"data.categories": {"land": ["Peru"]}}, {"data": {"categories": {"land": ["Peru"]}}}):
        assert meaning(job, overrides)["data.categories"] == {"land": ["Peru"]}
    assert meaning_of_set("data.categories.city=Oslo,Lima")["data.categories"] == {"city": ["Oslo", "Lima"]}


def test_private_layers_need_no_model_argument(tmp_path):
    data = write_points(tmp_path / "points.csv", 40)
    model = redpoll.load("builtin:xor")
    job = {"private": [next(iter(model.state_dict()))], "federation.rounds": 2}
    named = redpoll.simulate(job | {"model": "builtin:xor"}, data=data)
    assert named.private_layers
    assert named.model_sha256 == redpoll.simulate(job, model=model, data=data).model_sha256


@pytest.mark.parametrize("devices", [2, 3, 10])
def test_defaults_follow_a_small_fleet_as_if_the_job_had_its_size(tmp_path, devices):
    data = write_points(tmp_path / "points.csv", 100)
    job = {"model": "builtin:xor", "federation.rounds": 3, "simulation.devices": devices}
    plain = redpoll.simulate(job, data=data)
    for more in [{"masking": {}}, *[{"robustness.rule": "median"}] * (devices > 2)]:
        fitted = redpoll.simulate(job | more, data=data)
        written = redpoll.simulate(job | more | {"federation.concurrency": devices}, data=data)
        assert (fitted.model_sha256, fitted.bytes_up) == (written.model_sha256, written.bytes_up)
        assert fitted.updates == 3 * devices
        assert (fitted.bytes_up > plain.bytes_up) == ("masking" in more)


def test_what_a_job_says_does_not_give_way_to_a_small_fleet(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 100)
    Path("job.toml").write_text("model = 'builtin:xor'\nsimulation = {data = 'points.csv', devices = 3}")
    cli = Command(redpoll_command, tmp_path)
    cli.refuses("check", "job.toml", "--set", "masking.threshold=4", saying=["threshold", "only 3 devices"])
    cli.text("simulate", "job.toml", "--out", "run", "--set", "federation.rounds=1")
    cli.refuses(
        "simulate",
        "job.toml",
        "--out",
        "run",
        "--resume",
        "--set",
        "masking={}",
        saying=["[masking] was added"],
    )
