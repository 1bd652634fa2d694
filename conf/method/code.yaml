# A Python function that a model wrote from the demonstrations plays, in a sandbox: docs/methods.md.
_target_: lmact.policies.code.Code
writer: null            # the same model; or a preset of model=, as in method.writer=gemini-pro
revisions: 2            # rounds in which the writer sees the function's errors and disagreements
max_operations: 100000  # calls and rounds of loops that the function may take in a step
history: null           # how many steps of an attempt the writer is shown; null for all

wording:
  # The writer's prompt is `task`, something to read, and then `write` or `revise`.
  task: "You are to write a Python function that acts in an environment and earns as much reward \
    as it can:\n\ndef act(observation, legal_actions, memory):\n\nIt is called at every step, and \
    returns the action as a str. `observation` is the observation's text, without its label. \
    `legal_actions` is a list of str, or None where they are too many to list. `memory` is a dict \
    that lasts for one attempt. memory['last_action'] and memory['last_reward'] are those of the \
    step before, or None where they are not known.\n\nThe function runs in a subset of Python, \
    without files, eval, yield or del. It can import only {modules}. In a step it may use \
    {megabytes} MB, and {operations} function calls and rounds of loops. After an error or an \
    illegal action, a random action is played.\n\n"
  # What there is to read: demonstrations, the first observation at zero shots, or an attempt.
  read: "Below are episodes played by an expert. The function should act as well as this expert, \
    also in other episodes.\n\n"
  start: "The first observation is:\n{observation}\nIts legal actions are: {actions}\n\n"
  read_trial: "Below is the function's latest attempt. It will try again under the same rules.\n\n"
  write: "Reply with the whole code in one ```python block."
  revise: "The code so far:\n\n```python\n{code}\n```\n\n{report}\nKeep what holds, and improve \
    the rest. Reply with the whole code in one ```python block."
  # The report is `test` and some of `case`, or `start_failed`, or `attempt` and some errors.
  test: "Test {number}: the function was tried on {tried} of the expert's steps. It failed on \
    {errors}, and chose another action on {disagreements}, which may be as good. In this test only, \
    a list of legal actions is the same at every step and may hold illegal ones. Examples:\n\n"
  case: "Observation:\n{observation}\nThe expert: {action}\nThe function: {outcome}\n\n"
  start_failed: "Test {number}: for the first observation the function gave no legal action, but: \
    {outcome}\n"
  attempt: "You will not see this attempt again, so note in comments what was tried and what paid. \
    The function gave no legal action on {errors} of its steps.\n"
