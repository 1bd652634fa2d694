# A swarm of players, coached by a model that has watched the demonstrations: docs/lookalike.md.
# model.player=PRESET and model.coach=PRESET choose other models.
defaults:
  - /model@player: gemini-flash-lite
  - /model@coach: gemini-pro
  - /prompt/lookalike@wording: default
  - _self_

_target_: lmact.policies.lookalike.LookALike
name: lookalike
players: 4
temperatures: null  # evenly from the player's own, or 0, up to 1; or a list; or own, for all
coached: true
memory: 8           # the latest steps that players see; null for the whole episode
video: null         # an mp4 or gif for the coach
video_frames: 32
transcript: null    # a text file for the coach
