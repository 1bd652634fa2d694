"""An episode as an animated GIF, drawn from its journal alone."""

import io
import math
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lmact.core import Observation, Pixels
from lmact.results.folder import RunFolder
from lmact.results.journal import Journal, Move, StoredObservation

_MOST_FRAMES = 120
_MOST_COLUMNS, _MOST_LINES = 120, 60
_PICTURE_SIZE = 384
_LETTER_WIDTH, _LINE_HEIGHT, _MARGIN = 8, 16, 8
# Frames are drawn in palette indices, which spares quantising them: first the shades of ink on
# paper, then those of red on paper, then a picture's colours.
_SHADES = 4
_TEXT_PALETTE = [
    round(255 + (channel - 255) * shade / (_SHADES - 1))
    for ink in ((32, 33, 36), (197, 34, 31))
    for shade in range(_SHADES)
    for channel in ink
]


def episode_gif(folder: RunFolder, episode: int) -> bytes:
    """Each frame is an observation above the action taken in it. Long episodes skip frames."""
    moments = list(_moments(folder.journal(episode)))
    last = len(moments) - 1
    shown = [*moments[: last : max(math.ceil(last / _MOST_FRAMES), 1)], moments[last]]
    scenes = [_scene(folder.load(observation)) for observation, _, _ in shown]
    captions = []
    for _, heading, move in shown:
        if move and move.illegal:
            captions.append(_text([heading, f"{move.action} (random: illegal reply)"]) + _SHADES)
        else:
            captions.append(_text([heading, move.action if move else ""]))
    scene_height = max(len(scene) for scene, _ in scenes)
    width = max(each.shape[1] for each in (*captions, *(scene for scene, _ in scenes)))
    size = (width + 2 * _MARGIN, scene_height + 2 * _LINE_HEIGHT + 3 * _MARGIN)
    frames = []
    for (scene, colours), caption in zip(scenes, captions, strict=True):
        frame = Image.new("L", size)
        frame.paste(Image.fromarray(scene), (_MARGIN, _MARGIN))
        frame.paste(Image.fromarray(caption), (_MARGIN, scene_height + 2 * _MARGIN))
        frame.putpalette(_TEXT_PALETTE + colours)
        frames.append(frame)
    durations = [*[700 if len(frames) <= 30 else 150] * (len(frames) - 1), 2000]
    gif = io.BytesIO()
    options = {"duration": durations, "loop": 0, "optimize": False}
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], **options)
    return gif.getvalue()


def _moments(journal: Journal) -> Iterator[tuple[StoredObservation, str, Move | None]]:
    """Each observation with its heading, and the move made in it unless it ended a trial."""
    observations, trials = journal.observations(), journal.trials()
    for number, moves in enumerate(trials, 1):
        trial, score = f"trial {number}, " * (len(trials) > 1), 0.0
        for step, move in enumerate(moves):
            yield observations[move.step], f"{trial}step {step}, score {score:.4g}", move
            score += move.reward
        end = moves[-1].next_observation if moves[-1].done else moves[-1].final_observation
        if end is not None:
            yield end, f"{trial}end, score {score:.4g}", None


def _scene(observation: Observation) -> tuple[Pixels, list[int]]:
    """Palette indices, and the colours that they need beyond those of text."""
    if isinstance(observation, str):
        lines = [
            line[start : start + _MOST_COLUMNS]
            for line in observation[: 2 * _MOST_COLUMNS * _MOST_LINES].expandtabs().splitlines()
            for start in range(0, len(line.rstrip()) or 1, _MOST_COLUMNS)
        ]
        return _text(lines[:_MOST_LINES] or [""]), []
    picture = Image.fromarray(observation.pixels())
    picture = picture.reduce(math.ceil(max(picture.size) / _PICTURE_SIZE))
    picture = picture.quantize(256 - 2 * _SHADES, Image.Quantize.FASTOCTREE)
    scale = round(_PICTURE_SIZE / max(picture.size))
    indices = (np.asarray(picture) + 2 * _SHADES).repeat(scale, 0).repeat(scale, 1)
    return indices, (picture.getpalette() or [])[: 3 * (256 - 2 * _SHADES)]


def _text(lines: Sequence[str]) -> Pixels:
    columns = min(max(1, *map(len, lines)), _MOST_COLUMNS)
    glyphs = b"".join(_glyph(letter) for line in lines for letter in line[:columns].ljust(columns))
    grid = np.frombuffer(glyphs, np.uint8).reshape(len(lines), columns, _LINE_HEIGHT, _LETTER_WIDTH)
    return grid.swapaxes(1, 2).reshape(len(lines) * _LINE_HEIGHT, columns * _LETTER_WIDTH)


@cache
def _glyph(letter: str) -> bytes:
    mask = Image.new("L", (_LETTER_WIDTH, _LINE_HEIGHT))
    ImageDraw.Draw(mask).text((0, 0), letter if letter.isprintable() else " ", 255, _font())
    return mask.point(lambda ink: ink * _SHADES // 256).tobytes()


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Boards need a fixed width. Matplotlib ships such a font, and is not imported for it."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    fonts = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(fonts / "DejaVuSansMono.ttf", 13)
