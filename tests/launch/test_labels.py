from dataclasses import dataclass

import lmact
from tests.support.running import evaluate


@dataclass(frozen=True, kw_only=True)
class Named(lmact.SimplePolicy):
    model: str = "small"

    def choose(self, turn, briefing):
        return turn.legal_actions[0]


def test_a_users_policy_may_have_a_setting_named_model(tmp_path):
    summary = evaluate(tmp_path, f"model._target_={__name__}.Named model.model=large episodes=1")
    assert (summary["status"], summary["variant"]["model.model"]) == ("complete", "large")
