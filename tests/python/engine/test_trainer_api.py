"""The Python package as its users meet it: what it takes, what it refuses, and how it shares a process."""

import importlib.metadata
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import redpoll
from command import ROOT
from compare import BUILTINS, assert_close, assert_identical, reference_of

# Sixteenths are exact in every float type, so each form of this batch must give the same bits.
X = (np.random.default_rng(0).integers(16, size=(4, 3, 32, 32)) / 16).astype(np.float32)
Y = np.array([3, 0, 9, 3])


@pytest.fixture(scope="module")
def model():
    return redpoll.load("builtin:flare_cifar")


def new_trainer(model):
    return redpoll.Trainer(model, redpoll.SGD(lr=0.1, momentum=0.9))


@pytest.fixture
def trainer(model):
    return new_trainer(model)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "tensors": lambda: (torch.tensor(X), torch.tensor(Y)),
    "requires_grad": lambda: (torch.tensor(X, requires_grad=True) * 1, Y),
    "parameter": lambda: (torch.nn.Parameter(torch.tensor(X)), Y),
    "channels_last": lambda: (torch.tensor(X).to(memory_format=torch.channels_last).requires_grad_(), Y),
    "offset": lambda: (torch.tensor(np.concatenate([X * 0, X]))[4:], torch.tensor([0, *Y])[1:]),
    "negated_view": lambda: (torch._neg_view(-torch.tensor(X)), Y),
    "bfloat16": lambda: (torch.tensor(X).bfloat16(), torch.tensor(Y).to(torch.uint8)),
    "strided_bfloat16": lambda: (torch.tensor(X).bfloat16().mT.contiguous().mT, Y),
    "fortran_order": lambda: (np.asfortranarray(X), np.repeat(Y, 2)[::2]),
    "reversed": lambda: (X[::-1].copy()[::-1], Y[::-1].copy()[::-1]),
    "float64_int32": lambda: (X.astype(np.float64), Y.astype(np.int32)),
    "float16_int8": lambda: (X.astype(np.float16), Y.astype(np.int8)),
    "longdouble_uint64": lambda: (X.astype(np.longdouble), Y.astype(np.uint64)),
    "big_endian": lambda: (X.astype(">f4"), Y.astype(">i8")),
    "unaligned_read_only": lambda: (unaligned(X), unaligned(Y)),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "list_of_arrays": lambda: (list(X), list(Y)),
    "tuples": lambda: ((X,), (Y,)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_batch_gives_the_same_bits(model, trainer, form):
    x, y = FORMS[form]()
    plain = new_trainer(model)
    assert np.array_equal(trainer.predict(x), plain.predict(X))
    assert_identical(trainer.gradients(x, y), plain.gradients(X, Y))
    assert trainer.step(x, y) == plain.step(X, Y)


def test_inputs_by_name(model, trainer):
    x, y = {model.inputs[0].name: X}, {model.targets[0].name: Y}
    assert trainer.step(x, y) == new_trainer(model).step(X, Y)


def test_whole_numbers_in_a_list_stand_for_floats():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    trainer = redpoll.Trainer(redpoll.load("builtin:xor"), redpoll.Adam(lr=0.05))
    for _ in range(500):
        trainer.step(x, y)
    assert trainer.predict(x).argmax(1).tolist() == y


BAD_BATCHES = {
    "wrong_size": (X[:, :, :28], Y, ValueError, r"3, 32, 32\].*\[4, 3, 28, 32\]"),
    "no_batch_axis": (X[0], Y, ValueError, r"3, 32, 32\].*\[3, 32, 32\]"),
    "too_few_labels": (X, Y[:3], ValueError, r"target"),
    "empty": (X[:0], Y[:0], ValueError, r"empty|at least 1"),
    "empty_tensors": (torch.tensor(X[:0]), torch.tensor(Y[:0]), ValueError, r"empty|at least 1"),
    "label_too_large": (X, [0, 1, 10, 2], ValueError, r"10"),
    "label_negative": (X, [0, 1, -1, 2], ValueError, r"-1"),
    "label_past_int32": (X, [0, 1, 2**32 + 1, 2], ValueError, r"4294967297"),
    "label_past_int64": (X, np.full(4, 2**64 - 100, np.uint64), ValueError, r"y should fit in int64"),
    "float_labels": (X, Y + 0.5, ValueError, r"int64.*float64"),
    "integer_pixels": (X.astype(np.uint8), Y, ValueError, r"float32.*uint8"),
    "no_labels": (X, None, TypeError, r"y is missing.*int64\[batch\]"),
    "text": ("pixels", Y, TypeError, r"x should be an array.*'pixels'"),
    "text_labels": (X, list("abcd"), TypeError, r"y should hold real numbers"),
    "object": (object(), Y, TypeError, r"x should be an array.*object"),
    "dates": (X, Y.astype("datetime64[D]"), TypeError, r"y should hold real numbers"),
    "complex": (torch.tensor(X) * 1j, Y, TypeError, r"x should hold real numbers.*complex64"),
    "ragged": ([[1.0], [1.0, 2.0]], Y, ValueError, r"x should be an array"),
    "sparse": (torch.tensor(X).to_sparse(), Y, TypeError, r"x should be a dense tensor"),
    "not_on_cpu": (torch.empty(X.shape, device="meta"), Y, ValueError, r"x should be on the CPU.*meta"),
    "two_inputs": ((X, X), Y, ValueError, r"x should hold one array for each input, but holds 2"),
    "unknown_name": ({"pixels": X}, Y, ValueError, r"x should have the keys.*'pixels'"),
    "deep": (np.zeros((1,) * 20), Y, ValueError, r"x may have 16 dimensions"),
    "vast": (np.broadcast_to(X[:1], (10**7, 3, 32, 32)), Y, ValueError, r"x may have.*10000000"),
}


@pytest.mark.parametrize("name", BAD_BATCHES)
def test_a_bad_batch_is_refused_and_changes_nothing(model, trainer, name):
    x, y, error, message = BAD_BATCHES[name]
    untroubled = new_trainer(model)
    assert trainer.step(X, Y) == untroubled.step(X, Y)
    for method in (trainer.step, trainer.gradients, trainer.evaluate):
        with pytest.raises(error, match=message):
            method(x, y)
    assert trainer.step(X, Y) == untroubled.step(X, Y)
    assert_identical(trainer.state_dict(), untroubled.state_dict())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda state: state.pop("9.bias"), ValueError, r"'9.bias'.*missing"),
        (lambda state: state.update({"9.bais": state["9.bias"]}), ValueError, r"'9.bais'.*'9.bias'"),
        (lambda state: state.update({"9.bias": np.zeros(11)}), ValueError, r"'9.bias'.*\[10\].*\[11\]"),
        (lambda state: state.update({"9.bias": None}), TypeError, r"state\['9.bias'\].*None"),
        (lambda state: state.update({9: np.zeros(10)}), TypeError, r"key of state.*9"),
    ],
)
def test_a_bad_state_dict_is_refused_and_changes_nothing(model, trainer, change, error, message):
    state = {name: value + 1 for name, value in model.state_dict().items()}
    change(state)
    for method in (trainer.load_state_dict, model.with_state_dict):
        with pytest.raises(error, match=message):
            method(state)
    assert_identical(trainer.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: redpoll.load("absent.redpoll"), FileNotFoundError, "absent.redpoll"),
        (lambda _: redpoll.load("absent\udcff"), FileNotFoundError, "absent"),
        (lambda _: redpoll.load("a\0b"), ValueError, "source should be a path"),
        (lambda _: redpoll.load(b"no model at all" * 9), ValueError, "not a .redpoll"),
        (lambda _: redpoll.load(torch.nn.ReLU()), TypeError, "source should be.*ReLU"),
        (lambda _: redpoll.load("builtin:lennet"), (ValueError, FileNotFoundError), "lennet.*lenet"),
        (lambda _: redpoll.load("builtin:xor", seed=-1), ValueError, "seed.*-1"),
        (lambda _: redpoll.load("builtin:xor", seed=0.5), TypeError, "seed.*0.5"),
        (lambda _: redpoll.load("builtin:xor", loss="entropy"), ValueError, "entropy.*cross_entropy"),
        (lambda _: redpoll.load("builtin:xor", trainable="head.*"), ValueError, "head"),
        (lambda _: redpoll.load("builtin:xor", trainable=[1]), TypeError, "trainable"),
        (lambda _: redpoll.Model("builtin:xor"), TypeError, "redpoll.load"),
        (lambda _: redpoll.SGD(lr=-1), ValueError, "learning_rate.*-1"),
        (lambda _: redpoll.SGD(lr=math.nan), ValueError, "learning_rate.*nan"),
        (lambda _: redpoll.SGD(lr="0.1"), TypeError, "lr.*'0.1'"),
        (lambda _: redpoll.SGD(nesterov=True), ValueError, "nesterov"),
        (lambda _: redpoll.SGD(max_gradient_norm=0), ValueError, "max_gradient_norm"),
        (lambda _: redpoll.Adam(betas=(0.9, 1)), ValueError, "beta2"),
        (lambda _: redpoll.AdamW(betas=0.9), TypeError, "betas.*pair"),
        (lambda _: redpoll.Trainer(torch.nn.ReLU()), TypeError, "model should be.*ReLU"),
        (lambda model: redpoll.Trainer(model, torch.optim.SGD([torch.ones(1)])), TypeError, "torch.optim"),
        (lambda model: redpoll.Trainer(model, threads=0), ValueError, "threads.*0"),
        (lambda model: redpoll.Trainer(model).load_state_dict([]), TypeError, "state should be a dict"),
        (lambda model: model.save("model.onnx"), (ValueError, NotImplementedError), "onnx"),
        (lambda model: model.save("absent/model.redpoll"), OSError, "absent/model.redpoll"),
    ],
)
def test_bad_arguments(model, call, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        call(model)
    assert not list(tmp_path.iterdir())


def test_an_unknown_instruction_set_is_refused(model, monkeypatch):
    monkeypatch.setenv("REDPOLL_ISA", "mmx")
    with pytest.raises(NotImplementedError, match="REDPOLL_ISA.*mmx"):
        redpoll.Trainer(model)


def test_looking_changes_nothing(model, trainer):
    untroubled = new_trainer(model)
    for _ in range(2):
        assert trainer.step(X, Y) == untroubled.step(X, Y)
        for array in (*trainer.gradients(X, Y).values(), *trainer.state_dict().values(), trainer.predict(X)):
            array[...] = np.nan
        trainer.evaluate(X[:3], Y[:3])
    assert_identical(trainer.state_dict(), untroubled.state_dict())
    assert_identical(model.state_dict(), redpoll.load("builtin:flare_cifar").state_dict())


def test_weights_come_from_pytorch_and_go_back(trainer):
    case = BUILTINS["flare_cifar"]
    net = case.build()
    trainer.load_state_dict(dict(net.named_parameters()))
    assert_identical(trainer.state_dict(), {name: value.numpy() for name, value in net.state_dict().items()})
    trainer.step(X, Y)
    assert_close(trainer.predict(X), reference_of(case, trainer.state_dict())(torch.tensor(X).double()))


def test_a_new_rate_or_state_keeps_momentum_and_a_reset_forgets_it(model, trainer):
    start, first = model.state_dict(), trainer.gradients(X, Y)
    trainer.step(X, Y)
    trainer.load_state_dict(start)
    trainer.learning_rate = 0.5
    with pytest.raises(ValueError, match="learning_rate"):
        trainer.learning_rate = -1
    assert trainer.optimizer == redpoll.SGD(lr=0.5, momentum=0.9)
    trainer.step(X, Y)
    assert_close(trainer.state_dict(), {name: start[name] - 0.5 * 1.9 * first[name] for name in start})

    trainer.load_state_dict(start)
    trainer.reset_optimizer()
    trainer.step(X, Y)
    assert_close(trainer.state_dict(), {name: start[name] - 0.5 * first[name] for name in start})


def test_another_loss():
    trainer = redpoll.Trainer(redpoll.load("builtin:flare_cifar", loss="mse"))
    wanted = np.eye(10)[Y]
    loss, output = trainer.evaluate(X, wanted)
    assert_close(loss, np.mean((output - wanted) ** 2))


def test_saved_files_hold_the_trained_weights(trainer, tmp_path):
    trainer.step(X, Y)
    path = tmp_path / "trainé model.redpoll"
    trainer.save(path)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        assert np.array_equal(redpoll.Trainer(redpoll.load(source)).predict(X), trainer.predict(X))
    trainer.save(tmp_path / "weights.safetensors")
    assert_close(load_file(tmp_path / "weights.safetensors"), trainer.state_dict(), tolerance=0)

    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=path.name):
        redpoll.load(path)


