# docs/reference/keys.md explains every key.
defaults:
  - hydra/lmact
  - _self_
  - task: tic_tac_toe
  - model: random
  - method: in_context
  - prompt: plain
  - experiment: null

modality: null   # the task's default
shots: 0         # a count, or max
trials: 1        # attempts in a row in each episode
episodes: 100
precision: null  # stop once the normalised 95% interval is this narrow on each side
max_steps: null  # the task's own limit
seed: 0
split: test      # or train, or unseen for the hidden rules that training never sees
replay: false
tag: null        # any text; forces a fresh run of the same settings

demos:
  path: null
  action_map: {}
  resample: true
  repeat: false
  shuffle_actions: false
  permute_actions: false
  noise: 0.0
  min_score: null    # of the episodes that a stored run in `path` gives
  task: {}           # the task's settings in the demonstrations, as in demos.task.size=8
  modality: null     # the episode's own
  filler: 0          # tokens of padding
  pad_to_shots: 0    # or as much padding as makes the prompt as long as at this many shots
  filler_kind: text  # or other_task, other_rule, repeat
  filler_at: before  # or between, after

on_change: stop  # when a stored run had other code, defaults or weights: or continue, or new

# Nothing below can change a score.
label: null      # the name that tables and figures give to the model
concurrency: 16
diagnose: true
budget_usd: null
total_budget_usd: null
output_dir: multirun_outputs

wandb:
  mode: auto     # online when logged in, else offline; or online, offline, disabled
  project: lmact
  entity: null
  group: null    # by default named after the sweep
