"""The prompt environment sends what an evaluation sends, and behaves as Gymnasium expects."""

import pickle
from pathlib import Path

import gymnasium
import pytest

import lmact
import lmact.prompt_env
from lmact.core import digest
from lmact.results.folder import RunFolder

SENT = []


def reply_to(messages):
    return ["left", "I go **up**.", "nonsense", "Action: down", ""][int(digest(messages), 16) % 5]


def recording(messages):
    SENT.append(digest(messages))
    return reply_to(messages)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "cue", "shots": 2, "trials": 3, "prompt": {"layout": "chat", "system": "Play."}},
        {"task": "grid_world", "shots": 4, "method": "retrieval", "demos.permute_actions": True},
        {"task": "dark_room", "trials": 2, "prompt": {"shuffle_rewards": True}, "split": "unseen"},
    ],
)
def test_it_plays_the_episodes_of_the_evaluation(settings, tmp_path):
    SENT.clear()
    settings = {"split": "test", "episodes": 2, **settings}
    model = lmact.Model.from_function(recording, name="hashing")
    run = lmact.evaluate(**settings, model=model, output_dir=tmp_path, wandb={"mode": "disabled"})
    env, seen = lmact.make_prompt_env(**settings), []
    for number in range(2):
        messages, _ = env.reset(options={"episode": number})
        for move in RunFolder(Path(run["folder"])).journal(number).moves:
            seen.append(digest(messages))
            messages, reward, done, _, info = env.step(reply_to(messages))
            assert (reward, done, info["illegal"]) == (move.reward, move.done, bool(move.illegal))
        assert info.keys() == {"legal_actions", "trial", "illegal"}
    assert sorted(seen) == sorted(SENT)


def test_it_pickles_in_mid_episode():
    env = lmact.make_prompt_env("grid_world", shots=1)
    env.reset(seed=3)
    env.step("nonsense")
    twin = pickle.loads(pickle.dumps(env))
    assert twin.step("nonsense") == env.step("nonsense")
    assert twin.reset() == env.reset()


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("kind", ["Task", "Prompt"])
def test_both_kinds_work_in_vector_environments(kind, mode):
    own = {"shared_memory": False} if mode == "async" else {}
    envs = gymnasium.make_vec(f"lmact/{kind}-v0", 2, mode, own, task="cue")
    first, _ = envs.reset(seed=0)
    ends = [envs.step(("left", "up"))[2].tolist() for _ in range(6)]
    envs.close()
    assert first[0] != first[1]
    assert ends == [[step == 3] * 2 for step in range(6)]


def test_what_it_cannot_do_is_named():
    with pytest.raises(lmact.ImpossibleSetting, match="a model of its own"):
        lmact.make_prompt_env("cue", method="notes")
    with pytest.raises(lmact.ImpossibleSetting, match="one request at a time"):
        lmact.make_prompt_env("cue", ["method.votes=3"])
    env = lmact.make_prompt_env("cue")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step("left")
    with pytest.raises(lmact.LmactError, match="whole number"):
        env.reset(options={"episode": -1})
