# The IoU loss, −ln IoU of the decoded box and its target.
extends: custom
model:
  box:
    loss: iou
    weight: 10  # decoding scales the deltas, and so their gradient, by stds of 0.1 and 0.2
