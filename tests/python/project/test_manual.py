"""The manual's commands and code, run from its text; its flags; and its links.

Each code block is named by a piece of its text: in a test's `covers`, in RUN_ELSEWHERE or in NOT_RUN.
"""

import csv
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric import ec
from torch import nn

import redpoll
from browser import LIBRARY, chromium, site
from certificates import certificate_pem, private_pem, public_pem
from command import DEMO_JOB, ROOT, Command, fashion_test_set, write_images, write_points
from manual import DOCS, PAGES, Terminal, block, blocks, tokens
from redpoll._job import as_toml
from serving import BINARY, write_job

RUN_ELSEWHERE = {
    "test_the_guide_to_statistics_can_be_followed": {
        "statistics.md": [
            "[masking]",
            "make_loans.py",
            "shape",
            "updates_per_round",
            "job download",
            "class_weights",
            "runs/train",
        ]
    },
    "test_the_guide_to_steering_can_be_followed": {"steering.md": ["redpoll job set", "redpoll.Admin"]},
    "test_the_guide_to_serving_a_strategy_can_be_followed": {
        "serve-strategy.md": ["class Damped", "block=False"]
    },
    "test_the_guide_to_bases_can_be_followed": {"base.md": ["sha256sum", "base_url", "whole.redpoll"]},
    "test_the_manuals_example_runs": {
        "export.md": ["net.redpoll", "save_adapter", "class LayerDrop"],
        "python.md": ["xor.redpoll"],
    },
    "test_the_guide_to_text_can_be_followed": {"text.md": ["SmolLM2"], "../README.md": ["SmolLM2"]},
    "test_the_guide_to_recommenders_quotes_the_example": {
        "recommenders.md": ["class Recommender", "device_column"]
    },
    "test_the_guide_to_swift_is_the_program_that_its_long_check_runs": {
        "swift.md": ["struct Trips", "ExampleStore", "Model(contentsOf"]
    },
    "test_the_code_in_the_manual_runs": {"simulate.md": ["def points", "pd.DataFrame", "def watch"]},
    "test_the_manuals_metrics_run": {"evaluation.md": ["def brier"]},
    "test_the_sdks_guides_to_texts_can_be_followed": {"c.md": ["See you"], "browser.md": ["See you"]},
    "test_the_device_code_in_the_python_manual_runs": {
        "python.md": ["my-device", "HttpTransport", "[devices]", "class Clip", "TrainerExecutor"]
    },
    "test_the_guide_for_flares_users_can_be_followed": {
        "from-flare.md": ["redpoll.export", "--protocol flare", "class Tables"]
    },
    "test_the_guide_to_strategies_can_be_followed": {
        "strategies.md": ["class Mine"],
        "algorithms.md": ["runs/scaffold"],
    },
    "test_the_guide_for_flowers_users_quotes_examples_that_work": {
        "from-flower.md": ["class Scaffold", "scaffold.py", "class HighestLoss", "class Krum"]
    },
    "test_the_guide_to_publishing_can_be_followed": {"publishing.md": ["--share", "--fetch", "device.fetch"]},
    "test_the_guide_to_signing_can_be_followed": {
        "signing.md": ["[devices]", "--new-key", "--owner-keys", "--checked", "--days 30", "make_owner_key"]
    },
    "test_the_manuals_store_trains": {"device.md": ["ExampleStore"]},
    "test_the_walk_through_in_the_docs_runs": {"protocol.md": ["as_device"]},
    "test_the_manuals_proposal_is_kept": {"protocol.md": ['"features"']},
    "test_the_manuals_steps_for_the_app_are_real": {"executorch.md": ["Left to the app"]},
    "test_the_pages_example_is_real": {"operators.md": ["table.define", "aten.hardshrink"]},
    "test_the_small_model_is_compiled_as_shown": {
        "architecture.md": ["tiny.redpoll", "aten.linear", "matmul+bias"]
    },
    "test_the_recipes_quote_the_sources": {
        "extending.md": ["int64_t max_staleness", "IntegerField", "void add_fedprox", "proximal_mu > 0"]
    },
}
NOT_RUN = {
    "it installs or builds the project": {
        "../README.md": ["scripts/demo"],
        "python.md": ["pip install"],
        "c.md": ["--preset device"],
        "kotlin.md": ["scripts/test"],
        "browser.md": ["scripts/test"],
    },
    "it takes minutes": {"fuzzing.md": ["scripts/fuzz"], "operators.md": ["op_db.py"]},
    "it needs root": {"serve.md": ["useradd"], "operations.md": ["createuser"]},
    "it needs a container engine": {"operations.md": ["docker compose", "--token-file fashion.token"]},
    "it needs Prometheus or Slurm": {"serve.md": ["scrape_configs"], "operations.md": ["#SBATCH"]},
    "it needs the tools for a phone": {
        "swift.md": ["BackgroundTraining"],
        "kotlin.md": ["TrainingWorker"],
    },
    "it needs a Maven project of its own": {
        "kotlin.md": ["device.run()", "Model.load", "See you", "ExampleStream"],
        "predict.md": ["mapOf"],
    },
    "it is a sketch": {"architecture.md": ["src/base", "──lower──", "real device"]},
}
COVERED = []


