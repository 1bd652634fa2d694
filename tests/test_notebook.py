"""lmact in a real Jupyter kernel."""

import os

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.running import ROOT

pytestmark = pytest.mark.slow

POLICY = """
@dataclass(frozen=True, kw_only=True)
class Always(lmact.SimplePolicy):
    def choose(self, turn, briefing):
        return {!r}
"""
SLOW_MODEL = """
def slow(messages):
    with open("calls", "a") as file:
        file.write(".")
    time.sleep(0.4)
    return "up"

def play():
    model = lmact.Model.from_function(slow, name="slow")
    return lmact.evaluate(task="grid_world", model=model, max_steps=8, episodes=2)
"""


class Notebook:
    def __init__(self, folder):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "WANDB_MODE": "disabled"}
        self.kernel, self.client = start_new_kernel(300, cwd=folder, env=env)

    def run(self, code, on_output=lambda output: None):
        """The cell's outputs, each with its `type`."""
        outputs = []

        def hear(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append({"type": message["msg_type"], **message["content"]})
                on_output(outputs[-1])

        self.client.execute_interactive(code, output_hook=hear, timeout=300)
        return outputs

    def value(self, code):
        last = self.run(code)[-1]
        assert last["type"] == "execute_result", last
        return last["data"]["text/plain"]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    opened = Notebook(tmp_path_factory.mktemp("notebook"))
    try:
        opened.run("import time, lmact\nfrom dataclasses import dataclass")
        yield opened
    finally:
        opened.client.stop_channels()
        opened.kernel.shutdown_kernel(now=True)


def test_an_edited_cell_makes_a_new_run(notebook):
    play = "run = lmact.evaluate(task='grid_world', model={}, max_steps=1, episodes=1)\n"
    function = "def answer(messages):\n    return {!r}"
    for cell, model in [(POLICY, "Always()"), (function, "lmact.Model.from_function(answer)")]:
        seen = []
        for action in ("up", "down", "up"):
            notebook.run(cell.format(action))
            assert notebook.value(play.format(model) + "run.episodes[0].steps[0].action") == repr(
                action
            )
            seen.append(notebook.value("run.folder"))
        assert seen[0] == seen[2] != seen[1]
    assert notebook.value("run.messages() == lmact.open_run(run.folder).messages()") == "True"
    (shown,) = notebook.run("run")
    assert shown["data"]["text/plain"].startswith("<Run grid_world answer")
    assert "<table>" in shown["data"]["text/html"]


def test_a_warning_appears_in_the_cell(notebook):
    outputs = notebook.run("lmact.evaluate(task='grid_world', replay=True, shots=2);")
    assert "defined for shots=1" in "".join(each.get("text", "") for each in outputs)


def test_progress_shows_and_an_interrupt_loses_no_reply(notebook):
    notebook.run(SLOW_MODEL)
    bars = []

    def interrupt_once_playing(output):
        html = output.get("data", {}).get("text/html", "")
        if "<progress" in html and " steps" in html and ": 0/2 0 steps" not in html:
            if not bars:
                notebook.kernel.interrupt_kernel()
            bars.append(html)

    outputs = notebook.run("play()", interrupt_once_playing)
    assert outputs[-1]["ename"] == "KeyboardInterrupt" and "continues" in outputs[-1]["evalue"]
    drawn = [each for each in outputs if "data" in each]
    assert [each["type"] for each in drawn].count("display_data") == 1
    assert drawn[-1]["data"]["text/html"] == ""
    assert 0 < int(notebook.value("len(open('calls').read())")) < 16
    assert notebook.value("play()['calls'], len(open('calls').read())") == "(16, 16)"
