"""Demonstrations from a stored run, from other settings of the task, and in another modality."""

import json
import shutil

import pytest

import lmact
from lmact.cluster.packing import pack, unpack
from lmact.errors import LmactError
from lmact.launch.preparing import make_job
from tests.support.jobs import specs
from tests.support.running import evaluate, quiet

TEACHER = "task=grid_world model=nearest shots=16 episodes=30 diagnose=false"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    run = evaluate(tmp_path_factory.mktemp("teacher"), TEACHER)
    assert 3 < sum(run["scores"]) < 27
    return run


@pytest.fixture
def copy(stored, tmp_path):
    return shutil.copytree(stored.folder, tmp_path / "copy" / stored.folder.name)


def settled(*words):
    job = make_job(specs(*words)[0])
    assert not job.skipped, job.skipped
    return job.spec


def student(path, *words):
    return settled(f"task=grid_world model=nearest shots=2 demos.path={path}", *words)


def test_the_good_episodes_are_shown_as_they_were_played(stored):
    pool = student(stored.folder, "demos.min_score=1").pool
    won = [e for e, score in zip(stored.episodes, stored["scores"], strict=True) if score]
    assert [
        [(s.observation, s.action) for s in pool.demonstration(index).steps]
        for index in range(len(pool))
    ] == [[(s.observation, s.action) for s in episode.steps] for episode in won]
    assert len(student(stored.folder).pool) == 30
    assert (
        "\n" in student(stored.folder, "modality=ascii").demonstrations(0)[0].steps[0].observation
    )


def test_no_episode_is_shown_its_own_start_and_all_stay_paired(stored, tmp_path):
    setting = f"task=grid_world model=nearest shots=max episodes=30 demos.path={stored.folder}"
    run = evaluate(tmp_path, setting)
    assert (run["status"], run["shots"], run["baselines"]) == ("complete", 16, stored["baselines"])
    firsts = [[each.steps[0].observation for each in own.episodes] for own in (run, stored)]
    assert firsts[0] == firsts[1]
    spec = student(stored.folder, "shots=29")
    for episode in range(30):
        shown = {each.steps[0].observation for each in spec.demonstrations(episode)}
        assert len(shown) == 29 and spec.sampler.start(episode) not in shown
    assert "more than the 29" in evaluate(tmp_path, setting, "shots=30")["reason"]


def test_no_crossword_is_shown_one_of_its_own_answers(tmp_path):
    teacher = evaluate(tmp_path, "task=crossword model=expert episodes=12 diagnose=false")
    spec = student(teacher.folder, "task=crossword shots=4")
    for episode in range(12):
        own = {step.action.split()[-1] for step in teacher.episodes[episode].steps}
        shown = {s.action.split()[-1] for each in spec.demonstrations(episode) for s in each.steps}
        assert shown and own.isdisjoint(shown)


def test_training_takes_only_a_run_of_the_train_split(stored, tmp_path):
    setting = "task=grid_world model=nearest shots=2 episodes=2 split=train"
    assert "split=train" in evaluate(tmp_path, setting, f"demos.path={stored.folder}")["reason"]
    apart = evaluate(tmp_path, "task=grid_world model=expert episodes=5 split=train")
    assert evaluate(tmp_path, setting, f"demos.path={apart.folder}")["status"] == "complete"


def test_the_last_trial_of_a_game_of_chance_is_shown(tmp_path):
    teacher = evaluate(tmp_path, "task=tic_tac_toe model=random episodes=6 trials=3 diagnose=false")
    pool = student(teacher.folder, "task=tic_tac_toe").pool
    returns = [sum(step.reward for step in pool.demonstration(n).steps) for n in range(6)]
    assert returns == teacher["scores"]


@pytest.mark.slow
def test_it_counts_by_the_episodes_that_are_used(stored, copy, tmp_path):
    def identity(path, least):
        return student(path, f"demos.min_score={least}").identity

    assert identity(stored.folder, 1) == identity(copy, 0.5) != identity(copy, 0)
    scores = stored["scores"]
    lost, won = (max(n for n in range(30) if scores[n] == score) for score in (0, 1))
    for last in (lost, won):
        # A run that ends before and after that episode.
        short, longer = (
            evaluate(tmp_path / f"{n}", TEACHER, f"episodes={n}") for n in (last, last + 1)
        )
        assert (identity(short.folder, 1) == identity(longer.folder, 1)) == (last == lost)


