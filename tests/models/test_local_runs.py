"""The real presets play whole runs."""

import pytest

import lmact

pytestmark = pytest.mark.slow

pytest.importorskip("torch", reason="needs the hf extra")
pytest.importorskip("transformers", reason="needs the hf extra")


def evaluate(folder, *overrides):
    return lmact.evaluate([*overrides, "episodes=1", "wandb.mode=disabled", f"output_dir={folder}"])


def test_smollm_plays_a_text_task_legally_and_reuses_its_prompt(tmp_path):
    summary = evaluate(
        tmp_path, "task=grid_world", "model=smollm", "model.decoding=legal", "max_steps=3"
    )
    assert (summary["status"], summary["episodes_completed"]) == ("complete", 1)
    assert (summary["illegal_action_rate"], summary["cost_usd"]) == (0, 0)
    assert summary["tokens"]["cached"] > summary["tokens"]["input"] / 3


def test_smolvlm_plays_an_image_task(tmp_path):
    task = ["task=grid_world", "modality=image", "max_steps=1"]
    summary = evaluate(tmp_path, *task, "model=smolvlm", "model.max_tokens=3")
    assert (summary["status"], summary["modality"]) == ("complete", "image")
    # The image is one tile of 64 tokens; split, it would be 17.
    assert 64 < summary["tokens"]["input"] < 200
    assert 0 < summary["tokens"]["output"] <= 3
