# Zork I on a Z-machine. Needs the zork extra. Modality: text.
_target_: lmact.tasks.zork.Zork
name: zork
story: null        # a version 3 story file; null downloads Zork I on first use
walkthrough: null  # the expert's commands, one to a line; null is Jericho's for Zork I
goal_score: 35     # an episode that reaches this is a success
