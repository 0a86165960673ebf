"""What `on_round` can read, and how it stops a run."""

import copy
import json
import pickle
import weakref

import numpy as np
import pytest

import redpoll
from command import Command
from uneven import examples_of, model, simulate

TEST = examples_of(1, 50)
PRIVATE = {"privacy": {"clip_norm": 0.5, "delta": 1e-5, "noise_multiplier": 2, "min_separation": 1}}


def stop_at(number):
    return lambda round: round.round == number and round.stop()


@pytest.mark.parametrize("algorithm", ["fedavg", "scaffold"])
def test_it_reads_each_version_and_cannot_change_the_run(algorithm):
    keys, weights, models = {"federation.algorithm": algorithm}, [], []

    def keep(round):
        weights.append(copy.deepcopy(round.weights))
        models.append(round.model)
        round.weights["0.weight"][:] = 0

    result = simulate(keys, on_round=keep)
    assert result.model_sha256 == simulate(keys).model_sha256
    np.testing.assert_equal(weights[0], model().state_dict())
    np.testing.assert_equal(weights[2], simulate(keys | {"federation.rounds": 2}).state_dict())
    np.testing.assert_equal([one.state_dict() for one in models], weights)
    np.testing.assert_equal(
        models[-1].predict(TEST[0]).probabilities, result.model.predict(TEST[0]).probabilities
    )


def test_kept_rounds_hold_no_weights():
    rounds, arrays = [], []

    def keep(round):
        arrays.append(weakref.ref(round.weights["0.weight"]))
        assert arrays[-1]() is round.weights["0.weight"]
        assert pickle.loads(pickle.dumps(round)) == round
        rounds.append(round)

    result = simulate(on_round=keep)
    assert [array() for array in arrays] == [None] * 6
    for late in (lambda: rounds[0].weights, lambda: result.metrics[-1].model, rounds[-1].stop):
        with pytest.raises(RuntimeError, match="only while on_round runs"):
            late()


@pytest.mark.parametrize("returned", [True, False, "stop", np.ones(3)])
def test_what_it_returns_is_ignored(returned):
    assert simulate(on_round=lambda _: returned).rounds == 5


@pytest.mark.parametrize("number", [0, 3])
def test_a_stopped_run_is_scored_has_its_files_and_resumes(tmp_path, number):
    result = simulate(evaluation_data=TEST, out=tmp_path, on_round=stop_at(number))
    assert (result.status, result.rounds, len(result.metrics)) == ("stopped", number, number + 1)
    assert json.loads((tmp_path / "summary.json").read_text()) == result.summary
    assert "error" not in result.summary
    saved = redpoll.load(tmp_path / "model.redpoll")
    assert result.accuracy == np.mean(saved.predict(TEST[0]).values == TEST[1])

    rounds = []
    resumed = simulate(evaluation_data=TEST, out=tmp_path, resume=True, on_round=rounds.append)
    assert [one.round for one in rounds] == list(range(number + 1, 6))
    assert (resumed.status, resumed.model_sha256) == ("finished", simulate().model_sha256)


def test_a_stop_in_the_last_round_leaves_it_finished():
    assert simulate(on_round=stop_at(5)).status == "finished"


def test_under_privacy_it_has_the_noisy_weights_with_their_stamp(tmp_path, redpoll_command):
    released = []

    def keep(round):
        released.append(round.weights)
        round.model.save(tmp_path / f"{round.round}.redpoll")
        stop_at(2)(round)

    stopped = simulate(PRIVATE, out=tmp_path / "run", on_round=keep)
    np.testing.assert_equal(released[2], stopped.state_dict())
    finished = simulate(PRIVATE, out=tmp_path / "run", on_round=keep, resume=True)
    np.testing.assert_equal(released[5], finished.state_dict())
    cli = Command(redpoll_command, tmp_path)
    spent = [cli.json("inspect", f"{number}.redpoll")["privacy"]["epsilon"] for number in (1, 2, 5)]
    assert spent[1:] == pytest.approx([stopped.privacy["epsilon"], finished.privacy["epsilon"]])
    assert 0 < spent[0] < spent[1] < spent[2]
