# A Procgen game. Needs the procgen extra. Modality: image. Only maze has an expert and a pool.
_target_: lmact.tasks.procgen.Procgen
name: procgen
game: maze
difficulty: easy  # or hard