def covers(**pages):
    """Gives a test its `code`: the blocks that have these pieces. `from_flare` stands for from-flare.md."""
    named = [(f"{page.replace('_', '-')}.md", piece) for page, pieces in pages.items() for piece in pieces]
    COVERED.extend(named)
    return pytest.mark.parametrize("code", [named], indirect=True, ids=["+".join(pages)])


def named_in(table):
    return [(page, piece) for pages in table.values() for page, pieces in pages.items() for piece in pieces]


@pytest.fixture
def code(request):
    return [block(page, piece) for page, piece in request.param]


@pytest.fixture(scope="module")
def few_images(tmp_path_factory):
    """In place of Fashion-MNIST."""
    folder, (images, labels) = tmp_path_factory.mktemp("fashion"), fashion_test_set()
    for part, count in (("t10k", 100), ("train", 2000)):
        write_images(folder, (images[:count, 0] * 255).round(), labels[:count])
        for path in list(folder.glob("train-*")):
            path.rename(folder / path.name.replace("train", part))
    return folder


@pytest.fixture
def terminal(tmp_path, monkeypatch, few_images):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return Terminal(tmp_path, REDPOLL_FASHION_MNIST=str(few_images), ROUNDS="2")


@pytest.fixture
def job(tmp_path):
    text = DEMO_JOB.read_text().replace("rounds = 200", "rounds = 2").replace('"fashion"', '"job"')
    return write_job(tmp_path, text)


