# Every sentence that LookALike adds to those of conf/prompt/wording/. See docs/lookalike.md.

# Players and coach are both told these, where the task has them.
rules: "How to play: {rules}\n\n"
terms: "The names of the actions: {terms}\n\n"

# A player
player: "You are a player in a game, and propose its next action.\n\n"
memory: "The latest steps, each with the actions that were proposed for it:\n\n"
proposed: "Proposed: {action}\n"
judged: "Proposed: {action} | the coach's reward: {verdict} {comment}\n"
situation: "The situation now:\n\n"

# The coach, before the game
watch: "You will coach the players of a game. First study these recordings of good play.\n\n"
demonstrations: "Episodes played by an expert:\n\n"
video: "Frames of a video, in order:\n\n"
frame: "Frame at {seconds} s: {frame}\n"
transcript: "A transcript:\n\n{transcript}\n\n"
ask_outline: "\nWrite an outline of the best way to play. You will coach from it alone, without \
  the recordings, and the game may begin elsewhere than they do. Keep the order of the steps that \
  matter, the reasons for them and the exact form of the actions."

# The coach, at each step
coach: "You coach the players of a game. At each step they propose actions, you reward or punish \
  each proposal, and the one with the highest reward is played.\n\n"
outline: "Your outline of the best way to play:\n\n{outline}\n\n"
judge_situation: "The situation now:\n{observation}\nIt is the players' turn.\n"
judge_legal_actions: "Legal actions: {actions}\n"
proposal: "Proposal {number}: {action}\n"
ask_verdicts: "\n{proposals}\nJudge every proposal on a line of its own, in this form:\n\
  Verdict NUMBER: REWARD | COMMENT\n\
  NUMBER is the proposal's. REWARD is from -5 (harmful, or not a valid action) to 5 (the best \
  action). COMMENT is one short sentence for the players, and may recommend an action."
# A verdict's line starts with this, the proposal's number and a colon.
verdict_marker: "Verdict"

# The coach, for players that cannot see images
describe: "You are the eyes of a game's player who cannot see its screen.\n\n"
ask_description: "The screen: {frame}\nIn at most 200 words, describe what it shows that matters \
  for the next action: where the player is, what is next to it and where the goal is. Give no advice."
