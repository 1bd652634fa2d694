_target_: nim.Nim
most_sticks: 40
