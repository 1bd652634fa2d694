"""Seeds of the Z-machine on which the walkthrough wins Zork I.

`python -m scripts.find_zork_seeds [STORY]` finds them again, in a minute or two.
"""

import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from lmact.tasks.zork.commands import zork_walkthrough
from lmact.tasks.zork.interpreter import ZorkGame
from lmact.tasks.zork.story import downloaded_zork
from lmact.tasks.zork.task import SEEDS

_FULL_SCORE = 350
_COUNT = 116


def winning_seeds(story: Path) -> Iterator[int]:
    for seed in count(1):
        game, best = ZorkGame(story, seed), 0
        for command in zork_walkthrough():
            game.type(command)
            # Points are lost by dying.
            if game.screen.ended or game.screen.score <= best - 10:
                break
            best = max(best, game.screen.score)
        game.close()
        if game.screen.score == _FULL_SCORE and game.screen.ended:
            yield seed


if __name__ == "__main__":
    found = winning_seeds(Path(sys.argv[1]) if sys.argv[1:] else downloaded_zork())
    lines = [f"{seed}\n" for seed in islice(found, _COUNT)]
    SEEDS.write_text("".join(lines))
