# The winner of the stored 1-shot ablation (experiment=ablation) for this model, task and modality.
defaults:
  - plain
  - _self_

best: true
