# Answer 4 cues by a rule that each episode draws. Modalities: text, and image for objects.
_target_: lmact.tasks.cue.Cue
name: cue
rule: lookup  # lookup (6 words), attribute (one of an object's decides) or pair (two decide)