@pytest.fixture
def keys(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    (tmp_path / "key.pem").write_bytes(private_pem(key))
    (tmp_path / "backend.pub").write_bytes(public_pem(key))
    (tmp_path / "fullchain.pem").write_bytes(certificate_pem(key))
    shutil.copy(tmp_path / "fullchain.pem", tmp_path / "chain.pem")


def hashes_in(printed):
    return re.findall(r"model_sha256 +(\w{64})", printed)


@covers(
    tutorial=[
        "random.seed",
        "redpoll inspect",
        "redpoll.export",
        "[federation]",
        "redpoll simulate",
        "redpoll serve",
        "redpoll device",
        "answer.values",
        "def predict",
    ]
)
def test_the_tutorial_can_be_followed(code, terminal):
    table, inspect, export, job, simulate, serve, devices, predict, back = code
    assert code == blocks("tutorial.md")
    del terminal.variables["ROUNDS"]
    exec(table, {})
    assert "float32[4]" in terminal.run(inspect)
    exec(export, {})
    Path("job.toml").write_text(job)
    (simulated,) = hashes_in(terminal.run(simulate))
    assert redpoll.simulate("job.toml", overrides={"data.standardize": False}).accuracy < 0.5
    assert json.loads(Path("run/summary.json").read_text())["accuracy"] > 0.95
    with terminal.serve(serve) as server:
        assert server.url.startswith("https://")
        assert hashes_in(terminal.run(devices)) == [simulated]
    exec(predict, {})
    exec(back, names := {})
    rows = list(csv.DictReader(Path("test.csv").read_text().splitlines()))
    guesses = [names["predict"](float(row["speed"]), float(row["pulse"]), row["weather"]) for row in rows]
    assert np.mean([guess == row["mode"] for guess, row in zip(guesses, rows, strict=True)]) > 0.95


@covers(
    commands=[
        f"redpoll {name}"
        for name in (
            "simulate",
            "check",
            "train",
            "predict",
            "inspect",
            "convert",
            "bundle",
            "verify",
            "bench",
        )
    ],
    jobs=["redpoll simulate"],
    stragglers=["redpoll report"],
)
def test_the_commands_that_need_no_server_run(code, terminal, job):
    terminal.run("".join(code))
    for made in ("runs/first/summary.json", "runs/skewed/summary.json", "lenet.pte", "report.html"):
        assert Path(made).exists()


@covers(reports=["redpoll report"])
def test_seeds_are_compared_in_a_report(code, terminal, job):
    printed = terminal.run(code[0])
    assert re.findall(r"learning_rate = (\S+) +2 ", printed) == ["0.02", "0.1"]
    assert "To accuracy of at least 0.8" in printed


@covers(reports=["mlflow"])
def test_mlflow_gets_each_round(code, terminal, job, tmp_path):
    terminal.variables |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    read_back = """
client, run = mlflow.MlflowClient(), mlflow.last_active_run().info.run_id
history = {key: client.get_metric_history(run, key) for key in ("accuracy", "train_loss")}
logged = {key: sorted([one.step, one.value] for one in points) for key, points in history.items()}
pathlib.Path("logged.json").write_text(json.dumps(logged))
"""
    Path("track.py").write_text(f"import json, pathlib\n{code[0]}{read_back}")
    terminal.run("python track.py")
    terminal.run("redpoll simulate job.toml --out run")
    rounds = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert json.loads(Path("logged.json").read_text()) == {
        key: [[step, rounds[step][key]] for step in steps]
        for key, steps in (("accuracy", [0, 2]), ("train_loss", [1, 2]))
    }


@covers(
    compression=["redpoll simulate"],
    secure_aggregation=["redpoll simulate"],
    robustness=["redpoll simulate"],
    personalisation=["redpoll simulate"],
)
def test_each_guides_simulation_shows_its_feature(code, terminal):
    terminal.run("".join(code))
    int8, masked, median, personal = (
        json.loads(Path("runs", name, "summary.json").read_text())
        for name in ("int8", "masked", "median", "personal")
    )
    # The median's job sends plain float32.
    upload, masked_upload, plain_upload = (run["bytes_up"] / run["updates"] for run in (int8, masked, median))
    assert upload < plain_upload / 3
    assert masked_upload > plain_upload * 1.5
    assert median["status"] == "finished"
    assert 0 <= personal["device_accuracy"] <= 1
    assert Path("runs/personal/private.safetensors").exists()


def test_the_guide_to_strategies_can_be_followed(terminal, few_images, monkeypatch):
    assert "model_sha256" in terminal.run(block("algorithms.md", "runs/scaffold"))
    monkeypatch.setenv("REDPOLL_FASHION_MNIST", str(few_images))
    names = {}
    exec(block("strategies.md", "class Mine"), names)
    assert names["result"].updates == 60


def test_the_guide_for_flowers_users_quotes_examples_that_work(terminal):
    for name, piece in (
        ("scaffold", "class Scaffold"),
        ("highest_loss", "class HighestLoss"),
        ("krum", "class Krum"),
    ):
        assert block("from-flower.md", piece) in (ROOT / f"examples/strategies/{name}.py").read_text()
    job = (ROOT / "examples/strategies/job.toml").read_text()
    Path("job.toml").write_text(job.replace("rounds = 100", "rounds = 3"))
    assert "Accuracy: 0." in terminal.run(block("from-flower.md", "scaffold.py").strip() + " job.toml")
    assert "Accuracy: 0." in terminal.run("python examples/strategies/highest_loss.py job.toml")
    Path("job.toml").write_text(job.replace("batch_size = 20", "batch_size = 4").replace("0.05", "0.1"))
    plain, robust = map(
        float, re.findall(r": ([\d.]+)%", terminal.run("python examples/strategies/krum.py job.toml"))
    )
    assert plain + 15 < robust


@covers(
    serve=["federation.concurrency=1", "redpoll job submit", "differs from"], identity=["redpoll job revoke"]
)
def test_a_first_job_is_served_and_managed(code, terminal):
    serve, use, message, revoke = code
    with terminal.serve(serve):
        printed = terminal.run(use + revoke)
    assert "fashion: finished, 3 of 3 rounds" in printed
    assert Path("fashion.pte").exists()
    shutil.copy(DEMO_JOB, "job.toml")
    changed = serve.replace(str(DEMO_JOB.relative_to(ROOT)), "job.toml --set local.epochs=2")
    assert message.replace("round 12", "round 3").removesuffix("...\n") in terminal.run(f"! ({changed})")


@covers(network=["--tls-cert"], serve=["ExecStart"])
def test_the_servers_with_tls_start(code, terminal, job, keys):
    command, unit = code
    started = re.search(r"ExecStart=/usr/local/bin/(.*)", unit.replace("\\\n", ""))[1]
    for script in (command, started.replace("/var/lib/redpoll", "state").replace("/etc/redpoll/", "")):
        with terminal.serve(script):
            assert "no_devices" in terminal.run(
                "redpoll job list --ca-file fullchain.pem --token-file state/admin.token"
            )


@covers(privacy=["--devices 1000", "redpoll sweep", "redpoll audit"], audit=["redpoll audit"])
def test_a_plain_job_is_made_private_by_the_guide(code, terminal, job):
    advise, sweep, audit_and_serve, audit = code
    printed = terminal.run(advise)
    pasted = tomllib.loads(printed[printed.index("[federation]") : printed.index("\n- ")])
    keys = tomllib.loads(job.read_text())
    keys |= {table: keys.get(table, {}) | values for table, values in pasted.items()}
    job.write_text("".join(f"{key} = {as_toml(value)}\n" for key, value in keys.items()))
    assert "privacy.clip_norm" in terminal.run(sweep)
    first, serve = audit_and_serve.splitlines()
    assert first == audit.strip()
    assert "no more leakage" in terminal.run(audit)
    with terminal.serve(serve):
        assert "of 4 at delta" in terminal.run("redpoll job status job --token-file state/admin.token")


@covers(
    privacy=["[privacy]", "redpoll privacy job.toml\n"],
    secure_aggregation=["redpoll unmasker", "[masking]", "redpoll serve"],
)
def test_a_private_job_is_served_with_an_unmasker(code, terminal, job, keys):
    privacy, budget, unmask, masking, serve = code
    job.write_text(job.read_text() + privacy)
    assert "epsilon" in terminal.run(budget)
    print_key, listen = unmask.splitlines()
    masking = masking.replace("...", re.search(r"\w{64}", terminal.run(print_key))[0])
    with terminal.serve(listen, log="unmasker.log") as unmasker:
        job.write_text(job.read_text() + re.sub(r'https://[^"]+', unmasker.url, masking))
        shutil.copy("unmasker/server.token", ".")
        with terminal.serve(f"{serve.strip()} --unmasker-ca-file chain.pem") as server:
            device = "--job job --token-file state/tokens/job.token --share-of job.toml --device-id device-0"
            assert "1 accepted" in terminal.run(f"redpoll device --server {server.url} {device} --once")


@covers(operations=["redpoll state copy"])
def test_the_state_is_copied(code, terminal, job, postgres):
    urls = {name: postgres.new_database() for name in ("redpoll", "restored")}
    with terminal.serve("redpoll serve job.toml --state state"):
        terminal.run(f"redpoll state copy state {urls['redpoll']}")
        for line in code[0].splitlines():
            if line.split("#")[0].split()[-1] == "backups/monday":
                shutil.rmtree("backups/monday", ignore_errors=True)  # these are alternatives
            terminal.run(re.sub(r"postgresql://\S+/(\w+)", lambda found: urls[found[1]], line))
    with terminal.serve(f"redpoll serve --state {urls['restored']}"):
        assert "no_devices" in terminal.run("redpoll job list --token-file state/admin.token")


@covers(experiments=["redpoll sweep", "redpoll.sweep"])
def test_the_guide_to_experiments_can_be_followed(code, terminal):
    command, program = code
    printed = terminal.run(command.replace("rounds=50", "rounds=1"))
    assert len(re.findall(r"(federated|central|alone) +0\.\d+ +3 ", printed)) == 9
    assert Path("runs/rates/local.learning_rate=0.1,seed=2/summary.json").exists()
    exec(program, names := {})
    assert names["results"].at(names["fast"]).mean["accuracy"] > 0.9
    assert len(names["rows"]) == 6


@covers(operations=["mpirun"])
def test_a_simulation_runs_on_ranks(code, terminal, job):
    terminal.run(code[0].replace("mpirun", os.environ.get("REDPOLL_MPIRUN", "mpirun.mpich")))
    assert json.loads(Path("runs/large/summary.json").read_text())["ranks"] == 4


@covers(
    jobs=["[simulation]", "[devices.require]"],
    browser=["origins"],
    device=["MyApp.Clip", "transforms"],
    evaluation=["best_metric = ", "[privacy]"],
    fleets=["[[simulation.fleet]]"],
    personalisation=["private ="],
    protocol=["[flare]"],
    identity=["jwks", "enrolled_from"],
    stragglers=["deadline", "staleness_weighting"],
)
def test_the_parts_of_job_files_are_accepted(code, terminal, keys):
    least = tomllib.loads(code[0])
    for text in code:
        part = tomllib.loads(text)
        whole = least | part | {"simulation": least["simulation"] | part.get("simulation", {})}
        Path("job.json").write_text(json.dumps(whole))
        if "MyApp." in text:  # only the app has its own types
            assert "no component type 'MyApp." in terminal.run("redpoll check job.json || true")
        else:
            assert "can run" in terminal.run("redpoll check job.json")


@covers(data=["user,started", "redpoll inspect"], fleets=["device,gflops"])
def test_the_tables_are_read(code, terminal, job):
    table, inspect, trace = code
    Path("table.csv").write_text(table)
    assert "column 5 ('mode')" in terminal.run("redpoll inspect table.csv")
    assert "float32[4]" in terminal.run(inspect)
    Path("trace.csv").write_text(trace)
    assert "Finished 2 rounds" in terminal.run(
        "redpoll simulate job.toml --out run --set simulation.trace=trace.csv"
    )


@covers(data=["DirichletPartitioner"])
def test_a_partitioner_of_flowers_gives_each_device_its_partition(code, terminal):
    write_points(Path("points.csv"), 4000)
    scope = {}
    exec(code[0], scope)
    users = {i: scope["partitioner"].load_partition(i).remove_columns("row") for i in range(10)}
    assert len({len(examples) for examples in users.values()}) > 5
    assert scope["result"].model_sha256 == redpoll.simulate(scope["job"], data=users).model_sha256


@covers(simulate=["data['bob']"])
def test_the_messages_about_users_data_are_real(code):
    faults = [(np.zeros((4, 1), np.float32), np.zeros(4, int)), (np.zeros((4, 2)), np.array([0, 1, 2, 0]))]
    for message, data in zip(code[0].splitlines(), faults, strict=True):
        with pytest.raises(ValueError, match=re.escape(message)):
            redpoll.simulate({}, model=redpoll.load("builtin:xor"), data={"bob": data})


def names_for_images(*shape):
    """What the pages take for granted."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 10))
    images, x1, x2 = torch.rand(3, 4, *shape)
    given = {"net": net, "images": images, "labels": torch.arange(4), "x1": x1, "x2": x2}
    return given | {"redpoll": redpoll, "torch": torch}


@covers(executorch=["train.pte", "redpoll.bundle", "DeviceModel"])
def test_programs_are_written_for_executorch(code, terminal):
    exec("".join(code), names := names_for_images(3, 32, 32))
    trains = [redpoll.load(source).has_loss for source in ("train.pte", names["content"], "predict.pte")]
    assert trains == [True, True, False]


@covers(formats=["torch.export.save", "net.pt2 --data"], exir=["redpoll.exir.load", "redpoll convert"])
def test_pytorchs_and_executorchs_graphs_train(code, terminal):
    export, train, train_archive, convert = code
    exec(export, names := names_for_images(1, 28, 28))
    terminal.run(train + "redpoll convert net.pt2 net.exir\n" + convert)
    exec(train_archive, names)
    before, after = (redpoll.exir.load(path).state_dict["1.bias"] for path in ("net.exir", "trained.exir"))
    assert not np.array_equal(before, after)


@covers(from_flare=["[flare]", "redpoll serve", "class Points", '"processor"', "run_device_simulator"])
def test_flares_simulator_is_served(code, terminal):
    job, serve, processor, config, simulate = code
    redpoll.load("builtin:xor").save("net.redpoll")
    write_points(Path("train.csv"), 8)
    Path("job.toml").write_text(job)
    Path("points.py").write_text(processor)
    with terminal.serve(serve):
        Path("simulator.json").write_text(terminal.local(config))
        terminal.run(simulate)
        assert "finished" in terminal.run("redpoll job list --token-file state/admin.token")


def install_c_library(terminal):
    terminal.run(
        f"cmake --install {shlex.quote(str(Path(BINARY).parent))} --component device --prefix ~/.local"
    )


@covers(c=["cmake -S examples/c-app", "build-app/c-app"])
def test_the_c_app_is_built_and_joins(code, terminal):
    build_and_serve, join = code
    install_c_library(terminal)
    *build, serve = build_and_serve.splitlines()
    terminal.run("\n".join(build))
    with terminal.serve(serve):
        assert "finished, after 5 updates" in terminal.run(join)


C_PROGRAM = """
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "curl_transport.h"
#define fetch(request, response) transport.send(transport.user, request, never, response)
#define wait_ms(count) usleep(1000)
FILTER
int main(int count, char** arguments) {
  const char *token = arguments[2], *folder = "device";
  redpoll_tensor x = {REDPOLL_FLOAT32, 2, (int64_t[]){2, 2}, (float[]){0, 1, 1, 1}};
  redpoll_tensor y = {REDPOLL_INT64, 1, (int64_t[]){2}, (int64_t[]){1, 0}};
  redpoll_dataset* dataset;
  redpoll_transport transport;
  redpoll_abort* never;
  if (redpoll_dataset_from_arrays(&(redpoll_examples){&x, 1, &y, 1}, 0, &dataset) ||
      curl_transport_open(arguments[1], NULL, false, &transport) ||
      redpoll_abort_create(NULL, &never)) return 1;
  BODY
}
"""


@pytest.mark.parametrize("has_own_loop", [False, True])
@covers(c=["redpoll_runner_create", "redpoll_runner_next", "hide_first"])
def test_the_c_code_finishes_a_job_with_its_filter(code, terminal, has_own_loop):
    body, loop, component = code
    function, registration = component.split("\n\n")
    if has_own_loop:
        body = re.sub(r"if \(.*", "redpoll_runner_create(&options, &runner);\n" + loop, body)
    body = body.replace("redpoll_runner* runner;", registration + "redpoll_runner* runner;")
    Path("app.c").write_text(C_PROGRAM.replace("FILTER", function).replace("BODY", body))
    install_c_library(terminal)
    terminal.run(
        "cc -Werror=implicit-function-declaration app.c examples/c-app/curl_transport.c -Iexamples/c-app"
        " -I.local/include -L.local/lib -Wl,-rpath,.local/lib -lredpoll -lcurl"
    )
    with terminal.serve("redpoll serve examples/c-app/job.toml --state state") as server:
        assert terminal.run(f"./a.out {server.url} {server.token('points')}") == ""
        terminal.run("redpoll job download points --out last.redpoll --token-file state/admin.token")
    first, last = (redpoll.load(source).state_dict().values() for source in ("builtin:xor", "last.redpoll"))
    assert [np.array_equal(*pair) for pair in zip(first, last, strict=True)] == [True, False, False, False]


@covers(formats=["build_model"], fuzzing=["Registration"])
def test_the_cpp_code_compiles(code, terminal):
    headers = ["engine/model/layers.h", "engine/model/losses.h", "base/json.h", "fuzz/target.h"]
    Path("pages.cpp").write_text(
        "".join(f'#include "{header}"\n' for header in headers)
        + f"namespace redpoll::fuzz {{ Status build() {{ {code[0]} return {{}}; }} {code[1]} }}"
    )
    subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/src", f"-I{ROOT}/tests", "pages.cpp"], check=True
    )


JS_NAMES = """
const count = 2, points = Float32Array.of(0, 1, 1, 1), labels = Int32Array.of(1, 0);
const examples = {inputs: [{shape: [2, 2], data: points}], labels: [{shape: [2], data: labels}]};
const signal = new AbortController().signal;
"""


@covers(predict=["redpoll predict", "import redpoll", "redpoll_rows", "await model"])
def test_the_guide_to_predicting_can_be_followed(code, terminal, tmp_path):
    command, python, c, javascript = code
    del terminal.variables["ROUNDS"]
    for piece in ("random.seed", "redpoll.export"):
        exec(block("tutorial.md", piece), {})
    Path("job.toml").write_text(block("tutorial.md", "[federation]"))
    terminal.run(block("tutorial.md", "redpoll simulate") + command)
    assert Path("answers.csv").read_text().startswith("prediction,probability_bicycle,")
    exec(python, {})
    load = 'redpoll_model* model; redpoll_model_load("run/model.redpoll", &model);'
    Path("app.c").write_text(f"#include <redpoll/redpoll.h>\n#include <stdio.h>\nint main() {{ {load}{c}}}")
    libraries = Path(BINARY).parent / "lib"
    build = f"cc app.c -I{ROOT}/include -L{libraries} -Wl,-rpath,{libraries} -lredpoll"
    assert terminal.run(f"{build} && ./a.out") == "walk\n"
    Path("redpoll").symlink_to(LIBRARY)
    script = f"""async () => {{
      const {{Model}} = await import("./redpoll/index.js");
      const model = await Model.load(await (await fetch("run/model.redpoll")).arrayBuffer());
      {javascript} return [values, probabilities[0].length, warnings];
    }}"""
    with chromium() as browser, site(tmp_path) as origin:
        page = browser.new_page()
        page.goto(origin)
        assert page.evaluate(script) == [["walk"], 3, []]


@covers(browser=["new Device", "Model.load"])
def test_the_javascript_runs_in_a_page(code, terminal, tmp_path):
    Path("redpoll").symlink_to(LIBRARY)
    redpoll.load("builtin:xor").save("model.redpoll")
    serve = "redpoll serve examples/c-app/job.toml --state state --set federation.rounds=1"
    with (
        chromium() as browser,
        site(tmp_path) as origin,
        terminal.serve(f"{serve} --set devices.origins={origin}") as server,
    ):
        module = terminal.local("".join(code)).replace('"redpoll"', '"./redpoll/index.js"')
        result = "export default [outcome.accepted, scores.shape, loss > 0, file.byteLength > 0];"
        Path("app.js").write_text(f'const token = "{server.token("points")}";{JS_NAMES}{module}{result}')
        page = browser.new_page()
        page.goto(origin)
        assert page.evaluate("async () => (await import('./app.js')).default") == [1, [1, 2], True, True]


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_run_or_has_a_reason(page):
    named = COVERED + named_in(RUN_ELSEWHERE) + named_in(NOT_RUN)
    known = [block(page, piece) for where, piece in named if where == page]
    assert [text for text in blocks(page) if text not in known] == []


def test_the_other_tests_of_blocks_are_there():
    sources = [path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py")]
    for test, pages in RUN_ELSEWHERE.items():
        for page in pages:
            assert any(f"def {test}(" in text and f'{page}"' in text for text in sources), (test, page)


def test_the_scripts_that_are_not_run_parse_and_name_real_files():
    for page, piece in named_in(NOT_RUN):
        for script in blocks(page, "sh", piece):
            subprocess.run(["bash", "-n", "-c", script], check=True)
            for path in re.findall(r"\b(?:scripts|examples|tests)/[\w./-]+", script):
                assert (ROOT / path).exists(), (page, path)


def names_lacking(language, pattern, sources):
    used = set(re.findall(pattern, "".join(blocks(f"{language}.md", language))))
    assert used
    return used - set(re.findall(r"\w+", "".join(path.read_text() for path in ROOT.glob(sources))))


def test_the_guide_to_swift_is_the_program_that_its_long_check_runs():
    program = (ROOT / "tests/swift/apps/Sources/guide/main.swift").read_text()
    absent = [text for text in blocks("swift.md") if text not in program]
    assert absent == [block("swift.md", "BackgroundTraining")]


def test_the_code_that_is_not_compiled_has_real_names():
    assert names_lacking("swift", r"\w+(?=\()|(?<=\()\w+(?=:)", "bindings/swift/Sources/*/*.swift") <= {
        "Trips",
        "appending",
        "print",
    }
    calls_and_arguments = r"\w+(?=\()|(?:(?<=\()|(?<=, ))\w+(?= =)"
    kotlins_own = {"cancel", "collect", "floatArrayOf", "println", "repeat", "writeBytes"}
    assert names_lacking("kotlin", calls_and_arguments, "bindings/kotlin/**/main/**/*.kt") <= kotlins_own


@functools.cache
def help_of(*command):
    return Command(BINARY, ROOT).text(*command, "--help")


def unknown_in(arguments):
    """The commands and flags that --help does not list."""
    command = []
    for word in arguments:
        offered = re.findall(r"^  ([a-z]+) ", help_of(*command).partition("Commands:")[2], re.MULTILINE)
        if not offered or word.startswith("-"):
            break
        if word not in offered:
            return [word]
        command.append(word)
    flags = [word.partition("=")[0] for word in arguments if word.startswith("--")]
    return [
        flag
        for flag in flags
        if not re.search(rf"^  (-\w,)? {{0,7}}{flag}\s", help_of(*command), re.MULTILINE)
    ]


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_are_those_of_help(page):
    spans = [token.content for token in tokens(page) if token.type == "code_inline"]
    spans = [span for span in spans if not span.startswith("redpoll mask ")]  # a text that is hashed
    text = "\n".join([*blocks(page, "sh"), *blocks(page, "ini"), *spans]).replace("\\\n", "")
    # Where a command can stand: `redpoll` is also the name of a user, a database and a package.
    for line in re.findall(
        r"(?:^ *|bin/|build/|^(?:mpirun|srun) .*? )redpoll ([^#&|\n]+)", text, re.MULTILINE
    ):
        assert unknown_in(line.split()) == [], line


def anchors(page):
    """As GitHub makes them."""
    headings = (text for start, text in itertools.pairwise(tokens(page)) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [link for link in map(urlsplit, filter(None, targets)) if not link.scheme]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for link in links(page):
        target = (DOCS / page).parent / link.path if link.path else DOCS / page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_index_has_every_page():
    assert set(PAGES) - {link.path for link in links("README.md")} == {"README.md", "../README.md"}
