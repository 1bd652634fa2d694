"""The real interpreter on a tiny story of our own. LMACT_TEST_ZORK=FILE adds the real Zork I."""

import hashlib
import os
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmact
from lmact.demos import making
from lmact.errors import LmactError
from lmact.tasks.zork import Zork, story
from lmact.tasks.zork.commands import TypedCommands
from lmact.tasks.zork.interpreter import UNPLAYABLE, stop_interpreter
from tests.support.extras import hide, needs
from tests.support.running import evaluate, records

jericho = needs("needs the zork extra", module="jericho")
inform = needs("needs Inform 6: apt-get install inform6-compiler", program="inform6")
GARDEN = "Garden\nA cottage lies to the north."


@pytest.fixture(scope="module")
def cottage(tmp_path_factory):
    path = tmp_path_factory.mktemp("story") / "cottage.z3"
    source = Path(__file__).parents[1] / "data" / "cottage.inf"
    subprocess.run(["inform6", "-v3", source, path], check=True, capture_output=True)
    yield path
    stop_interpreter()


def begin(path, start="seed 12"):
    env = Zork(story=path).make_env("text", 100)
    env.reset(options={"start": start})
    return env


@pytest.mark.parametrize(
    "command",
    [
        *("save", "SAVE", " Restore ", "restorxyz", "restar", "q", "Quit", "script", "unscript"),
        *("north. save", "n,q", "n then quit", 'say "save', "oops save", "look.restart", "q?"),
        *("#record", "#recox", "#command", "#unrecord", "#random 1", "$verify", "$ve"),
        *("", " ", "n\nsave", "n\rsave", "\\help", "sa\\?ave", "\x0e", "caf\xe9", "n" * 101),
    ],
)
def test_what_touches_files_quits_or_cannot_be_typed_is_refused(command):
    assert command not in TypedCommands()


@pytest.mark.parametrize("command", ["again", "g", "oops lamp", "squeeze tube", "quiet", "rest"])
def test_other_commands_are_legal(command):
    assert command in TypedCommands()


def test_without_the_extra_it_names_the_install_command(monkeypatch):
    hide(monkeypatch, "jericho")
    for task in ("zork", "zork_plan"):
        with pytest.raises(LmactError, match=r'pip install "\.\[zork\]"'):
            lmact.make_env(task)


