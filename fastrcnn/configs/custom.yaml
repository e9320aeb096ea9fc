# The classic Fast R-CNN, sized for a few hundred images and a laptop.
#   fastrcnn train custom data.train=PATH [data.val=PATH]
images:
  short_sides: 480
  long_side_limit: 800
model:
  backbone: resnet18.tv_in1k
  frozen_stages: 3
  head_width: 512
  dropout: 0
  box:
    origin: cells
sampling:
  background_iou: 0
train:
  steps: auto
  auto_epochs: 5
  auto_steps_range: [900, 40000]
  optimizer: adamw  # in so few steps, it gets further than SGD
  lr: 0.0008
  backbone_lr_scale: 0.1  # more wears away the pretrained features
  bias_lr_scale: 1
  weight_decay: 0.05
  clip_norm: 2
  schedule: cosine
  warmup: 0.1
  validations: 3
  feature_cache_gb: 4
test:
  voting_iou: 0.5
