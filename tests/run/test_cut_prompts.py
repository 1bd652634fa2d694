"""No step that was played on a cut prompt stays in a run, however late the cut is found."""

import pytest

from tests.support.provider import Answer, Provider
from tests.support.running import evaluate, records, walk_to_target


@pytest.mark.parametrize("setting", ["shots=8", "shots=8 max_steps=1", "shots=2 method=notes"])
def test_the_same_command_plays_those_steps_again_and_their_cost_is_kept(setting, tmp_path):
    limit = 333 if "notes" in setting else 1111

    def cutting(seen):
        tokens = len(seen.text) // 2
        move = walk_to_target(seen) if tokens <= limit else "I saw only a part."
        usage = {"prompt_tokens": min(tokens, limit), "completion_tokens": 1}
        billed.append((usage["prompt_tokens"] + 1) / 1e6)
        return Answer(text=move, edit=lambda body: body.update(usage=usage))

    billed = []
    with Provider(cutting) as provider:
        model = f"model=vllm model.id=x model.api_base={provider.url} model.prices.input=1"
        words = f"task=grid_world {setting} episodes=8 concurrency=1 {model} model.prices.output=1"
        assert "left out text" in evaluate(tmp_path, words)["reason"]
        limit = 100_000
        summary = evaluate(tmp_path, words)
    assert summary["status"] == "complete"
    assert all("only a part" not in call["reply"] for call in records(summary, "call"))
    assert summary["cost_usd"] == pytest.approx(sum(billed))
    assert any(b"only a part" in path.read_bytes() for path in tmp_path.glob("**/cut/*/*.jsonl"))
