"""Users' own YAML files, and text that looks like a number."""

import pytest

import lmact
from lmact.config.arguments import parse_arguments
from lmact.config.presets import Presets
from lmact.config.specs import read_spec
from lmact.hydra_app.settings import checked_sources, launcher_node
from tests.support.running import evaluate, sweep

GRID = "hydra: {sweeper: {params: {seed: '1,2'}}}\nepisodes: 3\n"
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.fixture
def configs(tmp_path):
    def configs(*words, **files):
        folder = tmp_path / "Bob's conf, [new]"
        for group, text in files.items():
            (folder / group).mkdir(parents=True, exist_ok=True)
            (folder / group / "mine.yaml").write_text(text)
            words = (f"--config-dir={folder}", f"{group}=mine", *words)
        return checked_sources(parse_arguments(words))

    return configs


@pytest.mark.parametrize(
    "top", ["", "---\n# @package _global_\n", "\ufeff# Mine.\r\n# @package _global_\r\n"]
)
def test_an_experiment_is_global_whatever_its_first_lines(configs, top):
    found = [(c.config["seed"], c.config["episodes"]) for c in configs(experiment=top + GRID)]
    assert found == [(1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "mine.yaml: it holds no settings"),
        ("# @package _global_\n- a\n", "mine.yaml: it holds no settings"),
        ("a: " + "[" * 5000 + "]" * 5000, "mine.yaml: it is nested more than"),
        ("a: &a [*a]", "mine.yaml: it is nested more than"),
        (ALIASES, "mine.yaml: it has more than 20,000 values"),
        ("seed: 1\nseed: 2\n", "duplicate key seed"),
        ("arms: [shots=0]", "arms is a list of lists"),
        ("task: chess", "choose presets under `defaults:`"),
        ("hydra: {run: {dir: x}}", "hydra.run.dir has no effect"),
        ("hydra: {sweeper: {n_trials: 2}}", "Unknown key 'hydra.sweeper.n_trials'"),
        ("arms: [[hydra.job.chdir=true]]", "hydra.job.chdir holds for the whole launch"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_gets_one_line_that_names_the_cause(configs, text, message):
    with pytest.raises(lmact.LmactError, match=message) as raised:
        configs(experiment=text)
    assert "\n" not in str(raised.value)


def test_text_settings_are_taken_as_typed_and_numbers_stay_numbers(configs):
    typed = ["1.1", "1.10", "007", "1e3", "True", "true", "1_0"]
    found = configs("model=api", f"model.id={','.join(typed)}", "model.temperature=0.50")
    assert [read_spec(each).policy.model.id for each in found] == typed
    assert {each.config["model"]["temperature"] for each in found} == {0.5}
    words = ["task.action_names=[1.10,01]", "task.kwargs={g:9.80}", "demos.action_map={01:02}"]
    (config,) = configs("task=gym", *words, "hydra/launcher=slurm", "hydra.launcher.account=0123")
    assert config.config["task"]["action_names"] == ["1.10", "01"]
    assert config.config["task"]["kwargs"] == {"g": 9.8}
    assert list(config.config["demos"]["action_map"].values()) == ["02"]
    presets = Presets(parse_arguments(config.words()))
    assert launcher_node(presets, [config])["account"] == "0123"


def test_text_in_a_file_is_taken_as_typed_too(configs):
    model = "defaults: [api, _self_]\nid: 1.10\ntemperature: 0.50\nvision: no\n"
    (config,) = configs(model=model, experiment="hydra: {sweeper: {params: {tag: 2.50}}}")
    found = config.config["model"]
    assert (found["id"], found["temperature"], found["vision"]) == ("1.10", 0.5, False)
    assert config.config["tag"] == "2.50"


def test_a_secret_in_a_file_is_withheld_from_hydra_but_reaches_the_model(configs):
    model = "defaults: [gpt, _self_]\napi_base: http://h/${seed}?token=abcdefgh\n"
    assert configs(model=model)[0].config["model"]["api_base"] == "http://h/0?token=abcdefgh"
    grid = "hydra: {sweeper: {params: {model.api_base: \"'http://a?key=1','http://b?key=2'\"}}}"
    found = configs("model=gpt", experiment=grid)
    assert [c.config["model"]["api_base"] for c in found] == ["http://a?key=1", "http://b?key=2"]
    assert "key=" not in str([each.overrides for each in found])


@pytest.mark.slow
def test_presets_chosen_in_an_experiments_defaults_are_no_changes(configs, tmp_path):
    chosen = "defaults: [override /task: grid_world, override /model: nearest]\nepisodes: 1\n"
    assert configs("task.size=8", experiment=chosen)[0].changed == {"task.size": 8}
    (folder,) = tmp_path.iterdir()
    (run,) = lmact.sweep(
        ["-cd", str(folder), "experiment=mine", f"output_dir={tmp_path}/out", "wandb.mode=disabled"]
    )
    assert run == evaluate(tmp_path / "out", "task=grid_world model=nearest episodes=1")
    nested = "defaults: [override /model: lookalike, override /model@model.coach: gpt]\n"
    assert configs(experiment=nested)[0].changed == {"model.coach.name": "gpt"}


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("LMACT_CACHE", str(tmp_path / "home" / "cache"))
    with pytest.raises(lmact.LmactError, match=r"Cannot write to the cache.*LMACT_CACHE"):
        sweep(tmp_path, "task=grid_world task.size=5")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("group", ["experiment", "prompt/wording"])
def test_a_file_in_another_encoding_is_told_to_be_saved_as_utf_8(tmp_path, group, encoding):
    (tmp_path / group).mkdir(parents=True)
    (tmp_path / group / "mine.yaml").write_text("tag: café\n", encoding)
    with pytest.raises(lmact.LmactError, match=r"mine\.yaml is not UTF-8 text\. Save it as UTF-8"):
        checked_sources(parse_arguments([f"--config-dir={tmp_path}", f"{group}=mine"]))


def test_a_byte_order_mark_and_windows_line_ends_change_no_text(configs):
    text = "tag: |\n  café\n  bar\n"
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        assert configs(experiment=saved)[0].config["tag"] == "café\nbar\n"
