"""`redpoll.device`: its runner and transport, against a real server."""

import contextlib
import gc
import os
import signal
import socket
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import redpoll
from certificates import tls_flags, write_certificate
from flare_clients import assert_moved, latest_weights
from python_device import Does, On, Stream, X, Y, job_text, raising, run, serve
from redpoll import device
from serving import Server, wait_for, write_job

ENDLESS = "[local]\nepochs = 1000000"


def test_arrays_and_data_sets_give_the_bits_of_the_simulation(tmp_path):
    users = {f"user-{i}": (X[i:] + i, Y[i:]) for i in range(3)}
    forms = [
        lambda x, y: (x, y),
        lambda x, y: torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)),
    ]
    forms.append(lambda x, y: Does(get_dataset=lambda *_: list(zip(x.tolist(), y.tolist(), strict=True))))
    with serve(tmp_path, "[local]\nepochs = 2\nmomentum = 0.5", access="token", concurrency=3) as server:

        def join(user, form):
            return run(server.url, "job", form(*users[user]), device_id=user, token=server.token() + "\n")

        with ThreadPoolExecutor(3) as pool:
            outcomes = list(pool.map(join, users, forms))
        assert [(o.ending, o.device_id, o.accepted) for o in outcomes] == [("finished", u, 2) for u in users]
        assert (
            server.status()["model_sha256"] == redpoll.simulate(server.arguments[0], data=users).model_sha256
        )


@pytest.mark.parametrize("payload", ["executorch", "weights"])
def test_it_speaks_flares_protocol(tmp_path, payload):
    model = redpoll.load("builtin:xor")
    more = f'[local]\nshuffle = false\ndrop_last = true\n[flare]\npayload = "{payload}"'
    with serve(tmp_path, more, access="token") as server:
        options = {
            "model": model if payload == "weights" else None,
            "user_info": {"access_token": server.token()},
        }
        assert run(server.url, "job", Stream(), protocol="flare", **options).accepted == 2
        trainer = redpoll.Trainer(model.with_state_dict(first_weights(server)), redpoll.SGD(lr=0.1))
        for start in (0, 10, 0, 10):
            trainer.step(X[start : start + 10], Y[start : start + 10])
        assert_moved(server, trainer.state_dict(), 0)


def first_weights(server):
    server.job("download", "job", "--version", 0, "--out", server.state / "first.redpoll")
    return redpoll.load(server.state / "first.redpoll").state_dict()


def test_run_once_goes_on_from_the_state_folder_as_the_same_device(tmp_path):
    with serve(tmp_path) as server:
        options = {"server": server.url, "state": tmp_path / "device"}
        with device.Runner("job", (X, Y), **options) as runner:
            first = runner.run_once()
            with pytest.raises(OSError, match="device"):
                device.Runner("job", (X, Y), **options)
        with pytest.raises(ValueError, match="closed"):
            runner.run_once()
        assert (first.ending, first.accepted) == ("not_yet", 1)
        second = device.Runner("job", (X, Y), **options).run_once()
        assert (second.device_id, second.accepted) == (first.device_id, 1)
        assert device.Runner("job", (X, Y), **options).run_once().ending == "finished"
        assert server.status()["funnel"]["enrolled"] == 1


