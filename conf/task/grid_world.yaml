# Reach the target on a walled grid. Modalities: coords, ascii, image.
_target_: lmact.tasks.grid_world.GridWorld
name: grid_world
size: 12      # cells along a side, the outer wall included
obstacles: 0  # walls inside the grid
borders: true # lines between the cells of an image; the paper's images have none
