# A single head whose foreground begins at IoU 0.7.
extends: custom
model:
  stages: [{iou: 0.7}]
