import json

import numpy as np
import pytest

import episodic_rl as erl
from episodic_rl.cli import main
from episodic_rl.runs.folder import read_metrics
from tests.support import CHAIN, make_chain

SMALL = {
    "hidden_size": 16,
    "core": "mingru",
    "batch_size": 16,
    "buffer_size": 2_000,
    "warmup_steps": 200,
}


def test_seeds_learn_apart_and_give_ordinary_policies_and_metrics(tmp_path, capsys):
    runs = erl.train_on_device(
        CHAIN, 4_000, seeds=[0, 1], env_kwargs={"length": 3}, run_dir=tmp_path, **SMALL
    )
    assert not np.array_equal(runs[0].metrics["loss"], runs[1].metrics["loss"])
    env = make_chain()
    for run in runs:
        folder = tmp_path / f"seed-{run.seed}"
        np.testing.assert_allclose(read_metrics(folder)["return"], run.metrics["return"], rtol=1e-5)
        assert run.metrics["steps"][-1] == 4_000
        assert set(run.metrics["length"]) == {4}
        policy = erl.load_policy(folder / "policy.erl")
        for seed in range(6):
            (obs, _), reward, ended = env.reset(seed=seed), None, False
            policy.reset()
            while not ended:
                obs, reward, ended, *_ = env.step(policy.act(obs, reward))
            assert reward == 1

    assert main(["eval", str(tmp_path), "--json", "--episodes", "20"]) == 0
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(r["steps"], r["mean"], r["lengths"]) for r in results] == [(4_000, 1, [4] * 20)] * 2
    for words, remedy in ((["eval", "--best"], "drop --best"), (["resume"], "load_policy")):
        assert main([*words, str(tmp_path)]) == 2
        assert remedy in capsys.readouterr().err


def test_a_gymnasium_env_is_refused():
    with pytest.raises(ValueError, match="no JAX version"):
        erl.train_on_device("CartPole-v1", 100)
    with pytest.raises(TypeError, match="not a JaxEnv"):
        erl.train_on_device(make_chain(), 100)
