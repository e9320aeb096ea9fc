# The most accurate for your own photos: learned proposals and a cascade, on frozen DINOv2 and a MobileNet that trains.
#   fastrcnn train best data.train=PATH [data.val=PATH]
images:
  short_sides: auto
  long_side_limit: auto
  reference_side: auto
  crop: 384
  scale_jitter: 0.4
proposals:
  method: learned
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  detail_backbone: mobilenetv3_large_100.ra_in1k
  detail_frozen_stages: 2
  frozen_stages: all
  stride: auto
  joined_depths: 3
  neck: fusion
  neck_width: 128
  pooler:
    kind: align
    size: 9
    coarse_size: 2
    context: 1
  head_convolutions: 2
  head_width: 192
  dropout: 0
  stages: [{iou: 0.5}, {iou: 0.6, stds: [0.1, 0.1, 0.2, 0.2]}]
  iou_scores: true
  box:
    loss: giou
    weight: 4
    class_specific: false
sampling:
  rois_per_image: auto
  background_iou: 0
train:
  steps: auto
  auto_epochs: 16
  auto_steps_range: [1000, 40000]
  images_per_step: 8
  optimizer: muon
  lr: 0.003
  bias_lr_scale: 1
  weight_decay: 0.2
  clip_norm: 5
  schedule: cosine
  warmup: 0.05
  validations: 2
  feature_cache_gb: 40
test:
  nms_iou: 0.55
  voting_iou: 0.65
