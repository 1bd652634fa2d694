"""A run's folder follows from its settings, and must stay the same in every later release."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from lmact.identity import OPERATIONAL, identify
from lmact.launch.preparing import make_job
from lmact.models.api import ApiModel
from lmact.tasks.chess.engine import Engine
from tests.support.jobs import specs

DATA = Path(__file__).parents[1] / "data"
# Never change an entry: users' paid runs lie in these folders. Only a raised task version may.
PINNED = json.loads((DATA / "pinned_folders.json").read_text())


def folder(overrides):
    return "/".join(make_job(specs(overrides)[0]).folder.path.parts[-3:])


@pytest.mark.parametrize("overrides", PINNED)
def test_known_commands_keep_their_folders(overrides, monkeypatch):
    monkeypatch.setattr(Engine, "version", lambda self: "Stockfish 15.1")
    assert folder(f"{overrides} prompt.reading=strict") == PINNED[overrides]
    reads_free_text = not re.search("random|nearest|decoding=legal", overrides)
    assert (folder(overrides) != PINNED[overrides]) == reads_free_text


def test_only_what_can_change_a_result_counts():
    base = "task=grid_world model=gpt-4o shots=1"
    same = [
        "concurrency=2 budget_usd=5 wandb.mode=offline episodes=7",
        "output_dir=elsewhere diagnose=false",
        "model.api_base=http://127.0.0.1:9 model.retries=1 model.requests_per_minute=5",
        "task=Grid-World modality=COORDS max_steps=25 model.temperature=0.0 task.size=12",
        "prompt.wording.answer_with_reasoning=unused",
    ]
    different = [
        *(
            "seed=1",
            "tag=1.10",
            "tag=1.1",
            "max_steps=24",
            "shots=2",
            "modality=txt",
            "replay=true",
        ),
        *("prompt=cot", "prompt.past_actions=false", "prompt.wording.answer_plain=Go"),
        *(
            "model.temperature=0.5",
            "model.max_tokens=9",
            "model.id=gpt-4o",
            "task.obstacles=0 tag=x",
        ),
        *("demos.resample=false", "demos.repeat=true", "demos.permute_actions=true"),
    ]
    assert {folder(f"{base} {more}") for more in same} == {folder(base)}
    assert len({folder(f"{base} {more}") for more in ["", *different]}) == len(different) + 1


def test_stockfishs_version_counts(monkeypatch):
    installed = folder("task=chess")
    monkeypatch.setattr(Engine, "version", lambda self: "Stockfish 99")
    assert folder("task=chess") != installed


def test_a_later_key_counts_only_when_changed_and_a_file_by_its_content(tmp_path):
    later = dataclasses.make_dataclass(
        "ApiModel",
        [
            ("file", Path | None, None),
            ("pace", int, dataclasses.field(default=1, metadata=OPERATIONAL)),
        ],
        bases=(ApiModel,),
        frozen=True,
    )
    later.__module__ = ApiModel.__module__
    assert identify(later(name="n", id="i", pace=2)) == identify(ApiModel(name="n", id="i"))
    for name, text in (("a", "one"), ("b", "one"), ("c", "two")):
        (tmp_path / name).write_text(text)
    a, b, c = (identify(later(name="n", id="i", file=tmp_path / name)) for name in "abc")
    assert a == b != c
