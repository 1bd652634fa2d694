"""An episode of crossword."""

import random
from collections.abc import Mapping

from lmact.tasks.crossword.puzzle import Puzzle, parse_puzzle
from lmact.tasks.crossword.words import SlotActions
from lmact.tasks.env import TaskEnv


def _shape(action: str) -> tuple[str, list[int]]:
    """The slot, and the length of what follows it."""
    label, *rest = action.split(": ")
    return label, [len(word) for word in rest]


class CrosswordEnv(TaskEnv):
    forfeit_reward = -1.0
    _puzzle: Puzzle
    _unsolved: list[str]

    def begin(self, start: str) -> None:
        self._puzzle = parse_puzzle(start)
        self._unsolved = list(self._puzzle.entries)

    def accepts(self, action: str) -> bool:
        """Any text of the right length, in any letter case, for any slot, solved or not."""
        return _shape(action.upper().strip()) in map(_shape, self._puzzle.entries)

    def act(self, action: str) -> tuple[float, bool]:
        answer = action.upper().strip()
        if answer not in self._unsolved:
            return 0.0, False
        self._unsolved.remove(answer)
        return 1.0, not self._unsolved

    def observe(self) -> str:
        return self._puzzle.show(self._puzzle.entries.keys() - self._unsolved)

    def legal_actions(self) -> SlotActions:
        answers = [entry.word for entry in self._puzzle.entries.values()]
        return SlotActions(self._unsolved, answers, self.task.word_list())

    def expert_action(self, rng: random.Random) -> str:
        return rng.choice(self._unsolved)

    def judge(self, action: str) -> Mapping[str, float]:
        """A wrong word is a blunder if it goes against a letter that is already in the grid."""
        entries = self._puzzle.entries
        solved = entries.keys() - self._unsolved
        shown = {cell: letter for each in solved for cell, letter in entries[each].letters()}
        slot = next((entries[each] for each in entries if _shape(each) == _shape(action)), None)
        if slot is None:
            return {}
        guess = zip(slot.letters(), action.partition(": ")[2], strict=True)
        clashes = any(shown.get(cell, letter) != letter for (cell, _), letter in guess)
        return {"optimal": float(action in self._unsolved), "blunder": float(clashes)}
