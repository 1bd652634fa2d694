import io
import json
import random
from collections import Counter
from pathlib import Path

import chess
import chess.pgn
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmact.demos
from lmact.core import as_observation
from lmact.demos.scripts import ScriptedPool
from lmact.errors import LmactError
from lmact.tasks.chess import Chess
from lmact.tasks.chess.engine import MATE, ScoredMove
from lmact.tasks.chess.game import ChessGame
from lmact.tasks.chess.players import pick_weakly

TRACES = Path(__file__).parents[1] / "data" / "traces" / "chess.jsonl"
POOL = Path(lmact.demos.__file__).parent / "pools" / "chess.jsonl.xz"
WITHOUT_ENGINE = Chess(stockfish="/no/such/stockfish")


def begin(start, modality="fen", task=WITHOUT_ENGINE, replies=(), seed=0):
    env = task.make_env(modality, 100)
    env.reset(seed=seed, options={"start": start, "replies": replies})
    return env


def replies_in(trace):
    for fen, action, following in zip(
        trace["fen"], trace["actions"], trace["fen"][1:], strict=False
    ):
        board = chess.Board(fen)
        board.push_san(action)
        for move in list(board.legal_moves):
            board.push(move)
            if board.fen(en_passant="fen") == following:
                yield move.uci()
            board.pop()


@pytest.mark.parametrize("line", TRACES.read_text().splitlines(), ids=["white", "black"])
def test_reproduces_the_authors_traces(line):
    trace = json.loads(line)
    assert begin(trace["first_pgn"], "pgn").observe() == trace["first_pgn"]
    assert begin(trace["first_pgn"], "ascii").observe() == trace["first_txt"]
    env = begin(trace["first_pgn"], replies=list(replies_in(trace)))
    for step, action in enumerate(trace["actions"]):
        assert env.observe() == trace["fen"][step]
        assert env.legal_actions() == trace["legal_actions"][step]
        last = step == len(trace["actions"]) - 1
        assert env.advance(action) == (trace["rewards"][step], last, False, False)


@settings(max_examples=12)
@given(st.integers(), st.sampled_from(["1. e4", "4k2r/p7/8/8/8/8/P7/R3K3 b Qk - 3 40"]))
def test_random_games_agree_with_python_chess(seed, start):
    rng, game = random.Random(seed), ChessGame(start)
    while game.outcome() is None and len(game.board.move_stack) < 60:
        # Taking moves back makes repetitions common.
        moves = list(game.board.legal_moves)
        back = [chess.Move(m.to_square, m.from_square) for m in game.board.move_stack[-2:-1]]
        move = back[0] if back and back[0] in moves and rng.random() < 0.7 else rng.choice(moves)
        assert game.move_named(game.board.san(move)) == move
        game.board.push(move)
        game.pgn()
        assert game.outcome() == game.board.outcome(claim_draw=True)
    record = chess.pgn.read_game(io.StringIO(game.pgn()))
    assert str(record) == game.pgn()
    assert record.end().board() == game.board
    by_pgn, by_fen = Chess().features(game.pgn(), "pgn"), Chess().features(game.fen(), "fen")
    assert np.array_equal(by_pgn, by_fen)
    assert np.array_equal(by_fen[:-1], Chess().features(str(game.board), "ascii")[:-1])


def test_a_draw_that_could_be_claimed_ends_the_game():
    env = begin("1. Nf3 Nf6 2. Ng1 Ng8", replies=["g8f6"])
    assert env.advance("Nf3") == (0, False, False, False)
    assert env.advance("Ng1") == (0, True, False, False)


def test_being_mated_loses():
    assert begin("1. f3 e5", replies=["d8h4"]).advance("g4") == (-1, True, False, False)


@pytest.mark.parametrize(
    ("action", "well_formed"),
    [("Bb5", True), ("Ngf3", True), ("e4", True), ("g1f3", False), ("nf3", False), ("--", False)],
)
def test_only_exact_san_is_legal(action, well_formed):
    env = begin("1. e4 d5")
    assert "Bb5+" in env.legal_actions()
    assert Chess().well_formed(action) == well_formed
    assert env.advance(action) == (-1, True, False, True)


@pytest.mark.parametrize(
    "start",
    [
        "",
        "hello",
        "1. e5",
        "1. e4 Xx9",
        "1. e4 --",
        "8/8/8/8/8/8/8/8 w - - 0 1",
        "1. f3 e5 2. g4 Qh4#",
    ],
)
def test_bad_starts_are_refused(start):
    with pytest.raises(LmactError, match="chess"):
        begin(start)


def test_a_saved_pgn_keeps_its_tags_and_loses_its_notes():
    saved = '\ufeff[ECO "C20"]\r\n\r\n1.e4! {best\r\nby test} e5 $1 (1... c5) *\r\n'
    assert begin(saved, "pgn").observe().endswith('[Result "*"]\n[ECO "C20"]\n\n1. e4 e5 *')


def test_an_impossible_scripted_reply_is_an_error():
    with pytest.raises(LmactError, match="no legal move"):
        begin("1. e4 e5", replies=["a1a8"]).advance("Nf3")


