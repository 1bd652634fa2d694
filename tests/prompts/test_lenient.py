"""The lenient reading finds what a reply plainly names, and never guesses."""

import json
import random
from pathlib import Path

import chess
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmact
from lmact.prompts import builder
from lmact.prompts.replies import read_action, read_leniently
from lmact.system import CONF
from lmact.tasks.actions import BoxActions, ListedActions
from lmact.tasks.chess.notation import LegalMoves
from lmact.tasks.crossword.words import SlotActions, WordList
from lmact.tasks.zork.commands import TypedCommands
from tests.support.provider import Provider
from tests.support.running import evaluate, gpt, records, sweep, walk_to_target

MOVES = ListedActions(["up", "down", "left", "upfire"])
FORMS = [
    *("{}", "{}.", "**{}**", "*{}*.", "`{}`", '"{}"', "## {}", "```\n{}\n```", "```text\n{}\n```"),
    *("**Action:** {}", "**Action: {}**", "**Action**: `{}`", "I go on.\naction: {}."),
    *("So: $\\boxed{{{}}}$", "\\[\\boxed{{\\text{{{}}}}}\\]", '{{"why": "no", "action": "{}"}}'),
    'Here:\n```json\n{{"Action": "{}"}}\n```',
    *("I choose to go on... Action: {}", 'Action: "{}"', "\u201c{}\u201d", "{}!", "[{}]", "({})"),
    *("<action>{}</action>", "Action: <{}>", "Final answer: {}", "**Move:** {}", "Action:\n{}"),
    *("Let me think.\n\n**{}**", "My choice is:\n{}", "Action: {}\n\nReason: it is the best."),
]
NAMES = st.from_regex(r"[a-dA-D][a-d1 -]{0,3}[a-d1]", fullmatch=True)
# These need an optional extra or a name from the user, or repeat Phoenix.
NEED_MORE = {"atari", "babyai", "gym", "procgen", "zork", "zork_plan"}
QUICK = settings(derandomize=True, max_examples=40, deadline=None)


def read(reply, legal=MOVES):
    return read_leniently(read_action(reply), legal)


def moves_in(board):
    return LegalMoves(map(board.san, board.legal_moves), board)


@QUICK
@given(st.lists(NAMES, min_size=1, max_size=5), NAMES)
def test_a_wrapped_action_is_read_unless_its_case_leaves_a_doubt(names, other):
    for said in (names[0], names[0].swapcase(), other):
        alike = {name for name in names if name.lower() == said.lower()}
        meant = said if said in names else alike.pop() if len(alike) == 1 else None
        assert {read(form.format(said), ListedActions(names)) for form in FORMS} == {meant}


@QUICK
@given(st.lists(st.sampled_from([*'*`$._{}\n"', "up", "Down", "\\boxed{", '"action":', "```"])))
def test_whatever_is_read_is_legal_and_was_said(pieces):
    reply = "".join(pieces)
    action = read(reply)
    assert action is None or (action in MOVES and action in reply.lower())


@pytest.mark.parametrize(
    "reply",
    [
        *("", "up or down", "not up", "up?", "I would go up.", "up\ndown", "u p", "*" * 50_000),
        *("\\boxed{up} or \\boxed{down}", "\\boxed{up}, no, \\boxed{north}", "up\n\\boxed{down}"),
        *('{"action": "up"} {"action": "down"}', '{"action": ["up"]}', '{"action": "up'),
        "```\nup\n```\n```\ndown\n```",
        *("~~up~~", "[up, down]", "(not up)", "Worst move: up", "I must not go\nup", "up.\ndown"),
        *("up\nNo, that is wrong.", "up\nReason: none.\ndown", "Options:\n- up", "<move>up</a>"),
    ],
    ids=lambda reply: reply[:40],
)
def test_a_doubtful_reply_stays_illegal(reply):
    assert read(reply) is None


def test_actions_that_cannot_be_listed_are_read_too():
    box = BoxActions((-1, -1), (1, 1))
    assert read('{"action": [0.5, -1]}', box) == read("`[0.5, -1]`.", box) == "[0.5, -1]"
    assert read("`[2, 0]`", box) is None
    slots = SlotActions(["A1: CAT"], ["CAT"], WordList(["DOG"]))
    assert read("**a1: dog**", slots) == "A1: DOG"
    for reply in ("A1:DOG", "A1 - dog", "**A1**: **DOG**", "1 Across: dog.", 'A1: "DOG"'):
        assert read(reply, slots) == "A1: DOG"
    assert [read(each, slots) for each in ("DOG", "D1: DOG", "A1: DOG or CAT")] == [None] * 3
    assert {read(each, box) for each in ("0.5, -1", "(0.5, -1)", "[0.5, \u22121]")} == {"[0.5, -1]"}
    assert read("0.5", box) is None


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        *((form.format("open egg"), "open egg") for form in ("**Action:** {}", "`{}`.", '"{}"')),
        ("**Action**: open egg\nReason: it may hold a gem.", "open egg"),
        ('**Action:** say "hello"', 'say "hello"'),
        *((same, same) for same in ('say "hello"', "Open egg.", "n. e. take troll's axe", "?")),
        ("`quit`", None),
        ("I am lost.\nWhat should I do", None),
    ],
)
def test_a_typed_command_loses_its_markdown_and_nothing_else(reply, command):
    assert read(reply, TypedCommands()) == command


@pytest.mark.slow
@pytest.mark.parametrize("task", sorted({path.stem for path in CONF.glob("task/*")} - NEED_MORE))
def test_an_action_in_any_ordinary_form_is_read_on_every_task(task):
    with lmact.make_env(task) as env:
        env.reset(seed=0)
        legal = env.legal_actions()
    env.task.shut_down()
    action = legal.sample(random.Random(0))
    spellings = [action] if task == "chess" else [action, action.upper(), action.title()]
    assert {read(form.format(each), legal) for form in FORMS for each in spellings} == {action}


