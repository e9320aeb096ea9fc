device: cpu
precision: fp32
images:
  short_sides: 64
  long_side_limit: 96
proposals:
  limit: 100
  min_side: 4
model:
  backbone: test_resnet
  weights: random
  frozen_stages: 1
  stride: 8
  head_width: 32
  dropout: 0.1
  pooler:
    size: 3
sampling:
  rois_per_image: 16
train:
  steps: 8
  lr: 0.01
  lr_drops: 0.75
  validations: 1
  log_every: 2
test:
  max_detections: 20
