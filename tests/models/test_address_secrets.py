"""A token in the path of a server's address reaches the server, and no disk or screen."""

import pytest

from lmact.errors import hide_path, redact, redact_tree
from tests.support.provider import Answer, Provider
from tests.support.running import command

TOKEN = "quietotter"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "variables"),
    [
        ("model.api_base={url}/v1 wandb.mode=offline", {}),
        ("model.api_base={bare}/v1,{bare}/v1/ hydra/launcher=local", {"LAB_TOKEN": TOKEN}),
        ("--config-dir {folder} model=ours", {}),
        ("", {"HOSTED_VLLM_API_BASE": "{url}/v1"}),
    ],
)
def test_it_is_in_no_file_and_no_output(words, variables, tmp_path):
    def echo(seen):
        said = f"Nothing at /{TOKEN}/v1 for {TOKEN}"
        return Answer(status=400, text=said) if seen.number else "up"

    work, folder = tmp_path / "work", tmp_path / "conf"
    work.mkdir()
    (folder / "model").mkdir(parents=True)
    with Provider(echo, path=f"/{TOKEN}") as provider:
        places = {"url": provider.url, "bare": provider.url[7:], "folder": folder}
        preset = f"defaults: [vllm, _self_]\napi_base: {provider.url}/v1\n"
        (folder / "model" / "ours.yaml").write_text(preset)
        words = words.format(**places).split()
        words += ["model=vllm"] * ("model=ours" not in words)
        words += ["wandb.mode=disabled"] * ("wandb.mode=offline" not in words)
        setting = "task=grid_world model.id=x episodes=2 max_steps=1 concurrency=1 output_dir=out"
        env = {name: value.format(**places) for name, value in variables.items()}
        done = command(*words, *setting.split(), cwd=work, env=env)
    assert provider.count >= 2 and "Nothing at" in done.stdout + done.stderr
    assert TOKEN not in done.stdout + done.stderr
    files = [path for path in work.rglob("*") if path.is_file()]
    assert files and not [path for path in files if TOKEN.encode() in path.read_bytes()]


def test_only_the_path_of_a_models_server_is_hidden():
    hide_path("gateway.example.org/llama-3/s3cret/v1")
    text = "https://Gateway.example.org:443/llama-3/s3cret/v1/models serves meta/llama-3"
    assert redact(text) == "https://Gateway.example.org:443/***/***/v1/models serves meta/llama-3"
    for plain in ("https://wandb.ai/lab/lmact/runs/1a2b", "model.api_base=gpu7:8000/openai/v1"):
        assert redact(plain) == plain
    assert redact("export OLLAMA_API_BASE=gpu8/abc/v1") == "export OLLAMA_API_BASE=gpu8/***/v1"
    stored = {"model": {"api_base": "http://gpu9/abc/v1"}}
    assert redact_tree(stored) == {"model": {"api_base": "http://gpu9/***/v1"}}
