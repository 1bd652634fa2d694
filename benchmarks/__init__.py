"""Speed, memory and cost against their targets: `python -m benchmarks`."""
