"""`lmact prices`: how old the table of prices is, and taking a newer one."""

import argparse
from collections.abc import Sequence

from lmact.cli.terminal import say
from lmact.models.api import price_table


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("lmact prices", description="Says how old the prices are.")
    parser.add_argument(
        "--update",
        nargs="?",
        const="",
        metavar="SOURCE",
        help="take litellm's current table, or the one at this address or in this file",
    )
    source = parser.parse_args(words).update
    table = price_table.current_table() if source is None else price_table.update_table(source)
    age = (price_table.today() - table.date).days
    say(f"Prices are from litellm's table of {table.date}, which is {age} days old.")
    return 0
