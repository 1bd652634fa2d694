# A line of reasoning, then the action.
defaults:
  - plain
  - _self_

chain_of_thought: true