def test_a_hosts_own_loop_survives_lost_and_cut_replies(tmp_path):
    with serve(tmp_path) as server:
        http, runner, seen = (
            device.HttpTransport(server.url),
            device.Runner("job", (X, Y), longest_wait=0.01),
            [],
        )
        while action := runner.next():
            seen.append(type(action))
            if isinstance(action, device.Request):
                assert runner.next() == action
                reply = http.send(action)
                if seen.count(device.Request) % 3 == 0:
                    reply.body, reply.failure = reply.body[: len(reply.body) // 2], ConnectionError()
                runner.deliver(reply)
            elif isinstance(action, device.Work):
                runner.work()
            else:
                time.sleep(action.seconds)
        assert (seen.count(device.Work), device.Wait in seen, runner.next()) == (2, True, None)
        assert (runner.outcome.ending, server.status()["updates"]) == ("finished", 2)


def test_the_conditions_hold_it_back_and_take_its_task_away(tmp_path):
    charging = [False]
    unplug = On("loss_generated", lambda *_: charging.append(False))
    with serve(tmp_path) as server:
        runner = device.Runner(
            "job", (X, Y), server=server.url, may_train=lambda: charging[-1], handlers=[unplug]
        )
        waiting = runner.run_once()
        assert (waiting.reason, waiting.tasks, waiting.retry_after > 0) == ("conditions", 0, True)
        charging.append(True)
        time.sleep(waiting.retry_after + 0.01)
        assert (runner.run_once().accepted, charging) == (0, [False, True, False])
        assert server.status()["funnel"]["returned"] == 1


@pytest.mark.parametrize(
    ("data", "options", "reason", "message"),
    [
        ((X[:0], Y[:0]), {}, "no_data", "no examples"),
        ([], {}, "no_data", "no examples"),
        (Does(get_dataset=lambda *_: None), {}, "no_data", "no examples"),
        ((X, Y), {"memory_ceiling": 100}, "memory", "100"),
        ((X[:, :1], Y), {}, "failed", "data.*x"),
        ((X, Y + 5), {}, "failed", "5|6"),
    ],
)
def test_a_task_that_it_cannot_do_is_declined_with_the_reason(tmp_path, data, options, reason, message):
    with serve(tmp_path) as server:
        with pytest.raises(device.DeviceError, match=message) as raised:
            run(server.url, "job", data, **options)
        assert (raised.value.outcome.ending, raised.value.outcome.declined) == ("failed", 1)
        assert server.status()["funnel"][f"declined_{reason}"] == 1


def test_a_wrong_token_and_a_missing_job_are_errors(tmp_path):
    with serve(tmp_path, access="token") as server:
        with pytest.raises(device.DeviceError, match="token"):
            run(server.url, "job", (X, Y), token="not-the-jobs-own-token")
        with pytest.raises(device.DeviceError, match="no job 'other'"):
            run(server.url, "other", (X, Y), job_timeout=0)


def test_held_out_data_is_scored(tmp_path):
    with serve(tmp_path, "[evaluation]\ndevices = 1\nevery = 1") as server:
        scores = []
        note = On("after_train", lambda data, ctx, _: scores.append((ctx["model_version"], data[1])))
        run(server.url, "job", (X, Y), held_out=(X[:7], Y[:7]), handlers=[note])
        version, score = next(entry for entry in scores if entry[1].data_kind == "metrics")
        server.job("download", "job", "--version", version, "--out", tmp_path / "scored.redpoll")
        expected = redpoll.Trainer(redpoll.load(tmp_path / "scored.redpoll")).evaluate(X[:7], Y[:7]).loss
        assert (score.data["examples"], score.data["loss_sum"]) == (7, pytest.approx(7 * expected))
        assert server.status()["funnel"]["evaluation_accepted"] >= 1


def places_that_raise(fail):
    stream = {"size": lambda: 5, "reset": lambda: None, "get_next_batch": lambda n: (X[:n], Y[:n])}

    class Items:
        __len__, __getitem__ = (lambda _: 5), (lambda _, i: fail() if i == 3 else (X[i], Y[i]))

    def trainer(**_):
        return device.TrainerExecutor(transforms=[Does(transform=fail)])

    return {
        "source": {"data": Does(get_dataset=fail)},
        **{method: {"data": Does(**stream | {method: fail})} for method in stream},
        "item": {"data": Items()},
        "in": {"in_filters": [Does(filter=fail)]},
        "out": {"out_filters": [Does(filter=fail)]},
        **{
            event: {"handlers": [On(event, fail)]}
            for event in ("before_train", "loss_generated", "after_train")
        },
        "factory": {"resolver_registry": {"Trainer.DLTrainer": fail}},
        "executor": {"resolver_registry": {"Trainer.DLTrainer": lambda **_: Does(execute=fail)}},
        "transform": {"resolver_registry": {"Trainer.DLTrainer": trainer}},
    }


def test_an_exception_in_any_callback_reaches_the_app_and_its_text_stays_on_the_device(tmp_path):
    error = LookupError("a private word")
    places = places_that_raise(raising(error))
    with serve(tmp_path) as server:
        for place, options in places.items():
            with pytest.raises(LookupError) as raised:
                run(server.url, "job", **{"data": (X, Y)} | options)
            assert raised.value is error, place
            assert "in fail" in "".join(traceback.format_tb(error.__traceback__)), place
            error.__traceback__ = None
        status = server.status()
        assert (status["updates"], status["funnel"]["declined_failed"]) == (0, len(places))
        assert "its own log has the cause" in str(status)
        assert "private" not in str(status) + server.log_file.read_text()
        for options in ({"may_train": raising(error)}, {"server": Does(send=raising(error))}):
            with pytest.raises(LookupError, match="private"):
                run(**{"server": server.url} | options, job="job", data=(X, Y))


def test_an_outbound_filter_finds_the_task_in_the_context(tmp_path):
    def undo(result, ctx, _):
        result.data["weights"] = {name: -w for name, w in ctx["task_data"].data["weights"].items()}
        return result

    with serve(tmp_path, rounds=1) as server:
        run(server.url, "job", (X, Y), out_filters=[Does(filter=undo)])
        assert_moved(server, {name: 0 * w for name, w in latest_weights(server).items()}, 0)


def test_what_a_callback_keeps_outlives_the_runner_and_the_runner_lets_go_of_the_app(tmp_path):
    kept = []

    def keep(dxo, ctx, abort_signal):
        kept.append((dxo, ctx, abort_signal))
        with pytest.raises(RuntimeError, match="busy"):
            ctx["runner"].next()
        return dxo

    keeper = Does(filter=keep)
    watch = weakref.ref(keeper)
    with serve(tmp_path, rounds=1) as server:
        run(server.url, "job", (X, Y), in_filters=[keeper], device_id="a")
        trained = latest_weights(server)
    del keeper
    gc.collect()
    assert watch() is None
    ((task, ctx, abort_signal),) = kept
    assert (ctx["job_name"], ctx["device_id"], ctx["task_name"], abort_signal.triggered) == (
        "job",
        "a",
        "train",
        False,
    )
    again = ctx["components"]["trainer"].execute(task, ctx, abort_signal)
    for name, change in again.data["weights"].items():
        np.testing.assert_allclose(task.data["weights"][name] + change, trained[name], atol=1e-6)


@pytest.mark.parametrize("how", ["ctrl-c", "stop", "parent", "close"])
def test_another_thread_runs_during_training_and_can_stop_it(tmp_path, how):
    parent, training = device.Signal(), threading.Event()
    source = Does(get_dataset=lambda *_: training.set() or (X, Y))  # the last call into Python
    with serve(tmp_path, ENDLESS) as server:
        runner = device.Runner("job", source, server=server.url, abort_signal=parent)
        ways = {"ctrl-c": lambda: os.kill(os.getpid(), signal.SIGINT), "parent": parent.trigger}

        def interrupt():
            training.wait(30)
            time.sleep(0.1)
            (ways.get(how) or getattr(runner, how))()

        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt) if how == "ctrl-c" else contextlib.nullcontext():
            runner.run()
        assert (runner.outcome.ending, server.status()["funnel"]["returned"]) == ("stopped", 1)


