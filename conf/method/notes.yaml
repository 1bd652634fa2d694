# Advice that a model wrote from the demonstrations: docs/methods.md.
_target_: lmact.policies.notes.Notes
writer: null   # the same model; or a preset of model=, as in method.writer=gemini-pro
examples: 1    # whole episodes kept beside the notes, to show the format
history: null  # how many of the episode's own steps are shown; null for all

wording:
  # The writer's prompt is `read`, some episodes, and then `write` or `revise`.
  read: "Below are episodes played by an expert in an environment.\n\n"
  write: "Write notes for an agent that must act as well as this expert without seeing these \
    episodes. Say what the observations mean, how actions are written, and how the expert chooses \
    them. Be brief and concrete, and reply with the notes alone."
  revise: "These notes were written from earlier episodes:\n\n{notes}\n\nThey are for an agent that \
    must act as well as this expert without seeing any of the episodes. Keep what still holds, \
    correct what the episodes above contradict, and add what they teach. Be brief and concrete, \
    and reply with the whole revised notes alone."
  # The same three for the agent's own attempt, after each of several trials.
  read_trial: "Below is an agent's attempt in an environment, with the reward of each action.\n\n"
  write_trial: "The agent will try again under the same rules, without seeing this attempt. Write \
    notes that help it to earn more: what was tried, what paid, and what to try next. Be brief and \
    concrete, and reply with the notes alone."
  revise_trial: "The agent had these notes:\n\n{notes}\n\nIt will try again under the same rules, \
    without seeing this attempt. Keep what still holds, correct what the attempt contradicts, and \
    add what was tried, what paid, and what to try next. Be brief and concrete, and reply with the \
    whole revised notes alone."
  # How the agent is shown the result.
  show: "Notes on how to act:\n{notes}"
