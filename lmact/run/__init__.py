"""Planning, the episode loop, concurrency and the budget."""
