# @package _global_
# How many output tokens does a reasoning model need?
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: crossword
      shots: 1
      model.max_tokens: 2048,4096,8192,16384,32768
