# A line of reasoning, and the legal actions listed.
defaults:
  - plain
  - _self_

chain_of_thought: true
legal_actions: true