def test_a_perfect_player_who_writes_markdown_scores_perfectly_by_default(tmp_path):
    with Provider(lambda seen: f"**Action:** {walk_to_target(seen)}") as provider:
        summary = evaluate(tmp_path, "task=grid_world episodes=3", gpt(provider))
    assert (summary["score_mean"], summary["illegal_replies"]) == (1, 0)


def test_capitals_before_the_first_demonstration_make_no_learning_curve(tmp_path):
    def reply(seen):
        board = seen.text.rpartition("Observation:")[2]
        with lmact.make_env("tic_tac_toe") as env:
            env.reset(seed=0, options={"start": board})
            cell = env.expert_action(random.Random(0))
        return cell if "Action:" in seen.text.partition("Your own")[0] else cell.upper()

    with Provider(reply) as provider:
        none, some = sweep(tmp_path, "task=tic_tac_toe shots=0,2 episodes=6", gpt(provider))
    assert none["scores"] == some["scores"] and none["illegal_replies"] == 0


BOTH_TAKE = "r3k2r/6P1/8/3pP3/2n5/1P1B4/8/R3K2R w KQkq d6 0 1"
BISHOP_TAKES, PAWN_TAKES = BOTH_TAKE.replace("1P1B4", "3B4"), BOTH_TAKE.replace("1P1B4", "1P6")


@pytest.mark.parametrize(
    ("fen", "replies", "move"),
    [
        (BOTH_TAKE, ["**bxc4**", "b3c4", "b3xc4", "12. bxc4"], "bxc4"),
        (BOTH_TAKE, ["Bxc4!", "Bc4", "d3c4", "Bd3xc4", "♗xc4", "D3-C4"], "Bxc4"),
        (BOTH_TAKE, ["BXC4", "bc4", "g8", "g7g8", "Bxe4", "d6", "Nf3"], None),
        (BISHOP_TAKES, ["bxc4", "bc4"], None),
        (PAWN_TAKES, ["Bxc4"], None),
        (BOTH_TAKE, ["be4", "Be4+"], "Be4"),
        (BOTH_TAKE, ["B4", "b3-b4"], "b4"),
        (BOTH_TAKE, ["0-0", "o-o", "e1g1"], "O-O"),
        (BOTH_TAKE, ["0-0-0", "e1c1"], "O-O-O"),
        (BOTH_TAKE, ["g8Q", "g7g8q", "g8=Q"], "g8=Q+"),
        (BOTH_TAKE, ["exd6 e.p.", "e5d6"], "exd6"),
        ("4k3/8/8/8/8/8/4K3/R6R w - - 0 1", ["Rd1", "rd1"], None),
    ],
)
def test_chess_in_other_notations(fen, replies, move):
    legal = moves_in(chess.Board(fen))
    assert [read(reply, legal) for reply in replies] == [move] * len(replies)


@settings(QUICK, max_examples=5)
@given(st.randoms(use_true_random=False))
def test_no_spelling_of_a_chess_move_is_read_as_another(rng):
    board = chess.Board()
    while board.ply() < 40 and (moves := list(board.legal_moves)):
        legal, move = moves_in(board), rng.choice(moves)
        san = board.san(move)
        spellings = (move.uci(), board.lan(move), san.rstrip("+#") + "!")
        assert {read(each, legal) for each in spellings} == {san}
        assert read(san.upper(), legal) in (san, None)
        board.push(move)


def test_a_strict_run_counts_what_a_lenient_one_reads_even_from_an_old_journal(tmp_path):
    run = "task=grid_world episodes=2 max_steps=20"

    def reply(seen):
        return "Who knows?" if seen.number == 0 else f"**{walk_to_target(seen).title()}.**"

    with Provider(reply) as provider:
        strict = evaluate(tmp_path, run, gpt(provider), "prompt.reading=strict")
        readable = strict["steps"] - 1
        assert (strict["illegal_replies"], strict["illegal_replies_readable"]) == (
            strict["steps"],
            readable,
        )
        assert f"prompt.reading=lenient would read {readable} of them" in strict["warnings"][0]

        for path in Path(strict["folder"], "episodes").iterdir():
            lines = map(json.loads, path.read_text().splitlines())
            old = ({key: line[key] for key in line if key != "readable"} for line in lines)
            path.write_text("".join(json.dumps(line) + "\n" for line in old))
        assert lmact.load_results(tmp_path)[0]["illegal_replies_readable"] is None
        assert evaluate(tmp_path, run, gpt(provider), "prompt.reading=strict") == strict
        assert lmact.load_results(tmp_path)[0]["illegal_replies_readable"] == readable
        assert provider.count == strict["calls"]

        lenient = evaluate(tmp_path, run, gpt(provider))
    assert lenient["folder"] != strict["folder"]
    assert (lenient["scores"], lenient["illegal_replies"]) == ([1, 1], 0)
    assert all(step["proposed"] == step["action"] for step in records(lenient, "step"))


def test_a_step_that_was_stored_as_unreadable_resumes_as_it_was(tmp_path, monkeypatch):
    with Provider("[up]") as provider:
        run = f"task=grid_world episodes=1 max_steps=6 {gpt(provider)}"
        with monkeypatch.context() as patch:
            patch.setattr(builder, "read_leniently", lambda *_: None)
            (path,) = Path(evaluate(tmp_path, run)["folder"], "episodes").iterdir()
        # The header, and four calls with their steps.
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:9]))
        resumed = evaluate(tmp_path, run)
    assert (resumed["status"], resumed["illegal_replies"], provider.count) == ("complete", 4, 8)
