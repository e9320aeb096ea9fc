# The generalised IoU loss.
extends: ablations/iou_loss
model:
  box:
    loss: giou