def test_a_clusters_job_opens_the_same_episodes(stored):
    job = make_job(specs(f"task=grid_world shots=2 demos.path={stored.folder}")[0])
    assert unpack(pack(job)).spec.pool.digest == job.spec.pool.digest


def edit_summary(folder, **changes):
    path = folder / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def cut_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.mark.parametrize(
    ("spoil", "words", "message"),
    [
        (lambda f: edit_summary(f, status="incomplete", reason="interrupted"), "", "is incomplete"),
        (lambda f: (f / "summary.json").write_text("{"), "", "damaged run"),
        (lambda f: (f / "summary.json").unlink(), "", "without its summary"),
        (lambda f: (f / "episodes/00003.jsonl").unlink(), "", "episode 3 is missing"),
        (lambda f: cut_last_line(f / "episodes/00003.jsonl"), "", "episode 3 is missing, is cut"),
        (lambda f: (f / "episodes/00003.jsonl").write_text("?\n"), "", "Line 1 of"),
        (print, "task=tic_tac_toe", "played on task=grid_world, not task=tic_tac_toe"),
        (print, "task.size=8", "as demos.task"),
        (print, "demos.min_score=1.5", "Its best score is 1"),
        (print, "demos.noise=0.5", "do not apply"),
    ],
)
def test_a_run_that_cannot_teach_gets_a_clear_error(copy, spoil, words, message):
    spoil(copy)
    with pytest.raises(LmactError, match=message):
        student(copy, words)


def test_a_folder_of_results_is_no_run(stored):
    with pytest.raises(LmactError, match="Name one run's folder"):
        student(stored.folder.parents[2])


def test_a_threshold_needs_a_stored_run():
    with pytest.raises(LmactError, match=r"give it as demos\.path"):
        settled("task=grid_world demos.min_score=1")


@pytest.mark.slow
@pytest.mark.usefixtures("quick_pools")
def test_demonstrations_on_a_smaller_grid(stored, tmp_path):
    setting = "task=grid_world model=nearest shots=4 demos.task.size=5"
    spec = settled(setting, "shots=35")
    for episode in range(100):
        shown = [each.steps[0].observation for each in spec.demonstrations(episode)]
        assert spec.sampler.start(episode) not in shown and not {*"456789"} & {*"".join(shown)}
    run = evaluate(tmp_path, setting, "episodes=3")
    assert (run["status"], run["baselines"]) == ("complete", stored["baselines"])
    assert run["variant"] == {"demos.task.size": 5}
    assert "another form" in evaluate(tmp_path, setting, "modality=ascii")["reason"]
    plain = settled("task=grid_world model=nearest shots=4")
    assert settled(setting, "demos.task.size=12 demos.modality=coords").folder == plain.folder
    larger = student(stored.folder, "task.size=14 demos.task.size=12")
    assert len(larger.pool) == 30


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("demos.task.siz=5", "Did you mean demos.task.size"),
        ("demos.task.size=1", "demos.task.size=1 is not valid"),
        ("demos.modality=asci", "Did you mean ascii"),
    ],
)
def test_mistyped_settings_are_named(words, message):
    with pytest.raises(LmactError, match=message):
        specs("task=grid_world", words)


def test_demonstrations_in_another_modality_keep_their_own_layout(tmp_path):
    def shown(*words):
        setting = ["task=grid_world", "shots=2", "episodes=1", "max_steps=1", *words]
        model = lmact.Model.from_function(lambda messages: "up")
        run = lmact.evaluate([*setting, *quiet(tmp_path)], model=model)
        return run.messages(episode=0, step=0)[0]["content"].split("Your own episode")

    mixed = shown("demos.modality=ascii")
    assert mixed == [shown("modality=ascii")[0], shown()[1]] and mixed != shown()
    for words, reason in (
        ("task=grid_world model=nearest demos.modality=ascii", "another form"),
        ("task=grid_world demos.modality=fen", "no modality 'fen'"),
        ("task=dark_room demos.task.size=5", "its own rule"),
    ):
        assert reason in evaluate(tmp_path, words, "shots=1 episodes=1")["reason"]
