# The most accurate config for your own data: a cascade on frozen DINOv2 features, sized from your labels.
#   fastrcnn train best data.train=PATH [data.val=PATH]
images:
  short_sides: auto
  long_side_limit: 1200
proposals:
  method: both
  working_side: auto
  min_side: auto
  dense_shapes: auto
  dense_count: auto
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  frozen_stages: all
  joined_depths: 3
  neck: projection
  neck_width: 64
  pooler:
    kind: align
    context: 0.4
  head_width: 512
  dropout: 0
  stages: [{iou: 0.5}, {iou: 0.6}]
  box:
    class_specific: false
sampling:
  rois_per_image: auto
  background_iou: 0.1
  far_background_fraction: 0.35
train:
  steps: auto
  auto_epochs: 8
  auto_steps_range: [2000, 40000]
  optimizer: adamw
  lr: 0.0005
  bias_lr_scale: 1
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05
  validations: 2
  feature_cache_gb: 12
test:
  nms_iou: 0.7
  soft_nms_sigma: 0.3
  prune_below: 0.01
