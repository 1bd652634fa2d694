"""Stored runs with chosen scores and replies, written without playing anything."""

import csv
from pathlib import Path

from lmact.core import digest
from lmact.reporting.grouping import group_runs
from lmact.results.folder import RunFolder
from lmact.results.journal import Call, Header, JournalWriter, Move
from lmact.results.loading import load_results
from lmact.results.reasons import Reason
from lmact.results.summary import Tally, summarize

HOSTILE = '</script><img src=x onerror="window.broken=1">{{ 7*7 }} $\\nosuch{ \x1b[2J\u202e\ud800'
_PROMPTS = {"cot": {"chain_of_thought": True}, "legal": {"legal_actions": True}, "plain": {}}


def store_run(
    root,
    scores,
    *,
    task="grid_world",
    model="m",
    method="in_context",
    modality="coords",
    shots=0,
    prompt="plain",
    variant=None,
    identity=None,
    episodes=None,
    baselines=(0.0, 1.0),
    wording=None,
    start="start",
    reply="up",
    notes=None,
    cost=0.25,
    version=None,
    failed=(),
    score_range=None,
):
    """`scores` is a list or a dict by episode. `variant` also goes into the identity."""
    scores = scores if isinstance(scores, dict) else dict(enumerate(scores))
    variant = variant or {}
    whole = {"task": {"name": task}, "model": {"name": model}, "modality": modality}
    whole |= {"pool": "pool", "wording": prompt, "prompt": dict(_PROMPTS[prompt])}
    for key, value in variant.items():
        group, _, name = key.rpartition(".")
        if key != "demos.path":
            (whole.setdefault(group, {}) if group else whole)[name] = value
    if method not in (None, "in_context"):
        whole["method"] = {"preset": method, **whole.get("method", {})}
        variant = {"method": method, **variant}
    whole |= identity or {}
    description = {
        "task": task,
        "model": model,
        "method": method,
        "modality": modality,
        "shots": shots,
        "prompt": prompt,
        "replay": variant.get("replay", False),
        "variant": variant | ({} if prompt == "plain" else {"prompt": prompt}),
        "series": digest(whole),
        "identity": {**whole, "shots": shots},
        "episodes": episodes or len(scores) + len(failed),
        "baselines": baselines and dict(zip(("random", "expert"), baselines, strict=True)),
        "score_range": score_range,
        "success_score": 1.0,
    }
    folder = RunFolder(Path(root, "runs", digest(description["identity"])))
    folder.write_config({"prompt": {"wording": wording or {"ask": "Act."}}})
    played = {"start": start, "reply": reply, "notes": notes, "cost": cost}
    for episode, score in scores.items():
        store_episode(folder, episode, score, version=version, **played)
    for episode in failed:
        folder.journal_path(episode).parent.mkdir(exist_ok=True)
        folder.journal_path(episode).touch()
    reason = Reason("episodes could not go on", "failed_episodes") if failed else None
    folder.write_summary(summarize(description, Tally.read(folder, description), reason=reason))
    return folder


def store_episode(
    folder, episode, score, *, start="start", reply="up", notes=None, cost=0.25, version=None
):
    writer = JournalWriter(folder.journal_path(episode))
    start = f"{start} {episode}"
    writer.append(
        Header(
            run=folder.path.name[:12],
            episode=episode,
            seed=0,
            start=start,
            demonstrations=[],
            observation=reply,
        )
    )
    call = {
        "role": "agent",
        "request": "",
        "finish": "stop",
        "model_version": version,
        "seconds": 1,
    }
    writer.append(Call(step=0, reply=reply, usage={"input": 9}, cost_usd=cost, **call))
    illegal = None if reply == "up" else "malformed"
    move = {"action": "up", "illegal": illegal, "done": True, "next_observation": "end"}
    writer.append(Move(step=0, proposed=reply, reward=score, notes=notes or {}, **move))
    writer.close()


def tasks_in(root):
    return group_runs(load_results(root))


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
