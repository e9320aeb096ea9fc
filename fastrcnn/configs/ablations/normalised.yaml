# L2 on corner offsets over the image's width and height.
extends: ablations/absolute
model:
  box:
    targets: normalised
