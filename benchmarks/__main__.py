"""Prints each measure as a Markdown row, and fails if a target is missed."""

import argparse

from benchmarks import costs, speed

SECTIONS = {
    each.__name__: each
    for each in (costs.cost, speed.wall, speed.cpu, speed.memory, speed.disk, speed.start)
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    sections = parser.parse_args().only
    print("| measure | measured | target | holds |\n|---|---|---|---|")
    missed = False
    for section in sections:
        for row in SECTIONS[section]():
            verdict = {True: "yes", False: "NO", None: ""}[row.holds]
            print(f"| {row.measure} | {row.figure} | {row.target} | {verdict} |", flush=True)
            missed |= row.holds is False
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
