"""The examples and the page about `redpoll.simulate`, run as a user would but small."""

import re
import runpy
import sys

import pytest

from command import ROOT


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        runpy.run_path(str(ROOT / "examples" / path), run_name="__main__")
        return [float(number) for number in re.findall(r"\d+\.?\d*", capsys.readouterr().out)]

    return run


def test_your_own_model_learns(run_example):
    before, after = run_example("own-model/train.py")
    assert before < 60
    assert after > 95


def test_a_pretrained_model_improves_and_scores_the_same_in_pytorch(run_example):
    printed = run_example("pretrained/finetune.py", "--rounds", "8", "--size", "64", "--test-images", "300")
    before, loss_before, after, loss, in_pytorch, loss_in_pytorch, update_bytes = printed
    assert after > max(before + 30, 55)
    assert loss < loss_before
    assert in_pytorch == pytest.approx(after, abs=0.34)  # one image
    assert loss_in_pytorch == pytest.approx(loss, abs=2e-4)
    assert update_bytes == (512 * 10 + 10) * 4


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/simulate.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["result"].accuracy > 0.9