@pytest.mark.slow
@jericho
@inform
class TestOnTheInterpreter:
    def test_conformance(self, cottage, tmp_path):
        (tmp_path / "w.txt").write_text("north\ntake coin\n")
        lmact.check_task("zork", story=str(cottage), walkthrough=str(tmp_path / "w.txt"))

    def test_the_reward_is_the_change_of_score_and_a_goal_once_reached_stands(self, cottage):
        env = begin(cottage)
        assert env.observe() == GARDEN
        assert env.step("NORTH")[:3] == ("Cottage\nA coin lies here.", 10, False)
        assert env.success is False
        assert [env.step(command)[1] for command in ("take coin", "look", "jump")] == [25, 0, -40]
        assert env.success is True

    @pytest.mark.parametrize(("command", "text"), [("sleep", "The end."), ("leave", "Goodbye.")])
    def test_the_end_is_detected(self, cottage, command, text):
        observation, _, terminated, _, _ = begin(cottage).step(command)
        assert terminated and observation.startswith(text)

    def test_a_refused_command_becomes_look(self, cottage):
        assert begin(cottage).step("north. save")[:3] == (GARDEN, 0, False)

    def test_the_seed_alone_decides_chance_even_if_the_interpreter_is_killed(self, cottage):
        first, same, other = begin(cottage), begin(cottage), begin(cottage, "seed 26")
        rolls = [first.step("roll")[0] for _ in range(3)]
        assert other.step("roll")[0] != rolls[0] == same.step("roll")[0]
        stop_interpreter()
        assert [same.step("roll")[0] for _ in range(2)] == rolls[1:]

    @pytest.mark.parametrize("command", ["keep", "afresh", "spin", "divide"])
    def test_a_command_that_breaks_the_interpreter_changes_nothing(self, cottage, command):
        env = begin(cottage)
        env.step("north")
        assert env.step(command)[:3] == (UNPLAYABLE, 0, False)
        assert env.step("take coin")[:2] == ("Taken.", 25)

    def test_the_interpreter_writes_no_file(self, cottage, tmp_path, monkeypatch):
        stop_interpreter()
        monkeypatch.chdir(tmp_path)
        assert "Noting." in begin(cottage).step("note")[0]
        stop_interpreter()
        assert not list(tmp_path.iterdir())

    @given(command=st.text() | st.text(st.characters(max_codepoint=127), max_size=110))
    def test_odd_text_does_no_harm(self, cottage, command):
        with begin(cottage) as env:
            assert env.step(command)[0] in (GARDEN, "Nothing happens.")
            assert env.step("north")[1] == 10

    def test_the_expert_follows_a_walkthrough_saved_on_windows(
        self, cottage, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(making, "RANDOM_EPISODES", 2)
        monkeypatch.setattr(making, "usable_cores", lambda: 1)
        path = tmp_path / "walkthrough.txt"
        path.write_bytes("North\r\n\r\ntake coin \r\njump\r\nsleep\r\n".encode("utf-8-sig"))
        run = evaluate(
            tmp_path, f"task=zork task.story={cottage} task.walkthrough={path} model=expert",
            "episodes=2 shots=1",
        )  # fmt: skip
        assert (run["scores"], run["success_rate"]) == ([-5, -5], 1)
        assert [step["reward"] for step in records(run, "step")] == [10, 25, -40, 0] * 2

    def test_another_story_has_no_expert_and_bad_files_are_named(self, cottage, tmp_path):
        assert not Zork(story=cottage).has_expert
        bad = tmp_path / "bad"
        for content in (b"", cottage.read_bytes()[:200], b"\5" + cottage.read_bytes()[1:]):
            bad.write_bytes(content)
            with pytest.raises(LmactError, match="not a whole version 3"):
                Zork(story=bad).check()
        bad.write_text("north\nsave\n")
        with pytest.raises(LmactError, match="'save', which is not legal"):
            Zork(story=cottage, walkthrough=bad).check()
        with pytest.raises(LmactError, match="not a start"):
            begin(cottage, "seed 0")

    def test_the_download_is_checked_and_kept(self, cottage, tmp_path, monkeypatch):
        handler = partial(SimpleHTTPRequestHandler, directory=cottage.parent)
        monkeypatch.setenv("LMACT_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/"
            for name, message in [("gone", "Cannot download"), (cottage.name, "Zork I's hash")]:
                monkeypatch.setenv("LMACT_ZORK_URL", url + name)
                with pytest.raises(LmactError, match=f"{message}.*task.story=FILE"):
                    begin(None)
            assert not list(tmp_path.rglob("*.z3"))
            sha256 = hashlib.sha256(cottage.read_bytes()).hexdigest()
            monkeypatch.setattr(story, "ZORK_SHA256", sha256)
            story.downloaded_zork().write_bytes(b"damaged")
            assert begin(None).observe() == GARDEN
            server.shutdown()
        assert begin(None).observe() == GARDEN
        assert Zork(story=cottage).identity() == Zork().identity()


@pytest.mark.slow
@jericho
@pytest.mark.skipif("LMACT_TEST_ZORK" not in os.environ, reason="LMACT_TEST_ZORK names no zork1.z3")
def test_the_expert_wins_the_real_game():
    task = Zork(story=Path(os.environ["LMACT_TEST_ZORK"]))
    for start in (task.evaluation_starts()[-1], task.pool_starts()[-1]):
        env = task.make_env("text", 400)
        env.reset(options={"start": start})
        steps = [env.step(env.expert_action(None)) for _ in range(396)]
        assert sum(step[1] for step in steps) == 350 and steps[-1][2]
