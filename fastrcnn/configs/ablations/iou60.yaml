# A single head whose foreground begins at IoU 0.6.
extends: custom
model:
  stages: [{iou: 0.6}]