def test_threads_can_share_one_trainer(model):
    shared, alone = (redpoll.Trainer(model, redpoll.SGD(lr=0.01), threads=count) for count in (64, 1))

    def work(number):
        shared.predict(X[: 1 + number % 4])
        return shared.step(X, Y)

    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(work, range(200)))
    assert sorted(losses) == sorted(alone.step(X, Y) for _ in range(200))
    assert_identical(shared.state_dict(), alone.state_dict())


def test_arrays_are_not_kept(trainer):
    arrays = [X.copy(), torch.tensor(X), Y.copy(), Y + 10]
    before = [sys.getrefcount(array) for array in arrays]
    trainer.step(arrays[0], arrays[2])
    trainer.step(arrays[1], arrays[2])
    with pytest.raises(ValueError, match="13"):
        trainer.step(arrays[0], arrays[3])
    assert [sys.getrefcount(array) for array in arrays] == before


PREAMBLE = """
import resource, sys, threading, numpy as np, redpoll
trainer = redpoll.Trainer(redpoll.load("builtin:resnet8"))
x, y = np.zeros((2000, 3, 32, 32), np.float32), np.zeros(2000, np.int64)
trainer.step(x[:2], y[:2].tolist())
"""
SCRIPTS = {
    "pytorch_is_not_imported": "print('torch' not in sys.modules)",
    # With so long an interval, this thread runs again only if the other gives up the GIL of its own accord.
    # It then exits while the other is in a step.
    "a_step_releases_the_gil_and_may_outlive_python": """
sys.setswitchinterval(1000)
def train():
    while True:
        trainer.step(x[:1], y[:1])
threading.Thread(target=train, daemon=True).start()
print(True)
""",
    "running_out_of_memory_is_an_exception": """
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 100_000_000,) * 2)
before = trainer.evaluate(x[:2], y[:2]).loss
try:
    trainer.step(x, y)
except MemoryError:
    print(abs(trainer.step(x[:2], y[:2]) - before) < 1e-5)
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_in_a_process_of_its_own(name):
    run = run_python(PREAMBLE + SCRIPTS[name])
    assert (run.returncode, run.stdout, run.stderr) == (0, "True\n", "")


@pytest.mark.parametrize("arguments", [["--version"], ["inspect", "builtin:xor", "--json"], ["inspect", "?"]])
def test_the_installed_command_is_the_program(redpoll_command, arguments):
    installed, program = (
        subprocess.run([command, *arguments], capture_output=True, text=True)
        for command in (Path(sys.executable).with_name("redpoll"), redpoll_command)
    )
    assert (installed.returncode == 0) == ("?" not in arguments)
    assert (installed.returncode, installed.stdout) == (program.returncode, program.stdout)
    assert installed.stderr == program.stderr


def test_there_is_one_version_number(redpoll_command):
    assert redpoll.__version__ == importlib.metadata.version("redpoll")
    assert redpoll.__version__ in subprocess.check_output([redpoll_command, "--version"], text=True)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "python.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python\n")[1].split("```")[0], {})
    assert redpoll.load("xor.redpoll").has_loss
