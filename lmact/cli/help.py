"""The text of `lmact --help`. It imports nothing heavy, so that it answers at once."""

import textwrap

from lmact.files import CONF


def _presets(group: str) -> str:
    names = ", ".join(sorted(path.stem for path in (CONF / group).glob("*.yaml")))
    return textwrap.fill(
        names,
        96,
        initial_indent=f"  {group + '=':14}",
        subsequent_indent=" " * 16,
        break_on_hyphens=False,
    )


HELP = f"""\
lmact: can a language model learn to act from expert episodes in its context?

  lmact task=phoenix model=gemini-pro shots=0,1,4,16 -m    evaluate; run it again to resume
  lmact plan OVERRIDES [--show-prompt]    sizes, fit and cost; calls no model
  lmact report [DIR]                      write DIR/report/index.html
  lmact doctor                            what is missing, and how to get it
  lmact demos task=TASK                   make a pool of demonstrations
  lmact baselines                         measure random play and the pools, beside the paper
  lmact wandb [DIR]                       send stored results to W&B
  lmact plan-errors model=MODEL           LookALike's plan-error experiment

Presets
{_presets("task")}
{_presets("model")}
{_presets("prompt")}
{_presets("experiment")}

Settings, with their defaults; a comma-separated list makes a sweep
  modality=                the task's first, such as ascii, coords, fen, pgn or image
  shots=0                  demonstrations in the prompt, or max
  episodes=100  max_steps=  seed=0  tag=  replay=false
  model.id=  model.api_base=  model.temperature=  model.max_tokens=  model.reasoning_effort=
  concurrency=16  budget_usd=  output_dir=multirun_outputs
  wandb.mode=auto          or online, offline, disabled
  hydra/launcher=          slurm, or local for parallel jobs on this machine

Options
  -y, --yes                do not ask before a sweep that may cost over $25
  --cfg job                print each job's config and stop
  --config-dir DIR         also look in DIR for your own tasks, models and prompts

docs/configuration.md lists every setting.
"""
