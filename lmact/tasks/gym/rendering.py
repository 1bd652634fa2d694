"""An environment's own text rendering, with its terminal colours put into words."""

from functools import lru_cache
from itertools import groupby

from rich.color import Color
from rich.style import Style
from rich.text import Text

_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_COLOURED_BLANK = "\u2588"


@lru_cache(maxsize=4096)
def plain_rendering(ansi: str) -> str:
    """Colours cannot just be dropped: in Taxi they alone show the taxi, passenger and goal."""
    lines, legend = [], []
    for row, line in enumerate(Text.from_ansi(ansi.strip("\n")).split(), 1):
        shown = ""
        for look, run in groupby(_looks(line)):
            column = len(shown)
            text = line.plain[column : column + len(list(run))]
            if look:
                text = text if text.strip() else _COLOURED_BLANK * len(text)
                legend.append(f"The {text} in line {row}, column {column + 1} is {look}.")
            shown += text
        lines.append(shown.rstrip())
    return "\n".join(lines + legend)


def _looks(line: Text) -> list[str]:
    """Each character's colours, such as "blue on yellow"."""
    styles = [Style()] * len(line)
    for span in line.spans:
        for column in range(span.start, span.end):
            styles[column] += Style.parse(str(span.style))
    names = ((_name(style.color), _name(style.bgcolor)) for style in styles)
    return [f"{letter} on {ground}".strip() if ground else letter for letter, ground in names]


def _name(colour: Color | None) -> str:
    if colour is None or colour.is_default:
        return ""
    if colour.number is not None and colour.number < 2 * len(_COLOURS):
        return _COLOURS[colour.number % len(_COLOURS)]
    return colour.get_truecolor().hex
