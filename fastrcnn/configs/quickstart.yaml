# A first run, on generated pictures of shapes.
#   fastrcnn train quickstart
extends: custom
data:
  train: generated:shapes
images:
  short_sides: 256
proposals:
  limit: 1000
train:
  steps: 600
