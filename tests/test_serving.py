"""`lmact serve`, through OpenEnv's own client and a server on loopback."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import lmact
from lmact.serving.limits import Limits
from lmact.serving.listening import listen
from tests.support.extras import hide, needs
from tests.support.running import finish, start

RULE = "the-hidden-rule"


def needs_openenv(test):
    return pytest.mark.slow(needs("needs the serve extra", module="openenv")(test))


class FragileEnv(lmact.TaskEnv):
    def begin(self, start):
        pass

    def observe(self):
        return "a door"

    def legal_actions(self):
        return lmact.ListedActions(self.task.fixed_actions)

    def act(self, action):
        if action == "kick":
            raise lmact.LmactError(f"cannot kick under {self.hidden_rule}")
        return 1.0, True

    def expert_action(self, rng):
        return "open"


@dataclass(frozen=True, kw_only=True)
class Fragile(lmact.Task):
    """Its error quotes its rule."""

    modalities: ClassVar = {"text": "inline"}
    fixed_actions = ("open", "kick")
    max_steps = 1
    holds_starts_apart = False
    exact_means = (0.5, 1.0)

    def draw_hidden_rule(self, rng):
        return f"{RULE} {rng.randrange(1000)}"

    def make_env(self, modality, max_steps):
        return FragileEnv(self, modality, max_steps)

    def pool_starts(self):
        return ["start"]

    def evaluation_starts(self):
        return ["start"]


@contextmanager
def served(task="cue", limits=None, **settings):
    from lmact.serving.server import make_server

    server = make_server(lmact.make_prompt_env(task, **settings), limits)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def client(url):
    from openenv.core import GenericEnvClient

    return GenericEnvClient(base_url=url).sync()


def raw(url, path="/ws", **options):
    return connect(url.replace("http", "ws") + path, proxy=None, **options)


def exchange(socket, message):
    socket.send(message if isinstance(message, str | bytes) else json.dumps(message))
    return json.loads(socket.recv(60))


def play(remote, **arguments):
    """Everything that the client is told in an episode."""
    results = [remote.reset(**arguments)]
    while not results[-1].done:
        results.append(remote.step({"reply": "left"}))
    return [(each.observation["messages"], each.reward) for each in results]


def play_locally(env, **arguments):
    results = [(env.reset(**arguments)[0], None)]
    while results[-1][0]:
        results.append(env.step("left")[:2])
    return results


@pytest.fixture(scope="module")
def url():
    with served(trials=3) as address:
        yield address


@needs_openenv
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "cue", "trials": 2, "shots": 1},
        {"task": "grid_world", "modality": "image", "max_steps": 2},
    ],
)
def test_a_test_server_plays_the_episodes_of_the_evaluation(settings):
    env = lmact.make_prompt_env(**settings, split="test")
    with served(**settings, split="test") as url, client(url) as remote:
        assert play(remote, episode=3) == play_locally(env, options={"episode": 3})


@needs_openenv
def test_clients_play_their_own_episodes_at_once(url):
    together = threading.Barrier(8, timeout=60)

    def episode(seed):
        with client(url) as remote:
            remote.reset()
            together.wait()
            return play(remote, seed=seed)

    with client(url) as remote:
        alone = [play(remote, seed=seed) for seed in range(8)]
        assert play(remote) != play(remote)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(episode, range(8))) == alone
    assert len(set(map(repr, alone))) == 8


@needs_openenv
def test_only_the_servers_secret_says_which_episode_a_seed_is(url, monkeypatch):
    def episode_of_new_server():
        with served(trials=3) as other, client(other) as remote:
            return play(remote, seed=0)

    with client(url) as remote:
        episode = play(remote, seed=0)
    env = lmact.make_prompt_env("cue", trials=3)
    assert episode != play_locally(env, seed=0)
    assert episode != play_locally(env, options={"episode": 0})
    assert episode != episode_of_new_server()
    monkeypatch.setenv("LMACT_SERVE_SECRET", "shared by two servers")
    assert episode_of_new_server() == episode_of_new_server()


@needs_openenv
@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"episode": 0}, "chooses the episodes itself"),
        ({"split": "test"}, "no argument 'split'"),
        ({"hidden_rule": "mine"}, "no argument 'hidden_rule'"),
        ({"options": {"episode": 0}}, "no argument 'options'"),
        ({"seed": -1}, "whole number"),
        ({"seed": True}, "whole number"),
        ({"episode_id": "x" * 256}, "at most 255"),
    ],
)
def test_a_refused_reset_leaves_the_episode_as_it_was(url, arguments, error):
    with client(url) as remote:
        expected = play(remote, seed=1)[1][0]
        remote.reset(seed=1)
        with pytest.raises(RuntimeError, match=error):
            remote.reset(**arguments)
        assert remote.step({"reply": "left"}).observation["messages"] == expected


@needs_openenv
@pytest.mark.parametrize(
    ("action", "error"),
    [
        ({"reply": "x" * 100_001}, "the limit is 100,000"),
        ({"reply": 3}, "text of a reply"),
        ({"text": "left"}, "text of a reply"),
        ({"type": "list_tools"}, "text of a reply"),
        ({"reply": "\ud800"}, "not valid Unicode"),
    ],
)
def test_a_refused_action_plays_nothing(url, action, error):
    with client(url) as remote:
        remote.reset()
        with pytest.raises(RuntimeError, match=error):
            remote.step(action)
        assert remote.step({"reply": "\U0001f600" * 100_000}).observation["illegal"]
        assert remote.state()["step_count"] == 1


@needs_openenv
def test_a_step_needs_an_episode(url):
    with client(url) as remote:
        for _ in ("before the first", "after its end"):
            with pytest.raises(RuntimeError, match=r"call reset\(\) first"):
                remote.step({"reply": "left"})
            play(remote)


@needs_openenv
def test_no_answer_holds_the_rule_even_where_the_tasks_error_does(caplog):
    with served(Fragile(), trials=2) as url, raw(url) as socket:
        messages = [
            {"type": "reset", "data": {"episode_id": "mine"}},
            {"type": "step", "data": {"reply": "open"}},
            {"type": "state"},
            {"type": "step", "data": {"reply": "kick"}},
            {"type": "reset"},
        ]
        _, step, state, failure, again = answers = [exchange(socket, each) for each in messages]
        pages = [httpx.get(url + path).json() for path in ("/health", "/metadata", "/schema")]
    assert RULE in caplog.text
    assert RULE not in json.dumps([answers, pages])
    assert step["data"]["reward"] == 1
    assert state["data"] == {"episode_id": "mine", "step_count": 1}
    assert "The episode failed" in failure["data"]["message"]
    assert again["type"] == "observation"
    assert "reply" in pages[2]["action"]["properties"]


@needs_openenv
def test_the_rest_of_openenvs_server_is_out_of_reach(monkeypatch):
    monkeypatch.setenv("ENABLE_WEB_INTERFACE", "true")
    with served() as url, httpx.Client(base_url=url) as http:
        for path in ("/web", "/docs", "/openapi.json", "/state", "/list_environments"):
            assert http.get(path).status_code == 404
        for path in ("/reset", "/step", "/mcp", "/schema"):
            assert http.post(path, json={}).status_code == 404
        for options in ({"path": "/mcp"}, {"path": "/ws?session_id=1"}, {"origin": url}):
            with pytest.raises(InvalidStatus, match="403"), raw(url, **options):
                pass


@needs_openenv
def test_other_messages_get_an_error_and_the_session_goes_on(url):
    create = {"jsonrpc": "2.0", "id": 1, "method": "openenv/session/create"}
    with raw(url) as socket:
        for message in ({"type": "mcp", "data": create}, [], {}, "{", "[" * 100_000, b"\xff"):
            assert "A message is a JSON object" in exchange(socket, message)["data"]["message"]
        assert exchange(socket, {"type": "reset"})["type"] == "observation"


@needs_openenv
def test_an_oversized_message_ends_only_its_own_connection(url):
    with client(url) as other, raw(url) as socket:
        other.reset()
        with pytest.raises(ConnectionClosed):
            exchange(socket, json.dumps({"type": "state"}) + " " * Limits.message_bytes)
        assert not other.step({"reply": "left"}).observation["illegal"]


@needs_openenv
def test_a_full_server_refuses_a_client_until_another_leaves():
    with served(limits=Limits(sessions=2)) as url, client(url) as first, raw(url) as second:
        first.reset()
        exchange(second, {"type": "reset"})
        with pytest.raises(RuntimeError, match="CAPACITY_REACHED"), client(url) as third:
            third.reset()
        assert not first.step({"reply": "left"}).observation["illegal"]
        with pytest.raises(ConnectionClosed):
            exchange(second, {"type": "close"})
        with client(url) as third:
            assert third.reset().observation["messages"]


@needs_openenv
def test_an_idle_client_is_disconnected():
    closed = pytest.raises(ConnectionClosed, match="Idle for 1 seconds")
    with served(limits=Limits(idle_seconds=1)) as url, raw(url) as socket, closed:
        socket.recv(60)


@needs_openenv
def test_the_command_serves_on_loopback_until_it_is_interrupted(tmp_path):
    process = start("serve", "task=cue", "trials=5", "--port", 0, cwd=tmp_path)
    try:
        (url,) = re.findall(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        with client(url) as remote:
            assert len(play(remote)) == 1 + 5 * 4
            process.send_signal(signal.SIGINT)
            result = finish(process)
    finally:
        process.kill()
    assert (result.returncode, result.stderr) == (0, "")


@needs_openenv
@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("task=cue", "is in use"),
        ("task=cue --port 70000", "from 0 to 65535"),
        ("task=cue trials=0", "trials"),
        ("task=cue shots=0,1", "2 runs"),
        ("task=cue model=random", "no language model"),
        ("task=cue method.votes=3 --port 0", "one request at a time"),
    ],
)
def test_bad_settings_are_named(in_process, words, error):
    with listen("127.0.0.1", 0) as taken:
        result = in_process("serve", "--port", taken.getsockname()[1], *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert error in result.stderr


def test_the_missing_extra_is_named(in_process, monkeypatch):
    hide(monkeypatch, "openenv")
    result = in_process("serve", "task=cue", "--port", 0)
    assert result.returncode == 2
    assert 'pip install ".[serve]"' in result.stderr
