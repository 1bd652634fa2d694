import json
import random
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest

import lmact
from lmact.tasks.tic_tac_toe import TicTacToe

TRACES = (Path(__file__).parents[1] / "data/traces/tic_tac_toe.jsonl").read_text().splitlines()


class Opponent:
    """Stands in for the environment's chances, and picks the empty cell at a given position."""

    def __init__(self, position):
        self.position = position

    def choice(self, cells):
        return cells[self.position]


def outcomes(board, action):
    """The observation, reward and end after each of the opponent's possible answers."""
    env = ENV
    for position in range(max(board.count(" ") - 13, 1)):
        env.begin(board)
        env.rng = Opponent(position)
        reward, over = env.act(action)
        yield env.observe(), reward, over


ENV = TicTacToe().make_env("ascii", 5)


@pytest.mark.parametrize("trace", [json.loads(line) for line in TRACES])
def test_reproduces_the_reference_trace(trace):
    env = lmact.make_env("tic_tac_toe")
    following = [*trace["observations"][1:], None]
    for step, board in enumerate(trace["observations"]):
        assert env.reset(options={"start": board})[0] == board
        assert env.unwrapped.legal_actions() == trace["legal_actions"][step]
        assert env.expert_action(random.Random()) == trace["actions"][step]
        possible = {
            (None if over else seen, r) for seen, r, over in outcomes(board, trace["actions"][step])
        }
        assert (following[step], trace["rewards"][step]) in possible


@pytest.mark.parametrize(("by_expert", "mean"), [(True, 0.857), (False, 0.095)])
def test_the_exact_means_over_all_starts(by_expert, mean):
    @cache
    def value(board):
        ENV.begin(board)
        actions = [ENV.expert_action(None)] if by_expert else list(ENV.legal_actions())
        results = [result for action in actions for result in list(outcomes(board, action))]
        return fmean(reward if over else value(seen) for seen, reward, over in results)

    starts = [*TicTacToe().pool_starts(), *TicTacToe().evaluation_starts()]
    assert len(set(starts)) == 1794
    assert fmean(map(value, starts)) == pytest.approx(mean, abs=0.0005)


def test_a_move_that_gives_away_the_outcome_is_a_blunder():
    env = lmact.make_env("tic_tac_toe")
    env.reset(options={"start": "x | x |\n-\no | o |\n-\n | |"})
    assert [env.judge(cell)["optimal"] for cell in ("a3", "b3", "c1")] == [1, 0, 0]


@pytest.mark.parametrize("start", ["", "x | x | x\no | o |\n | |", "x | x |\n | |\n | |", "a|b|c"])
def test_an_impossible_start_is_refused(start):
    with pytest.raises(lmact.LmactError):
        lmact.make_env("tic_tac_toe").reset(options={"start": start})
