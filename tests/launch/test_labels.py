from dataclasses import dataclass
from itertools import permutations

import pytest

import lmact
from tests.support.running import evaluate


@dataclass(frozen=True, kw_only=True)
class Named(lmact.SimplePolicy):
    model: str = "small"

    def choose(self, turn, briefing):
        return turn.legal_actions[0]


@pytest.mark.parametrize(
    "words", list(permutations([f"model._target_={__name__}.Named", "model.model=large"]))
)
def test_a_users_policy_may_have_a_setting_named_model_typed_before_or_after_it(tmp_path, words):
    summary = evaluate(tmp_path, *words, "episodes=1")
    assert (summary["status"], summary["variant"]["model.model"]) == ("complete", "large")