@pytest.mark.parametrize("state", ["asleep", "unanswered"])
def test_ctrl_c_ends_a_wait(state):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reached = threading.Event()
        away = Does(send=lambda *_: reached.set() or device.Response(503, {"Retry-After": "3600"}))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        accepted = []

        def interrupt():
            reached.wait(30) if state == "asleep" else accepted.append(silent.accept()[0])
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            device.run(away if state == "asleep" else device.HttpTransport(url, timeout=3600), "job", (X, Y))
        wait_for(lambda: all(thread.name != "redpoll-http" for thread in threading.enumerate()))
        for connection in accepted:
            connection.close()


def test_certificates_are_checked(tmp_path):
    trust = write_certificate(tmp_path)
    (tmp_path / "other").mkdir()
    write_certificate(tmp_path / "other")
    with Server(tmp_path, write_job(tmp_path, job_text()), *tls_flags(tmp_path), tls=trust) as server:
        misnamed = server.url.replace("127.0.0.1", "localhost")
        ours, theirs = tmp_path / "cert.pem", tmp_path / "other/cert.pem"
        for url, ca_file in [(server.url, None), (server.url, theirs), (misnamed, ours)]:
            with pytest.raises(device.DeviceError, match="certificate is not trusted"):
                run(url, "job", (X, Y), ca_file=ca_file)
        assert run(server.url, "job", (X, Y), ca_file=ours).accepted == 2
        with pytest.raises(ValueError, match="PEM"):
            run(server.url, "job", (X, Y), ca_file=tmp_path / "job.toml")


