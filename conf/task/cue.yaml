# Answer 4 cues by a rule that each episode draws. Modalities: text, and image for objects.
_target_: lmact.tasks.cue.Cue
name: cue
rule: lookup   # lookup (6 words), attribute (one of an object's decides), pair (two decide) or tree
depth: 2       # of a tree: 1 to 5 tests on each path
attributes: 4  # of a tree's objects: more than its depth, and at most 8
