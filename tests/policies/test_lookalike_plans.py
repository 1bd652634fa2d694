"""The plan-error experiment."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmact.cli.main import main
from lmact.config.making import make_task
from lmact.tasks.zork.plan_errors import count_errors, read_plan
from tests.support.extras import needs
from tests.support.provider import Provider
from tests.support.running import only_summary, quiet

EXPERT = ["n", "get egg", "d", "light lamp"]
plans = st.lists(st.sampled_from(["n", "d", "get egg", "wait"]), max_size=8)


def test_spelling_and_list_marks_are_no_errors():
    text = "**Plan:**\n```\n1. Go North\n\n- pick up the egg, then D.\nStep 4: turn lantern on\n```"
    assert read_plan(text) == EXPERT


@pytest.mark.parametrize(
    ("plan", "errors"),
    [
        ("n/get egg/d/light lamp", (0, 0)),
        ("", (2, 2)),
        ("s/get egg/d/light lamp", (1, 0)),
        ("n/get nest/d", (0, 2)),
        ("n/n/e/get egg/wait/d/light lamp", (2, 1)),
    ],
)
def test_errors_are_split_into_movement_and_the_rest(plan, errors):
    assert count_errors(read_plan(plan.replace("/", "\n")), EXPERT) == errors


@given(plans, plans, plans)
def test_the_total_is_a_distance(first, second, third):
    total = count_errors(first, second).total
    assert total == count_errors(second, first).total and (total == 0) == (first == second)
    assert total <= count_errors(first, third).total + count_errors(third, second).total


@pytest.mark.slow
@needs("needs the zork extra", module="jericho")
def test_the_command_pays_once_and_keeps_to_the_budget(tmp_path, capsys):
    plan = make_task("zork_plan").expert_plan
    with Provider("\n".join(["wait", *plan[2:], "north"])) as provider:
        words = ["plan-errors", "model=gpt-4o", f"model.api_base={provider.url}", *quiet(tmp_path)]
        assert main([*words, "budget_usd=0.001"]) == 1 and provider.count == 0
        assert main(words) == main(words) == 0 and provider.count == 1
    assert capsys.readouterr().out.splitlines()[-2].split()[:6] == ["0", "42", "3", "21", "0", "21"]
    assert only_summary(tmp_path)["scores"] == [-3]
    assert "Kill the troll" in provider.seen[0].text and "Observation" not in provider.seen[0].text
