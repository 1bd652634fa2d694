# Replays the actions of one demonstration without looking at any observation. Give it shots=1.
_target_: lmact.policies.blind.Blind
name: blind
