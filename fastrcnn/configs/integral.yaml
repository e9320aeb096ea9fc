# The integral loss: `custom` with classifiers at three IoUs, whose scores are averaged.
extends: custom
model:
  stages: [{iou: [0.5, 0.6, 0.7]}]
