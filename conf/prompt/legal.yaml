# The legal actions are listed.
defaults:
  - plain
  - _self_

legal_actions: true
