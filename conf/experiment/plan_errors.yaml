# @package _global_
# LookALike's second experiment. `lmact plan-errors` runs it and splits the errors by kind.
hydra:
  sweeper:
    params:
      task: zork_plan
      episodes: 1
prompt:
  reading: strict
  wording:
    preamble_zero_shot: "You will plan a game before it is played.\n\n"
    current_episode: ""
    observation_block: "{observation}\n"
    ask_zero_shot: "\nWrite every command that this takes, in order,"
    match_format: " one to a line."
    check_legal: " one to a line."
    answer_plain: " Reply with the commands alone."
    answer_with_reasoning: " First reason briefly, then write \"Plan:\" and the commands alone."
    action_marker: "Plan:"
