"""`redpoll.device`: the trainer by itself, and apps' components in a job."""

import gc

import numpy as np
import pytest
import torch
from nvflare.apis import dxo as flare_dxo
from nvflare.apis.signal import Signal as FlareSignal
from nvflare.edge.device import defs as flare_defs

import redpoll
from compare import BUILTINS, assert_close, assert_identical, loss_and_gradients, reference_of
from flare_clients import assert_moved, latest_weights
from python_device import Does, On, Stream, X, Y, raising, run, serve
from redpoll import device
from redpoll.device import DXO, Batch, Context, Signal, TrainerExecutor

MODEL = redpoll.load("builtin:xor")


def execute(trainer, data=(X, Y), task=None, abort_signal=None, **more):
    return trainer.execute(task or DXO("model"), Context(model=MODEL, data_source=data, **more), abort_signal)


def test_the_trainer_streams_transforms_and_steps_as_pytorch_does():
    stream, events = Stream(), []
    double = Does(
        transform=lambda batch, *_: Batch(2 * torch.from_numpy(batch.get_input()), batch.get_label())
    )
    shift = Does(transform=lambda batch, *_: (batch.input + 1, batch.label))
    trainer = TrainerExecutor(2, 0.3, "cross_entropy", redpoll.SGD(momentum=0.5), [double, shift])
    result = execute(
        trainer, stream, event_handlers=[On("loss_generated", lambda data, *_: events.append(data))]
    )

    reference, expected = reference_of(BUILTINS["xor"], MODEL.state_dict()), []
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.3, momentum=0.5)
    for epoch in range(2):
        for step, rows in enumerate(torch.arange(23).split(10)):
            loss, _ = loss_and_gradients(reference, 2 * torch.tensor(X)[rows] + 1, torch.tensor(Y)[rows])
            expected.append({"loss": pytest.approx(loss, rel=1e-5), "epoch": epoch, "iter": step})
            optimizer.step()
    assert (events, stream.calls, result.data_kind) == (expected, 2 * ["reset", 10, 10, 3], "model")
    assert_close(result.data["weights"], dict(reference.state_dict()))
    assert result.meta.items() >= {"dataset_size": 23, "batch_size": 10, "num_epochs": 2, "lr": 0.3}.items()


@pytest.mark.parametrize("place", ["data", "meta"])
def test_the_tasks_settings_and_weights_come_before_the_trainers(place):
    start = redpoll.load("builtin:xor", seed=5)
    task = DXO("model", {"weights": start.state_dict()})
    getattr(task, place)["params"] = {"learning_rate": 0.5, "batch_size": 23, "num_epochs": 1}
    optimizer = redpoll.SGD(max_gradient_norm=0.01)
    result = execute(
        TrainerExecutor(9, 9.0, optimizer=optimizer, batch_size=9, result="difference"), task=task
    )
    gradients = redpoll.Trainer(start).gradients(X, Y)
    norm = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients.values()))
    assert result.data_kind == "model_diff"
    assert_close(result.data["weights"], {name: -0.005 * g / norm for name, g in gradients.items()}, 1e-3)


def test_flares_own_classes_serve():
    class Source(flare_defs.DataSource):
        def get_dataset(self, dataset_type, ctx):
            return Stream()

    steps, abort_signal = [], FlareSignal()
    ctx = flare_defs.Context(
        data_source=Source(), event_handlers=[On("loss_generated", lambda *_: steps.append(1))]
    )
    task = flare_dxo.DXO("model", {"model": MODEL, "params": {}})
    result = TrainerExecutor().execute(task, ctx, abort_signal)
    assert_identical(result.data["weights"], execute(TrainerExecutor(shuffle=False)).data["weights"])
    abort_signal.trigger(True)
    with pytest.raises(device.Aborted):
        TrainerExecutor().execute(task, ctx, abort_signal)
    assert len(steps) == 3


def test_a_parents_signal_stops_training_within_a_step():
    parent, steps = Signal(), []
    child = Signal(Signal(parent))
    gc.collect()
    assert (child.triggered, child.value, child.trigger_time) == (False, None, None)
    stop = On("loss_generated", lambda data, *_: steps.append(parent.trigger("why")))
    with pytest.raises(device.Aborted):
        execute(TrainerExecutor(5), abort_signal=child, event_handlers=[stop])
    parent.trigger("later")
    assert (len(steps), child.value, child.trigger_time) == (1, "why", parent.trigger_time)


def test_a_trainer_refuses_a_second_task_from_within_the_first():
    trainer = TrainerExecutor()
    with pytest.raises(ValueError, match="already running"):
        execute(trainer, event_handlers=[On("loss_generated", lambda *_: execute(trainer))])
    assert execute(trainer).meta["dataset_size"] == 23


def test_a_trainer_keeps_to_the_contexts_memory_ceiling():
    with pytest.raises(MemoryError, match="ceiling is 10"):
        execute(TrainerExecutor(), memory_ceiling=10)


def stream_of(batch):
    return Does(size=lambda: 10, reset=lambda: None, get_next_batch=lambda _: batch)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (stream_of(None), ValueError, "no batch"),
        (stream_of("words"), TypeError, "should be a Batch"),
        (stream_of(Batch(X[:10], Y[:9])), ValueError, "10.*9"),
        (stream_of(Batch(X, Y)), ValueError, "23"),
        (stream_of(Batch(X[:10])), ValueError, "label|target"),
        (stream_of(Batch(1.0, 1)), ValueError, "number|no batch"),
        (Does(size=lambda: -1, reset=print, get_next_batch=print), ValueError, r"size\(\)"),
        ([(X[0], 0), (X[0, :1], 1), (X[0], 0)], ValueError, "shape"),
        ((X, Y[:5]), ValueError, "23 rows"),
        (None, ValueError, "no examples"),
    ],
)
def test_bad_data_is_an_error(data, error, message):
    with pytest.raises(error, match=message):
        execute(TrainerExecutor(), data)


