# @package _global_
# LookALike's three arms, the coach's model imitating in context, and random play, on the same episodes.
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: zork,procgen
      model: lookalike
      model.player: gemini-flash-lite
      model.coach: gemini-pro
      shots: 4
arms:
  # No one would see the lone player's demonstrations.
  - [model.players=1, model.coached=false, shots=0]
  - [model.players=1]
  - []
  - ["model=${model.coach}"]
  # Random play solves a third of the mazes.
  - [model=random, shots=0]
