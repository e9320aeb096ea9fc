# Only the fully connected layers train.
extends: custom
model:
  frozen_stages: all
