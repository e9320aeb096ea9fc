# The classic Fast R-CNN, sized for a few hundred images and a laptop.
#   fastrcnn train custom data.train=PATH [data.val=PATH]
images:
  short_sides: 384
  long_side_limit: 640
model:
  backbone: resnet18.tv_in1k
  dropout: 0
sampling:
  background_iou: 0
train:
  steps: auto
  lr: 0.01
  bias_lr_scale: 1
  weight_decay: 0.0001
  clip_norm: 5
  schedule: cosine
  warmup: 0.05
  feature_cache_gb: 1
test:
  nms_iou: 0.45
