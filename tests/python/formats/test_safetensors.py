"""Our safetensors files are the library's own, in both directions."""

import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

import redpoll
from compare import BUILTINS, assert_identical


@pytest.mark.parametrize("name", BUILTINS)
def test_saved_weights_load_into_pytorch_and_are_the_librarys_bytes(name, tmp_path):
    model, path = redpoll.load(f"builtin:{name}", seed=3), tmp_path / "model.safetensors"
    model.save(path)
    net = BUILTINS[name].build()
    net.load_state_dict(safetensors.torch.load_file(path))
    assert_identical({key: value.numpy() for key, value in net.state_dict().items()}, model.state_dict())
    assert path.read_bytes() == safetensors.torch.save(net.state_dict())


@pytest.fixture
def train_from(redpoll_command, tmp_path):
    """Runs `redpoll train` on XOR from a weights file, too slowly to move them, and returns what it saved."""
    data, out = tmp_path / "xor.csv", tmp_path / "out.safetensors"
    data.write_text("a,b,label\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")

    def train(weights):
        command = [redpoll_command, "train", "builtin:xor", "--data", data, "--label", "label", "--out", out]
        command += ["--set", f"initial_weights={weights}", "--set", "local.learning_rate=1e-30"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        if done.returncode != 0:
            assert done.returncode > 0 and not out.exists()
            raise ValueError(done.stderr)
        return safetensors.torch.load_file(out)

    return train


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_the_librarys_files_are_read(dtype, train_from, tmp_path):
    torch.manual_seed(0)
    weights, path = BUILTINS["xor"].build().to(dtype).state_dict(), tmp_path / "start.safetensors"
    safetensors.torch.save_file(weights, path, metadata={"format": "pt", "note": 'a "quoted" word'})
    saved = train_from(path)
    assert set(saved) == set(weights)
    for name, value in weights.items():
        np.testing.assert_array_equal(saved[name], value.float())


def test_bad_weights_are_refused_with_the_file_and_the_cause(train_from, tmp_path):
    weights, path = BUILTINS["xor"].build().state_dict(), tmp_path / "start.safetensors"
    path.write_bytes(safetensors.torch.save(weights)[:-3])
    with pytest.raises(ValueError, match="start.safetensors: truncated"):
        train_from(path)
    safetensors.torch.save_file({**weights, "linear2.bias": torch.zeros(2, dtype=torch.float8_e5m2)}, path)
    with pytest.raises(ValueError, match="start.safetensors: tensor 'linear2.bias': type 'F8_E5M2'"):
        train_from(path)
