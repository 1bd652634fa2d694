# The action alone, with no list of legal actions.
defaults:
  - wording: default
  - _self_

chain_of_thought: false
legal_actions: false
past_actions: true
rewards: false   # show each step's reward (not in the paper)
rules: false     # state the task's rules (not in the paper)
system: null     # a system message (not in the paper)
layout: single   # `chat` shows actions as turns, `conversation` whole replies (not in the paper)
answer: text     # `tool` takes the action from a tool call (not in the paper)
past_trials: true       # false plays each of several trials with no memory of the others
shuffle_rewards: false  # shuffles the rewards among the agent's own steps
reading: lenient # reads Markdown, JSON, letter case and the like; the paper's is `strict`
