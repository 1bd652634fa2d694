# Every sentence of the prompt, in the order of its parts. docs/prompts.md says how to change them.
preamble_zero_shot: "You are an agent acting in an environment, one step at a time.\n\n"
preamble_few_shot: "You are an agent acting in an environment, one step at a time. Below are \
  episodes played by an expert. Work out the policy behind them and follow it.\n\n"
rules: "The rules: {rules}\n\n"

# A step. Its observation is inline (fen, coords, image), a line (dict) or a block (ascii, pgn).
observation_inline: "Observation: {observation} "
observation_line: "Observation: {observation}\n"
observation_block: "Observation:\n{observation}\n"
# What follows an observation that has no action. With null, its line just ends. With a text, the
# observation's own template keeps its closing space or line break.
after_lone_observation: null
action: "Action: {action}\n"
reward: "Reward: {reward}\n"
# After each demonstration. The second takes the place of the first with prompt.layout=chat.
episode_end: "\n"
chat_episode_end: "That episode is over.\n\n"

current_episode: "Your own episode so far:\n\n"
# Between trials, and before a step that was retrieved from an earlier trial.
next_trial: "\nThat attempt is over. The rules stay the same, so use its rewards to earn more in \
  the next attempt:\n\n"
own_experience: "From an earlier attempt of your own:\n"
legal_actions: "\nLegal actions: {actions}\n"
# The {actions} of a task that takes a list of numbers, from {count}, {limits}, {low} and {high}.
# With null: any list of {count} comma-separated numbers in square brackets, {limits}
number_list: null

# The question: one ask_ template, then match_format or check_legal, then one answer_ template.
ask_zero_shot: "\nChoose the best action for the last observation."
ask_few_shot: "\nChoose the action that the expert would take for the last observation."
match_format: " Write it in the same format as any earlier actions."
check_legal: " Check that it is one of the legal actions, and write it as it is given there."
answer_plain: " Reply with the action alone."
answer_legal: null  # takes the place of answer_plain where the legal actions are listed
answer_with_reasoning: " Reply with one line that starts with \"Reasoning:\" and briefly explains \
  your choice, then one line that starts with \"Action:\" and holds the action alone."

# The action is read from after the last of these in a reply.
action_marker: "Action:"

# For prompt.layout=conversation: the turn of a reply that held nothing, and what the next turn says
# when another action was played.
no_reply: "(no reply)"
replaced: "{reason}, so this action was played in its place: {action}\n"
because_cut_off: "Your reply was cut off and held no legal action"
because_empty: "Your reply held no legal action"
because_malformed: "Your reply could not be read as a legal action"
because_illegal: "Your action was not legal"
because_forced: "The episode follows a recording"
because_no_call: "Your reply was not legal, as it did not call the act tool"
because_several_calls: "Your reply was not legal, as it made more than one tool call"
because_bad_arguments: "Your call was not legal, as its arguments could not be read"

# For prompt.answer=tool. The first two take the place of the other answer_ templates.
answer_tool: " Answer by calling the act tool once."
answer_tool_with_reasoning: " Answer by calling the act tool once, with a line of reasoning that \
  briefly explains your choice."
tool: "Plays one action in the environment."
tool_action: "The action alone."
tool_reasoning: "One line that briefly explains the choice."
