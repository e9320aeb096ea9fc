# L2 on corner offsets in pixels, the oldest box loss.
extends: custom
model:
  box:
    loss: l2
    targets: absolute
    standardise: "off"
