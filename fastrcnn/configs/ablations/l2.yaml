# L2 in place of smooth-L1.
extends: custom
model:
  box:
    loss: l2
