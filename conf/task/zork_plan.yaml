# One step: write a plan for Zork from some of its rules. `lmact plan-errors` runs it.
_target_: lmact.tasks.zork.ZorkPlan
name: zork_plan
walkthrough: null  # the expert's commands, one to a line; null is Jericho's for Zork I
commands: 42       # how many of them the plan is compared with; the brief must ask for as much
brief: |
  This is the text adventure Zork I. A command is a direction (north, south, east, west, ne, nw,
  se, sw, up, down) or a verb and a one-word noun, as in "open door", "get key", "light torch",
  "douse torch", "tie string to post" or "kill rat with stick". Closed things must be opened. Dark
  places need a light, and the lamp's battery must be spared wherever there is other light.

  You stand in a field west of a white house whose front door is boarded. You have no map.

  Do these things, in this order:
  - Fetch the egg from a tree on the forest path.
  - Get into the kitchen from behind the house, and take the garlic out of the sack.
  - Take the lamp from the living room, then the rope and the knife from the dark attic.
  - Take the sword from the living room, and find the hidden way down to the cellar.
  - Kill the troll and leave the egg there.
  - Climb down from the dome by the rope, and take the torch.
  - Go to the altar, leave the sword there, take the candles and put them out.
