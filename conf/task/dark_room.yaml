# Find a goal that each episode hides in a room, and stay on it. Modality: text.
_target_: lmact.tasks.dark_room.DarkRoom
name: dark_room
size: 10       # cells along a side
steps: 20
start: random  # or corner
