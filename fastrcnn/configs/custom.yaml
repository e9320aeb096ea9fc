# The classic Fast R-CNN, sized for a few hundred images and a laptop.
#   fastrcnn train custom data.train=PATH [data.val=PATH]
images:
  short_sides: 480
  long_side_limit: 800
model:
  backbone: resnet18.tv_in1k
  dropout: 0
sampling:
  background_iou: 0
train:
  steps: auto
  lr: 0.03
  backbone_lr_scale: 0.5  # with the clip and the long warm-up, this spares the pretrained features
  bias_lr_scale: 1
  weight_decay: 0.0001
  clip_norm: 2
  schedule: cosine
  warmup: 0.2
  feature_cache_gb: 1.5
