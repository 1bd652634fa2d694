"""Reads the coach's verdicts. What is not plainly a verdict is none."""

import re
from dataclasses import dataclass
from itertools import product

from lmact.core import Reply

HIGHEST = 5
# A coach that picks among whole replies has 2 ** proposals of them to score.
MOST_PROPOSALS_BY_LIKELIHOOD = 6

# A number counts only if it stands alone: "2 steps too far", "2-3", "2,5" and "4/10" do not.
_GRADE = re.compile(
    rf"([+-]?[0-9]{{1,3}}(?:\.[0-9]{{1,6}})?)(?: ?/ ?{HIGHEST})?"
    r"(?:$|\s*\||\s*[,;:.(\u2013\u2014-](?!\s*[+-]?[0-9]))"
)


@dataclass(frozen=True)
class Verdict:
    reward: float
    comment: str


def read_verdicts(reply: Reply, count: int, marker: str) -> list[Verdict | None]:
    """For each of `count` numbered proposals, what its last line such as `Verdict 2: -3` says."""
    heading = re.compile(rf"[\s#>-]*{re.escape(marker)} ?#?([0-9]{{1,3}}) ?:\s*", re.IGNORECASE)
    lines = reply.text.replace("*", "").replace("\u2212", "-").split("\n")
    verdicts: dict[int, Verdict | None] = {}
    for position, line in enumerate(lines, 1):
        if found := heading.match(line):
            cut_off = reply.finish == "length" and position == len(lines)
            verdicts[int(found[1])] = _read_verdict(line[found.end() :].strip(), cut_off)
    return [verdicts.get(number) for number in range(1, count + 1)]


def possible_replies(count: int, marker: str) -> list[str]:
    """Every way to reward or punish each proposal in full, for `decoding=legal`."""
    return [
        "\n".join(f"{marker} {number}: {reward:+}" for number, reward in enumerate(rewards, 1))
        for rewards in product((HIGHEST, -HIGHEST), repeat=count)
    ]


def _read_verdict(text: str, cut_off: bool) -> Verdict | None:
    grade = _GRADE.match(text)
    if not grade or abs(reward := float(grade[1]) + 0.0) > HIGHEST:
        return None
    comment = text[grade.end() :].strip()
    # The output limit may have cut the number itself.
    return None if cut_off and not comment else Verdict(reward, comment)
