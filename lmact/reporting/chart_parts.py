"""What the figures of scores have in common."""

from collections.abc import Sequence

from lmact.reporting.charts import Point, Reference
from lmact.reporting.formats import counted_between
from lmact.reporting.grouping import file_name
from lmact.reporting.pooling import Pooled, TaskVariant
from lmact.results.labels import in_words
from lmact.results.samples import Estimate


def figure_name(task: TaskVariant, modality: str, kind: str) -> str:
    return f"{task.slug}-{file_name(modality)}-{kind}"


def score_point(x: float, score: Estimate, setting: Pooled) -> Point:
    return Point(x, score.mean, (score.low, score.high), setting.complete)


def references(task: TaskVariant, *, blind: bool = True) -> list[Reference]:
    lines = []
    if task.baselines:
        lines.append(Reference("random", "random play", task.baselines["random"]))
        lines.append(Reference("expert", "expert", task.baselines["expert"]))
    if blind and task.blind is not None:
        lines.append(Reference("blind", "one demonstration replayed blindly", task.blind))
    return lines


def basis_of(settings: Sequence[Pooled]) -> str:
    prompts = {each["prompt"] for each in settings if each.calls}
    words = [f"Observations as {settings[0]['modality']}"]
    words += [in_words({"prompt": prompt}) for prompt in prompts if len(prompts) == 1]
    words.append(counted_between([len(each.sample) for each in settings], "episode") + " a point")
    seeds = [each.sample.seeds for each in settings]
    if any(each.sample.one_draw for each in settings):
        words[-1] += f" on {counted_between(seeds, 'draw')}"
    elif max(seeds) > 1:
        words[-1] += f" from {counted_between(seeds, 'seed')}"
    return ", ".join(words)
