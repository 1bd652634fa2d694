from lmact.demos.scripts import ScriptedPool
from lmact.demos.sources import shipped_pool_path
from lmact.tasks.grid_world import GridWorld
from tests.support.running import evaluate, journals, records


def test_each_trial_replays_the_first_demonstration_and_goes_on_at_random(tmp_path):
    summary = evaluate(tmp_path, "task=grid_world model=blind shots=3 trials=2 episodes=4")
    scripts = ScriptedPool(shipped_pool_path(GridWorld()), GridWorld(), "coords").scripts
    later = set()
    for header, *moves in journals(summary):
        shown, at = scripts[int(header["demonstrations"][0])].actions, 0
        for move in moves:
            if at < len(shown):
                assert move["proposed"] == shown[at]
            else:
                later.add(move["proposed"])
            at = 0 if move.get("next_start") else at + 1
    assert len(later) == 4


def test_without_a_demonstration_it_is_random_play(tmp_path):
    blind, chance = (
        evaluate(tmp_path, f"task=grid_world model={name} episodes=2")
        for name in ("blind", "random")
    )
    assert records(blind, "step") == records(chance, "step") != []
