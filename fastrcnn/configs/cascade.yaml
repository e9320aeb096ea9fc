# Cascade R-CNN: `custom` with three stages, each trained on the boxes that the one before it refined.
extends: custom
model:
  stages: [{iou: 0.5}, {iou: 0.6}, {iou: 0.7}]
  box:
    class_specific: false
