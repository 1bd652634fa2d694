# A BabyAI level of minigrid. Needs the babyai extra. Modalities: text, image.
_target_: lmact.tasks.babyai.BabyAI
name: babyai
level: GoToLocal  # or any other, such as PickupLoc, PutNextLocal, Open or BossLevel