@pytest.mark.parametrize(
    ("reply", "status", "body", "failure"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", 200, b"half", "cut short"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", 200, b"half", "Incomplete"),
        (b"HTTP/1.1 200 OK\r\n\r\n" + 200 * b"x", 200, b"", "over 100 bytes"),
        (b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n", 302, b"", None),
        (b"not HTTP\r\n", 0, b"", "not HTTP"),
        (b"", 0, b"", "closed"),
    ],
)
def test_the_transport_reports_what_came(reply, status, body, failure):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        http = device.HttpTransport(f"http://127.0.0.1:{listener.getsockname()[1]}/prefix/")
        sent = pool.submit(http.send, device.Request("GET", "/path", {}, b"", 100))
        with listener.accept()[0] as connection:
            assert connection.recv(4096).startswith(b"GET /prefix/path ")
            connection.sendall(reply)
        response = sent.result()
    assert (response.status, response.body, response.is_unsent, response.is_final) == (
        status,
        body,
        False,
        False,
    )
    assert failure in response.failure if failure else response.failure is None


def test_a_connection_that_is_refused_is_known_to_be_unsent():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert device.HttpTransport(url).send(device.Request("GET", "/", {}, b"", 100)).is_unsent
        with pytest.raises(device.DeviceError, match=f"{url}.*refused"):
            run(url, "job", (X, Y), server_timeout=0.01)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"server": "127.0.0.1:1"}, ValueError, "should be a URL"),
        ({"server": "http://user:secret@127.0.0.1:1"}, ValueError, "no user"),
        ({"server": 4321}, TypeError, "server"),
        ({"job_name": ""}, ValueError, "name of a job"),
        ({"data_source": (X, Y[:3])}, ValueError, "23 rows"),
        ({"data_source": X}, TypeError, "data should be a pair"),
        ({"data_source": "train.csv"}, TypeError, "data should be a pair"),
        ({"data_source": Does(get_dataset=print), "held_out": (X, Y)}, ValueError, "can_evaluate"),
        ({"token": "two\nlines"}, ValueError, "token"),
        ({"protocol": "grpc"}, ValueError, "protocol"),
        ({"in_filters": [print]}, TypeError, r"in_filters\[0\].*method filter"),
        ({"handlers": [On]}, TypeError, "is the class On"),
        ({"memory_ceiling": -1}, ValueError, "memory_ceiling"),
        ({"job_timeout": float("nan")}, ValueError, "job_timeout"),
        ({"may_train": True}, TypeError, "may_train"),
        ({"max_clip_nrom": 1}, TypeError, "did you mean 'max_clip_norm'"),
        ({"max_clip_norm": 0}, ValueError, "max_clip_norm must be above 0"),
        ({"max_clip_norm": float("nan")}, ValueError, "max_clip_norm"),
        ({"unmasker_key": " "}, ValueError, "unmasker_key"),
        ({"unmasker_key": b"00"}, TypeError, "unmasker_key"),
        ({"min_threshold": "3"}, ValueError, "min_threshold must be a whole number"),
    ],
)
def test_a_bad_argument_is_named_before_any_request(options, error, message):
    with pytest.raises(error, match=message):
        device.Runner(**{"job_name": "job", "data_source": (X, Y)} | options)
