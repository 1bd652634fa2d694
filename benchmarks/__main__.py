"""Prints each measure as a Markdown row, and fails if a target is missed."""

import argparse
import inspect

from benchmarks import (
    code_method,
    conversations,
    costs,
    environment,
    forecasts,
    interference,
    library,
    local,
    precision,
    servers,
    speed,
    training,
    tree,
)

SECTIONS = {
    each.__name__: each
    for each in (
        *(costs.cost, costs.trials, costs.sweep, costs.tenth, code_method.code),
        conversations.conversations,
        *(precision.precision, forecasts.forecasts),
        *(speed.wall, speed.cpu, speed.memory, speed.disk, speed.start),
        *(library.library, environment.environment, interference.interference),
        *(local.local, servers.server, tree.tree, training.training),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--task", help="only this task's rows, where a section has several tasks")
    arguments = parser.parse_args()
    print("| measure | measured | target | holds |\n|---|---|---|---|")
    missed = False
    for section in map(SECTIONS.get, arguments.only):
        narrowed = arguments.task and "tasks" in inspect.signature(section).parameters
        for row in section(tasks=[arguments.task]) if narrowed else section():
            verdict = {True: "yes", False: "NO", None: ""}[row.holds]
            print(f"| {row.measure} | {row.figure} | {row.target} | {verdict} |", flush=True)
            missed |= row.holds is False
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
