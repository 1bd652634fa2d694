# @package _global_
# Why do more demonstrations hurt? `shots` is the small number, and `demos.pad_to_shots` the large.
hydra:
  sweeper:
    params:
      task: grid_world
      shots: 1
      demos.pad_to_shots: 32
arms:
  # Few and many, and both without the episode's own history.
  - [demos.pad_to_shots=0]
  - ["shots=${demos.pad_to_shots}", demos.pad_to_shots=0]
  - [demos.pad_to_shots=0, method.history=0]
  - ["shots=${demos.pad_to_shots}", demos.pad_to_shots=0, method.history=0]
  # Few, padded to the length of many.
  - [demos.filler_kind=text, demos.filler_at=before]
  - [demos.filler_kind=text, demos.filler_at=after]
  - [demos.filler_kind=other_task, demos.filler_at=before]
  - [demos.filler_kind=other_rule, demos.filler_at=before]
  - [demos.filler_kind=repeat, demos.filler_at=before]