def test_built_in_transforms_can_be_made_and_called():
    images = np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2)
    flip = device.Registry().create("Transform.Flip", p=1)
    np.testing.assert_array_equal(flip.transform(Batch(images), Context(), Signal()).input, images[..., ::-1])
    np.testing.assert_array_equal(flip.transform(Batch(images), Context(is_training=False)).input, images)
    with pytest.raises(NotImplementedError, match="nearest is 'Transform.Flip'"):
        device.Registry().create("Transform.Flop")
    with pytest.raises(ValueError, match="is not an optimizer"):
        TrainerExecutor(optimizer=flip)
    with pytest.raises(TypeError, match="loss_fn"):
        TrainerExecutor(loss_fn=torch.nn.MSELoss())


COMPONENTS = """
components = [
  { name = "trainer", type = "Constant", args = { parts = { steps = ["@step"] }, inner = "@real" } },
  { name = "real", type = "Trainer.DLTrainer" },
  { name = "step", type = "Step", args = { size = 0.25 } },
  { name = "in", type = "Note", args = { word = "job's in" } },
  { name = "out", type = "Note", args = { word = "job's out" } },
  { name = "idle", type = "EventHandler.NoOpEventHandler" },
]
in_filters = ["@in"]
out_filters = ["@out"]
handlers = ["@idle"]
"""


def test_a_job_builds_the_apps_types_and_runs_them_in_order(tmp_path):
    order, module = [], torch.nn.Identity()

    class Note(device.Filter):
        def __init__(self, word):
            self.word = word

        def filter(self, data, ctx, abort_signal):
            order.append(self.word)
            ctx["filters"] = ctx.get("filters", 0) + 1
            return flare_dxo.DXO(data.data_kind, data.data | {"module": module}, data.meta)

    class Step(device.ComponentResolver):
        def resolve(self):
            return self.comp_args["size"]

    class Constant(device.Executor):
        def __init__(self, parts, inner):
            (self.step,), self.inner = parts["steps"], inner

        def execute(self, task_data, ctx, abort_signal):
            assert (task_data.data["module"], ctx["filters"], ctx["components"]["trainer"]) == (
                module,
                2,
                self,
            )
            dataset = ctx["data_source"].get_dataset("train", ctx)
            np.testing.assert_array_equal(dataset.get_next_batch(30).get_input(), X)
            ctx.fire_event("own", None, abort_signal)
            meta = self.inner.execute(task_data, ctx, abort_signal).meta
            weights = {name: torch.tensor(w) + self.step for name, w in task_data.data["weights"].items()}
            return DXO("model", {"weights": weights}, meta)

    options = {"in_filters": [Note("app's in")], "out_filters": [Note("app's out")]}
    options["handlers"] = [Does(handle_event=lambda event, *_: order.append(event))]
    with serve(tmp_path, devices=COMPONENTS) as server:
        start = latest_weights(server)
        with pytest.raises(device.DeviceError, match="no component type 'Note'"):
            run(server.url, "job", (X, Y), resolver_registry={"Step": Step, "Constant": Constant})
        types = device.Registry({"Note": Note, "Step": Step, "Constant": Constant})
        assert run(server.url, "job", (X, Y), resolver_registry=types, **options).accepted == 2
        assert_moved(server, start, 0.5)
    training = ["before_train", "own", *3 * ["loss_generated"], "after_train"]
    assert order == 2 * ["app's in", "job's in", *training, "app's out", "job's out"]


@pytest.mark.parametrize(
    ("filtered", "error", "message"),
    [
        (None, TypeError, "Does.filter should be a DXO, but is None"),
        (DXO("model_diff"), device.DeviceError, "lacks"),
        (DXO("model_diff", {"weights": {"linear1.weight": "words"}}), TypeError, "linear1.weight"),
    ],
)
def test_a_filters_bad_result_is_never_sent(tmp_path, filtered, error, message):
    with serve(tmp_path) as server:
        with pytest.raises(error, match=message):
            run(server.url, "job", (X, Y), out_filters=[Does(filter=lambda *_: filtered)])
        assert (server.status()["updates"], server.status()["tasks"]["declined"]) == (0, 1)


def test_an_executor_can_give_its_task_back_or_pass_on_the_trainers_reason(tmp_path):
    turns = iter([raising(device.Aborted()), TrainerExecutor().execute])
    types = {"Trainer.DLTrainer": lambda **_: Does(execute=lambda *given: next(turns)(*given))}
    with serve(tmp_path) as server:
        with pytest.raises(ValueError, match="no examples"):
            run(server.url, "job", [], resolver_registry=types)
        assert server.status()["funnel"].items() >= {"returned": 1, "declined_no_data": 1}.items()


def test_private_layers_last_through_an_executor_that_calls_the_trainer(tmp_path):
    def own_layers(name, trainer):
        (tmp_path / name).mkdir()
        with serve(tmp_path / name, 'private = ["linear2.*"]') as server:
            types = {"Trainer.DLTrainer": lambda **_: trainer}
            options = {"device_id": "phone", "keeps_model": True, "longest_wait": 0.02}
            with device.Runner(
                "job", (X, Y), server=server.url, resolver_registry=types, **options
            ) as runner:
                assert runner.run().accepted == 2
                return runner.model.state_dict()

    wrapped = own_layers("wrapped", Does(execute=TrainerExecutor().execute))
    assert_identical(wrapped, own_layers("plain", TrainerExecutor()))