@pytest.mark.slow
def test_openings_are_distinct_unfinished_positions():
    games = [ChessGame(start) for start in (*Chess().pool_starts(), *Chess().evaluation_starts())]
    assert len({game.board.board_fen() for game in games}) == len(games) > 2000
    assert not any(game.outcome() for game in games)


@pytest.mark.parametrize("modality", Chess.modalities)
def test_the_shipped_pool_replays_without_an_engine(modality):
    pool = ScriptedPool(POOL, WITHOUT_ENGINE, modality)
    assert len(pool) == 1000
    assert pool.header.pool_mean >= 0.99
    assert pool.header.random_mean <= -0.97
    for index in (0, 500, 999):
        assert pool.demonstration(index).steps[-1].reward == pool.scripts[index].score


def test_images_show_each_piece_on_its_square():
    before, after = (begin(start, "image").observe() for start in ("*", "1. e4"))
    rows, columns = np.nonzero((before != after).any(axis=2))
    assert {(y // 30, (x - 16) // 30) for y, x in zip(rows, columns, strict=True)} == {
        (4, 4),
        (6, 4),
    }
    assert len(np.unique(after.reshape(-1, 3), axis=0)) <= 256
    assert as_observation(after).digest == "5acd434d4de6c2cbb3d9e8cc"


def test_the_longest_episode_grows_and_needs_no_engine():
    sizes = [len(step.observation) for step, _ in WITHOUT_ENGINE.longest_episode("pgn", 100)]
    assert len(sizes) == 100
    assert sizes == sorted(set(sizes))
    assert 1200 < sizes[-1] < 2000


def test_weak_play_follows_stockfishs_formula():
    def shares(lines, level):
        rng = random.Random(0)
        return Counter(pick_weakly(lines, True, level, rng) for _ in range(2000))

    # 361 units behind, the worse move wins where 126 (r2 - r1) / 128 makes up 361 * 8 / 128.
    lines = [ScoredMove("best", 100), ScoredMove("worse", 0)]
    assert shares(lines, 0)["worse"] / 2000 == pytest.approx(0.33, abs=0.03)
    assert shares(lines, 19)["worse"] == 0
    assert shares([ScoredMove("mate", MATE - 1), ScoredMove("other", 900)], 0) == {"mate": 2000}


def random_game(seed, task):
    env, rng = begin("1. d4 d5", task=task, seed=seed), random.Random(1)
    for _ in range(8):
        yield env.observe()
        if env.advance(env.legal_actions().sample(rng))[1]:
            return


@pytest.mark.parametrize("task", [Chess(), Chess(level=5), Chess(random_moves=0.5)])
def test_episodes_do_not_depend_on_what_else_the_engine_does(task):
    alone = list(random_game(1, task))
    interleaved = []
    for fen in random_game(1, task):
        interleaved.append(fen)
        begin(fen, task=task).expert_action(random.Random())
    assert interleaved == alone
    assert list(random_game(2, task)) != alone


def test_a_random_opponent_plays_every_move_alike_and_asks_no_engine():
    task, replies = Chess(random_moves=1, stockfish=WITHOUT_ENGINE.stockfish), Counter()
    for seed in range(400):
        env = begin(chess.STARTING_FEN, task=task, seed=seed)
        env.advance("e4")
        replies.update(env.replies)
    assert len(replies) == 20 and 8 <= min(replies.values()) <= max(replies.values()) <= 35


def test_a_higher_level_loses_less():
    def loss(task):
        total = 0
        for seed, start in enumerate(task.evaluation_starts()[:12]):
            env = begin(start, task=task, seed=seed)
            action = env.legal_actions()[0]
            env.advance(action)
            board = ChessGame(start).board
            board.push_san(action)
            reply = board.san(chess.Move.from_uci(env.replies[0]))
            total += begin(board.fen(), task=task).judge(reply)["centipawn_loss"]
        return total

    assert 3 * loss(Chess(level=20)) < loss(Chess())


def test_the_expert_wins_and_is_judged_optimal():
    env, over = begin("1. e4 e5", task=Chess()), False
    while not over:
        action = env.expert_action(random.Random())
        assert env.judge(action) == {"centipawn_loss": 0, "optimal": 1, "blunder": 0}
        reward, over, _, _ = env.advance(action)
    assert reward == 1


def test_giving_away_the_queen_is_a_blunder():
    env = begin("1. e4 e5 2. Qh5 Nc6", task=Chess())
    verdict = env.judge("Qxf7+")
    assert (verdict["optimal"], verdict["blunder"]) == (0, 1)
    assert 500 < verdict["centipawn_loss"] <= 2000
    assert env.judge("Qd1")["blunder"] == 0


def test_a_missed_mate_is_not_optimal_though_the_clamp_hides_the_loss():
    verdict = begin("7k/8/6K1/8/8/8/8/1QR5 w - - 0 1", task=Chess()).judge("Qb2+")
    assert verdict == {"centipawn_loss": 0, "optimal": 0, "blunder": 0}
